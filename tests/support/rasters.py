"""Small GeoTIFF scenes, and what GDAL and scikit-learn make of them."""

import numpy as np
import rasterio
import sklearn.decomposition
from numpy.testing import assert_allclose

CRS = "EPSG:32633"
TRANSFORM = rasterio.Affine(10, 0, 400_000, 0, -10, 5_200_000)
BANDS = ("blue", "green", "red", "nir", "swir")


def cloudy(height=40, width=56, seed=0):
    """Five bands in 16 bits. 0 marks a cloud in all of them, and a bad stripe in one."""
    random = np.random.default_rng(seed)
    spectra = random.normal(size=(len(BANDS), 3)) * [300, 120, 50]
    ground = random.normal(size=(3, height, width))
    noise = random.normal(size=(len(BANDS), height, width))
    values = (4000 + np.tensordot(spectra, ground, 1) + 5 * noise).astype(np.uint16)
    values[:, :16, 16:36] = 0
    values[2, height - 5] = 0
    return values


def with_gaps(values):
    return np.where(values == 0, np.nan, values)


def save(path, values, corner=(0, 0), names=None, **profile):
    """``corner`` is the row and the column at which the scene starts."""
    count, height, width = values.shape
    transform = TRANSFORM @ rasterio.Affine.translation(corner[1], corner[0])
    profile = {"crs": CRS, "transform": transform, "nodata": 0, "dtype": values.dtype} | profile
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as file:
        file.write(values)
        if names:
            file.descriptions = names


def scikit_learns_scores(values, k=3):
    """The scores of the pixels without a NaN, over (component, y, x)."""
    is_whole = ~np.isnan(values).any(axis=0)
    scores = np.full((k, *is_whole.shape), np.nan)
    model = sklearn.decomposition.PCA(k, svd_solver="full")
    scores[:, is_whole] = model.fit_transform(values[:, is_whole].T.astype(np.float64)).T
    return scores


def assert_same_scores(found, expected):
    """To 1e-6 of the largest score of each component, and with the same gaps."""
    largest = np.nanmax(abs(expected), axis=(1, 2), keepdims=True)
    assert_allclose(found / largest, expected / largest, rtol=0, atol=1e-6)


def bands_in(path):
    with rasterio.open(path) as file:
        return file.read()
