"""Stored models with the options that format 3 brought give the scores that they gave."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from stamped import means

from daskpca import PCA

DATA = Path(__file__).parents[1] / "data"

MONTHS = means("start", bounds=False).ts
DAYS = means("start", 70, "D", seed=1, bounds=False).ts
RUN = means("middle", seed=2, bounds=False).ts
COUNTS = (np.floor(25 * MONTHS) % 3).where(np.arange(48 * 6).reshape(48, 6) % 29 > 0)
MEMBERS = xr.concat([MONTHS, 2 * MONTHS], xr.Variable("member", ["a", "b"]))
HARMONICS = {"anomalies": "harmonics", "base_period": ("2001", "2002"), "detrend": True}
POOLED = {"anomalies": ("member", "harmonics"), "sample_dims": ("member", "time")}

# How each model was made, and the data of its scores.
MODELS = {
    "harmonics": (lambda: PCA(2, **HARMONICS).fit(MONTHS), DAYS),
    "members": (lambda: PCA(2, **POOLED).fit(MEMBERS), MEMBERS),
    "own-baseline": (lambda: PCA(2, anomalies="month").fit(MONTHS).with_baseline(RUN), RUN),
    "no-baseline": (lambda: PCA(2, **HARMONICS).fit(MONTHS).with_baseline(None), RUN - 280),
    "binomial": (lambda: PCA(2, standardize="binomial", missing="mean").fit(COUNTS), COUNTS[:, 1:]),
    "poisson": (lambda: PCA(2, standardize="poisson", missing="drop_samples").fit(COUNTS), COUNTS),
    "uncentred": (lambda: PCA(2, center=False, missing="mean").fit(COUNTS), COUNTS),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format3")
    shutil.unpack_archive(DATA / "format3-options.tar.xz", folder, filter="data")
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_gives_its_scores(stored, name):
    fit, data = MODELS[name]
    copies = (
        PCA.from_zarr(stored / f"{name}.zarr"),
        PCA.from_netcdf(stored / f"{name}.nc"),
        pickle.loads((stored / f"{name}.pickle").read_bytes()),
    )
    fresh = fit()
    for model in copies:
        assert_allclose(model.transform(data), np.load(stored / f"{name}.npy"), atol=1e-10)
        assert_allclose(model.denoise(data), fresh.denoise(data), atol=1e-8)
        for option in ("missing", "standardize", "anomalies", "center"):
            assert model.get_params()[option] == fresh.get_params()[option]
