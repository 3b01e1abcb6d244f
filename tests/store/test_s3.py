"""Stores on S3, against a moto server process on loopback, and read over HTTP."""

import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import uuid
import zipfile
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask
import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
import s3fs
import stores
import xarray as xr
import zarr
from clusters import Cluster, Logged, die_once, planted, processes
from commands import in_an_empty_folder, run  # noqa: F401
from labelled import Reference, close, field
from obstore.store import S3Store
from platforms import posix_only
from references import assert_right, reference
from resuming import eager, interrupt_at, save_scores
from stores import check_target
from zarr.storage import ObjectStore

import daskpca
from daskpca import PCA
from daskpca.store.outputs import Output

X = planted(60, 6)
KEY, SECRET = "dummy-access-key", "dummy/secret+value"


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """Storage options for a fresh server. No AWS setting of this machine is consulted."""
    log = tmp_path_factory.mktemp("moto") / "log"
    with pytest.MonkeyPatch.context() as patch, log.open("w") as output:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0"]
        with subprocess.Popen(command, stdout=output, stderr=output) as server:
            try:
                while not (address := re.search(r"(http://127\.0\.0\.1:\d+)\s", log.read_text())):
                    assert server.poll() is None, log.read_text()
                    time.sleep(0.05)
                patch.setenv("AWS_ENDPOINT_URL", address[1])  # for any client that lacks options
                yield {"key": KEY, "secret": SECRET, "endpoint_url": address[1]}
            finally:
                server.kill()


