"""Pairs of options whose right result is easily missed."""

import dask.array as da
import numpy as np
import pytest
from labelled import Reference, close, field
from references import SOLVERS, assert_right, planted, reference, with_spectrum
from scipy import sparse

from daskpca import CCA, MCA, PCA


@pytest.mark.parametrize("options", [{"anomalies": "month"}, {"detrend": True}], ids=str)
def test_a_baseline_and_a_chunk_that_is_all_land(options, tmp_path):
    data = field(60)
    data[:, :2, :3] = np.nan
    lazy = data.chunk(time=25, lat=2, lon=3)
    model = PCA(3, **options).fit(lazy)
    close(model.transform(lazy), model.transform(data))
    close(model.denoise(lazy), model.denoise(data))
    close(model.fill(lazy), data)
    model.to_zarr(tmp_path / "model.zarr", lazy)
    for coupled in (MCA(2, **options), CCA(2, **options)):
        close(coupled.fit_transform(lazy, data)[0], coupled.transform(data))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_constant_has_loading_0_when_standardised_and_not_centred(solver):
    varying = planted(50, 8, dtype=np.float64) - 280
    X = np.insert(varying, 2, 1000.0, axis=1)
    model = PCA(3, solver=solver, standardize=True, center=False).fit(X)
    assert not model.components_[:, 2].any()
    assert_right(model, reference(varying, standardize=True, center=False))
    close(model.denoise(X)[:, 2], X[:, 2])


def test_a_constant_has_loading_0_beside_gaps_too():
    X = np.insert(planted(50, 8, dtype=np.float64) - 280, 2, 1000.0, axis=1)
    X[::7, 1:3] = np.nan
    model = PCA(3, standardize=True, center=False, missing="impute").fit(X)
    assert not model.components_[:, 2].any()
    assert (model.fill(X)[:, 2] == 1000).all()


@pytest.mark.parametrize(
    ("variances", "separable"),
    [
        ([100, 90.5, 20], [False, False, True]),
        ([100, 89, 20], [True, True, True]),
        ([400, 100, 90.5], [True, False, False]),
    ],
)
def test_both_of_a_pair_are_inseparable_or_neither(variances, separable):
    X = with_spectrum(200, 10, np.sqrt(variances))
    assert PCA(3).fit(X).north_test()["separable"].values.tolist() == separable


def test_serial_correlation_where_chunks_of_a_grid_are_joined_out_of_order(set_thresholds):
    set_thresholds(most_kept_bytes=0)
    data = field(40).rolling(time=4).mean()[3:]
    found = PCA(3, solver="gram").fit(data.chunk(lat=3, lon=4)).north_test()
    scores = Reference(data, 3).scores(data)
    lag_one = 1 - np.diff(scores, axis=0).var(axis=0, ddof=1) / scores.var(axis=0, ddof=1) / 2
    close(found["n_effective"], 37 * (1 - lag_one**2) / (1 + lag_one**2), 0.05)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_whitened_scores_where_only_one_of_two_fields_is_centred(solver, set_thresholds):
    set_thresholds(few_features=0)
    X, Y = planted(60, 12, dtype=np.float64), planted(60, 9, seed=1, dtype=np.float64)
    for scores in MCA(2, solver=solver, center=(True, False), whiten=True).fit_transform(X, Y):
        close(np.square(scores).sum(axis=0) / 59, [1, 1])


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_anomalies_of_a_dense_field_beside_a_sparse_one(solver, set_thresholds):
    set_thresholds(few_features=0)
    x, Y = field(60, land=False), planted(60, 90, dtype=np.float64)
    scattered = da.from_array(Y, 25).map_blocks(sparse.csr_matrix)
    model = MCA(2, solver=solver, anomalies=("month", None)).fit(x.chunk(time=25), scattered)
    anomalies = (x.groupby("time.month") - x.groupby("time.month").mean()).data.reshape(60, -1)
    close(model.singular_values_, np.linalg.svd(anomalies.T @ Y / 59)[1][:2], 1e-6)
