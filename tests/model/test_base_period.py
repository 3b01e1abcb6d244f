"""Scores average 0 over a base period. All else is about the mean of all the samples."""

import pickle

import numpy as np
import pytest
import xarray as xr
from labelled import Reference, close, field

from daskpca import CCA, MCA, PCA

BASE = {"anomalies": "month", "base_period": ("2000", "2002")}
IN_BASE = slice(0, 36)


def warming(seed=0):
    data = field(120, seed)
    years = xr.DataArray(np.arange(120) / 12, dims="time")
    return data + years**2 * (1 + data.lat / 90) / 5


def assert_zero_in_base(scores, weights=None):
    scores = np.asarray(scores)
    present = ~np.isnan(scores[IN_BASE, 0])
    weights = np.ones(120) if weights is None else weights
    means = np.average(scores[IN_BASE][present], axis=0, weights=weights[IN_BASE][present])
    np.testing.assert_allclose(means, 0, atol=1e-9 * np.nanmax(np.abs(scores)))


def test_only_the_scores_move():
    data = warming()
    anomalies = data - np.tile(data[IN_BASE].groupby("time.month").mean(), (10, 1, 1))
    expected = Reference(anomalies, 3)
    model = PCA(3, **BASE).fit(data)
    close(model.explained_variance_, expected.variances)
    close(model.components_, expected.components)
    close(model.transform(data), anomalies.fillna(0).data.reshape(120, -1) @ expected.components.T)
    assert not np.nan_to_num(model.mean_).any()
    close(model.denoise(data), expected.denoised(anomalies) + (data - anomalies))
    close(model.reconstruction_error(data), expected.errors(anomalies))


@pytest.mark.parametrize("detrend", [False, True])
@pytest.mark.parametrize(
    "derive",
    [
        lambda model: model.truncate(2),
        lambda model: model.rotate(),
        lambda model: model.rotate("promax", loadings="scaled"),
        lambda model: model.orient(1, negative_at={"lat": 80, "lon": 0}),
        lambda model: pickle.loads(pickle.dumps(model.truncate(3).rotate())),
    ],
    ids=["truncated", "varimax", "promax", "oriented", "pickled"],
)
def test_models_that_derive_from_it(derive, detrend):
    data, weights = warming(), np.random.default_rng(0).uniform(0.2, 2, 120)
    data[[3, 4]] = np.nan
    model = PCA(4, detrend=detrend, whiten=True, standardize=True, **BASE)
    model = derive(model.fit(data, sample_weight=weights))
    assert_zero_in_base(scores := model.transform(data), weights)
    close(model.inverse_transform(scores), model.denoise(data))


@pytest.mark.parametrize("estimator", [MCA, CCA])
@pytest.mark.parametrize("detrend", [False, True, (True, False)], ids=str)
def test_two_fields(estimator, detrend):
    x, y = warming(), warming(seed=1)
    for scores in estimator(2, detrend=detrend, **BASE).fit_transform(x, y):
        assert_zero_in_base(scores)


def test_a_result_gives_the_scores_without_daskpca():
    data = warming()
    result = PCA(3, **BASE).fit(data).to_dataset(data)
    anomalies = data - np.tile(result["climatology"], (10, 1, 1)) - result["center"]
    close(result["scores"], (anomalies * result["components"]).sum(["lat", "lon"]))
