"""Wide data is exchanged once, little else travels, and a lost worker costs one more read."""

import os
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
import zarr
from clusters import PATIENCE, Cluster, Logged, dawdle, is_empty, planted, until
from numpy.testing import assert_allclose

from daskpca import MCA, PCA
from daskpca.engine import Reader
from daskpca.engine.machine import Room
from daskpca.fitting.planning import estimates
from daskpca.fitting.planning.estimates import Estimate

N, P = 480, 3_000
VALUES = planted(N, P).astype(np.float32)
VALUES[:, 500:800] = VALUES[17] = np.nan
TIME = pd.date_range("2000", periods=N, freq="MS")


@pytest.fixture(autouse=True)
def paths_of_large_jobs(set_thresholds, monkeypatch):
    monkeypatch.setattr(estimates, "_SCHEDULING_A_TASK", 0)
    set_thresholds(small_factor_values=0, float32_values=0, most_block_bytes=2**18)


@pytest.fixture(scope="module")
def three_workers(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), workers=3) as cluster:
        yield cluster.client


@pytest.fixture
def client(three_workers):
    with three_workers.as_current():
        yield three_workers
    until(lambda: is_empty(three_workers))


@pytest.fixture(params=["memory", "disk"])
def room(request, monkeypatch):
    given = Room(1e9) if request.param == "memory" else Room(0, 1e9)
    monkeypatch.setattr(Estimate, "room", given)


def field(values):
    return xr.DataArray(values, {"time": TIME}, ("time", "x"))


def anomalies(values):
    months = values.astype(np.float64).reshape(-1, 12, values.shape[1])
    live = ~np.isnan(values[0])
    return (months[..., live] - np.nanmean(months[..., live], axis=0)).reshape(len(values), -1)


def assert_is_right(model, scores=None):
    rows = np.delete(anomalies(VALUES), 17, axis=0)
    left, deviations, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    assert_allclose(model.explained_variance_, deviations[:3] ** 2 / (N - 2), rtol=1e-6)
    if scores is not None:
        expected = np.abs(left[:, :3] * deviations[:3])
        assert_allclose(np.abs(np.delete(scores, 17, axis=0)), expected, atol=1e-4 * expected.max())
        assert np.isnan(scores[17]).all()


def counters(client):
    """How many bytes the workers have sent, and how many tasks they have run."""

    def own(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total, dask_worker.state.executed_count

    return np.sum(list(client.run(own).values()), axis=0)


@pytest.mark.usefixtures("room")
def test_wide_data_is_read_once_and_travels_less_than_once(client, tmp_path):
    source, model = Logged(VALUES, tmp_path / "reads"), PCA(3, solver="krylov", anomalies="month")
    X, before = field(source.chunked((20, -1))), counters(client)
    assert model.plan(X).by_feature
    scores = model.fit_transform(X)
    sent, _ = counters(client) - before
    assert_is_right(model, scores.to_numpy())
    assert len(source.reads()) == N // 20
    assert model.n_passes_ == 1
    assert 0.5 * VALUES.nbytes < sent < VALUES.nbytes


def test_a_pass_has_a_task_for_each_thread_however_many_chunks(client, monkeypatch, tmp_path):
    read, tasks = Reader.read, []

    def counted(*arguments, **options):
        before = counters(client)[1]
        found = read(*arguments, **options)
        tasks.append(counters(client)[1] - before)
        return found

    monkeypatch.setattr(Reader, "read", counted)
    X = da.from_zarr(zarr.create_array(tmp_path / "x.zarr", data=VALUES, chunks=(1, P)))
    assert_is_right(PCA(3, solver="krylov", anomalies="month").fit(field(X)))
    assert set(tasks) == {3}


def test_tall_data_sends_one_summary_from_each_worker(client, set_thresholds, tmp_path):
    set_thresholds(task_bytes=2**18)  # many tasks for each worker
    values = planted(12_000, 100)
    X = da.from_zarr(zarr.create_array(tmp_path / "x.zarr", data=values, chunks=(100, 100)))
    before = counters(client)
    model = PCA(3).fit(X)
    sent, tasks = counters(client) - before
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(values.T))[:-4:-1])
    assert tasks > 30
    assert sent < 3 * 1.2 * 100**2 * 8


def test_two_fields_are_exchanged_together(client, set_thresholds):
    set_thresholds(few_samples=0)
    x, y = VALUES[:, :2000], VALUES[:, 2000:]
    X, Y = (field(da.from_array(own, (10, -1))) for own in (x, y))
    model = MCA(3, solver="krylov", anomalies=("month", None)).fit(X, Y)
    rows = [np.delete(own, 17, axis=0) for own in (anomalies(x), y.astype(np.float64))]
    first, second = (np.linalg.qr((own - own.mean(axis=0)).T, mode="r") for own in rows)
    expected = np.linalg.svd(first @ second.T, compute_uv=False)[:3] / (N - 2)
    assert_allclose(model.singular_values_, expected, rtol=1e-6)
    assert model.n_passes_ == 1


def kill(cluster, pid):
    psutil.Process(pid).kill()


def retire(cluster, pid):
    (address,) = (at for at, own in cluster.client.run(os.getpid).items() if own == pid)
    cluster.client.retire_workers([address], close_workers=True)


@pytest.mark.parametrize(
    ("remove", "before_pass", "reads"), [(kill, 1, 2), (kill, 3, 2), (retire, 3, 1)]
)
def test_a_worker_that_goes_with_its_tiles(remove, before_pass, reads, room, tmp_path, monkeypatch):
    source, read = Logged(VALUES, tmp_path / "reads"), Reader.read

    def removing(reader, *arguments, **options):
        if reader.log.passes == before_pass and len(cluster.client.nthreads()) == 2:
            remove(cluster, source.readers()[0])
            until(lambda: len(cluster.client.nthreads()) == 1)
        return read(reader, *arguments, **options)

    monkeypatch.setattr(Reader, "read", removing)
    with Cluster(tmp_path) as cluster:
        model = PCA(3, solver="krylov", anomalies="month").fit(field(source.chunked((40, -1))))
        assert len(cluster.client.nthreads()) == 1
        until(lambda: is_empty(cluster.client))
    assert_is_right(model)
    assert (model.n_passes_, len(source.reads())) == (reads, reads * N // 40)


@pytest.mark.parametrize("remove", [kill, retire])
def test_a_worker_that_goes_during_the_exchange(remove, tmp_path):
    source, model = (
        Logged(VALUES, tmp_path / "reads", dawdle),
        PCA(3, solver="krylov", anomalies="month"),
    )
    with Cluster(tmp_path) as cluster, ThreadPoolExecutor(1) as pool:
        work = pool.submit(model.fit, field(source.chunked((60, -1))))
        until(lambda: len(source.reads()) > 4)
        remove(cluster, source.readers()[0])
        work.result(PATIENCE)
        until(lambda: is_empty(cluster.client))
    assert_is_right(model)
