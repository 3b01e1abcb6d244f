"""Wide data that cannot be kept takes a dozen reads, however little of it memory holds."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from references import assert_right, counted, planted, reads_of_each, reference, worst_error
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from daskpca import PCA
from daskpca.engine import resources
from daskpca.fitting.planning.estimates import Estimate
from daskpca.solvers import registry
from daskpca.solvers.krylov import LeanKrylov


@pytest.fixture
def lean(monkeypatch, set_thresholds, nothing_kept):
    """Makes "krylov" the lean one, which the planner takes only for far larger data."""
    monkeypatch.setitem(registry.SOLVERS, "krylov", LeanKrylov())
    set_thresholds(float32_values=0, most_tile_rows=16)


@pytest.mark.parametrize("solver", ["auto", "krylov"])
@pytest.mark.parametrize(("steps", "disk"), [(8_766, 0), (8_766, 20e9), (100_000, 100e9)])
def test_a_long_record_of_a_fine_grid_is_planned_in_few_reads(steps, disk, solver, monkeypatch):
    monkeypatch.setattr(resources, "scratch_room", lambda _: disk)
    data = da.zeros((steps, 721 * 1_440), dtype=np.float32, chunks=(10, -1))
    with dask.config.set({"daskpca.memory": "4 GB"}):
        plan = PCA(40, solver=solver).plan(data)
    assert (plan.solver, plan.passes, plan.by_feature) == ("krylov", 14, False)
    assert plan.peak_memory <= 4e9


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
def test_it_is_right_under_a_mask(lean, options, dtype):
    X = planted(150, 900, dtype=dtype)
    expected = reference(np.delete(np.delete(X, [0, 77], axis=0), [5, 899], axis=1), **options)
    X[[0, 77]] = X[:, [5, 899]] = np.nan
    data, reads = counted(X, (40, 300))
    model = PCA(6, solver="krylov", **options).fit(data)
    assert worst_error(model, expected) <= model.error_estimate_ <= 1e-6
    axes = np.delete(model.components_, [5, 899], axis=1)
    np.testing.assert_allclose(np.abs(np.sum(axes * expected.axes[:6], axis=1)), 1, atol=1e-5)
    assert reads_of_each(data, reads) == model.n_passes_ <= 14


@pytest.mark.parametrize("options", [{}, {"anomalies": "month", "standardize": True}])
def test_it_gives_the_scores_of_a_labelled_field(lean, options):
    values = planted(96, 600).reshape(96, 20, 30)
    values[5] = values[:, 3, 4] = np.nan
    coords = {"time": pd.date_range("2000", periods=96, freq="MS"), "lat": np.arange(20) * 4.0}
    field = xr.DataArray(values, coords, ("time", "lat", "lon"))
    exact = PCA(4, solver="tsqr", weights="coslat", **options)
    model = PCA(4, solver="krylov", weights="coslat", **options)
    expected = exact.fit_transform(field)
    scores = model.fit_transform(field.chunk(time=10))
    np.testing.assert_allclose(scores, expected, atol=1e-3 * float(expected.std()))
    np.testing.assert_allclose(scores, model.transform(field), atol=1e-5 * float(expected.std()))
    np.testing.assert_allclose(model.explained_variance_, exact.explained_variance_, rtol=1e-6)


def test_it_finds_a_fraction_of_sparse_counts(lean):
    random = np.random.default_rng(0)
    rates = random.uniform(0, 0.3, (4, 700))[random.integers(4, size=120)]
    X = random.poisson(rates).astype(np.float32)
    expected = reference(X)
    model = PCA(0.3, solver="krylov").fit(sparse.csr_array(X))
    shares = expected.variances.cumsum() / expected.variances.sum()
    assert model.n_components_ == np.searchsorted(shares, 0.3) + 1
    assert_right(model, expected)


@pytest.mark.parametrize(("fraction", "most_sought"), [(0.5, 16), (0.9, 64)])
def test_a_fraction_is_not_sought_with_far_too_many_components(
    lean, fraction, most_sought, monkeypatch
):
    random = np.random.default_rng(0)
    X = random.standard_normal((1_000, 40)) / np.arange(1, 41) ** 0.5
    X = X @ random.standard_normal((40, 1_500)) + 0.3 * random.standard_normal((1_000, 1_500))
    sought = []
    monkeypatch.setattr(Estimate, "require_room_for", lambda _, count: sought.append(count))
    assert_right(PCA(fraction, solver="krylov").fit(X), reference(X))
    assert max(sought) <= most_sought


def test_it_keeps_to_a_cap_on_its_passes(lean):
    X = np.random.default_rng(0).standard_normal((200, 500))
    data, reads = counted(X, (50, 500))
    with pytest.warns(ConvergenceWarning, match="max_passes=7"):
        model = PCA(5, solver="krylov", max_passes=7).fit(data)
    assert reads_of_each(data, reads) == 6
    assert worst_error(model, reference(X)) <= model.error_estimate_
