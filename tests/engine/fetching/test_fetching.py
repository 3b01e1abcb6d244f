"""Zarr behind a server: each chunk is fetched once, ahead and within a budget, whatever fails."""

import contextlib
import pickle
import re
import threading
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import dask
import dask.array as da
import distributed
import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr
from buckets import SECRET
from commands import in_an_empty_folder, run  # noqa: F401
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from labelled import Reference, close, field
from obstore.store import HTTPStore
from resuming import eager, interrupt_at
from zarr.storage import FsspecStore, ObjectStore, StorePath

import daskpca
from daskpca import PCA
from daskpca.engine.fetching import lookahead
from daskpca.engine.fetching.clients import ByteRange
from daskpca.engine.fetching.requests import join_near
from daskpca.engine.sources.formats.chunk_coding import ChunkCoding

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

SST = field(48)
STEP_BYTES = SST[0].nbytes
CHUNKS = "sst/c/"
LAYOUTS = {
    "steps": {"chunks": (1, 5, 6)},
    "tiles": {"chunks": (10, 3, 4)},
    "shards": {"chunks": (2, 5, 3), "shards": (16, 5, 6)},
}


@pytest.fixture(autouse=True)
def small_strips(set_thresholds):
    set_thresholds(strip_bytes=4 * STEP_BYTES, request_bytes=4 * STEP_BYTES)
    with dask.config.set(num_workers=2):
        yield


def stored(server, layout="steps", data=SST, **encoding):
    data.to_zarr("bucket/x.zarr", mode="w", encoding={"sst": LAYOUTS[layout] | encoding})
    return f"{server.url}/bucket/x.zarr"


def stored_bytes():
    files = Path("bucket/x.zarr/sst/c").rglob("*")
    return sum(file.stat().st_size for file in files if file.is_file())


def on_obstore(url):
    options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
    return ObjectStore(HTTPStore(url, **options), read_only=True)


def assert_fitted(data, expected=SST, **options):
    samples = {} if isinstance(data, xr.DataArray) else {"sample_dims": 0, "missing": "drop"}
    model = PCA(2, **samples, **options).fit(data)
    close(model.explained_variance_, Reference(expected, 2).variances)
    return model


def assert_each_once(server):
    asked = Counter((one.key, one.range) for one in server.gets(CHUNKS))
    assert set(asked.values()) == {1}
    assert server.sent(CHUNKS) == stored_bytes()


WAYS = {
    "open": daskpca.open,
    "xarray": lambda url: xr.open_zarr(url).sst,
    "xarray without Dask": lambda url: xr.open_zarr(url, chunks=None).sst,
    "xarray in other chunks": lambda url: xr.open_zarr(url).sst.chunk(time=3, lon=2),
    "zarr.Array": lambda url: zarr.open_array(f"{url}/sst", mode="r"),
    "from_zarr": lambda url: da.from_zarr(f"{url}/sst"),
    "obstore": lambda url: xr.open_zarr(on_obstore(url)).sst,
}


@pytest.mark.parametrize(
    ("way", "layout"), [("open", "steps"), ("open", "tiles"), *((way, "shards") for way in WAYS)]
)
def test_each_chunk_is_fetched_once_as_planned(way, layout, server):
    data = WAYS[way](stored(server, layout))
    server.forget()
    model = assert_fitted(data, solver="krylov")
    assert_each_once(server)
    requests = len(server.gets(CHUNKS))
    server.forget()
    plan = model.plan(data)
    assert server.sent(CHUNKS) <= (3 * 260 if layout == "shards" else 0)  # only their indexes
    assert plan.requests == pytest.approx(requests, rel=0.1)
    assert plan.bytes_to_fetch == pytest.approx(stored_bytes(), rel=0.25)
    assert re.search(r"fetches +about .*B in \d+ requests", str(plan))


def test_nothing_is_fetched_from_a_disk(server):
    stored(server)
    plan = PCA(2).plan(daskpca.open("bucket/x.zarr"))
    assert (plan.requests, plan.bytes_to_fetch) == (0, 0) and "fetches" not in str(plan)


def test_a_plan_counts_every_read(server, nothing_kept):
    data = daskpca.open(stored(server))
    plan = PCA(2, solver="krylov").plan(data)
    assert plan.passes > 1 and plan.requests == 48 * plan.passes


def test_near_ranges_are_joined():
    ranges = [ByteRange(100, 80), None, ByteRange(0, 100), ByteRange(185, 80), ByteRange(300, 80)]
    assert [whole for whole, _ in join_near(ranges)] == [ByteRange(0, 265), ByteRange(300, 80)]


