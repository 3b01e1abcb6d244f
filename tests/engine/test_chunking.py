"""The answer never depends on the chunks, and each pass reads each chunk once."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from references import (
    SOLVERS,
    STABLE_SOLVERS,
    assert_right,
    counted,
    planted,
    reads_of_each,
    reference,
)

from daskpca import PCA

every_solver = pytest.mark.parametrize("solver", SOLVERS)

X = planted(61, 24)
CHUNKINGS = {
    "both axes": (20, 7),
    "shorter than k": (2, 24),
    "an empty chunk": ((30, 0, 31), (10, 0, 14)),
    "a last row alone": (60, 24),
    "one row each": (1, 24),
    "whole columns": (61, 1),
    "one chunk": (61, 24),
}


def check(model, data, values):
    expected = reference(values)
    assert_right(model, expected)
    np.testing.assert_allclose(model.components_, expected.axes[: model.n_components_], atol=2e-3)
    np.testing.assert_allclose(model.mean_, values.mean(axis=0, dtype=float), rtol=1e-12)
    scores = expected.matrix @ model.components_.T
    np.testing.assert_allclose(model.transform(data), scores, atol=1e-5)
    rebuilt = scores @ model.components_
    np.testing.assert_allclose(model.denoise(data), rebuilt + model.mean_, rtol=2e-7)
    errors = ((expected.matrix - rebuilt) ** 2).sum(axis=1)
    np.testing.assert_allclose(model.reconstruction_error(data), errors, rtol=1e-6)


@every_solver
@pytest.mark.parametrize("chunks", CHUNKINGS.values(), ids=CHUNKINGS)
def test_any_chunking(solver, chunks):
    data = da.from_array(X, chunks)
    check(PCA(3, solver=solver).fit(data), data, X)


@every_solver
@pytest.mark.parametrize("columns", [24, 10])
def test_chunks_of_unknown_length(solver, columns):
    keep = (np.arange(61) % 3 > 0) & (np.arange(61) // 10 != 2)
    data = da.from_array(X, (10, columns))[da.from_array(keep, 10)]
    check(PCA(3, solver=solver).fit(data), data, X[keep])


@every_solver
@pytest.mark.parametrize(
    "layout", [{"zarr_format": 2}, {"shards": (20, 24)}], ids=["version 2", "sharded"]
)
def test_zarr_arrays(solver, layout, tmp_path):
    stored = zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(10, 12), **layout)
    check(PCA(3, solver=solver).fit(stored), stored, X)


@pytest.mark.parametrize("solver", ["covariance", "tsqr", "krylov", "gradient"])
@pytest.mark.parametrize("lazy", [True, False])
def test_a_chunk_of_many_tiles(solver, lazy):
    values = planted(70_000, 32)
    data = da.from_array(values, -1) if lazy else np.asfortranarray(values)
    check(PCA(3, solver=solver).fit(data), data, values)


@every_solver
@pytest.mark.parametrize("scheduler", ["synchronous", "threads"])
@pytest.mark.parametrize("chunks", [(16, 24), (16, 9)])
@pytest.mark.parametrize("keeps", [True, False])
def test_passes_are_counted_truly(solver, scheduler, chunks, keeps, set_thresholds):
    set_thresholds(most_kept_bytes=np.inf if keeps else 0)
    values = X.copy()
    values[:, 5] = values[7] = np.nan
    data, reads = counted(values, chunks)
    with dask.config.set(scheduler=scheduler):
        model = PCA(3, solver=solver, standardize=True, weights=np.arange(24.0)).fit(data)
    assert reads_of_each(data, reads) == model.n_passes_
    direct = {"auto": 1, "covariance": 1, "tsqr": 1, "gram": 2}
    assert model.n_passes_ == (1 if keeps else direct.get(solver, model.n_passes_))


@pytest.mark.parametrize("method", ["transform", "denoise", "reconstruction_error", "correlation"])
@pytest.mark.parametrize("chunks", [(16, 24), (16, 9)])
def test_using_a_model_reads_only_the_new_data_once_and_when_asked(method, chunks):
    training, training_reads = counted(X, chunks)
    model = PCA(3).fit(training)
    data, reads = counted(X + 1, chunks)
    lazy = getattr(model, method)(data)
    assert not reads
    lazy.compute()
    assert reads_of_each(data, reads) == reads_of_each(training, training_reads) == 1


@every_solver
def test_input_is_never_modified_and_fit_transform_is_fit_then_transform(solver):
    frozen = X.astype(np.float64)
    frozen.flags.writeable = False
    scores = PCA(3, solver=solver, standardize=True).fit_transform(frozen)
    again = PCA(3, solver=solver, standardize=True).fit(frozen).transform(frozen)
    np.testing.assert_array_equal(scores, again)
    np.testing.assert_array_equal(frozen, X)


@st.composite
def sizes_of_chunks(draw, size):
    ends = sorted(draw(st.lists(st.integers(0, size), max_size=3)))
    return tuple(np.diff([0, *ends, size]).tolist())


@st.composite
def problems(draw):
    n, p = draw(st.integers(2, 70)), draw(st.integers(1, 70))
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    rank = draw(st.integers(1, p))
    decay = draw(st.sampled_from([1, 0.9, 0.3])) ** np.arange(rank)
    values = (random.standard_normal((n, rank)) * decay) @ random.standard_normal((rank, p))
    values = 30 * values + draw(st.sampled_from([0, 1000]))
    values[0, 0] += 100  # so that something varies in every number type
    values = values.astype(draw(st.sampled_from(["f8", "f4", "i2", "f2"])))
    chunks = draw(sizes_of_chunks(n)), draw(sizes_of_chunks(p))
    options = {"center": draw(st.booleans()), "standardize": draw(st.booleans())}
    return values, chunks, draw(st.integers(1, min(n, p))), options


@pytest.mark.parametrize("solver", STABLE_SOLVERS)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(problem=problems())
def test_any_shape_type_and_chunking_matches_the_svd(solver, problem):
    values, chunks, k, options = problem
    model = PCA(k, solver=solver, **options).fit(da.from_array(values, chunks))
    assert_right(model, reference(values, **options))


@pytest.mark.parametrize("stored", [(1, 20, 30), (3, 7, 8)], ids=str)
def test_scores_come_from_joined_chunks_and_keep_the_sources_own(stored, set_thresholds, tmp_path):
    set_thresholds(strip_bytes=1)
    values = planted(500, 600).reshape(500, 20, 30)
    values[:, 2:9, 5] = np.nan
    field = xr.DataArray(values, dims=("time", "y", "x"), name="t")
    field.to_zarr(tmp_path / "t.zarr", encoding={"t": {"chunks": stored}}, consolidated=False)
    model = PCA(3, sample_dims="time").fit(field)
    with dask.config.set(num_workers=2):
        scores = model.transform(xr.open_zarr(tmp_path / "t.zarr", consolidated=False).t)
    assert scores.data.chunksize == (stored[0], 3)
    projecting = [key for key in scores.data.dask if key[0].startswith("daskpca-project")]
    assert len(projecting) == 16
    sea = ~np.isnan(values[0])
    expected = (values[:, sea] - values[:, sea].mean(axis=0, dtype=float)) @ model.components_[
        :, sea.ravel()
    ].T
    np.testing.assert_allclose(scores, expected, atol=1e-4)
