"""Lost workers and schedulers, unreadable and changing input, and Ctrl-C."""

import functools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
import xarray as xr
import zarr
from clusters import (  # noqa: F401
    PATIENCE,
    Cluster,
    Logged,
    all_operands_scattered,
    assert_is_the_svd,
    dawdle,
    die_once,
    drift,
    fail_once,
    is_empty,
    planted,
    processes,
    until,
    wanted_workers,
    work_until_interrupted,
)
from numpy.testing import assert_allclose
from platforms import posix_only

from daskpca import PCA
from daskpca.engine import Reader
from daskpca.errors import InputChangedError

VALUES = planted(600, 40)
SLOW_CHUNKS = 600


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(params=["threads", "cluster"])
def address(request):
    """Of the scheduler that is active in the test, if that is a cluster's."""
    if request.param == "threads":
        with dask.config.set(scheduler="threads"):
            yield None
    else:
        cluster = request.getfixturevalue("shared_cluster")
        with dask.config.set(scheduler=cluster.client):
            yield cluster.address
        until(lambda: is_empty(cluster.client))


@pytest.fixture
def in_background():
    pool = ThreadPoolExecutor(1)
    yield pool.submit
    pool.shutdown(wait=False)


def fatal(folder, earlier_reads):
    """The worker that reads a chunk in the middle, after so many reads of it, is killed."""
    return Logged(VALUES, folder / "reads", functools.partial(die_once, 350, earlier_reads))


def assert_scores_are_right(path, model):
    scores = xr.open_zarr(path, chunks=None).scores
    assert_allclose(scores, (VALUES - VALUES.mean(axis=0)) @ model.components_.T, atol=1e-9)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("solver", "earlier_reads"), [("covariance", 0), ("krylov", 1)])
def test_a_worker_killed_in_a_pass(solver, earlier_reads, tmp_path, nothing_kept):
    source = fatal(tmp_path, earlier_reads)
    with Cluster(tmp_path) as cluster:
        model = PCA(3, solver=solver).fit(source.chunked((50, -1)))
        assert len(cluster.client.nthreads()) == 1
        until(lambda: is_empty(cluster.client))
    assert_is_the_svd(model, VALUES)  # which counts the samples
    assert source.reads().count("350,0") == model.n_passes_ + 1


@posix_only
def test_a_worker_killed_with_the_data_that_it_kept(tmp_path, monkeypatch):
    source, read = Logged(VALUES, tmp_path / "reads"), Reader.read

    def killing(reader, *arguments, **options):
        if reader.log.passes == 2:
            os.kill(source.readers()[0], signal.SIGKILL)
        return read(reader, *arguments, **options)

    monkeypatch.setattr(Reader, "read", killing)
    with Cluster(tmp_path):
        model = PCA(3, solver="krylov").fit(source.chunked((50, -1)))
    assert_is_the_svd(model, VALUES)
    assert 12 < len(source.reads()) <= 24


def test_a_worker_killed_while_writing_scores(tmp_path):
    model, path = PCA(3).fit(VALUES), tmp_path / "out" / "pca.zarr"
    with Cluster(tmp_path) as cluster:
        model.to_zarr(path, fatal(tmp_path, 0).chunked((50, -1)))
        assert len(cluster.client.nthreads()) == 1
    assert_scores_are_right(path, model)


@posix_only
@pytest.mark.usefixtures("all_operands_scattered")
@pytest.mark.parametrize(("saving", "progress"), [(False, True), (True, False)])
def test_the_only_copy_of_an_operand_is_lost(saving, progress, tmp_path, in_background):
    model, path = PCA(3, progress=progress).fit(VALUES), tmp_path / "out" / "pca.zarr"
    X = fatal(tmp_path, 0).chunked((50, -1))
    with Cluster(tmp_path, workers=0) as cluster:
        only_worker = cluster.add_worker()
        work = in_background(model.to_zarr, path, X) if saving else in_background(model.fit, X)
        until(lambda: only_worker.exitcode == -signal.SIGKILL)
        cluster.add_worker()
        work.result(PATIENCE)
        until(lambda: is_empty(cluster.client))
    assert_is_the_svd(model, VALUES)
    if saving:
        assert_scores_are_right(path, model)


