"""On `dask scheduler` and two `dask worker`s, results are those of threads, and little travels."""

import itertools
import os
import subprocess
import sys
from dataclasses import dataclass

import anndata
import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from clusters import (  # noqa: F401
    Cluster,
    Logged,
    all_operands_scattered,
    assert_is_the_svd,
    dawdle,
    is_empty,
    planted,
    until,
)
from dask.utils import key_split
from numpy.testing import assert_allclose
from scipy import sparse
from zarr.storage import LocalStore

import daskpca
from daskpca import PCA
from daskpca.cli import main
from daskpca.engine import Machine
from daskpca.solvers.registry import SOLVERS
from daskpca.store.outputs import Output

VALUES = planted(600, 60)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), forked=False) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def client(cluster):
    """Every test also shows that nothing stays on the cluster."""
    yield cluster.client
    until(lambda: is_empty(cluster.client))


def executed(client):
    return np.array(list(client.run(lambda dask_worker: dask_worker.state.executed_count).values()))


def here_and_there(client, work):
    with dask.config.set(scheduler="threads"):
        here = work()
    before = executed(client)
    there = work()
    assert (executed(client) > before).any()
    return here, there


def assert_same_model(first, second):
    assert (first.solver_, first.n_samples_) == (second.solver_, second.n_samples_)
    assert_allclose(first.explained_variance_, second.explained_variance_, rtol=1e-6)
    assert_allclose(first.components_, second.components_, atol=1e-5)
    assert_allclose(first.mean_, second.mean_, rtol=1e-9)


def field(values, chunks=None):
    coords = {"time": pd.date_range("2000", periods=len(values)), "lat": np.linspace(-50, 50, 6)}
    data = xr.DataArray(values.reshape(len(values), 6, -1), coords, ("time", "lat", "lon"), "sst")
    return data.chunk(chunks) if chunks else data


@pytest.mark.usefixtures("all_operands_scattered")
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver(client, solver, tmp_path):
    source = Logged(VALUES, tmp_path / "reads")
    X = source.chunked((100, 30))
    here, there = here_and_there(client, lambda: PCA(3, solver=solver).fit(X))
    assert_same_model(here, there)
    assert_is_the_svd(there, VALUES)
    on_workers = [pid for pid in source.readers() if pid != os.getpid()]
    assert len(on_workers) == X.npartitions * there.n_passes_
    assert len(source.reads()) - len(on_workers) == X.npartitions * here.n_passes_


def test_krylov_on_data_chunked_by_columns(set_thresholds):
    wide, model = planted(30, 3000), PCA(3, solver="krylov")
    X = da.from_array(wide, (-1, 500))
    set_thresholds(interpreter_bytes=0)  # beside which this is too small to matter
    assert model.plan(X).by_feature
    assert_is_the_svd(model.fit(X), wide)


@pytest.mark.usefixtures("all_operands_scattered")
@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_filling_gaps(client, solver):
    hidden = np.random.default_rng(1).random(VALUES.shape) < 0.02
    X = da.from_array(np.where(hidden, np.nan, VALUES), (300, 30))

    def work():
        model = PCA(5, solver=solver, missing="impute").fit(X)
        return model, model.denoise(X).compute()

    (here, filled_here), (there, filled) = here_and_there(client, work)
    assert_same_model(here, there)
    assert_allclose(filled, filled_here, rtol=1e-9)
    assert np.sqrt(np.mean((filled - VALUES)[hidden] ** 2)) < 0.35


@pytest.mark.usefixtures("all_operands_scattered")
@pytest.mark.parametrize("solver", ["covariance", "tsqr", "gradient"])
def test_partial_fit(solver):
    model = PCA(3, solver=solver)
    for batch in np.split(VALUES, 2):
        model.partial_fit(da.from_array(batch, (100, -1)))
    assert_is_the_svd(model, VALUES)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_sparse_chunks(solver):
    values = np.where(VALUES > 300, VALUES, 0)
    X = da.from_array(values, (150, -1)).map_blocks(sparse.csr_array)
    model = PCA(3, solver=solver).fit(X)
    assert_is_the_svd(model, values)
    expected = (values - values.mean(axis=0)) @ model.components_.T
    assert_allclose(model.transform(X).compute(), expected, atol=1e-8)


