"""Small labelled data, and plain NumPy to check the results against."""

import contextlib

import dask
import numpy as np
import xarray as xr

LAT = np.array([-61.3, -20.1, 10.7, 45.9, 80.2])
LON = np.arange(6) * 60 + 0.1


def correlated(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)) * 0.8 ** np.arange(p) @ rng.normal(size=(p, p)) + 10


def field(n=24, seed=0, name="sst", units="K", lat=LAT, lon=LON, land=True):
    values = correlated(n, len(lat) * len(lon), seed).reshape(n, len(lat), len(lon))
    if land:
        values[:, 1, 2:4] = np.nan
    coords = {
        "time": xr.date_range("2000-01-01", periods=n, freq="MS"),
        "lat": ("lat", lat.copy(), {"units": "degrees_north"}),
        "lon": ("lon", lon.copy(), {"units": "degrees_east"}),
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name, {"units": units})


def curvilinear(n=24):
    """Dimensions without an index, and a latitude and longitude that vary along both."""
    y, x = np.meshgrid(np.arange(5), np.arange(6), indexing="ij")
    coords = {
        "nav_lat": (("y", "x"), 15.1 * y + 1.3 * x),
        "nav_lon": (("y", "x"), 55.1 * x + 2.3 * y),
    }
    bare = field(n).drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    return bare.assign_coords(coords)


def coslat(latitude):
    return np.sqrt(np.cos(np.deg2rad(latitude)))


def flat(array):
    return np.asarray(array, dtype=np.float64).reshape(len(array), -1)


class Reference:
    """PCA by SVD of a matrix in which whole columns may be NaN."""

    def __init__(self, matrix, k, weights=1.0, standardize=False):
        matrix = flat(matrix)
        self.live = live = ~np.isnan(matrix[0])
        self.mean = matrix.mean(axis=0)
        self.gain = np.ravel(weights) / (matrix.std(axis=0, ddof=1) if standardize else 1)
        _, s, axes = np.linalg.svd(self._scaled(matrix), full_matrices=False)
        axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
        self.spectrum = s**2 / (len(matrix) - 1)
        self.variances, self.axes = self.spectrum[:k], axes[:k]
        self.components = np.zeros((k, len(live)))
        self.components[:, live] = self.axes

    def _scaled(self, matrix):
        return ((flat(matrix) - self.mean) * self.gain)[:, self.live]

    def scores(self, matrix):
        return self._scaled(matrix) @ self.axes.T

    def denoised(self, matrix):
        rebuilt = self.scores(matrix) @ self.components / self.gain + self.mean
        return rebuilt.reshape(np.shape(matrix))

    def errors(self, matrix):
        return ((self._scaled(matrix) - self.scores(matrix) @ self.axes) ** 2).sum(axis=1)


def close(actual, expected, tolerance=1e-9):
    """Equal in shape and in its NaN, and within the tolerance of the largest value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, 0, tolerance * np.nanmax(np.abs(expected)))


@contextlib.contextmanager
def nothing_computed():
    def refuse(*_args, **_options):
        raise AssertionError("Something was computed.")

    with dask.config.set(scheduler=refuse):
        yield