@pytest.fixture
def s3(options):
    return s3fs.S3FileSystem(**options, use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    name = f"bucket-{uuid.uuid4()}"
    s3.mkdir(name)
    return name


@pytest.fixture
def url(bucket):
    return f"s3://{bucket}/results/eof.zarr"


def result(value, before_block=lambda: None):
    def block(values):
        before_block()
        return values

    lazy = da.full(4, value, chunks=4).map_blocks(block, meta=np.empty(0))
    return xr.Dataset({"lazy [K] 5%": ("x", lazy)}, {"x": list("abcd")})


def assert_holds(url, options, value):
    xr.testing.assert_equal(stores.read(url, storage_options=options)[0], result(value))


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_round_trip_with_no_credential_stored_or_logged(url, options, s3, caplog):
    caplog.set_level(logging.INFO)
    stores.write(url, result(1.0), {"summary": result(2.0)}, storage_options=options)
    root, groups = stores.read(url, storage_options=options)
    xr.testing.assert_equal(root, result(1.0))
    xr.testing.assert_equal(groups["summary"], result(2.0))
    xr.testing.assert_equal(xr.open_zarr(url, storage_options=options), result(1.0))
    stored = {key: s3.cat_file(key) for key in s3.find(url)}
    assert not re.search("dummy|claim", f"{stored}{caplog.text}")


def test_from_s3_to_s3(url, options, bucket):
    values = np.random.default_rng(0).normal(size=(30, 4)) * [4, 3, 2, 1]
    source = f"s3://{bucket}/source.zarr"
    field = xr.Dataset({"v": (("time", "x"), values)}).chunk(time=15)
    field.to_zarr(source, storage_options=options, zarr_format=2)
    lazy = xr.open_zarr(source, storage_options=options).v
    PCA(2).fit(lazy).to_zarr(url, lazy, storage_options=options)

    u, s, _ = np.linalg.svd(values - values.mean(0), full_matrices=False)
    loaded = PCA.from_zarr(url, storage_options=options)
    np.testing.assert_allclose(loaded.singular_values_, s[:2], rtol=1e-6)
    scores = xr.open_zarr(url, storage_options=options).scores
    np.testing.assert_allclose(abs(scores), abs(u * s)[:, :2], atol=1e-9)


def test_netcdf_and_parquet_by_pattern(bucket, options, s3, tmp_path):
    sst, table = field(), pd.DataFrame(X).rename(columns=str)
    for number, rows in enumerate((slice(0, 10), slice(10, None))):
        sst[rows].to_netcdf(tmp_path / "x.nc", encoding={"sst": {"zlib": True}})
        s3.put_file(str(tmp_path / "x.nc"), f"{bucket}/sst/{number}/x.nc")
        s3.pipe_file(f"{bucket}/table/{number}.parquet", table[rows].to_parquet())
    opened = daskpca.open(f"s3://{bucket}/sst/*/*.nc", storage_options=options, months=[1, 2, 12])
    winters = sst[sst.time.dt.month.isin([1, 2, 12])]
    close(PCA(2).fit(opened).explained_variance_, Reference(winters, 2).variances)
    for path in ("table", "table/*.parquet"):
        opened = daskpca.open(f"s3://{bucket}/{path}", storage_options=options)
        assert_right(PCA(2).fit(opened), reference(X))


def test_shards_are_fitted_on_workers(bucket, options, s3, tmp_path):
    source = f"s3://{bucket}/x.zarr"
    zarr.create_array(source, data=X, chunks=(5, 3), shards=(20, 6), storage_options=options)
    client = {"client_options": {"allow_http": True}, "endpoint": options["endpoint_url"]}
    store = S3Store(bucket, prefix="x.zarr", access_key_id=KEY, secret_access_key=SECRET, **client)
    with Cluster(tmp_path, workers=1):
        for opened in (daskpca.open(source, storage_options=options), daskpca.open(store)):
            assert_right(PCA(2, solver="gram").fit(opened), reference(X))


def test_an_existing_result_is_never_replaced(url, options):
    stores.write(url, result(1.0), storage_options=options)
    with pytest.raises(FileExistsError, match="overwrite is refused on an object store"):
        stores.write(url, result(2.0), overwrite=True, storage_options=options)
    assert_holds(url, options, 1.0)


@pytest.mark.parametrize("key", ["", "/notes.txt"])
def test_other_objects_are_left_alone(url, options, s3, key):
    s3.pipe_file(url + key, b"mine")
    with pytest.raises(FileExistsError, match="not a daskpca store"):
        stores.write(url, result(1.0), overwrite=True, storage_options=options)
    assert [s3.cat_file(path) for path in s3.find(url)] == [b"mine"]


def test_a_folder_marker_is_a_free_path(url, options, s3, bucket):
    s3.call_s3("put_object", Bucket=bucket, Key="results/eof.zarr/")
    stores.write(url, result(1.0), storage_options=options)
    assert_holds(url, options, 1.0)


def test_a_write_under_way_does_not_open_and_shuts_out_a_second_writer(url, options, monkeypatch):
    visits = []

    def meanwhile():
        with pytest.raises(ValueError, match="is incomplete"):
            stores.read(url, storage_options=options)
        with pytest.raises(FileNotFoundError):
            xr.open_zarr(url, storage_options=options)
        with pytest.raises(FileExistsError, match="another process is writing"):
            check_target(url, storage_options=options)
        monkeypatch.setattr(Output, "check", lambda *_: None)  # as if it had been earlier
        with pytest.raises(FileExistsError, match="another process is writing"):
            stores.write(url, xr.Dataset({"rival": 2.0}), storage_options=options)
        visits.append(True)

    stores.write(url, result(1.0, meanwhile), storage_options=options)
    assert visits == [True]
    with pytest.raises(FileExistsError, match="another writer got there first"):
        stores.write(url, xr.Dataset({"rival": 2.0}), storage_options=options)
    assert_holds(url, options, 1.0)


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_write_removes_its_own_objects_only(url, options, s3, bucket, failure):
    def fail():
        raise failure

    s3.pipe_file(f"{url}2/neighbour", b"mine")
    with pytest.raises(failure):
        stores.write(url, result(1.0, fail), storage_options=options)
    assert s3.find(bucket) == [f"{bucket}/results/eof.zarr2/neighbour"]
    with pytest.raises(FileNotFoundError, match="no store at s3://"):
        stores.read(url, storage_options=options)


def test_a_lost_chunk_is_noticed(url, options, s3):
    stores.write(url, result(1.0), storage_options=options)
    s3.rm_file(f"{url}/x/c/0")
    with pytest.raises(ValueError, match="incomplete: x/c/0 is missing"):
        stores.read(url, storage_options=options)


def test_a_missing_bucket_is_refused_early(options):
    with pytest.raises(FileNotFoundError, match="no such bucket"):
        check_target("s3://absent/eof.zarr", storage_options=options)


def all_text(error):
    """What a log could show of an error, even of the causes that it hides."""
    text = "".join(traceback.format_exception(error)) + repr(error)
    return text + (all_text(error.__context__) if error.__context__ else "")


def test_an_unreachable_server_is_named(options):
    with socket.socket() as unheard:  # bound, so that nobody else can be listening there
        unheard.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        once = {"retries": {"total_max_attempts": 1}}
        options = options | {"endpoint_url": endpoint, "config_kwargs": once}
        with pytest.raises(Exception, match=f"Could not connect.*{endpoint}") as caught:
            check_target("s3://bucket/eof.zarr", storage_options=options)
    assert "dummy" not in all_text(caught.value)


def test_a_secret_is_removed_from_an_error_and_from_its_causes(url, options):
    def fail():
        raise PermissionError(f"Access denied to {KEY}") from ValueError(SECRET)

    with pytest.raises(PermissionError, match=r"Access denied to \*\*\*") as caught:
        stores.write(url, result(1.0, fail), storage_options=options)
    assert "dummy" not in all_text(caught.value)


def test_credentials_in_a_url_are_not_repeated(options, bucket):
    url = f"s3://someone:{uuid.uuid4().hex}dummy/dummy@{bucket}/eof.zarr"
    for call in (stores.read, check_target):
        with pytest.raises(OSError, match=r"\*\*\*") as caught:
            call(url, storage_options=options)
        assert not re.search("dummy|someone", all_text(caught.value))


class WithoutListings(SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(404)


def test_a_web_server_can_be_read_and_not_written(tmp_path):
    stores.write(tmp_path / "eof.zarr", result(1.0))
    with serving(partial(WithoutListings, directory=tmp_path)) as host:
        url = f"{host}/eof.zarr"
        assert_holds(url, None, 1.0)
        with pytest.raises(ValueError, match="can only be read"):
            check_target(url)
        with pytest.raises(FileNotFoundError, match="no store at"):
            stores.read(f"{url}2")


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def behind_a_gate(options, rule):
    """Options for a proxy of the server. ``rule(request, forward)`` may give its own status."""
    codes = {403: "AccessDenied", 500: "InternalError", 501: "NotImplemented"}

    class Gate(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # which answers "Expect: 100-continue"

        def answer(self):
            del self.headers["Expect"]
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

            def forward():
                with closing(HTTPConnection(options["endpoint_url"].removeprefix("http://"))) as to:
                    to.request(self.command, self.path, body, dict(self.headers))
                    reply = to.getresponse()
                    return reply.status, reply.getheaders(), reply.read()

            own = rule(self, forward)
            error = f"<Error><Code>{codes.get(own)}</Code><Message>No</Message></Error>".encode()
            status, headers, content = (own, [("Connection", "close")], error) if own else forward()
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content * (self.command != "HEAD"))

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    with serving(Gate) as endpoint:
        yield options | {"endpoint_url": endpoint}


def only_under_results(request, _forward):
    return 403 * ("/results/" not in request.path and "prefix=results%2F" not in request.path)


def test_a_policy_for_one_prefix(url, options):
    with behind_a_gate(options, only_under_results) as limited:
        stores.write(url, result(1.0), storage_options=limited)
        assert_holds(url, limited, 1.0)


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        (lambda request, _: 403 * (request.command == "PUT"), "credentials that may write"),
        (lambda request, _: 501 * ("If-None-Match" in request.headers), "conditional writes"),
    ],
)
def test_what_cannot_be_written_is_refused_before_the_fit(url, options, rule, advice):
    with behind_a_gate(options, rule) as limited, pytest.raises(OSError, match=advice):
        check_target(url, storage_options=limited)


