"""Every solver is right on values that break other tools."""

import dask.array as da
import numpy as np
import pytest
from references import (
    SOLVERS,
    STABLE_SOLVERS,
    assert_right,
    planted,
    reference,
    with_spectrum,
    worst_error,
)

from daskpca import PCA, ToleranceError

every_solver = pytest.mark.parametrize("solver", SOLVERS)
stable_solvers = pytest.mark.parametrize("solver", STABLE_SOLVERS)


def noise(n=300, p=60, seed=0):
    return np.random.default_rng(seed).standard_normal((n, p))


def fit(X, k, solver, **parameters):
    return PCA(k, solver=solver, **parameters).fit(da.from_array(X, (70, 45)))


@every_solver
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 288), ("f4", 1e5), ("f8", 1e8), ("f8", 1e14)])
def test_a_large_mean_costs_no_digits(solver, dtype, offset):
    X = (noise() + offset).astype(dtype)
    assert_right(fit(X, 5, solver), reference(X))


@stable_solvers
@pytest.mark.parametrize(
    "deviations", [np.logspace(0, -10, 30), 0.6 ** np.arange(50)], ids=["to 1e-10", "0.6^i"]
)
def test_small_variances_are_right_too(solver, deviations):
    X = with_spectrum(300, 120, deviations)
    assert_right(fit(X, len(deviations), solver), reference(X))


def test_auto_turns_to_tsqr_where_covariance_would_miss():
    X = with_spectrum(300, 40, np.logspace(0, -10, 30))
    model = fit(X, 25, "auto")
    assert (model.solver_, model.n_passes_) == ("tsqr", 2)
    with pytest.raises(ToleranceError, match='solver="tsqr"'):
        fit(X, 25, "covariance")


@every_solver
def test_one_column_far_above_the_rest(solver):
    X = noise() * [1000, *[1] * 59]
    assert_right(fit(X, 6, solver), reference(X))


@stable_solvers
def test_one_column_of_timestamps(solver):
    X = noise() * 0.9 ** np.arange(60)
    X[:, 7] = 1.7e9 + 86400 * np.arange(300)
    assert_right(fit(X, 4, solver), reference(X))


@every_solver
@pytest.mark.parametrize(
    "deviations",
    [np.arange(1, 151) ** -0.1, np.ones(150), np.repeat([3.0, 2.0, 1.0], [3, 40, 107])],
    ids=["slow", "flat", "repeated"],
)
def test_flat_spectra(solver, deviations):
    X = with_spectrum(300, 150, deviations)
    model = fit(X, 6, solver)
    assert_right(model, reference(X))
    assert worst_error(model, reference(X)) <= model.error_estimate_ <= 1e-6


@every_solver
@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "?", "f2", ">f4", ">f8", ">i2"])
def test_number_types(solver, dtype):
    X = np.abs(noise() * 60).clip(0, 255)
    X = (X > 40 if dtype == "?" else X).astype(dtype)
    model = fit(X, 4, solver)
    expected = reference(X)
    assert_right(model, expected)
    np.testing.assert_allclose(model.transform(X), expected.matrix @ model.components_.T, atol=1e-3)


@every_solver
@pytest.mark.parametrize("size", [1e150, 1e-150])
@pytest.mark.parametrize("standardize", [False, True])
def test_extreme_scales(solver, size, standardize):
    X = noise() * 0.95 ** np.arange(60) + 3
    model = fit(X * size, 4, solver, standardize=standardize, whiten=True)
    expected = reference(X, standardize=standardize).variances[:4]
    np.testing.assert_allclose(
        model.explained_variance_, expected * (1 if standardize else size**2), rtol=1e-6
    )
    np.testing.assert_allclose(model.transform(X * size).var(axis=0, ddof=1), 1, rtol=1e-6)
    assert np.isfinite(model.score(X * size))


@every_solver
@pytest.mark.parametrize("size", [1e170, 1e-170])
def test_variances_beyond_float64_are_refused(solver, size):
    with pytest.raises(ValueError, match="Rescale"):
        fit(noise() * size, 2, solver, standardize=True)


@every_solver
def test_standardising_ignores_constants_and_counts_tiny_columns(solver):
    X = (noise() @ noise(60, 60, seed=1) * np.tile([1, 1e-9], 30)).astype(np.float32)
    X[:, 4] = 288.15
    model = fit(X, 5, solver, standardize=True)
    assert_right(model, reference(X, standardize=True))
    assert not model.components_[:, 4].any()
    assert model.scale_[4] == 1