def test_the_chunks_of_a_shard_come_together(server, set_thresholds):
    set_thresholds(strip_bytes=2**20, request_bytes=2**20)
    data = daskpca.open(stored(server, "shards"))
    assert_fitted(data)
    assert len(server.gets(CHUNKS)) == 3 + 3  # an index, and all the chunks, of each shard


@pytest.mark.parametrize("way", ["open", "xarray", "xarray without Dask"])
@pytest.mark.parametrize(
    "index",
    [
        {"time": slice(7, 33), "lon": slice(4, None)},
        {"time": np.flatnonzero(SST.time.dt.month.isin([12, 1]))[:4], "lat": [4, 3]},
        {"time": slice(18, 2, -3), "lat": 0},
    ],
    ids=["slices", "lists", "steps"],
)
def test_a_slice_fetches_only_its_own_chunks(way, index, server):
    data = WAYS[way](stored(server, "tiles")).isel(index)
    server.forget()
    assert_fitted(data, SST.isel(index))
    numbers = [np.arange(size)[index.get(dim, ...)] for dim, size in SST.sizes.items()]
    touched = [len(np.unique(own // step)) for own, step in zip(numbers, (10, 3, 4), strict=True)]
    assert len(server.gets(CHUNKS)) == np.prod(touched)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scores_and_maps_fetch_each_chunk_once(layout, server):
    data = daskpca.open(stored(server, layout))
    model = PCA(2).fit(SST)
    for method in (model.transform, model.denoise, model.regression):
        server.forget()
        xr.testing.assert_allclose(method(data).compute(), method(SST))
        chunks = [one for one in server.gets(CHUNKS) if one.range != "bytes=-260"]
        assert len(set(chunks)) == len(chunks)
        assert server.sent(CHUNKS) <= stored_bytes() + 4 * 260  # each task needs the indexes


def test_requests_overlap_each_other_and_the_arithmetic(server, set_thresholds, monkeypatch):
    """No chunk is sent until a strip's worth is asked for, nor decoded until all are."""
    set_thresholds(strip_bytes=STEP_BYTES)
    data, decode = daskpca.open(stored(server)), ChunkCoding.decode
    asked, several, everything = set(), threading.Event(), threading.Event()

    def hold_back(key, times):
        asked.add(key)
        if len(asked) >= 16:
            several.set()
        if len(asked) == 48:
            everything.set()
        return None if several.wait(10) else 400

    def decode_late(*arguments):
        assert everything.wait(10)
        decode(*arguments)

    server.fault = hold_back
    monkeypatch.setattr(ChunkCoding, "decode", decode_late)
    assert_fitted(data, solver="covariance")


@pytest.mark.parametrize("solver", ["covariance", "krylov", "gram"])
def test_the_budget_holds_when_the_network_is_faster(solver, server, set_thresholds, monkeypatch):
    set_thresholds(strip_bytes=STEP_BYTES, ahead_bytes=4 * STEP_BYTES)
    data, decode = daskpca.open(stored(server)), ChunkCoding.decode
    waiting = []

    def decode_slowly(*arguments):
        time.sleep(0.003)
        waiting.append(len(server.gets(CHUNKS)) - len(waiting))
        decode(*arguments)

    monkeypatch.setattr(ChunkCoding, "decode", decode_slowly)
    assert_fitted(data, solver=solver)
    assert 4 <= max(waiting) <= 2 * (1 + 4 + 1)  # in each thread's hands, ahead, and out of turn


def test_the_plan_counts_what_is_fetched_ahead(server):
    zarr.create_array("x.zarr", shape=(10**6, 1000), chunks=(1000, 1000), dtype="f4")
    with dask.config.set({"daskpca.memory": "4 GB"}):
        local, remote = (PCA(2).plan(daskpca.open(f"{at}x.zarr")) for at in ("", f"{server.url}/"))
    assert 2 * 150e6 < remote.peak_memory - local.peak_memory < 2 * 350e6


def test_less_is_fetched_ahead_rather_than_refuse_a_fit(server):
    zarr.create_array("x.zarr", shape=(500, 2 * 10**6), chunks=(1, 2 * 10**6), dtype="f4")
    for cap in range(600 * 10**6, 2000 * 10**6, 50 * 10**6):
        with dask.config.set({"daskpca.memory": cap}), contextlib.suppress(MemoryError):
            PCA(2).plan(daskpca.open("x.zarr"))
            break
    with dask.config.set({"daskpca.memory": cap + 120e6}):
        assert PCA(2).plan(daskpca.open(f"{server.url}/x.zarr")).peak_memory <= cap + 120e6


def test_one_level_of_chunks_that_hold_37_is_planned_in_a_gigabyte(server):
    zarr.create_array("x.zarr", shape=(12, 37, 721, 1440), chunks=(1, 37, 721, 1440), dtype="f4")
    level = daskpca.open(f"{server.url}/x.zarr")[:, 21, 40:281, :520]
    with dask.config.set({"daskpca.memory": "1 GB"}):
        assert PCA(3).plan(level).requests == 12
    refusal = pytest.raises(MemoryError, match="Its chunks are 154 MB")
    with dask.config.set({"daskpca.memory": "700 MB"}), refusal:
        PCA(3).plan(level)


def test_a_task_starts_the_requests_of_the_next(server, monkeypatch):
    data, leg = daskpca.open(stored(server)), lookahead.Relay.leg
    prepared = []

    @contextlib.contextmanager
    def watched(relay, task):
        with leg(relay, task) as own:
            prepared.append(own.size)
            yield own

    monkeypatch.setattr(lookahead.Relay, "leg", watched)
    with dask.config.set(num_workers=1):
        assert_fitted(data, solver="krylov")
    assert prepared[0] == 0 and len(prepared) > 2 and all(prepared[1:])


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    options |= {"processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster:
        yield cluster


@pytest.mark.parametrize("solver", ["covariance", "krylov", "gram"])
def test_workers_fetch_each_chunk_once(solver, server, cluster):
    data = daskpca.open(stored(server))
    with distributed.Client(cluster):
        model = assert_fitted(data, solver=solver)
        assert_each_once(server)
        xr.testing.assert_allclose(model.transform(data).compute(), model.transform(SST))


@pytest.mark.parametrize(
    ("fault", "layout"),
    [
        *((fault, "steps") for fault in (429, 503, "drop", "short")),
        *((fault, "shards") for fault in (500, "cut", "short", "stall")),
    ],
)
def test_replies_that_fail_are_asked_for_again(fault, layout, server, set_thresholds):
    set_thresholds(stall_seconds=0.1 if fault == "stall" else 15)
    data = daskpca.open(stored(server, layout), storage_options={"headers": {"Test": str(fault)}})
    server.fault = lambda key, times: fault if "/c/1" in key and times <= 2 else None
    assert_fitted(data)


@pytest.mark.parametrize("layout", ["steps", "shards"])
def test_a_server_that_ignores_ranges(layout, server):
    server.takes_ranges = False
    assert_fitted(daskpca.open(stored(server, layout)))


def test_fewer_requests_are_kept_open_for_a_busy_server(server, set_thresholds):
    set_thresholds(strip_bytes=2**20, retry_seconds=0.005)
    data = daskpca.open(stored(server, data=field(200)))
    places = threading.Semaphore(4)

    def only_four_at_once(key, times):
        if not places.acquire(blocking=False):
            return 429
        time.sleep(0.005)
        places.release()
        return None

    server.fault = only_four_at_once
    assert_fitted(data, field(200))
    assert len(server.gets(CHUNKS)) < 2 * 200


def test_a_lasting_failure_ends_the_fit_and_names_its_chunk(server):
    data = daskpca.open(stored(server))
    server.fault = lambda key, times: 503 if key.endswith("c/17/0/0") else None
    with pytest.raises(ConnectionError, match=r"503.*sst/c/17/0/0"):
        PCA(2).fit(data)
    assert len(server.gets("c/17/")) == 8


def in_cloud(server, cloud, is_wrapped=False):
    """The stored array. Its metadata comes from the disk, so that zarr opens no connection."""
    if cloud == "obstore":
        store = on_obstore(f"{server.url}/bucket/x.zarr/sst")
    else:
        url, options = server.address(cloud, "bucket/x.zarr/sst")
        fs, path = fsspec.url_to_fs(url, **options)
        with warnings.catch_warnings(action="ignore"):  # that it is not asynchronous
            store = FsspecStore(AsyncFileSystemWrapper(fs) if is_wrapped else fs, path=path)
    metadata = zarr.open_array("bucket/x.zarr/sst").metadata
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(store)))


def all_text(error):
    return "".join(traceback.format_exception(error)) + repr(error)


@pytest.mark.parametrize("cloud", ["http", "s3", "gs", "az", "obstore"])
def test_no_cloud_is_asked_again_after_403_or_404(cloud, server):
    stored(server, "shards")
    assert_fitted(in_cloud(server, cloud))
    assert server.sent(CHUNKS) == stored_bytes()

    stored(server, fill_value=7.0)
    array = in_cloud(server, cloud)
    Path("bucket/x.zarr/sst/c/5/0/0").unlink()
    server.forget()
    assert_fitted(array, SST.where(SST.time != SST.time[5], 7.0).where(SST.notnull()))
    assert len(server.gets(CHUNKS)) == 48 and len(server.log) == 48

    server.forget()
    server.fault = lambda key, times: 403 if key.endswith("c/9/0/0") else None
    with pytest.raises(PermissionError, match=r"c/9/0/0 is refused") as caught:
        assert_fitted(array)
    assert len(server.gets("c/9/")) == 1
    assert SECRET not in all_text(caught.value)


@pytest.mark.parametrize("cloud", ["http", "gs", "az", "obstore"])
def test_nor_is_it_behind_arithmetic(cloud, server):
    stored(server, "tiles")
    array = da.from_zarr(in_cloud(server, cloud, is_wrapped=True)) + 1
    server.fault = lambda key, times: 403 if key.endswith("c/0/0/0") else None
    with pytest.raises(Exception, match=r"403|Forbidden|AccessDenied|privileges"):
        assert_fitted(array)
    assert len(server.gets("c/0/0/0")) == 1


@pytest.mark.parametrize("fault", [403, 500, "cut", "short"])
def test_no_credential_is_in_a_message_a_result_or_a_pickle(fault, server, capsys):
    server.signature = f"sig={SECRET}"
    url = f"{stored(server)}?{server.signature}"
    data = daskpca.open(url, storage_options={"headers": {"Authorization": f"Bearer {SECRET}"}})
    model = assert_fitted(data)
    shown = [repr(data), repr(data.encoding), str(model.plan(data)), str(pickle.dumps(model))]
    shown += [repr(model.transform(data)), *map(str, data.data.dask)]
    server.fault = lambda key, times: fault if "/c/0/" in key else None
    for work in (lambda: PCA(2).fit(data), model.transform(data).compute):
        with pytest.raises((OSError, RuntimeError)) as caught:
            work()
        shown.append(all_text(caught.value).replace("{SECRET}", ""))
    assert SECRET not in "".join([*shown, *capsys.readouterr()])


def test_nor_in_what_the_command_writes(server):
    server.signature = f"sig={SECRET}"
    shown = run(f"fit {stored(server)}?{server.signature} out.zarr -k 2 --checkpoint work").output
    files = [path.read_bytes() for path in Path("out.zarr").rglob("*") if path.is_file()]
    assert SECRET not in f"{shown}{files}"


def test_the_bar_shows_the_rate(server, capsys, monkeypatch):
    from tqdm.auto import tqdm

    monkeypatch.setattr(tqdm, "close", tqdm.refresh)
    assert_fitted(daskpca.open(stored(server)), progress=True)
    assert re.search(r"\d MB/s", capsys.readouterr().err)


@pytest.mark.parametrize(("way", "layout"), [("open", "steps"), ("obstore", "shards")])
def test_a_checkpoint_notices_a_rewritten_chunk(way, layout, server, set_thresholds):
    set_thresholds(**eager, most_kept_bytes=0, strip_bytes=2 * STEP_BYTES)
    url = stored(server, layout)
    with dask.config.set(num_workers=1):
        with interrupt_at(6), pytest.raises(KeyboardInterrupt):
            PCA(2, checkpoint="work").fit(WAYS[way](url))
        array = zarr.open_array("bucket/x.zarr/sst")
        array[2] = 2 * SST[2].to_numpy()  # which is not among the chunks that are always compared
        with pytest.raises(ValueError, match="of another fit"):
            PCA(2, checkpoint="work").fit(WAYS[way](url))
        array[2] = SST[2].to_numpy()
        assert_fitted(WAYS[way](url), checkpoint="work")


def test_a_checkpoint_notices_another_selection(server, set_thresholds):
    set_thresholds(**eager, most_kept_bytes=0, strip_bytes=1)
    data = xr.open_zarr(stored(server)).sst
    first, second = (data.drop_isel(time=step) for step in (1, 2))
    with dask.config.set(num_workers=1):
        with interrupt_at(8), pytest.raises(KeyboardInterrupt):
            PCA(2, checkpoint="work").fit(first)
        with pytest.raises(ValueError, match="of another fit"):
            PCA(2, checkpoint="work").fit(second)
