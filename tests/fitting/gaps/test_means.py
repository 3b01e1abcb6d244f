"""missing="mean" gives the fit of the filled data, and the scales of counts follow from means."""

import numpy as np
import pandas as pd
import pytest
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from references import SOLVERS, assert_right, counted, planted, reads_of_each, reference
from scipy import sparse

from daskpca import MCA, PCA


def dosages(n=90, p=30):
    """Of three populations, with two fixed sites and one at which everyone is heterozygous."""
    random = np.random.default_rng(0)
    frequencies = random.uniform(0.05, 0.95, (3, p))[np.arange(n) % 3]
    X = random.binomial(2, frequencies).astype(float)
    X[:, :3] = [0, 2, 1]
    return X


def with_gaps(X):
    return np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)


def filled(X):
    return np.where(np.isnan(X), np.nanmean(X, axis=0), X)


def scales(X, rule):
    mean = np.nanmean(X, axis=0)
    spread = np.sqrt(mean if rule == "poisson" else 2 * (mean / 2) * (1 - mean / 2))
    return np.where(spread > 0, spread, 1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rule", ["binomial", "poisson"])
def test_every_solver_reads_once(solver, rule):
    X = with_gaps(dosages())
    lazy, reads = counted(np.insert(X, 40, np.nan, axis=0), (20, 12))
    model = PCA(3, missing="mean", standardize=rule, solver=solver)
    scores = model.fit_transform(lazy).compute()
    expected = reference(filled(X), weights=1 / scales(X, rule))
    assert reads_of_each(lazy, reads) == 1
    assert_right(model, expected)
    assert_allclose(model.scale_, scales(X, rule))
    assert not model.components_[:, :3].any()
    assert np.isnan(scores[40]).all()
    assert_allclose(np.delete(scores, 40, 0), expected.matrix @ model.components_.T, atol=1e-9)
    assert f"gaps: {100 * np.isnan(X).mean():.3g}% of the values" in model.summary()


@pytest.mark.parametrize("center", [True, False])
def test_a_loaded_model_fills_new_data_with_the_fitted_means(center):
    X = with_gaps(planted(60, 8, dtype=np.float64))
    model = PCA(2, missing="mean", standardize=True, center=center).fit(X)
    assert_allclose(model.scale_, filled(X).std(axis=0, ddof=1))
    model.to_zarr("model.zarr")
    loaded, plain = PCA.from_zarr("model.zarr"), PCA(2, standardize=True, center=center)
    plain.fit(filled(X))
    for method in ("transform", "denoise", "reconstruction_error", "score_samples"):
        expected = getattr(plain, method)(filled(X)[:9])
        assert_allclose(getattr(loaded, method)(X[:9]), expected, rtol=1e-6)


def test_a_gap_is_at_the_mean_of_its_month():
    time = pd.date_range("2000", periods=72, freq="MS")
    seasons = np.outer(np.cos(time.month), np.arange(6))
    table = pd.DataFrame(with_gaps(planted(72, 6, dtype=np.float64) + 30 * seasons), time)
    anomalies = (table - table.groupby(time.month).transform("mean")).fillna(0)
    assert_right(PCA(2, missing="mean", anomalies="month").fit(table), reference(anomalies))


def test_counts_stay_sparse_and_can_be_streamed():
    X = np.random.default_rng(0).poisson(np.linspace(0, 3, 12), (200, 12)).astype(float)
    expected = reference(X, weights=1 / scales(X, "poisson"))
    assert_right(PCA(3, standardize="poisson").fit(sparse.csr_array(X)), expected)
    model = PCA(3, standardize="poisson").partial_fit(X[:50]).partial_fit(X[50:])
    assert_right(model, expected)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_rare_counts_in_float32(solver, set_thresholds):
    set_thresholds(float32_values=0, most_tile_rows=1000)
    random = np.random.default_rng(0)
    rates = random.gamma(0.3, 1, (40_000, 1)) * np.geomspace(1e-2, 30, 10)
    X = random.poisson(rates).astype(np.float32)
    model = PCA(1, standardize="poisson", solver=solver).fit(counted(X, (5000, 10))[0])
    assert_right(model, reference(X, weights=1 / scales(X.astype(float), "poisson")))


def test_estimated_gaps_keep_the_scales_of_the_observed_means():
    X = with_gaps(dosages(300))
    model = PCA(2, missing="impute", standardize="binomial").fit(X)
    whole = PCA(2, standardize="binomial").fit(dosages(300))
    assert_allclose(model.scale_, scales(X, "binomial"))
    assert_allclose(model.explained_variance_, whole.explained_variance_, rtol=0.05)
    assert not model.components_[:, :2].any()


@pytest.mark.parametrize(("rule", "value"), [("binomial", -1), ("binomial", 3), ("poisson", -1)])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_what_is_no_count_is_refused(rule, value, container):
    X = dosages()
    model = PCA(2, standardize=rule).fit(X)
    X[70, 7] = value
    for method in (model.transform, model.partial_fit, model.fit):
        with pytest.raises(ValueError, match=f'holds {value}, and standardize="{rule}" is for'):
            method(container(X))


def test_each_field_of_an_mca_has_its_own_rules():
    X, Y = with_gaps(dosages()), planted(90, 5, dtype=np.float64) - 280
    model = MCA(2, missing=("mean", "mask"), standardize=("binomial", False)).fit(X, Y)
    x, y = reference(filled(X), weights=1 / scales(X, "binomial")).matrix, reference(Y).matrix
    assert_allclose(model.singular_values_, np.linalg.svd(x.T @ y / 89).S[:2])
    Y[3, 3] = np.nan
    with pytest.raises(ValueError, match="In Y: The input has a gap"):
        model.fit(X, Y)


def test_the_command():
    X = with_gaps(dosages())
    np.save("x.npy", X)
    np.save("marked.npy", np.nan_to_num(X, nan=-1))
    found = fitted("x.npy -k 2 --missing mean --scale binomial")
    expected = reference(filled(X), weights=1 / scales(X, "binomial"))
    assert_allclose(found["explained_variance"], expected.variances[:2])
    assert found["passes"] == 1
    run("transform out.zarr x.npy scores.npy")
    assert_array_equal(np.load("scores.npy"), PCA.from_zarr("out.zarr").transform(X))
    run("mca x.npy x.npy pair.zarr -k 2 --missing mean --scale poisson")
    line = "fit marked.npy no.zarr -k 2 --scale binomial"
    assert "holds -1, and --scale binomial is for diploid" in refusal(line)
    assert "only one of" in refusal(f"{line} --standardize", status=2)
    assert "anomalies have none. Use --standardize" in refusal(f"{line} --detrend")