def test_a_lost_reply_to_the_claim(url, options):
    lost = []

    def lose_one(request, forward):
        if request.command == "PUT" and request.path.endswith("claim") and not lost:
            lost.append(forward())
            return 500
        return None

    with behind_a_gate(options, lose_one) as flaky:
        stores.write(url, result(1.0), storage_options=flaky)
    assert lost
    assert_holds(url, options, 1.0)


def test_a_bucket_that_allows_only_getting_objects(url, options, s3):
    model = PCA(2).fit(X)
    model.to_zarr(url, X, storage_options=options)

    def only_get(request, forward):
        return 403 * ("?" in request.path or request.path.count("/") < 2 or forward()[0] == 404)

    with behind_a_gate(options, only_get) as limited:
        assert PCA.from_zarr(url, storage_options=limited).to_dataset().equals(model.to_dataset())
        scores = daskpca.open(url, variables="scores", storage_options=limited)
        np.testing.assert_allclose(scores, model.transform(X))


def test_a_busy_web_server_that_wants_a_signature(tmp_path):
    model, seen = PCA(2).fit(X), set()
    model.to_zarr(tmp_path / "eof.zarr")
    pd.DataFrame(X).rename(columns=str).to_parquet(tmp_path / "x.parquet")

    class Busy(WithoutListings):
        def send_head(self):
            is_first = self.path not in seen
            seen.add(self.path)
            if is_first or not self.path.endswith("?sig=a%2Bb"):
                return self.send_error(503 if is_first else 403)
            return super().send_head()

    with serving(partial(Busy, directory=tmp_path)) as host:
        assert PCA.from_zarr(f"{host}/eof.zarr?sig=a%2Bb").to_dataset().equals(model.to_dataset())
        assert_right(PCA(2).fit(daskpca.open(f"{host}/x.parquet?sig=a%2Bb")), reference(X))


