"""Passing read errors, annotations, nested fits, and the limits of a job and of a machine."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from clusters import (
    Cluster,
    Logged,
    assert_is_the_svd,
    fit_lazily,
    flicker,
    planted,
    until,
    wanted_workers,
)
from peaks import in_own_process, plan_under_ulimit, refusal_under_caps
from platforms import linux_only
from scipy import sparse

import daskpca
from daskpca import PCA, TooLargeError, limits
from daskpca.engine import Machine, Reader, resources
from daskpca.engine.retries import resumed
from daskpca.fitting.run import Run
from daskpca.inputs import kind_of
from daskpca.numerics.fold import Fold

X = planted(120, 12)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), workers=1) as cluster:
        cluster.add_worker("--resources", "tape=1")
        until(lambda: len(cluster.client.nthreads()) == 2)
        yield cluster


@pytest.fixture(params=["threads", "synchronous", "cluster"])
def scheduler(request, cluster):
    with dask.config.set(scheduler=cluster.client if request.param == "cluster" else request.param):
        yield


@pytest.mark.parametrize("shared", [False, True], ids=["own chunks", "shared chunks"])
@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_a_passing_read_error_costs_one_more_read(scheduler, solver, shared, tmp_path):
    source = Logged(X, tmp_path / "log", functools.partial(flicker, 30, 1))
    data = source.chunked((30, -1))
    model = PCA(3, solver=solver).fit(data.rechunk((20, -1)) if shared else data)
    assert_is_the_svd(model, X)
    assert len(source.reads()) == 4 * model.n_passes_ + 1


def test_so_it_does_while_scores_are_written(scheduler, tmp_path):
    source, model = Logged(X, tmp_path / "log", functools.partial(flicker, 30, 1)), PCA(3).fit(X)
    model.to_zarr(tmp_path / "out.zarr", source.chunked((30, -1)))
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "out.zarr").scores, model.transform(X))


def test_a_lasting_one_names_the_chunk_after_a_few_tries(scheduler, tmp_path):
    source = Logged(X, tmp_path / "log", functools.partial(flicker, 60, 99))
    with pytest.raises(OSError, match=r"(?s)timed out.*Chunk \(2, 0\) of the input"):
        PCA(3).fit(source.chunked((30, -1)))
    assert source.reads().count("60,0") == 4


def test_a_stream_that_starts_again_gives_no_row_twice():
    sizes = iter([7, 5, 11])

    def batches():
        size = next(sizes)
        for top in range(0, len(X), size):
            if size < 10 and top > 10 * (9 - size):
                raise OSError
            yield X[top : top + size]

    np.testing.assert_array_equal(np.concatenate(list(resumed(batches))), X)


def test_the_inputs_own_count_of_retries_is_kept(set_thresholds, tmp_path):
    source = Logged(X, tmp_path / "log", functools.partial(flicker, 30, 6))
    with dask.annotate(retries=6):
        data = source.chunked((30, -1))
    with dask.config.set(scheduler="threads"):
        assert_is_the_svd(PCA(3).fit(data), X)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_chunks_are_read_only_where_their_resources_are(cluster, solver, tmp_path):
    with dask.annotate(resources={"tape": 1}):
        data = (source := Logged(X, tmp_path / "log")).chunked((10, -1))
    with dask.config.set(scheduler=cluster.client):
        assert_is_the_svd(PCA(3, solver=solver).fit(2 * data), 2 * X)
    assert set(source.readers()) == {cluster.processes[-1].pid}


def test_fits_inside_tasks_leave_their_threads_to_their_own_tasks(cluster):
    fits = [cluster.client.submit(fit_lazily, X, pure=False) for _ in range(2)]
    for fit in fits:
        assert_is_the_svd(fit.result(timeout=60), X)


def test_an_empty_cluster_is_planned_for_the_workers_that_come(tmp_path):
    data = da.zeros((40_000, 2_000), chunks=(20_000, -1))
    with (
        Cluster(tmp_path, workers=0) as cluster,
        ThreadPoolExecutor(1) as pool,
        dask.config.set(scheduler=cluster.client),
    ):
        fit = pool.submit(PCA(3).fit, data)
        until(lambda: cluster.client.run_on_scheduler(wanted_workers))
        cluster.add_worker("--memory-limit", "450MB")
        with pytest.raises(TooLargeError, match="there is 360 MB"):
            fit.result(timeout=60)


@pytest.fixture
def on_threads():
    with dask.config.set(scheduler="threads", num_workers=2):
        yield


def test_a_fraction_is_planned_again_once_its_count_is_known(on_threads):
    noise = da.random.default_rng(0).standard_normal((200, 30_000), chunks=(-1, 2_000))
    model = PCA(0.9, solver="gram")
    cap = {"daskpca.memory": 400e6}
    with dask.config.set(cap), pytest.raises(TooLargeError, match=r"Seeking 17\d components"):
        model.fit(noise)


@pytest.mark.parametrize("cap", [338e6, 386e6])
def test_a_new_plan_makes_room_for_the_components_of_a_fraction(cap, on_threads, monkeypatch):
    random = np.random.default_rng(0)
    values = (random.standard_normal((1_200, 60)) / np.arange(1, 61) ** 0.8).astype(np.float32)
    values = values @ random.standard_normal((60, 10_000), dtype=np.float32)
    centred = values - values.mean(axis=0, dtype=np.float64)
    expected = np.linalg.eigvalsh(centred @ centred.T)[::-1] / 1_199
    count = np.searchsorted(expected.cumsum() / expected.sum(), 0.95) + 1

    planned_counts, keep = [], Run.keep
    monkeypatch.setattr(Run, "keep", lambda run: planned_counts.append(run.problem.k) or keep(run))
    monkeypatch.setattr(resources, "scratch_room", lambda _: 0)
    with dask.config.set({"daskpca.memory": cap}):
        model = PCA(0.95, solver="krylov").fit(da.from_array(values, (20, -1)) + 0)
    np.testing.assert_allclose(model.explained_variance_, expected[:count], rtol=1e-6)
    assert planned_counts == [16, 32]


def test_a_strategy_with_fewer_threads_runs_on_fewer(on_threads):
    class Threads(Fold):
        name = "threads"

        def add(self, tile):
            self.summary = 1

        def merge(self, first, second):
            return first + second

    data = da.ones((400, 10), chunks=(10, -1)) + 0
    machine = Machine.detect()
    reader = Reader.of(kind_of(data).read(data).matrix, machine)
    *_, leanest = machine.with_fewer_threads()
    assert (reader.read(Threads), reader.on(leanest).read(Threads)) == (2, 1)


def test_sparse_chunks_are_planned_again_once_their_density_is_known(on_threads):
    def chunks(density):
        block = sparse.random_array((8_000, 500), density=density, format="csr", rng=0)
        return da.map_blocks(block.copy, chunks=((8_000,) * 2, (500,)), meta=block[:0, :0])

    with dask.config.set({"daskpca.memory": "330MB"}):
        assert PCA(2).fit(chunks(0.01)).n_samples_ == 16_000
        assert "1% of the sparse values" in str(PCA(2).plan(chunks(0.6)))
        with pytest.raises(TooLargeError, match="chunks of at most"):
            PCA(2).fit(chunks(0.6))


def test_anomalies_by_groupby_that_dask_would_hold_are_refused(on_threads):
    values = da.random.default_rng(0).random((3_650, 180, 360), "f4", chunks=(100, -1, -1))
    field = xr.DataArray(values, {"time": pd.date_range("2000", periods=3_650)}, ("time", "y", "x"))
    anomalies = field.groupby("time.month") - field.groupby("time.month").mean()
    with (
        dask.config.set({"daskpca.memory": "700MB"}),
        pytest.raises(TooLargeError, match="anomalies="),
    ):
        PCA(3).plan(anomalies)


@linux_only
@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_limit_on_addresses_counts(kind):
    assert 0 < in_own_process(plan_under_ulimit, 10**9, kind) < 10**9


@linux_only
def test_a_billion_features_are_refused_before_anything_is_made_for_them():
    message = in_own_process(refusal_under_caps, "features", None)
    assert "A fit of 1,000,000,000 features needs" in message


@pytest.mark.parametrize(
    ("line", "name", "folder"),
    [
        ("0::/slurm/job/step", "memory.max", ""),
        ("0::/slurm/job/step", "memory.high", ""),
        ("4:memory:/slurm/job/step", "memory.limit_in_bytes", "memory"),
    ],
)
def test_so_does_that_of_a_control_group_further_up(line, name, folder, tmp_path):
    (tmp_path / "own").write_text(f"7:cpu:/other\n{line}\n")
    (step := tmp_path / folder / "slurm/job/step").mkdir(parents=True)
    (step / name).write_text("max\n")
    (step.parent / name).write_text("700000000\n")
    assert resources.cgroup_limit(tmp_path / "own", tmp_path) == 7e8


@linux_only
@pytest.mark.parametrize("way", ["array", "open", "coordinate", "model"])
def test_metadata_that_claims_too_many_chunks_is_refused_at_once(way, tmp_path):
    path = tmp_path / "x.zarr"
    if way == "model":
        PCA(2).fit(X).to_zarr(path)
        root = json.loads((path / "zarr.json").read_text())
        root["consolidated_metadata"]["metadata"]["center"]["shape"] = [12 * 10**7]
        (path / "zarr.json").write_text(json.dumps(root))
    else:
        inside = {"name": "v", "dimension_names": ["time", "x"]} if way == "coordinate" else {}
        zarr.create_array(path, shape=(10**7, 4), chunks=(1, 4), dtype="f4", **inside)
        if inside:
            zarr.create_array(
                path, name="time", shape=(10**7,), chunks=(1,), dtype="i8", dimension_names=["time"]
            )
    message = in_own_process(refusal_under_caps, way, path)
    assert "chunks, and daskpca's limit is 4,000,000" in message


def test_a_million_chunks_are_planned_with_their_graph(on_threads):
    few, many = (PCA(2).plan(da.zeros((10**6, 10**3), chunks=c)) for c in (10**3, (10**3, 1)))
    assert 1e9 < many.peak_memory - few.peak_memory < 1e10


def test_too_many_files_or_variables_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="100,001 files, and daskpca's limit is 100,000"):
        daskpca.open([f"memory://{i}.nc" for i in range(100_001)])
    monkeypatch.setitem(limits.MOST, "variables", 11)
    columns = xr.DataArray(X, {"name": range(12)}, ("time", "name")).to_dataset("name")
    with pytest.raises(ValueError, match="12 variables, and daskpca's limit is 11"):
        PCA(2).fit(columns)
