"""The bootstrap against full refits and against the truth; cross-validation against the best k."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder  # noqa: F401
from numpy.testing import assert_allclose
from references import counted, reads_of_each
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter
from sklearn.exceptions import ConvergenceWarning

from daskpca import PCA


def red(n, variances, r, seed):
    """Independent red noises of these variances, along fixed random axes."""
    p, random = len(variances), np.random.default_rng(seed)
    series = lfilter([np.sqrt(1 - r**2)], [1, -r], random.normal(size=(n + 100, p)), axis=0)[100:]
    axes = np.linalg.qr(np.random.default_rng(p).normal(size=(p, p)))[0]
    time = pd.date_range("2000", periods=n)
    return xr.DataArray(series * np.sqrt(variances) @ axes, {"time": time}, ("time", "x"))


def refits(values, k, block, standardize, n=300):
    random, found = np.random.default_rng(1), []

    def decomposed(rows):
        shares, axes = np.linalg.eigh((np.corrcoef if standardize else np.cov)(rows.T))
        return shares / shares.sum(), axes

    own = decomposed(values)[1][:, ::-1][:, :k]
    for _ in range(n):
        starts = random.integers(len(values), size=len(values) // block)
        shares, axes = decomposed(
            values[(starts[:, None] + np.arange(block)).ravel() % len(values)]
        )
        rows, matches = linear_sum_assignment(cosines := abs(own.T @ axes), maximize=True)
        found.append([shares[matches], cosines[rows, matches]])
    shares, cosines = np.transpose(found, (1, 0, 2))
    return *np.quantile(shares, [0.025, 0.975], axis=0), np.median(cosines, axis=0)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("p", "r", "block"), [(12, 0.7, 10), (150, 0.7, 10), (150, 0, 1)])
def test_the_intervals_are_those_of_full_refits(p, r, block, standardize):
    data = red(400, np.r_[p / 3, p / 6, p / 12, np.ones(p - 3)], r, 0)
    found = PCA(3, standardize=standardize).fit(data).bootstrap(data, 1000, block=block)
    lower, upper, congruence = refits(data.values, 3, block, standardize)
    for own, expected in ((found.lower, lower), (found.upper, upper)):
        assert (abs(own - expected) < 0.15 * (upper - lower)).all()
    assert_allclose(found.congruence, congruence, atol=0.03)


@pytest.mark.parametrize("r", [0.5, 0.85])
def test_they_cover_the_truth_of_red_noise(r):
    variances, covered = np.r_[8, 3.5, 1.5, np.full(5, 0.3)], []
    truth = variances[:3] / variances.sum()
    for seed in range(60):
        data = red(600, variances, r, seed)
        found = PCA(3).fit(data).bootstrap(data)
        covered.append((found.lower.values <= truth) & (truth <= found.upper.values))
    assert np.mean(covered) >= 0.88


def test_one_read_with_land_anomalies_and_shuffled_labels():
    data = red(400, np.r_[30, 10, np.ones(118)], 0.8, 0).assign_coords(x=range(120))
    data = (data + data.time.dt.month).where(data.x != 7)
    model, (lazy, reads) = PCA(2, anomalies="month").fit(data), counted(data.values, (50, 40))
    found = model.bootstrap(data.copy(data=lazy))
    assert reads_of_each(lazy, reads) == 1
    assert found.block > 5
    assert (
        (found.lower < model.explained_variance_ratio_)
        & (model.explained_variance_ratio_ < found.upper)
    ).all()
    shuffled = data[np.random.default_rng(0).permutation(400), ::-1]
    assert_allclose(model.bootstrap(shuffled).to_dataarray(), found.to_dataarray(), rtol=0.02)


def test_of_many_samples_some_are_drawn_from(set_thresholds):
    values = red(8000, np.r_[5, 2, np.ones(4)], 0, 0).values
    model = PCA(2).fit(values)
    whole = model.bootstrap(values, 600)
    set_thresholds(resampled_rows=1000)
    part = model.bootstrap(values, 600)
    assert whole.block == 1
    assert_allclose(part.upper - part.lower, whole.upper - whole.lower, rtol=0.15)
    assert_allclose(part.upper + part.lower, whole.upper + whole.lower, rtol=0.01)


def test_other_data_gets_its_own_shares():
    fitted, other = (red(300, np.r_[largest, 2, np.ones(4)], 0, 0) for largest in (30, 5))
    found = PCA(1).fit(fitted).bootstrap(other)
    assert_allclose(found.explained_variance_ratio, PCA(1).fit(other).explained_variance_ratio_)


def test_what_it_cannot_do_is_refused():
    values = red(50, np.arange(1, 5), 0, 0).values
    model = PCA(2).fit(values)
    for other, options, message in (
        (model.rotate(), {}, "before rotate"),
        (PCA(2).fit(values, sample_weight=np.arange(50)), {}, "without sample_weight"),
        (model, {"block": 30}, "too long"),
        (model, {"level": 95}, "such as 0.95"),
    ):
        with pytest.raises(ValueError, match=message):
            other.bootstrap(values, **options)


def cloudy(field, share, seed):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=field.shape), (0, 2, 6))
    return field.where(noise > np.quantile(noise, share))


@pytest.mark.parametrize("share", [0.3, 0.6])
def test_under_clouds_it_comes_near_the_best_count(share):
    sst = xr.load_dataset(Path(iris_sample_data.path) / "ostia_monthly.nc").surface_temperature
    sst = sst[:, :, 180:340:2]
    data = cloudy(sst, share, 0)

    def error(model):
        return float(np.sqrt(((model.fill(data) - sst).where(data.isnull()) ** 2).mean()))

    best = min(error(PCA(k, missing="impute").fit(data)) for k in (4, 8, 16, 30, 45))
    assert error(PCA("cv", missing="impute").fit(data)) <= 1.05 * best


def low_rank(gaps):
    random = np.random.default_rng(0)
    values = random.normal(size=(300, 5)) @ random.normal(size=(5, 30)) + 0.3 * random.normal(
        size=(300, 30)
    )
    return np.where(random.random(values.shape) < gaps, np.nan, values)


@pytest.mark.parametrize("gaps", [0, 0.01, 0.3])
def test_it_finds_the_rank_and_reports_each_error(gaps):
    data, reads = counted(low_rank(gaps), (70, 30))
    model = PCA("cv", missing="impute").fit(data)
    errors = model.validation_errors_
    assert model.n_components_ == 5 and reads_of_each(data, reads) == 1
    assert list(errors.index[:8]) == list(range(1, 9))
    assert 0.3 < errors[5] < 0.45 < errors[4]
    assert f"5: {errors[5]:.3g}*" in str(model)
    model.to_zarr("cv.zarr")
    pd.testing.assert_series_equal(PCA.from_zarr("cv.zarr").validation_errors_, errors)


def test_in_the_command_under_a_cap_and_without_gap_filling():
    np.save("x.npy", low_rank(0.2))
    assert fitted("x.npy -k cv --missing impute")["n_components"] == 5
    with pytest.warns(ConvergenceWarning, match="still to be tried"):
        PCA("cv", missing="impute", max_passes=12).fit(low_rank(0.2))
    with pytest.raises(ValueError, match='needs missing="impute"'):
        PCA("cv").fit(low_rank(0))
