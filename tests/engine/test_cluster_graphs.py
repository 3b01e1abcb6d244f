"""Whatever made the input's graph, a pass reads each chunk once and holds few at a time."""

import sys
import tracemalloc
from collections import Counter

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from clusters import (
    START_METHOD,
    Logged,
    assert_is_the_svd,
    planted,
)
from dask.callbacks import Callback

from daskpca import PCA, TooLargeError

CHUNKS, ROWS, WIDTH = 96, 1024, 32
VALUES = planted(CHUNKS * ROWS, WIDTH)


def labelled(values):
    return xr.DataArray(values, dims=("time", "x"), name="sst")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("inputs"), labelled(VALUES)
    data.chunk(time=ROWS).to_zarr(folder / "sst.zarr", zarr_format=2)
    for i, part in enumerate(np.split(VALUES, 4)):
        labelled(part).to_netcdf(folder / f"{i}.nc")
    return folder


@pytest.fixture(autouse=True)
def small_machine(set_thresholds):
    set_thresholds(waiting_bytes=VALUES.nbytes // CHUNKS, most_tile_rows=ROWS)
    with dask.config.set(scheduler="threads", num_workers=2):
        yield


@pytest.fixture
def reads():
    return Counter()


@pytest.fixture
def noted(reads):
    """The same array, noting each chunk that passes."""

    def note(chunk, block_id):
        reads[block_id] += 1
        return chunk.copy()

    return lambda X: X.map_blocks(note, meta=X._meta, name="noted")


def delayed_chunks(_folder):
    chunks = [dask.delayed(lambda i: VALUES[i * ROWS :][:ROWS].copy())(i) for i in range(CHUNKS)]
    return da.concatenate([da.from_delayed(chunk, (ROWS, WIDTH), float) for chunk in chunks])


def files(folder):
    options = {"combine": "nested", "concat_dim": "time", "chunks": {"time": ROWS}}
    return xr.open_mfdataset(sorted(folder.glob("*.nc")), **options).sst.data


def store(folder):
    return xr.open_zarr(folder / "sst.zarr").sst.data


def seasons(X):
    """xarray makes a chunk of each time step of a group, so each stands for half a chunk."""
    steps = X.reshape(-1, ROWS // 2, WIDTH)
    season = {"season": ("time", np.arange(len(steps)) % 2)}
    return xr.DataArray(steps, season, ("time", "member", "x")).groupby("season")


def less(groups, means):
    return (groups - means).data.reshape(-1, WIDTH)


def anomalies(X):
    """With the means as one reduction over the chunks, which is how flox computes them."""
    means = X.reshape(-1, 2, ROWS // 2, WIDTH).mean(axis=0)
    return less(seasons(X), xr.DataArray(means, {"season": [0, 1]}, ("season", "member", "x")))


def fitted_in_little_memory(X):
    tracemalloc.start()
    try:
        model = PCA(3).fit(X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < VALUES.nbytes / 2
    return model


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("origin", [delayed_chunks, files, store])
def test_each_origin(origin, fused, folder, noted, reads):
    X = noted(origin(folder))
    with dask.config.set({"optimization.fuse.active": fused}):
        assert_is_the_svd(fitted_in_little_memory(X), VALUES)
    assert list(reads.values()) == [1] * CHUNKS


def test_the_same_array_twice(folder, noted, reads):
    X = labelled(noted(store(folder)))
    model = fitted_in_little_memory(xr.Dataset({"a": X, "b": X}))
    assert_is_the_svd(model, np.hstack([VALUES, VALUES]))
    assert list(reads.values()) == [1] * CHUNKS


def test_a_rechunked_array(folder, noted, reads):
    X = noted(store(folder)).rechunk((700, -1))
    assert_is_the_svd(fitted_in_little_memory(X), VALUES)
    assert list(reads.values()) == [1] * CHUNKS


@pytest.mark.parametrize("derive", [anomalies, lambda X: X - X.mean(axis=0)])
def test_an_array_less_its_own_mean_is_held_if_it_fits_and_else_refused(
    derive, folder, noted, reads
):
    X, expected = derive(noted(store(folder))), np.asarray(derive(VALUES))
    assert_is_the_svd(PCA(3).fit(X), expected)
    assert list(reads.values()) == [1] * CHUNKS
    reads.clear()
    with dask.config.set({"daskpca.memory": "1 TB"}):
        needed = PCA(3).plan(X).peak_memory
    with dask.config.set({"daskpca.memory": needed + VALUES.nbytes // 2}):
        with pytest.raises(TooLargeError, match=r'holds all of it.*anomalies="month"'):
            PCA(3).fit(X)
        assert not reads
        assert PCA(3).plan(noted(store(folder)) - 1).passes == 1


def test_anomalies_from_xarrays_own_means(folder, noted, reads):
    groups, expected = seasons(noted(store(folder))), anomalies(VALUES)
    assert_is_the_svd(PCA(3).fit(less(groups, groups.mean())), expected)
    assert list(reads.values()) == [1] * CHUNKS
    means = groups.mean().compute()
    reads.clear()
    assert_is_the_svd(fitted_in_little_memory(less(groups, means)), expected)
    assert list(reads.values()) == [1] * CHUNKS


def test_the_scheduler_of_processes(tmp_path):
    source = Logged(VALUES[:600], tmp_path / "reads")
    with dask.config.set({"scheduler": "processes", "multiprocessing.context": START_METHOD}):
        assert_is_the_svd(PCA(3).fit(source.chunked((100, -1))), VALUES[:600])
    assert len(source.reads()) == len(set(source.reads())) == 6


def test_a_constant_that_chunks_share_is_in_no_task_of_theirs():
    mixing, sizes = np.random.default_rng(0).normal(size=(300, 300)), []
    X = da.random.default_rng(0).normal(size=(2000, 300), chunks=(700, -1))
    with Callback(
        start=lambda tasks: sizes.extend(map(len, map(cloudpickle.dumps, tasks.values())))
    ):
        PCA(3).fit(X.map_blocks(np.matmul, dask.delayed(mixing), meta=X._meta))
    assert sum(size > mixing.nbytes for size in sizes) == 1


@pytest.mark.parametrize("derive", [lambda X: X, lambda X: X - X.mean(axis=0)])
def test_work_is_linear_in_the_number_of_chunks(derive):
    def calls(chunks):
        X, counted = derive(da.from_array(VALUES[: 2 * chunks], (2, -1)) + 1), Counter()
        sys.setprofile(lambda _frame, event, _argument: counted.update([event]))
        try:
            with dask.config.set(scheduler="synchronous"):
                PCA(3).fit(X)
        finally:
            sys.setprofile(None)
        return counted["call"] + counted["c_call"]

    assert calls(120) < 4.4 * calls(30)
