"""Whole jobs from Python give what plain NumPy does. The command's tests cover their options."""

import numpy as np
import pytest
import xarray as xr
from commands import in_an_empty_folder  # noqa: F401
from labelled import close, correlated

from daskpca import CCA, PCA, jobs

VALUES = correlated(40, 6)
CENTRED = VALUES - VALUES.mean(axis=0)


@pytest.fixture
def sources():
    xr.DataArray(VALUES, {"run": np.arange(40)}, ("run", "x"), "v").to_netcdf("x.nc")
    return jobs.Sources(["x.nc"], sample_dims=["run"])


def test_a_fit_is_stored_with_its_signs_and_scores(sources):
    jobs.fit(PCA(2), sources, "pca.zarr", signs=[jobs.Sign(1, negative_at=0)])
    first = np.linalg.svd(CENTRED)[2][0]
    expected = CENTRED @ first * -np.sign(first[0])
    with jobs.load("pca.zarr") as (model, stored):
        close(stored.scores[:, 0], expected)
        assert jobs.describe(model)["n_samples"] == 40
    outcome, sizes = jobs.transform("pca.zarr", sources, "scores.npy")
    assert (outcome, sizes) == ("written", {"scores": {"run": 40, "component": 2}})
    close(np.load("scores.npy")[:, 0], expected)


def test_the_model_may_name_the_samples(sources):
    model = PCA(1, sample_dims="x")
    jobs.fit(model, jobs.Sources(sources.paths), "pca.zarr")
    assert model.n_samples_ == 6


def test_a_field_is_wholly_correlated_with_itself(sources):
    model = CCA(1)
    jobs.fit_two_fields(model, sources, sources, "cca.zarr")
    close(CCA.from_zarr("cca.zarr").correlations_, [1])


def test_one_path_is_not_taken_for_its_letters():
    with pytest.raises(TypeError, match="Put a single one in brackets"):
        jobs.Sources("x.nc")
