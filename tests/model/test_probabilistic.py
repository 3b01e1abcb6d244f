import numpy as np
import pytest
from references import SOLVERS, planted, reference, with_spectrum
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.datasets import load_digits

from daskpca import PCA

X = planted(200, 12, dtype=np.float64)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("k", [3, 12])
def test_scores_and_matrices_equal_scikit_learns(solver, k):
    ours = PCA(k, solver=solver, whiten=True).fit(X)
    theirs = decomposition.PCA(k, svd_solver="full").fit(X)
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_, rel=1e-9)
    assert ours.score(X) == pytest.approx(theirs.score(X), rel=1e-9)
    np.testing.assert_allclose(ours.singular_values_, theirs.singular_values_, rtol=1e-9)
    np.testing.assert_allclose(ours.score_samples(X + 1), theirs.score_samples(X + 1), rtol=1e-8)
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-8)


def test_wide_scaled_data_is_scored_in_its_own_units():
    wide = planted(10, 30, dtype=np.float64)
    model = PCA(3, standardize=True, weights=np.linspace(1, 2, 30)).fit(wide)
    covariance = model.get_covariance()
    gain = np.linspace(1, 2, 30) / model.scale_
    assert covariance.diagonal() @ gain**2 == pytest.approx(np.sum(np.linspace(1, 2, 30) ** 2))
    np.testing.assert_allclose(model.get_precision() @ covariance, np.eye(30), atol=1e-9)
    expected = multivariate_normal(model.mean_, covariance).logpdf(wide)
    np.testing.assert_allclose(model.score_samples(wide), expected, rtol=1e-9)


def test_truncating_equals_fitting_fewer():
    short, direct = PCA(8).fit(X).truncate(3), PCA(3).fit(X)
    np.testing.assert_allclose(short.components_, direct.components_, atol=1e-12)
    np.testing.assert_allclose(short.score_samples(X), direct.score_samples(X), rtol=1e-11)
    assert PCA().fit(X).truncate(0.8).n_components_ == PCA(0.8).fit(X).n_components_


def test_tiny_residuals_do_not_cancel():
    graded = with_spectrum(100, 6, [1, 0.5, 1e-9, 1e-9, 1e-9, 1e-9])
    model = PCA(2, solver="tsqr").fit(graded)
    residual = reference(graded).variances[2:].sum()
    assert model.noise_variance_ == pytest.approx(residual / 4, rel=1e-5, abs=0)
    assert model.reconstruction_error(graded).sum() == pytest.approx(99 * residual, rel=1e-5, abs=0)


@pytest.mark.parametrize("solver", ["auto", "covariance", "tsqr", "gram"])
@pytest.mark.parametrize("modes", [1, 4, 9])
def test_mle_equals_scikit_learns(solver, modes):
    values = planted(150, 25, modes=modes, seed=modes, dtype=np.float64)
    expected = decomposition.PCA("mle", svd_solver="full").fit(values).n_components_
    assert PCA("mle", solver=solver).fit(values).n_components_ == expected == modes


def test_mle_with_constant_columns_and_with_few_samples():
    assert PCA("mle").fit(load_digits().data).n_components_ == 61
    assert PCA("mle").fit(planted(40, 500, modes=4)).n_components_ == 4


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_mle_of_anomalies_counts_the_signal_and_not_the_rank(dtype):
    years = planted(60, 500, modes=4).astype(dtype).reshape(5, 12, 500)
    assert PCA("mle").fit((years - years.mean(axis=0)).reshape(60, 500)).n_components_ == 4


def test_mle_needs_a_solver_with_the_whole_spectrum():
    with pytest.raises(ValueError, match="whole spectrum"):
        PCA("mle", solver="krylov").fit(X)
