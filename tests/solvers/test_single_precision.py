"""Products in float32 are used on large jobs only where the tolerance still holds."""

import functools

import dask.array as da
import numpy as np
import pytest
from references import assert_right, planted, reference, worst_error
from scipy import sparse

from daskpca import PCA
from daskpca.solvers.iteration import Iteration

N, P = 120_000, 48


@pytest.fixture(autouse=True)
def small_jobs_count_as_large(set_thresholds):
    set_thresholds(float32_values=0, most_tile_rows=1024)


def few_values():
    """Roundings lean one way when the same numbers are added again and again."""
    random = np.random.default_rng(0)
    tile = random.random((1024, 1)) + random.random((1024, P)) > 1.5
    return np.tile(tile * np.float32(0.7), (N // 1024, 1))


def dominated():
    return planted(N, P) * np.float32([1e4, *[1] * (P - 1)])


def dominated_late():
    X = planted(N, P)
    X[N // 4 : N // 3] += 3000 * np.random.default_rng(1).standard_normal((N // 12, 1))
    return X


def with_fill_value():
    """Beside it, the other rows round the same way in every product."""
    X = planted(N, P)
    X[8192] = 1e10
    return X


INPUTS = {
    "planted": lambda: planted(N, P),
    "few values": few_values,
    "dominated": dominated,
    "dominated late": dominated_late,
    "huge": lambda: planted(N, P) * np.float32(1e30),
    "tiny": lambda: planted(N, P) * np.float32(1e-30),
}


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize("name", INPUTS)
def test_the_promise_and_the_estimate_hold(solver, name):
    X = INPUTS[name]()
    model, expected = PCA(2, solver=solver).fit(da.from_array(X, (8192, P))), reference(X)
    assert_right(model, expected)
    assert worst_error(model, expected) <= model.error_estimate_ <= 1e-6
    if solver == "covariance":
        assert model.n_passes_ == 1 + (name == "dominated late")


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_row_of_undeclared_fill_values(solver, standardize):
    X = with_fill_value()
    model = PCA(1, solver=solver, standardize=standardize).fit(da.from_array(X, (8192, P)))
    assert (
        worst_error(model, reference(X, standardize=standardize)) <= model.error_estimate_ <= 1e-6
    )


@pytest.mark.parametrize("rows", [[40_100], [100, 3_000, 40_100], slice(7, None, 1000)])
def test_outliers_beside_features_in_large_units(rows):
    normal = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    X = normal((80_000, 1)) + np.float32(0.3) * normal((80_000, 256))
    X[:, :4] = 24_000 * normal((80_000, 1))
    X[rows, 4:] = 6000
    model = PCA(2).fit(X)
    assert worst_error(model, reference(X)) <= model.error_estimate_ <= 1e-6


def test_scales_are_exact_beside_an_outlier_in_every_tile():
    X = planted(N, P)
    X[7::1000] = 12659.245
    model = PCA(1, standardize=True).fit(X)
    np.testing.assert_allclose(model.scale_, X.std(axis=0, ddof=1, dtype=np.float64), rtol=1.2e-7)
    assert worst_error(model, reference(X, standardize=True)) <= model.error_estimate_ <= 1e-6


@pytest.mark.parametrize("unit", [0.1, 0.3, 0.7, 1.3])
def test_by_columns_the_scale_that_all_share_adds_no_bias(unit):
    random = np.random.default_rng(0)
    rates = random.uniform(0.02, 0.4, (3, 6_000))[random.integers(3, size=300)]
    X = np.float32(unit) * (random.random(rates.shape) < rates)
    model = PCA(2, solver="krylov").fit(X)
    assert worst_error(model, reference(X)) <= model.error_estimate_


def test_the_moments_of_sparse_float32_are_exact():
    X = few_values()
    model = PCA(1, solver="krylov", standardize=True).fit(sparse.csr_array(X))
    np.testing.assert_allclose(model.mean_, X.mean(axis=0, dtype=np.float64), rtol=1e-11)
    np.testing.assert_allclose(model.scale_, X.std(axis=0, ddof=1, dtype=np.float64), rtol=1e-11)
    assert worst_error(model, reference(X, standardize=True)) <= model.error_estimate_


@pytest.mark.parametrize(("tol", "single"), [(1e-6, True), (1e-8, False)])
def test_the_tolerance_decides(tol, single):
    model = PCA(2, tol=tol).fit(da.from_array(planted(N, P), (8192, P)))
    assert (model.error_estimate_ > 1e-10, model.n_passes_) == (single, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gaps_after_complete_tiles_are_found_without_a_scan(dtype):
    X = planted(N // 4, P, dtype=dtype)
    X[9000] = np.nan
    assert_right(PCA(2).fit(da.from_array(X, (8192, P))), reference(np.delete(X, 9000, axis=0)))
    for fault, name in [(np.nan, "gap"), (np.inf, "infinity")]:
        X[5000, 3] = fault
        with pytest.raises(ValueError, match=f"{name}.* at row 5000, column 3"):
            PCA(2).fit(da.from_array(X, (8192, P)))


@pytest.mark.parametrize(("shape", "decay"), [((8_000, 1_500), 0.5), ((800, 12_000), 0.8)])
def test_many_components_stay_in_float32_and_within_their_estimate(
    shape, decay, set_thresholds, monkeypatch
):
    """The rounding of the first component's product is no measure of that of the fortieth."""
    set_thresholds(float32_values=0, strip_bytes=1, most_tile_rows=400)
    random, in_float32, step = np.random.default_rng(0), [], Iteration.step
    monkeypatch.setattr(
        Iteration, "step", lambda own, state: in_float32.append(state.float32) or step(own, state)
    )
    scores = random.standard_normal((shape[0], 150)) / np.arange(1, 151) ** decay
    values = (scores @ random.standard_normal((150, shape[1]))).astype(np.float32)
    model = PCA(40, solver="krylov").fit(da.from_array(values, (shape[0] // 40, -1)) + 0)
    rows = values - values.mean(axis=0, dtype=float)
    true = np.linalg.eigvalsh(rows.T @ rows if shape[0] > shape[1] else rows @ rows.T)[:-41:-1]
    assert all(in_float32)
    assert (
        np.abs(model.explained_variance_ * (shape[0] - 1) / true - 1).max() <= model.error_estimate_
    )