@posix_only
def test_a_process_killed_in_a_write_leaves_nothing_that_loads(url, options, tmp_path):
    source = Logged(X, tmp_path / "log", partial(die_once, 30, 0))
    writer = processes.Process(target=save_scores, args=(source, url, options, dict(os.environ)))
    writer.start()
    writer.join()
    assert writer.exitcode == -signal.SIGKILL
    with pytest.raises(ValueError, match="is incomplete"):
        PCA.from_zarr(url, storage_options=options)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(url, storage_options=options)


def test_a_checkpoint(url, options, s3, set_thresholds, tmp_path, monkeypatch):
    set_thresholds(**eager)
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    source, model = Logged(X, tmp_path / "log"), PCA(2, checkpoint=url)
    with dask.config.set(num_workers=2):
        with interrupt_at(2), pytest.raises(KeyboardInterrupt):
            model.fit(source.chunked((10, -1)))
        assert len(s3.find(url)) == 2
        assert_right(model.fit(source.chunked((10, -1))), reference(X))
    assert len(source.reads()) == 6 + 3
    assert not s3.find(url)


@pytest.mark.parametrize("keyed", [True, False])
def test_options_pass_through_a_cache(bucket, options, s3, monkeypatch, keyed):
    strays = []

    class DefaultEndpoint(BaseHTTPRequestHandler):
        def refuse(self):
            strays.append(self.path)
            self.send_error(403)

        do_GET = do_HEAD = do_PUT = refuse

    xr.Dataset({"v": (("time", "x"), X)}).to_zarr("x.zarr", zarr_format=2)
    zipfile.main(["-c", "x.zip", "x.zarr"])
    s3.put("x.zarr", f"{bucket}/x.zarr", recursive=True)
    s3.put("x.zip", f"{bucket}/x.zip")
    given = {"s3": options} if keyed else options
    cached = f"simplecache::s3://{bucket}"
    with serving(DefaultEndpoint) as default:
        monkeypatch.setenv("AWS_ENDPOINT_URL", default)
        zipped = daskpca.open(f"{cached}/x.zip", storage_options=given)
        np.testing.assert_array_equal(zipped, X)
        run(f"fit {cached}/x.zarr {cached}/eof.zarr -k 2 --storage-options", json.dumps(given))
        assert_right(PCA.from_zarr(f"{cached}/eof.zarr", storage_options=given), reference(X))
    assert not strays