@stable_solvers
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 288), ("f4", 0), ("f4", 288)])
def test_whitened_scores_of_empty_components_are_zero(solver, dtype, offset):
    X = (with_spectrum(300, 60, [3, 2, 1]) + offset).astype(dtype)
    model = fit(X, 6, solver, whiten=True)
    assert_right(model, reference(X))
    scores = model.transform(X)
    np.testing.assert_allclose(scores[:, :3].var(axis=0, ddof=1), 1, rtol=1e-5)
    assert not scores[:, 3:].any()


@every_solver
@pytest.mark.parametrize("chunks", [(200, 2), (7, 2), (33, 1)])
@pytest.mark.parametrize("slope", [0.5, -0.5])
def test_tied_loadings_give_the_first_the_plus_sign(solver, chunks, slope):
    X = noise(200, 2) @ [[1, slope], [0, 1]]
    model = PCA(2, solver=solver, standardize=True).fit(da.from_array(X, chunks))
    expected = np.array([[1, np.sign(slope)], [1, -np.sign(slope)]]) / np.sqrt(2)
    np.testing.assert_allclose(model.components_, expected, atol=1e-9)


@every_solver
@pytest.mark.parametrize("lazy", [False, True])
def test_masked_values_are_missing(solver, lazy):
    X = planted(120, 30)
    masked = np.ma.masked_array(X.copy(), False)
    masked[:, [3, 17]] = masked[[0, 50]] = np.ma.masked
    masked.data[masked.mask] = -9999
    data = da.from_array(masked, (25, 8), asarray=False) if lazy else masked
    model = PCA(3, solver=solver).fit(data)
    assert_right(model, reference(np.delete(np.delete(X, [3, 17], 1), [0, 50], 0)))
    assert model.n_samples_ == 118
    assert not model.components_[:, [3, 17]].any()
    np.testing.assert_array_equal(np.isnan(model.denoise(data)), masked.mask)


@every_solver
@pytest.mark.parametrize("order", ["sorted", "drifting"])
def test_the_order_of_rows_does_not_matter(solver, order):
    X = noise(600, 60)
    if order == "sorted":
        X += np.repeat(3 * noise(6, 60, seed=1), 100, axis=0)
    else:
        X += np.cumsum(noise(600, 60, seed=1), axis=0)
    assert_right(fit(X, 8, solver), reference(X))


@every_solver
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_centring_scaling_and_weights(solver, center, standardize):
    X = planted(200, 70, dtype=np.float64) - 279
    weights = np.linspace(0, 2, 70)
    options = {"center": center, "standardize": standardize, "weights": weights}
    model, expected = fit(X, 4, solver, **options), reference(X, **options)
    assert_right(model, expected)
    np.testing.assert_allclose(model.components_, expected.axes[:4], atol=2e-3)
    ratios = expected.variances / expected.variances.sum()
    np.testing.assert_allclose(model.explained_variance_ratio_, ratios[:4], rtol=1e-6)
    np.testing.assert_allclose(model.transform(X), expected.matrix @ model.components_.T, atol=1e-9)


@every_solver
@pytest.mark.parametrize("fraction", [0.3, 0.8, 0.99])
def test_a_fraction_keeps_the_fewest_components_that_reach_it(solver, fraction):
    X = planted(300, 200)
    model, expected = fit(X, fraction, solver), reference(X)
    shares = np.cumsum(expected.variances) / expected.variances.sum()
    assert model.n_components_ == 1 + np.searchsorted(shares, fraction)
    assert_right(model, expected)


@every_solver
@pytest.mark.parametrize("shape", [(80, 12), (12, 80)])
def test_all_components(solver, shape):
    X = noise(*shape)
    X[:, 2] = 5
    model = fit(X, None, solver)
    assert model.n_components_ == 12
    assert_right(model, reference(X))
    np.testing.assert_allclose(model.denoise(X), X, atol=1e-9)


@every_solver
def test_a_tighter_tolerance_is_met(solver):
    X = planted(300, 150, dtype=np.float64)
    assert_right(fit(X, 5, solver, tol=1e-12), reference(X), tol=1e-12)


@pytest.mark.parametrize("smallest", [1, 0.02, 1e-3, 1e-9])
@pytest.mark.parametrize("tol", [1e-6, 1e-12])
def test_tsqr_squares_only_the_tiles_that_lose_nothing_by_it(smallest, tol):
    X = with_spectrum(3000, 12, np.geomspace(1, smallest, 12)) * np.geomspace(1, 1e-3, 12)
    X = np.column_stack([X, np.full(3000, 7.0)])
    model, expected = PCA(12, solver="tsqr", tol=tol).fit(da.from_array(X, (700, -1))), reference(X)
    assert_right(model, expected, tol)
    assert worst_error(model, expected) <= model.error_estimate_
    if smallest == 1:
        assert (model.error_estimate_ > 3e-11) == (tol == 1e-6)
