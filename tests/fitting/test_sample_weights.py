"""Weights on the samples mean what those of ``numpy.cov`` do, for every solver."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from labelled import close, field
from references import SOLVERS, counted, planted, reads_of_each
from scipy import sparse

from daskpca import PCA

X = planted(200, 30, dtype=np.float64)
W = (
    np.random.default_rng(0).lognormal(0, 1.5, 200)
    * (np.arange(200) % 7 > 0)
    * np.linspace(1, 9, 200)
)


def expected(X, weights, k=4, standardize=False, center=True):
    covariance, mean = np.cov(X.T, aweights=weights), np.average(X, 0, weights)
    scale = np.sqrt(covariance.diagonal()) if standardize else np.ones(X.shape[1])
    if not center:
        total = weights.sum()
        covariance = covariance + np.outer(mean, mean) * total / (total - weights @ weights / total)
    return np.linalg.eigvalsh(covariance / np.outer(scale, scale))[::-1][:k]


def assert_variances(model, variances):
    np.testing.assert_allclose(model.explained_variance_, variances, 1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
@pytest.mark.parametrize("chunks", [None, (17, 30), (200, 7), (60, 11)])
def test_every_solver(solver, options, chunks, set_thresholds):
    set_thresholds(most_tile_rows=16)
    values = X - 275
    holed = np.where((W == 0)[:, None] & (np.arange(30) % 4 == 0), [np.nan, np.inf] * 15, values)
    model = PCA(4, solver=solver, **options).fit(
        da.from_array(holed, chunks) if chunks else holed, sample_weight=W
    )
    assert_variances(model, expected(values, W, **options))
    assert model.n_samples_ == np.count_nonzero(W) and "left out" not in model.summary()
    if not options:
        close(model.mean_, np.average(values, 0, W))
        close(
            model.explained_variance_ratio_,
            expected(values, W) / np.cov(values.T, aweights=W).trace(),
            1e-6,
        )


@pytest.mark.parametrize("solver", ["auto", "krylov", "gram"])
def test_wide_float32_and_sparse_data(solver, set_thresholds):
    set_thresholds(float32_values=0, most_tile_rows=300)
    wide, tall = planted(40, 300), planted(4000, 12)
    for data, dense in (
        (wide, wide),
        (tall, tall),
        (sparse.csr_array(X * (X > 283)), X * (X > 283)),
    ):
        weights = np.resize(W, len(dense))
        if len(dense) < 1000 or solver != "gram":
            assert_variances(
                PCA(4, solver=solver).fit(data, sample_weight=weights),
                expected(dense.astype(float), weights),
            )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_their_scale_does_not_matter_and_tall_data_is_read_once(scale):
    data, reads = counted(X, (30, 30))
    model = PCA(4).fit(data, sample_weight=da.from_array(W * scale, 50))
    assert_variances(model, expected(X, W))
    assert reads_of_each(data, reads) == 1 == model.plan(data).all_passes
    close(model.north_test()["n_effective"][0], W.sum() ** 2 / (W @ W))


@pytest.mark.parametrize("solver", ["auto", "covariance"])
def test_streams(solver, tmp_path):
    weights, model = np.concatenate([W[:150], np.ones(50)]), PCA(4, solver=solver)
    for rows in np.split(np.arange(150), [1, 2, 3, 80]):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], sample_weight=W[rows])))
    model.to_zarr(tmp_path / "stream.zarr")
    assert_variances(
        PCA.from_zarr(tmp_path / "stream.zarr").partial_fit(X[150:]), expected(X, weights)
    )
    model = PCA(4, solver=solver).fit(X[150:]).partial_fit(X[:150], sample_weight=W[:150])
    assert_variances(model, expected(X, weights))


def test_labelled_weights_are_matched_by_label():
    table = pd.DataFrame(X, index=[f"r{i:03}" for i in range(200)]).rename(columns=str)
    weights = pd.Series(W, table.index).sample(frac=1, random_state=0)
    for data in (table, dd.from_pandas(table, 3)):
        for given in (weights, dd.from_pandas(weights, 2, sort=False), W):
            model = PCA(4)
            close(
                pd.DataFrame(
                    getattr(
                        scores := model.fit_transform(data, sample_weight=given),
                        "compute",
                        lambda: scores,
                    )()
                ),
                model.transform(table),
            )
            assert_variances(model, expected(X, W))


def test_weights_of_members_and_of_times():
    runs = xr.concat(
        [field(land=False), field(seed=1, land=False)], pd.Index(["a", "b"], name="member")
    )
    model, flat = PCA(4, sample_dims=("member", "time")), runs.to_numpy().reshape(48, -1)
    days = runs.time.dt.days_in_month
    assert_variances(model.fit(runs, sample_weight=days[::-1]), expected(flat, np.tile(days, 2)))
    assert_variances(
        model.fit(runs, sample_weight=pd.Series({"b": 1, "a": 3}).rename_axis("member")),
        expected(flat, np.repeat([3.0, 1], 24)),
    )


def test_anomalies_are_from_weighted_means():
    data, weights = field(96, land=False), W[:96]
    flat, months = data.to_numpy().reshape(96, -1).copy(), np.arange(96) % 12
    for month in range(12):
        flat[months == month] -= np.average(flat[months == month], 0, weights[months == month])
    days = (data.time - data.time[0]).dt.days.to_numpy()
    flat -= np.vander(days, 2) @ np.polyfit(days, flat, 1, w=np.sqrt(weights))
    model = PCA(4, anomalies="month", detrend=True).fit(data.chunk(time=20), sample_weight=weights)
    assert_variances(model, expected(flat, weights))


@pytest.mark.parametrize("missing", ["impute", "drop"])
def test_weight_zero_is_absence_beside_gaps(missing):
    holed = np.where(np.random.default_rng(1).random(X.shape) < 0.004, np.nan, X)
    model = PCA(4, missing=missing)
    without = model.fit(holed[W > 0], sample_weight=W[W > 0]).explained_variance_
    assert_variances(model.fit(holed, sample_weight=W), without)
    if missing == "impute":
        np.testing.assert_allclose(without, expected(X, W), 0.02)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (W[1:], r"shape \(199,\)"),
        (-W, "not negative"),
        (np.where(W, W, np.nan), "finite"),
        (0 * W, "Every sample_weight is zero"),
        (pd.Series(W, range(1, 201)), "matched to the rows by its index"),
        (["a"] * 200, "text"),
    ],
)
def test_refusals(weights, message):
    with pytest.raises(ValueError, match=message):
        PCA(2).fit(pd.DataFrame(X), sample_weight=weights)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    "form",
    [np.array, lambda x: da.from_array(x, (50, 3)), lambda x: dd.from_pandas(pd.DataFrame(x), 3)],
)
@pytest.mark.parametrize("kept", [np.inf, 0])
def test_a_sample_of_weight_zero_with_a_gap_has_no_scores(form, bad, kept, set_thresholds):
    set_thresholds(most_kept_bytes=kept)
    holed, row = X.copy(), np.flatnonzero(W == 0)[0]
    holed[row, 1] = bad
    right = PCA(3).fit(X, sample_weight=W).transform(X)
    right[row] = np.nan
    close(dask.compute(PCA(3).fit_transform(form(holed), sample_weight=W))[0], right, 1e-6)


def test_a_month_of_weight_zero_has_no_scores():
    data = field(48)
    is_july = (data.time.dt.month == 7).to_numpy()
    scores = PCA(2, anomalies="month").fit_transform(data, sample_weight=1.0 - is_july)
    assert scores[is_july].isnull().all()
    close(scores[~is_july], PCA(2, anomalies="month").fit_transform(data[~is_july]))
