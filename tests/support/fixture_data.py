"""The data that the stored fixtures were fitted on, and the models that it must give."""

import numpy as np
import xarray as xr


def matrix(n=24, p=6):
    rng = np.random.default_rng(0)
    return 280 + rng.normal(size=(n, p)) * 0.5 ** np.arange(p) @ rng.normal(size=(p, p))


def sea(months):
    """A field with one land cell. The fixture was fitted on it: this formula must not change."""
    t, y, x = np.ix_(months, range(3), range(4))
    values = 280 + (7 * t * t + 13 * t * y + 29 * t * x * x + 5 * x * y) % 31 / 8 + t % 5 * (y + x)
    values[:, 0, 1] = np.nan
    coords = {
        "time": (np.datetime64("2000-01") + np.asarray(months)).astype("datetime64[ns]"),
        "lat": ("lat", [60.0, 30.0, 0.0], {"units": "degrees_north"}),
        "lon": [0.0, 90.0, 180.0, 270.0],
        "basin": ("lon", ["Atlantic", "Indian", "Pacific", "Pacific"]),
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name="sst", attrs={"units": "K"})


def cloudy():
    values = matrix()
    values[[1, 5, 9], [0, 2, 3]] = np.nan
    return values


def reference(field):
    """Variances, components and scores of the first three EOFs, by a float64 SVD."""
    weighted = (field - field.mean("time")) * np.sqrt(np.cos(np.deg2rad(field.lat)))
    u, s, vt = np.linalg.svd(weighted.fillna(0).values.reshape(len(field), -1))
    signs = np.sign(vt[range(3), abs(vt[:3]).argmax(axis=1)])
    return s[:3] ** 2 / (len(field) - 1), vt[:3] * signs[:, None], u[:, :3] * s[:3] * signs


def assert_fitted_on(model, field):
    variances, components, scores = reference(field)
    np.testing.assert_allclose(model.explained_variance_, variances, rtol=1e-9)
    np.testing.assert_allclose(model.components_, components, atol=1e-9)
    np.testing.assert_allclose(model.transform(field.sortby("lat")), scores, atol=1e-9)
