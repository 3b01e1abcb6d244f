"""MCA, CCA, extended EOFs and promax agree with xeofs, on real fields: `make test-xeofs`."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pytest
import xarray as xr
import xeofs
from numpy.testing import assert_allclose

import daskpca

pytestmark = pytest.mark.filterwarnings("ignore")
EXACT = {"solver": "full", "use_coslat": True}


@pytest.fixture(scope="module")
def oceans():
    path = Path(iris_sample_data.path) / "ostia_monthly.nc"
    sst = xr.load_dataset(path).surface_temperature.reset_coords(drop=True).astype("f8")
    return sst.sel(longitude=slice(130, 290))[:, ::2, ::4], sst.sel(longitude=slice(40, 110))[
        :, ::2, ::2
    ]


def assert_same_directions(ours, theirs):
    theirs = theirs.transpose("mode", ...).fillna(0).to_numpy().reshape(len(ours), -1)
    assert_allclose(abs((ours * theirs).sum(axis=1)) / np.linalg.norm(theirs, axis=1), 1, rtol=1e-5)


def test_mca(oceans):
    ours = daskpca.MCA(3, weights="coslat").fit(*oceans)
    theirs = xeofs.cross.MCA(3, use_pca=False, **EXACT).fit(*oceans, "time")
    assert_allclose(ours.singular_values_, theirs.data["singular_values"], rtol=1e-6)
    assert_allclose(
        ours.squared_covariance_fraction_, theirs.squared_covariance_fraction(), rtol=1e-6
    )
    for own, other in zip(
        (ours.x_components_, ours.y_components_), theirs.components(), strict=True
    ):
        assert_same_directions(own, other)


def test_cca(oceans):
    ours = daskpca.CCA(3, n_pca=5, weights="coslat").fit(*oceans)
    theirs = xeofs.cross.CCA(3, n_pca_modes=5, **EXACT).fit(*oceans, "time")
    assert_allclose(ours.correlations_, xr.corr(*theirs.scores(), "time"), rtol=1e-4)


def test_extended_eofs(oceans):
    ours = daskpca.PCA(3, weights="coslat").fit(daskpca.lagged(oceans[0], [0, 2, 4]))
    theirs = xeofs.single.ExtendedEOF(3, tau=2, embedding=3, **EXACT).fit(oceans[0], "time")
    assert_allclose(ours.explained_variance_, theirs.explained_variance(), rtol=1e-6)


def test_promax(oceans):
    ours = daskpca.PCA(4, weights="coslat").fit(oceans[0]).rotate("promax", loadings="scaled")
    eofs = xeofs.single.EOF(4, **EXACT).fit(oceans[0], "time")
    theirs = xeofs.single.EOFRotator(4, power=4, rtol=1e-14, max_iter=10_000).fit(eofs)
    assert_allclose(ours.explained_variance_, theirs.explained_variance(), rtol=1e-4)
    assert_same_directions(ours.components_, theirs.components())