def obstore_at(bucket, options):
    given = {"access_key_id": KEY, "secret_access_key": SECRET, "endpoint": options["endpoint_url"]}
    return ObjectStore(S3Store(bucket, **given, client_options={"allow_http": True}))


@pytest.mark.parametrize("as_object", [True, False])
def test_a_model_beside_its_data(bucket, options, s3, as_object):
    s3.pipe_file(f"{bucket}/sst.zarr/.zgroup", b'{"zarr_format": 2}')
    target = obstore_at(bucket, options) if as_object else f"s3://{bucket}"
    how = {} if as_object else {"storage_options": options}
    model = PCA(2).fit(X).truncate(1)
    with pytest.raises(FileExistsError, match="left alone"):
        model.to_zarr(target, overwrite=True, **how)
    assert s3.find(bucket) == [f"{bucket}/sst.zarr/.zgroup"]
    model.to_zarr(target, da.from_array(X), group="eof", **how)
    assert PCA.from_zarr(target, group="eof", **how).to_dataset().equals(model.to_dataset())
    scores = xr.open_zarr(target, group="eof", consolidated=False, **how).scores
    np.testing.assert_allclose(scores, model.transform(X))
    assert s3.exists(f"{bucket}/sst.zarr/.zgroup")


@pytest.mark.parametrize("name", ["index.zarr", "index.nc", "index.csv", "index.parquet/"])
def test_months_are_appended_in_a_bucket(bucket, options, s3, name):
    sst = field()
    sst.to_netcdf("sst.nc")
    PCA(2).fit(sst).to_netcdf("eof.nc")
    line = f"transform eof.nc sst.nc s3://{bucket}/{name} --append"
    run(f"{line} --sel time=:2000-10 --storage-options", json.dumps(options))
    run(f"{line} --storage-options", json.dumps(options))
    s3.get(f"{bucket}/{name.rstrip('/')}", name.rstrip("/"), recursive=True)
    if name == "index.csv":
        found = pd.read_csv(name, index_col="time")
    elif name == "index.parquet/":
        found = pd.read_parquet(name).set_index("time")
    else:
        found = xr.load_dataset(name, engine="zarr" if "zarr" in name else None).scores
    close(found, Reference(sst, 2).scores(sst))


def test_shards_do_not_open_until_all_are_written(bucket, options, s3, monkeypatch):
    monkeypatch.setattr("daskpca.store.formats.rows._SHARD_BYTES", 1)
    url, seen = f"s3://{bucket}/scores.parquet/", []

    def meanwhile(block):
        with pytest.raises(ValueError, match=r"incomplete\.parquet"):
            pd.read_parquet(url, storage_options=options)
        seen.append(len(s3.find(url)))
        if len(seen) == 3:
            raise KeyError
        return block

    output = Output(url, storage_options=options)
    with dask.config.set(scheduler="sync"), pytest.raises(KeyError):
        output.write_scores(da.from_array(X, (20, -1)).map_blocks(meanwhile, meta=X[:0]))
    assert seen == [1, 2, 3]
    assert not s3.find(bucket)
    output.write_scores(da.from_array(X, (20, -1)))
    np.testing.assert_array_equal(pd.read_parquet(url, storage_options=options), X)
