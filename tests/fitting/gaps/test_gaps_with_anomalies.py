"""The baseline is estimated together with the gaps. The data has rank 4, and noise of 0.2."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from labelled import close

from daskpca import MCA, PCA

MONTHLY = {"anomalies": "month"}
BASE = {"anomalies": "month", "base_period": ("2000", "2003")}
JULYS = slice(6, None, 12)


def whole_and_gappy(n=120, p=200, trend=0, freq="MS"):
    random, time = np.random.default_rng(0), pd.date_range("2000", periods=n, freq=freq)
    phase = 2 * np.pi * (time.month.to_numpy() / 12 if freq == "MS" else time.dayofyear / 365)
    values = random.normal(size=(n, 4)) @ random.normal(size=(4, p)) + random.normal(280, 5, p)
    values += np.outer(np.cos(phase), random.normal(5, 2, p))
    values += np.outer(np.sin(phase), random.normal(size=p))
    values += np.outer(np.linspace(-trend, trend, n), random.normal(size=p))
    whole = xr.DataArray(values + random.normal(0, 0.2, (n, p)), {"time": time}, ("time", "cell"))
    return whole, whole.where(random.random((n, p)) > 0.3)


def rms_error(filled, whole, gappy):
    assert filled.notnull().all()
    return float(np.sqrt(np.square(filled - whole).where(gappy.isnull()).mean()))


@pytest.mark.parametrize("n_components", [4, "cv", 0.98])
@pytest.mark.parametrize(
    ("options", "trend"),
    [(MONTHLY, 0), (BASE, 0), (MONTHLY | {"detrend": True}, 0.5)],
    ids=["month", "base period", "trend"],
)
def test_gaps_are_filled_to_near_the_noise(n_components, options, trend):
    whole, gappy = whole_and_gappy(trend=trend)
    model = PCA(n_components, missing="impute", **options).fit(gappy)
    assert model.n_components_ == 4
    assert rms_error(model.fill(gappy), whole, gappy) < 0.24
    expected = PCA(4, **options).fit(whole)
    np.testing.assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=0.01)
    means = whole.sel(time=slice(*options.get("base_period", [None]))).groupby("time.month").mean()
    assert np.std(model.to_dataset()["climatology"].data - means.data) < 0.08


def test_cross_validation_keeps_what_monthly_means_leave_of_a_steep_trend():
    whole, gappy = whole_and_gappy(trend=3)
    model = PCA("cv", missing="impute", detrend=True, **MONTHLY).fit(gappy)
    assert model.n_components_ == 5
    assert rms_error(model.fill(gappy), whole, gappy) < 0.24


@pytest.mark.parametrize(
    ("options", "unseen"),
    [(MONTHLY, JULYS), (BASE, JULYS), (BASE, slice(6, 48, 12)), (BASE, slice(0, 48))],
    ids=["in July", "in July, with a base", "in the base's Julys", "in the base period"],
)
def test_a_cell_that_is_never_seen(options, unseen):
    whole, gappy = whole_and_gappy()
    gappy[unseen, 3] = np.nan
    filled = PCA(4, missing="impute", **options).fit(gappy).fill(gappy)
    assert rms_error(filled[unseen, 3], whole[unseen, 3], gappy[unseen, 3]) < 0.3


def test_julys_outside_the_base_period_tell_of_those_inside():
    whole, gappy = whole_and_gappy()
    whole[JULYS, 3] += 10  # which no other month or cell could tell
    gappy[JULYS, 3] = whole[JULYS, 3]
    gappy[6:48:12, 3] = np.nan
    filled = PCA(4, missing="impute", **BASE).fit(gappy).fill(gappy)
    assert np.abs(filled - whole)[JULYS, 3].max() < 0.6


def test_days_of_the_year_from_three_years():
    whole, gappy = whole_and_gappy(1095, 60, freq="D")
    model = PCA("cv", missing="impute", anomalies="dayofyear").fit(gappy)
    assert model.n_components_ == 4
    assert rms_error(model.fill(gappy), whole, gappy) < 0.3


def test_few_gaps_give_nearly_the_model_of_the_whole():
    whole, _ = whole_and_gappy(trend=3)
    gappy, weights = whole.copy(), np.random.default_rng(1).uniform(0.5, 2, 120)
    gappy[60, :5] = np.nan
    options = BASE | {"detrend": True, "standardize": True}
    model = PCA(4, missing="impute", **options).fit(gappy, sample_weight=weights)
    expected = PCA(4, **options).fit(whole, sample_weight=weights)
    np.testing.assert_allclose(model.scale_[5:], expected.scale_[5:], rtol=1e-3)
    close(model.transform(gappy), expected.transform(whole), 3e-3)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_chunks_and_land_change_nothing(solver, nothing_kept):
    _, gappy = whole_and_gappy(p=40)
    gappy[:, :10] = gappy[7] = np.nan
    model = PCA(4, missing="impute", detrend=True, solver=solver, **BASE)
    expected = model.fit_transform(gappy)
    close(model.fit_transform(gappy.chunk(time=25, cell=10)), expected, 1e-6)


def test_two_fields():
    whole, gappy = whole_and_gappy(p=80)
    model = MCA(2, missing="impute", **MONTHLY).fit(gappy[:, :40], gappy[:, 40:])
    expected = MCA(2, **MONTHLY).fit(whole[:, :40], whole[:, 40:])
    np.testing.assert_allclose(model.singular_values_, expected.singular_values_, rtol=0.02)