@pytest.mark.parametrize("scattered", [False, True])
@pytest.mark.parametrize(
    "method", ["transform", "denoise", "reconstruction_error", "correlation", "regression"]
)
def test_lazy_methods(method, scattered, request):
    if scattered:
        request.getfixturevalue("all_operands_scattered")
    apply = getattr(PCA(3, weights="coslat").fit(field(VALUES)), method)
    lazy = apply(field(VALUES, {"time": 300, "lat": 1}))
    assert lazy.chunks
    xr.testing.assert_allclose(lazy.compute(), apply(field(VALUES)), rtol=1e-9, atol=1e-9)


@pytest.mark.usefixtures("all_operands_scattered")
def test_to_zarr(tmp_path):
    X = field(VALUES, {"time": 70})
    model = PCA(3).fit(X)
    model.to_zarr(tmp_path / "eof.zarr", X)
    with dask.config.set(scheduler="threads"):
        stored = xr.open_zarr(tmp_path / "eof.zarr").scores.values
    assert_allclose(stored, (VALUES - VALUES.mean(axis=0)) @ model.components_.T, atol=1e-9)
    assert list(tmp_path.iterdir()) == [tmp_path / "eof.zarr"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_command(cluster, client, solver, tmp_path):
    source, result = str(tmp_path / "x.zarr"), str(tmp_path / "pca.zarr")
    zarr.create_array(source, data=VALUES, chunks=(100, 30))
    before = executed(client)
    with dask.config.set(scheduler="threads"):
        arguments = ["fit", source, result, "-k3", "--solver", solver]
        outcome = CliRunner().invoke(main, [*arguments, "--scheduler", cluster.address])
    assert outcome.exit_code == 0, outcome.output
    assert (executed(client) > before).any()
    assert_is_the_svd(PCA.from_zarr(result), VALUES)


def test_the_command_in_a_process_of_its_own(cluster, client, tmp_path):
    field(VALUES).to_netcdf(tmp_path / "sst.nc")
    model = PCA(3).fit(field(VALUES))
    model.to_zarr(tmp_path / "eof.zarr")
    before = executed(client)
    command = ["-m", "daskpca", "transform", "eof.zarr", "sst.nc", "out.zarr", "--denoise"]
    subprocess.run(
        [sys.executable, *command, "--scheduler", cluster.address], cwd=tmp_path, check=True
    )
    assert (executed(client) > before).any()
    denoised = xr.open_zarr(tmp_path / "out.zarr", chunks=None).sst
    assert_allclose(denoised, model.denoise(field(VALUES)), rtol=1e-12)


ORIGINS = {
    "persisted": lambda X: X.persist(),
    "persisted, then changed": lambda X: X.persist()[::-1] + 1,
    "less its mean": lambda X: X - X.mean(axis=0),
    "less its persisted mean": lambda X: X - X.mean(axis=0).persist(),
    "rechunked": lambda X: X.rechunk((70, -1), method="tasks"),
    "shuffled between workers": lambda X: X.rechunk((-1, 10), method="p2p"),
    "shuffled and added to": lambda X: (
        X.rechunk((-1, 10), method="p2p") + da.ones(X.shape, chunks=(-1, 10))
    ),
    "filtered": lambda X: X[X[:, 0] > 0],
}


@pytest.mark.parametrize("origin", ORIGINS)
def test_chunks_that_are_made_by_other_tasks(origin, tmp_path):
    source = Logged(VALUES, tmp_path / "reads")
    X = ORIGINS[origin](source.chunked((100, 30)))
    distributed.wait(X)
    before = len(source.reads())
    assert_is_the_svd(PCA(3).fit(X), VALUES)
    reads = source.reads()[before:]
    assert len(reads) == len(set(reads))


@pytest.mark.parametrize("solver", ["krylov", "covariance"])
def test_the_workers_keep_the_data_for_later_passes_and_the_scores(solver, tmp_path):
    source, model = Logged(VALUES, tmp_path / "reads"), PCA(3, solver=solver)
    X = source.chunked((50, -1))
    scores = model.fit_transform(X).compute()
    assert_is_the_svd(model, VALUES)
    np.testing.assert_allclose(scores, model.transform(VALUES), atol=1e-9)
    assert (len(source.reads()), model.n_passes_) == (X.npartitions, 1)


def test_futures_as_chunks(client):
    futures = client.scatter(np.split(VALUES, 3))
    X = da.concatenate([da.from_delayed(future, (200, 60), float) for future in futures])
    assert_is_the_svd(PCA(3).fit(X), VALUES)


def test_a_lazy_map_keeps_its_persisted_input_alive(client):
    model = PCA(3).fit(VALUES)
    lazy = model.correlation(da.from_array(VALUES, (200, -1)).persist())
    client.submit(int, pure=False).result()  # a release would have arrived by now
    assert_allclose(lazy.compute(), model.correlation(VALUES), atol=1e-9)


@pytest.mark.parametrize("scattered", [False, True])
def test_a_dask_dataframe(scattered, request, tmp_path):
    if scattered:
        request.getfixturevalue("all_operands_scattered")
    table = pd.DataFrame(VALUES).add_prefix("x")
    frame = dd.from_pandas(table, npartitions=4)
    model = PCA(3).fit(frame)
    assert_is_the_svd(model, VALUES)
    pd.testing.assert_frame_equal(model.transform(frame).compute(), model.transform(table))
    model.to_zarr(tmp_path / "pca.zarr", frame)
    stored = xr.open_zarr(tmp_path / "pca.zarr", chunks=None).scores
    assert_allclose(stored, model.transform(table), atol=1e-9)


@pytest.mark.usefixtures("all_operands_scattered")
def test_data_in_memory_is_not_shipped(client, tmp_path):
    before = executed(client)
    model = PCA(3, solver="krylov").fit(VALUES)
    model.denoise(VALUES), model.correlation(VALUES), model.score(VALUES)
    model.to_zarr(tmp_path / "pca.zarr", VALUES)
    assert (executed(client) == before).all()
    assert_is_the_svd(model, VALUES)


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_operands_travel_once_to_each_worker_and_not_in_the_graph(
    client, tmp_path, set_thresholds
):
    set_thresholds(graph_bytes=100_000)
    wide = planted(24, 20_000)
    X = da.from_zarr(zarr.create_array(tmp_path / "x.zarr", data=wide, chunks=(4, 20_000)))
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    # The components alone are 800 kB.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "200kB"}):
        model = PCA(5, solver="krylov").fit(X)
        model.to_zarr(tmp_path / "pca.zarr", X)
        dask.compute(model.denoise(X).sum(), model.correlation(X))
    assert_is_the_svd(model, wide)
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
    fetched = [(worker, key) for worker in logs for entry in logs[worker] for key in entry["keys"]]
    operands = [(worker, key) for worker, key in fetched if "operand" in str(key)]
    assert len(operands) == len(set(operands)) > 0


def test_an_operand_is_sized_whatever_holds_it():
    @dataclass
    class Holder:
        values: np.ndarray

    large = np.ones(100_000)
    for value in (Holder(large), (None, Holder(large)), lambda: large):
        assert distributed.futures_of(Machine.detect().share(value))
    assert not distributed.futures_of(Machine.detect().share(Holder(large[:100])))


def traffic(client, work):
    """The sizes of the values that ``work`` sends to the client, and from worker to worker."""
    client.run(lambda dask_worker: dask_worker.transfer_outgoing_log.clear())
    work()
    until(lambda: is_empty(client))
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
    gathered, fetched = [], []
    for entry in itertools.chain(*logs.values()):
        (fetched if entry["who"] in logs else gathered).extend(entry["keys"].values())
    assert gathered
    return gathered, fetched


@pytest.fixture(params=["generated", "zarr"])
def tall(request, tmp_path):
    X = da.random.default_rng(0).normal(size=(200_000, 20), chunks=(10_000, -1))
    if request.param == "generated":
        return X
    X.to_zarr(tmp_path / "x.zarr", compute=False).compute(scheduler="threads")
    return da.from_zarr(tmp_path / "x.zarr")


def test_a_fit_moves_only_summaries(client, tall):
    gathered, fetched = traffic(client, lambda: PCA(1).fit(tall))
    assert sum(gathered + fetched) < tall.nbytes / 100


def test_scores_go_to_storage_without_passing_the_client(client, tall, tmp_path):
    model = PCA(1).fit(tall)
    gathered, _ = traffic(client, lambda: model.to_zarr(tmp_path / "pca.zarr", tall))
    assert sum(gathered) < tall.nbytes / 1000  # the scores are a twentieth


# Dask fuses only such reads with the projection. Other chunks it may hand to an idle worker.
@pytest.mark.parametrize("tall", ["zarr"], indirect=True)
def test_chunks_of_a_store_are_projected_where_they_are_read(client, tall, tmp_path):
    model = PCA(1).fit(tall)
    with distributed.get_task_stream() as stream:
        _, fetched = traffic(client, lambda: model.to_zarr(tmp_path / "pca.zarr", tall))
    assert max(task["nbytes"] for task in stream.data) < tall.blocks[0].nbytes / 10
    assert max(fetched, default=0) < tall.blocks[0].nbytes / 10


def test_all_workers_take_part(client, tmp_path):
    source = Logged(VALUES, tmp_path / "reads", dawdle)
    PCA(1).fit(source.chunked((75, -1)))
    assert len(set(source.readers())) == 2


def test_tasks_have_readable_names(client):
    X = da.random.default_rng(0).normal(size=(600, 9), chunks=(100, -1))
    with distributed.get_task_stream() as stream:
        PCA(3).fit(X).transform(X).compute()
    names = {key_split(task["key"]) for task in stream.data}
    assert {"daskpca-covariance", "daskpca-operand"} <= names
    assert any("daskpca-project" in name for name in names)


@pytest.mark.parametrize("scheduler", ["distributed", "threads", "synchronous"])
def test_a_progress_bar_goes_to_stderr_when_it_is_asked_for(scheduler, capsys, tmp_path):
    X = da.from_array(VALUES, (100, -1))
    with dask.config.set(scheduler=scheduler):
        PCA(3).fit(X)
        assert capsys.readouterr() == ("", "")
        PCA(3, progress=True).fit(X).to_zarr(tmp_path / "pca.zarr", X)
    out, err = capsys.readouterr()
    assert not out
    assert "pass 1: covariance: 100%" in err
    assert "writing: 100%" in err


def test_a_client_that_is_not_the_default(cluster, tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    program = f"""
import dask, dask.array as da, distributed, numpy as np
from daskpca import PCA
X = da.from_array(np.load("x.npy"), (100, -1))
with distributed.Client({cluster.address!r}, set_as_default=False) as client:
    with dask.config.set(scheduler=client):
        PCA(3, progress=True).fit(X).to_zarr({str(tmp_path / "pca.zarr")!r}, X)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_is_the_svd(PCA.from_zarr(tmp_path / "pca.zarr"), VALUES)


@pytest.mark.parametrize("terminal", [False, True])
def test_slow_work_shows_a_bar_only_on_a_terminal(terminal, capsys, monkeypatch, set_thresholds):
    set_thresholds(slow_seconds=0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    PCA(3).fit(da.from_array(VALUES, (100, -1)))
    assert ("pass 1" in capsys.readouterr().err) == terminal


def test_the_workers_write_shards_and_store_objects(client, tmp_path, monkeypatch):
    def passes_through_the_client(*_):
        raise AssertionError

    monkeypatch.setattr("daskpca.engine.write_tasks.computed_chunks", passes_through_the_client)
    monkeypatch.setattr("daskpca.store.formats.rows._SHARD_BYTES", 1)
    model, X = PCA(3).fit(VALUES), da.from_array(VALUES, (200, -1))
    expected = model.transform(VALUES)
    model.to_zarr(LocalStore(tmp_path / "store"), X, group="eof")
    assert_allclose(zarr.open_array(tmp_path / "store/eof/scores"), expected, atol=1e-9)
    Output(f"{tmp_path}/array.parquet/").write_scores(model.transform(X))
    assert_allclose(pd.read_parquet(tmp_path / "array.parquet"), expected, atol=1e-9)
    table = daskpca.open(tmp_path / "array.parquet")
    again = PCA(2).fit(pd.read_parquet(tmp_path / "array.parquet"))
    Output(f"{tmp_path}/table.parquet/").write_scores(again.transform(table))
    assert len(list((tmp_path / "table.parquet").iterdir())) == X.npartitions
    assert_allclose(
        abs(pd.read_parquet(tmp_path / "table.parquet")), abs(expected[:, :2]), atol=1e-6
    )


def test_cells_in_one_chunk_get_their_scores_from_what_a_worker_kept(client):
    cells = anndata.AnnData(da.from_array(VALUES, -1))
    here, there = here_and_there(client, lambda: PCA(3, solver="tsqr").fit_transform(cells))
    assert_allclose(there, here, atol=1e-9)


def test_bytes_with_a_mark_for_their_gaps(client, tmp_path):
    counts = np.where(np.random.default_rng(0).random(VALUES.shape) < 0.1, np.nan, VALUES // 4)
    encoding = {"count": {"dtype": "i1", "_FillValue": -1, "chunks": (100, 20)}}
    xr.DataArray(counts, name="count").to_zarr(tmp_path / "x", zarr_format=2, encoding=encoding)
    model = PCA(3, missing="mean", solver="krylov")
    scores = model.fit_transform(daskpca.open(tmp_path / "x")).compute()
    filled = np.where(np.isnan(counts), np.nanmean(counts, axis=0), counts)
    assert_is_the_svd(model, filled)
    assert_allclose(scores, (filled - filled.mean(axis=0)) @ model.components_.T, atol=1e-4)
