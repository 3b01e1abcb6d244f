"""The iterative solvers: few passes, honest error estimates, and no unconverged default."""

import dask.array as da
import numpy as np
import pytest
from references import (
    ITERATIVE_SOLVERS,
    assert_right,
    counted,
    planted,
    reads_of_each,
    reference,
    with_spectrum,
    worst_error,
)
from scipy.linalg import block_diag
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from daskpca import PCA
from daskpca.numerics.subspace import basis_blocks

iterative = pytest.mark.parametrize("solver", ITERATIVE_SOLVERS)


@pytest.mark.parametrize(
    ("shape", "chunks", "most"), [((300, 4000), (10, 4000), 7), ((900, 900), (100, 900), 6)]
)
def test_krylov_needs_few_passes(shape, chunks, most):
    X = planted(*shape, modes=200)
    data, reads = counted(X, chunks)
    model = PCA(20, solver="krylov").fit(data)
    assert_right(model, reference(X))
    assert reads_of_each(data, reads) == model.n_passes_ <= most


def test_krylov_spends_products_to_save_reads_of_lazy_data():
    X = planted(900, 900, modes=200)
    lazy, resident = (PCA(20, solver="krylov").fit(data) for data in (da.from_array(X, 300), X))
    assert lazy.n_passes_ < resident.n_passes_


@iterative
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_the_error_estimate_does_not_understate_on_pure_noise(solver, seed, tol):
    X = np.random.default_rng(seed).standard_normal((400, 350))
    model = PCA(1 + 3 * seed, solver=solver, tol=tol, random_state=seed).fit(X)
    assert worst_error(model, reference(X)) <= model.error_estimate_ <= tol


@iterative
@pytest.mark.parametrize("cap", [1, 2, 3, 5])
def test_a_cap_that_is_hit_warns_with_the_error_reached(solver, cap, nothing_kept):
    X = np.random.default_rng(0).standard_normal((500, 400))
    data, reads = counted(X, (100, 400))
    with pytest.warns(ConvergenceWarning, match=f"max_passes={cap} .* error estimate of"):
        model = PCA(5, solver=solver, max_passes=cap).fit(data)
    assert reads_of_each(data, reads) == model.n_passes_ == cap
    assert worst_error(model, reference(X)) <= model.error_estimate_


def test_a_cap_that_leaves_a_fraction_unreached_says_so():
    X = with_spectrum(600, 300, [*[1] * 20, *[0.3] * 280])
    with pytest.warns(ConvergenceWarning, match="short of n_components=0.9") as told:
        model = PCA(0.9, solver="krylov", max_passes=3).fit(X)
    assert f"{model.explained_variance_ratio_.sum():.1%}" in str(told[0].message)


@iterative
def test_a_spike_just_above_a_flat_spectrum_is_found(solver):
    X = with_spectrum(500, 400, [1 + 1e-5, *[1] * 399])
    assert_right(PCA(1, solver=solver).fit(X), reference(X))


@iterative
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_standardised_features_in_small_units_are_not_overlooked(solver, dtype):
    random = np.random.default_rng(0)
    large = with_spectrum(400, 300, 0.9 ** np.arange(60))
    small = 1e-9 * np.outer(random.standard_normal(400), random.standard_normal(150))
    X = block_diag(large - large.mean(axis=0), small - small.mean(axis=0)).astype(dtype)
    assert_right(PCA(3, solver=solver, standardize=True).fit(X), reference(X, standardize=True))


def test_krylov_restarts_at_its_memory_cap(set_thresholds):
    set_thresholds(basis_bytes=0)
    X = np.random.default_rng(0).standard_normal((600, 500))
    model = PCA(5, solver="krylov").fit(X)
    assert model.n_passes_ > 2 * basis_blocks(21, 500)
    assert_right(model, reference(X))


def test_gradient_finds_a_direction_that_is_weak_in_every_batch():
    random = np.random.default_rng(0)
    X = np.zeros((2048 * 12, 300))
    X[:2048, :100] = random.standard_normal((2048, 100))
    X[:2048] -= X[:2048].mean(axis=0)
    X[2048:, -1] = 0.45 * (-1) ** np.arange(len(X) - 2048)
    model = PCA(2, solver="gradient", center=False).fit(da.from_array(X, -1))
    assert_right(model, reference(X, center=False))


@iterative
def test_the_history_climbs_to_the_explained_variance(solver, nothing_kept):
    model = PCA(5, solver=solver).fit(da.from_array(planted(600, 300), (100, 300)))
    history = model.variance_history_
    assert len(history) == model.n_passes_ - (solver == "krylov")
    assert (np.diff(history) >= -1e-12 * history[-1]).all()
    assert history[-1] == pytest.approx(model.explained_variance_.sum(), rel=1e-12)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize("by_class", [False, True])
def test_one_streamed_gradient_pass_captures_nearly_all(scale, by_class):
    X, y = load_digits(return_X_y=True)
    order = np.argsort(y, kind="stable") if by_class else np.random.default_rng(0).permutation(1797)
    model = PCA(10, solver="gradient")
    for batch in np.array_split(X[order] * scale, 18):
        model.partial_fit(batch)
    best = reference(X).variances[:10].sum()
    captured = (X @ model.components_.T).var(axis=0, ddof=1).sum()
    assert captured / best > (0.999 if by_class else 0.9999)
    assert len(model.variance_history_) == 18
    assert worst_error(model, reference(X * scale)) <= model.error_estimate_


def test_gradient_fit_reaches_the_tolerance_on_sorted_rows_in_few_passes():
    X, y = load_digits(return_X_y=True)
    model = PCA(5, solver="gradient").fit(da.from_array(X[np.argsort(y)], (150, 64)))
    assert_right(model, reference(X))
    assert model.n_passes_ <= 8