def test_input_that_was_lost_with_a_worker_is_reported(tmp_path):
    with Cluster(tmp_path, workers=0) as cluster:
        only_worker = cluster.add_worker()
        future = cluster.client.scatter(VALUES, timeout=PATIENCE)
        X = da.from_delayed(future, VALUES.shape, float)
        only_worker.kill()
        until(lambda: future.status == "cancelled")
        with pytest.raises(OSError, match="worker was lost with the only copy"):
            PCA(3, progress=True).fit(X)


@pytest.mark.parametrize("scattered", [False, True])
def test_a_cluster_with_no_workers_yet(scattered, request, tmp_path, in_background):
    if scattered:
        request.getfixturevalue("all_operands_scattered")
    X = da.from_array(VALUES, (100, -1))
    with Cluster(tmp_path, workers=0) as cluster:
        assert "no workers yet" in repr(PCA(3).plan(X))
        work = in_background(PCA(3).fit, X)
        # This is what an adaptive cluster goes by.
        until(lambda: cluster.client.run_on_scheduler(wanted_workers))
        cluster.add_worker()
        assert_is_the_svd(work.result(PATIENCE), VALUES)


@posix_only
@pytest.mark.parametrize(
    ("name", "progress"),
    [("SIGKILL", False), ("SIGKILL", True), ("SIGTERM", True)],
)
def test_a_lost_scheduler(name, progress, tmp_path, in_background):
    source = Logged(VALUES, tmp_path / "reads", dawdle)
    X = source.chunked((1, -1))
    with Cluster(tmp_path, workers=1) as cluster:
        work = in_background(PCA(3, progress=progress).fit, X)
        until(source.reads)
        os.kill(cluster.scheduler.pid, signal.Signals[name])
        with pytest.raises(ConnectionError, match="connection to the Dask scheduler was lost"):
            work.result(PATIENCE / 2)  # the client itself goes on trying for all of PATIENCE
        with pytest.raises(ConnectionError, match="connection to the Dask scheduler was lost"):
            PCA(3).fit(X)


@posix_only
def test_a_silent_scheduler_does_not_hold_up_ctrl_c(
    tmp_path, in_background, monkeypatch, set_thresholds
):
    def interrupted(*_):
        os.kill(cluster.scheduler.pid, signal.SIGSTOP)
        raise KeyboardInterrupt

    set_thresholds(patience_seconds=1)
    monkeypatch.setattr("daskpca.engine.executors.workers._Computation._arrived", interrupted)
    with Cluster(tmp_path, workers=1) as cluster:
        work = in_background(PCA(3, progress=True).fit, da.from_array(VALUES, (100, -1)))
        try:
            assert isinstance(work.exception(PATIENCE / 2), KeyboardInterrupt)
        finally:
            os.kill(cluster.scheduler.pid, signal.SIGCONT)


@pytest.fixture
def damaged(tmp_path):
    array = zarr.create_array(tmp_path / "x.zarr", data=VALUES, chunks=(100, 20))
    (tmp_path / "x.zarr" / "c" / "4" / "1").write_bytes(b"not what was written")
    return da.from_zarr(array)


def told(error):
    return " ".join([str(error), *error.__notes__])


@pytest.mark.parametrize(
    "derive",
    [lambda X: X, lambda X: X - X.mean(axis=0), lambda X: X.rechunk((70, -1), method="tasks")],
    ids=["as it lies", "less its mean", "rechunked"],
)
@pytest.mark.usefixtures("address")
def test_an_unreadable_chunk_is_named_by_a_fit(derive, damaged):
    with pytest.raises(RuntimeError, match=r"(?i)decompression") as caught:
        PCA(3).fit(derive(damaged))
    assert "4, 1)" in told(caught.value)


@pytest.mark.usefixtures("address", "all_operands_scattered")
def test_an_unreadable_chunk_is_named_by_a_save_which_leaves_nothing(damaged, tmp_path):
    with pytest.raises(RuntimeError, match=r"(?i)decompression") as caught:
        PCA(3, progress=True).fit(VALUES).to_zarr(tmp_path / "pca.zarr", damaged)
    assert "4, 1" in told(caught.value)
    assert list(tmp_path.iterdir()) == [tmp_path / "x.zarr"]


@pytest.mark.usefixtures("address")
def test_an_unreadable_chunk_stops_the_other_tasks(tmp_path):
    source = Logged(VALUES, tmp_path / "reads", functools.partial(fail_once, tmp_path / "failed"))
    with pytest.raises(OSError, match="bad sector"):
        PCA(3).fit(source.chunked((1, -1)))
    assert len(source.reads()) < SLOW_CHUNKS / 10


def test_reads_are_retried_if_the_fit_is_annotated(shared_cluster, tmp_path):
    source = Logged(VALUES, tmp_path / "reads", functools.partial(fail_once, tmp_path / "failed"))
    with dask.config.set(scheduler=shared_cluster.client), dask.annotate(retries=1):
        assert_is_the_svd(PCA(3).fit(source.chunked((300, -1))), VALUES)
    assert len(source.reads()) == 3


@pytest.mark.usefixtures("all_operands_scattered")
def test_a_traceback_keeps_nothing_on_the_workers(shared_cluster, damaged):
    with dask.config.set(scheduler=shared_cluster.client), pytest.raises(RuntimeError) as caught:
        PCA(3, solver="krylov").fit(damaged)
    until(lambda: is_empty(shared_cluster.client))
    assert caught.tb


@posix_only
@pytest.mark.parametrize("saving", [False, True], ids=["in a pass", "in a save"])
def test_ctrl_c(saving, address, tmp_path):
    source, folder = Logged(VALUES, tmp_path / "reads", dawdle), tmp_path / "out"
    folder.mkdir()
    ours, theirs = processes.Pipe()
    arguments = (source, folder / "pca.zarr" if saving else None, address, theirs)
    child = processes.Process(target=work_until_interrupted, args=arguments)
    child.start()
    try:
        until(source.reads)
        os.kill(child.pid, signal.SIGINT)
        until(ours.poll)
        reads_by_then = ours.recv()
        if address:  # while the child is still connected, which alone would keep its work going
            until(lambda: is_empty(distributed.get_client()))
    finally:
        child.kill()
        child.join()
    assert len(source.reads()) == reads_by_then < SLOW_CHUNKS / 10
    assert not any(folder.iterdir())


@pytest.mark.usefixtures("address")
@pytest.mark.parametrize(
    ("solver", "chunks"),
    [("krylov", (100, -1)), ("gradient", (100, -1)), ("gram", (-1, 10))],
)
def test_input_that_changes_between_passes(solver, chunks, tmp_path, nothing_kept):
    noise = np.random.default_rng(0).normal(size=(200, 120))  # no solver finishes in one pass
    source = Logged(noise, tmp_path / "reads", functools.partial(drift, 1))
    with pytest.raises(InputChangedError, match="changed between passes"):
        PCA(3, solver=solver).fit(source.chunked(chunks))


@pytest.mark.usefixtures("address")
@pytest.mark.parametrize("solver", ["covariance", "tsqr", "gram"])
def test_input_that_changes_in_the_last_pass_after_filling_gaps(solver, tmp_path, nothing_kept):
    gappy = np.where(np.random.default_rng(1).random(VALUES.shape) < 0.01, np.nan, VALUES)[:100]
    model = PCA(5, solver=solver, missing="impute")
    with dask.config.set(scheduler="synchronous"):
        passes = model.fit(da.from_array(gappy, (50, -1))).n_passes_
    source = Logged(gappy, tmp_path / "reads", functools.partial(drift, passes - 1))
    with pytest.raises(InputChangedError):
        model.fit(source.chunked((50, -1)))
