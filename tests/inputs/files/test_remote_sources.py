"""Every usual source, at a URL or as an object, gives what it gives on a disk."""

import gc
import pickle
import threading
from collections import Counter
from pathlib import Path

import adlfs
import anndata
import dask
import fsspec
import h5py
import icechunk
import iris_sample_data
import netCDF4
import numpy as np
import obstore
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from buckets import SECRET
from commands import fitted, in_an_empty_folder, refusal  # noqa: F401
from labelled import Reference, close, correlated, field
from resuming import eager, interrupt_at
from scipy import sparse

import daskpca
from daskpca import PCA
from daskpca.inputs.files.location import locate
from daskpca.inputs.files.remote import hdf5_metadata, netcdf
from daskpca.inputs.files.remote.blocks import RemoteFile

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

SST = field(24, lat=np.linspace(-80, 80, 30), lon=np.arange(40) * 9.0)
PACKED = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 10.0, "_FillValue": -9999}
ENCODINGS = {
    "deflated": {"zlib": True, "chunksizes": (2, 20, 40), **PACKED},
    "contiguous": {},
    "chunked": {"chunksizes": (5, 30, 40)},
    "checksummed": {"fletcher32": True},
}


def assert_fitted(data, expected):
    close(PCA(2).fit(data).explained_variance_, Reference(expected, 2).variances)


def times_each_byte_was_sent(server, key):
    counts = np.zeros(Path(key).stat().st_size, dtype=int)
    for asked in server.gets(key):
        start = int(asked.range.removeprefix("bytes=").split("-")[0])
        counts[start : start + asked.size] += 1
    return counts


@pytest.mark.parametrize("cloud", ["http", "s3"])
@pytest.mark.parametrize("layout", ENCODINGS)
def test_netcdf_is_read_by_byte_range(layout, cloud, server):
    Path("bucket").mkdir()
    SST.to_netcdf("bucket/x.nc", encoding={"sst": ENCODINGS[layout]})
    url, options = server.address(cloud, "bucket/x.nc")
    data, expected = daskpca.open(url, storage_options=options), daskpca.open("bucket/x.nc").load()
    plan = PCA(2).plan(data)
    server.forget()
    assert_fitted(data, expected)
    assert times_each_byte_was_sent(server, "bucket/x.nc").max() == 1
    if layout != "checksummed":  # which the library reads
        assert (plan.requests, plan.bytes_to_fetch) == (len(server.log), server.sent())
    xr.testing.assert_identical(pickle.loads(pickle.dumps(data)).load(), expected)


@pytest.mark.parametrize(
    ("name", "variable"),
    [("ostia_monthly.nc", None), ("E1_north_america.nc", None), ("NEMO/*.nc", "tos")],
)
def test_real_files_open_as_they_do_on_a_disk(name, variable, server):
    Path("data").symlink_to(iris_sample_data.path)
    remote, local = (
        daskpca.open(at + name, variables=variable) for at in (f"{server.url}/data/", "data/")
    )
    xr.testing.assert_identical(remote[:2].load(), local[:2].load())


def write_oddities(path):
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts({"title": "Öresund", "empty": "", "pair": [1.5, 2], "one": np.int16(3)})
        file.setncattr_string("texts", ["a", "b"])
        for dim, size in {"time": None, "x": 3, "letters": 2, "station": 3, "unused": 4}.items():
            file.createDimension(dim, size)
        file.createVariable("time", "f8", "time")[:] = range(5)
        file.createVariable("short", "i2", ("time", "x"), zlib=True)[:2] = np.ones((2, 3))
        file.createVariable("late", "f4", "time", fill_value=-1)[:3] = 7
        file.createVariable("big", ">f4", ("x", "x"), endian="big")[:] = np.eye(3)
        file.createVariable("unwritten", "f4", ("station", "x"))
        file.createVariable("station", "S1", ("station", "letters"))[:] = [list("ab")] * 3
        file.createVariable("x", "i4", "station")[:] = [4, 5, 6]
        file.createVariable("name", str, "station")[:] = np.array(["é", "b", ""], dtype=object)
        file.createVariable("crs", "i4").grid_mapping_name = "latitude_longitude"
        inner = file.createGroup("ocean")
        inner.createDimension("depth", 2)
        inner.createVariable("salt", "f8", ("letters", "depth"))[:] = 35


def write_plain_hdf5(path):
    with h5py.File(path, "w") as file:
        file["a"], file["b"], file["c"] = np.eye(3), np.ones((4, 3)), np.arange(4)
        file["inner/d"] = np.zeros((3, 5), "u1")
        file["a"].attrs.update({"units": "m", "fixed": np.bytes_("text"), "range": [0, 1]})


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
def test_remote_files_are_described_as_the_netcdf_library_does(server):
    write_oddities("odd.nc")
    write_plain_hdf5("plain.h5")
    Path("data").symlink_to(iris_sample_data.path)
    samples = [path for path in Path("data").glob("*.nc") if path.read_bytes()[:3] != b"CDF"]
    assert len(samples) > 4
    for path in ["odd.nc", "plain.h5", *samples]:
        place = locate(f"{server.url}/{path}", None)
        tree = netcdf.open_tree(RemoteFile.at(place.client, place.root))
        with xr.open_datatree(path, engine="netcdf4", decode_cf=False) as expected:
            assert set(tree.groups) == set(expected.groups)
            for group in tree.groups:
                own, theirs = (one[group].to_dataset(inherit=False) for one in (tree, expected))
                assert own.variables.keys() == theirs.variables.keys()
                np.testing.assert_equal(own.attrs, theirs.attrs)
                for name, variable in theirs.variables.items():
                    xr.testing.assert_identical(
                        own.variables[name].to_base_variable(), variable.to_base_variable()
                    )
                    assert own.variables[name].dtype == variable.dtype


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
def test_h5py_finds_all_the_metadata_fetched(server):
    write_oddities("odd.nc")
    two = xr.Dataset({"a": SST, "b": SST + 1})
    two.to_netcdf(
        "two.nc", encoding={name: {"zlib": True, "chunksizes": (1, 5, 5)} for name in two}
    )
    Path("data").symlink_to(iris_sample_data.path)
    for path in ("odd.nc", "two.nc", "data/ostia_monthly.nc", next(Path("data/NEMO").iterdir())):
        place = locate(f"{server.url}/{path}", None)
        file = RemoteFile.at(place.client, place.root)
        hdf5_metadata.fetch(file, ())
        server.forget()
        netcdf.open_root(file, ())
        assert not server.log, path


def test_a_selection_of_a_large_file_takes_few_requests_and_bytes(server):
    data = field(1500)
    data.to_netcdf("x.nc", encoding={"sst": {"zlib": True, "chunksizes": (1, 5, 6)}})
    opened = daskpca.open(f"{server.url}/x.nc", sel={"time": "2010"})
    assert_fitted(opened, data.sel(time="2010"))
    assert server.sent() < Path("x.nc").stat().st_size * 0.8


def test_the_nodes_of_a_tree_of_chunks_are_fetched_together(server):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("v", data=correlated(1000, 100), chunks=(1, 100), compression="gzip")
    together = threading.Barrier(8, timeout=10)
    arrivals = iter(range(1000))

    def hold_back(key, times):
        if 3 <= next(arrivals) < 11:
            together.wait()

    server.fault = hold_back
    data = daskpca.open(f"{server.url}/x.h5")
    assert not together.broken and len(server.gets()) >= 11
    assert_fitted(data, correlated(1000, 100))


def test_groups_and_a_user_block(server):
    SST.to_netcdf("x.nc", group="ocean", encoding={"sst": {"zlib": True}})
    assert_fitted(daskpca.open(f"{server.url}/x.nc", variables="sst"), SST)
    with h5py.File("x.mat", "w", userblock_size=512) as file:
        file["v"] = correlated(20, 5)
    assert_fitted(daskpca.open(f"{server.url}/x.mat"), correlated(20, 5))


@pytest.fixture
def monthly_files():
    Path("sst").mkdir()
    for month in range(24):
        SST[month : month + 1].to_netcdf(f"sst/m{month}.nc", encoding={"sst": {"zlib": True}})


def test_many_files_are_opened_at_once(monthly_files, server):
    together = threading.Barrier(24, timeout=10)
    waiting = {f"sst/m{month}.nc" for month in range(24)}

    def hold_back(key, times):
        if key in waiting:
            waiting.remove(key)
            together.wait()

    server.fault = hold_back
    data = daskpca.open(f"{server.url}/sst/*.nc")
    assert not together.broken
    assert_fitted(data, SST)
    assert max(Counter(asked.key for asked in server.log).values()) <= 5


def test_patterns_in_urls(monthly_files, server):
    close(
        fitted(f"{server.url}/sst/m1[0-9].nc -k 2")["explained_variance"],
        Reference(SST[10:20], 2).variances,
    )
    assert "Found nothing at" in refusal(f"fit {server.url}/sst/*.nc4 o.zarr -k 2")
    memory = fsspec.filesystem("memory")
    for year in ("2000", "2001"):
        SST.sel(time=year).to_zarr(f"memory://{server.server_port}/{year}/x.zarr")
    try:
        assert_fitted(daskpca.open(f"memory://{server.server_port}/*/x.zarr"), SST)
    finally:
        memory.rm(f"/{server.server_port}", recursive=True)


@pytest.mark.parametrize("name", ["external", "virtual"])
def test_values_in_other_files_are_not_followed_from_a_url(name, server):
    values = np.eye(4)
    values.tofile("private.bin")
    with h5py.File("x.h5", "w") as file:
        file["inner/own"] = values
        file["inner/up"] = h5py.SoftLink("/")
        file["linked"] = h5py.ExternalLink("other.h5", "/inner/own")
        file.create_dataset("external", (4, 4), "f8", external=[("private.bin", 0, values.nbytes)])
        layout = h5py.VirtualLayout((4, 4), "f8")
        layout[:] = h5py.VirtualSource("other.h5", "inner/own", (4, 4))
        file.create_virtual_dataset("virtual", layout)
    url = f"{server.url}/x.h5"
    np.testing.assert_array_equal(daskpca.open(url, variables="inner/own"), values)
    with pytest.raises(ValueError, match=f"{name} lie in other files"):
        PCA(2).fit(daskpca.open(url, variables=name))
    with pytest.raises((KeyError, ValueError), match="linked"):
        daskpca.open(url, variables="linked")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_metadata_that_comes_short_is_asked_for_again(zarr_format, server):
    SST.to_zarr("x.zarr", zarr_format=zarr_format)
    server.fault = lambda key, times: "short" if times == 1 else None
    assert_fitted(daskpca.open(f"{server.url}/x.zarr"), SST)


def test_a_name_with_brackets_is_no_pattern(server):
    SST.to_netcdf("run[1].nc")
    (2 * SST).to_netcdf("run1.nc")
    assert_fitted(daskpca.open(f"{server.url}/run[1].nc"), SST)


@pytest.mark.parametrize("name", ["x.nc", "x.zarr"])
def test_a_wrong_signature_is_named_as_a_refusal(name, server):
    server.signature = "sig=right"
    with pytest.raises(PermissionError, match=f"{name} is refused") as caught:
        daskpca.open(f"{server.url}/{name}?sig={SECRET}")
    assert SECRET not in str(caught.value)


def test_a_model_from_azure_leaves_nothing_to_fail_at_exit(server):
    Path("bucket").mkdir()
    model = PCA(2).fit(SST)
    model.to_zarr("bucket/model.zarr")
    url, options = server.address("az", "bucket/model.zarr")
    close(PCA.from_zarr(url, storage_options=options).components_, model.components_)
    file_systems = [one for one in gc.get_objects() if type(one) is adlfs.AzureBlobFileSystem]
    assert file_systems and all(one.loop.is_running() for one in file_systems)


def test_an_output_that_a_quoted_pattern_matches_is_refused(monthly_files):
    assert "is the input" in refusal("fit sst/*.nc sst/m3.nc -k 2 --overwrite")


@pytest.mark.parametrize("fault", [503, "drop", "cut", "short"])
def test_netcdf_despite_replies_that_fail(fault, server):
    SST.to_netcdf("x.nc", encoding={"sst": {"zlib": True, "chunksizes": (2, 30, 40)}})
    server.fault = lambda key, times: fault if times == 1 else None
    assert_fitted(daskpca.open(f"{server.url}/x.nc"), SST)


def test_what_is_wrong_with_a_remote_file_is_named_without_its_signature(server):
    server.signature = f"sig={SECRET}"
    url = f"{server.url}/x.nc?{server.signature}"
    SST.to_netcdf("x.nc", encoding={"sst": {"zlib": True}})
    data = daskpca.open(url)
    assert SECRET not in f"{data!r}{data.encoding}{pickle.dumps(PCA(2).fit(data))}"
    Path("x.nc").write_bytes(Path("x.nc").read_bytes()[:20_000])
    with pytest.raises(OSError, match="cut short") as caught:
        PCA(2).fit(data)
    message = refusal(f"fit {url} o.zarr -k 2")
    assert "truncated" in message and "x.nc" in message
    assert SECRET not in f"{message}{caught.value}{caught.value.__notes__}"


@pytest.fixture
def repository():
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage("ice"))
    session = repository.writable_session("main")
    encoding = {"sst": {"chunks": (2, 30, 40), "shards": (8, 30, 40)}}
    SST.to_zarr(session.store, consolidated=False, encoding=encoding)
    session.commit("The record")
    return repository


def test_store_objects_and_mappers(repository):
    SST.to_zarr("x.zarr")
    in_memory = {}
    SST.to_zarr(zarr.storage.MemoryStore(in_memory))
    session = repository.readonly_session("main")
    for store in (
        zarr.storage.LocalStore("x.zarr"),
        zarr.storage.MemoryStore(in_memory),
        zarr.storage.WrapperStore(zarr.storage.LocalStore("x.zarr")),
        zarr.open_group("x.zarr"),
        fsspec.get_mapper("x.zarr"),
        obstore.store.LocalStore("x.zarr"),
        in_memory,
        session,
        session.store,
    ):
        data = daskpca.open(store, months=[1, 2, 3])
        xr.testing.assert_identical(data.compute(), SST[SST.time.dt.month <= 3])
    assert PCA(2).plan(data).requests
    with pytest.raises(FileNotFoundError, match="no Zarr array or group at the root of this Mem"):
        daskpca.open(zarr.storage.MemoryStore())
    with pytest.raises(ValueError, match="given twice"):
        daskpca.open([session.store] * 2)


def test_a_checkpoint_notices_a_new_snapshot(repository, set_thresholds):
    set_thresholds(**eager, most_kept_bytes=0, strip_bytes=1)
    with dask.config.set(num_workers=1):
        with interrupt_at(6), pytest.raises(KeyboardInterrupt):
            PCA(2, checkpoint="work").fit(daskpca.open(repository.readonly_session("main")))
        session = repository.writable_session("main")
        zarr.open_array(session.store, path="sst")[2] = 2 * SST[2].to_numpy()
        session.commit("A revision")
        with pytest.raises(ValueError, match="of another fit"):
            PCA(2, checkpoint="work").fit(daskpca.open(repository.readonly_session("main")))


VECTORS = correlated(3000, 16).astype("f4")


def write_shards(values=VECTORS, count=3):
    Path("table").mkdir(exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(len(VECTORS)), 3)[:count]):
        columns = {
            "id": [f"doc {row}" for row in rows],
            "a.b": values[rows, 0],
            "a": pa.array(list(values[rows, 1:])),
            "text": [f"{row**9}" * 5 for row in rows],
        }
        pq.write_table(pa.table(columns), f"table/{number}.parquet", row_group_size=300)


@pytest.mark.parametrize("request_bytes", [5000, 2**20])
@pytest.mark.parametrize("name", ["table", "table/*.parquet"])
def test_parquet_columns_are_fetched_once_as_planned(name, request_bytes, server, set_thresholds):
    set_thresholds(request_bytes=request_bytes, strip_bytes=2**14)
    write_shards()
    options = {"variables": ["a.b", "a"], "keep": "id"}
    data = daskpca.open(f"{server.url}/{name}", **options)
    plan = PCA(2).plan(data)
    server.forget()
    model = PCA(2).fit(data)
    close(model.explained_variance_, Reference(VECTORS, 2).variances)
    assert (plan.requests, plan.bytes_to_fetch) == (len(server.log), server.sent())
    counts = times_each_byte_was_sent(server, "table/1.parquet")
    assert counts.max() == 1 and counts.mean() < 0.8  # the text is left alone
    expected = model.transform(daskpca.open("table", **options)).compute()
    pd.testing.assert_frame_equal(model.transform(data).compute(), expected)


@pytest.mark.parametrize("fault", [503, "cut", "short"])
def test_parquet_despite_replies_that_fail(fault, server):
    write_shards()
    server.fault = lambda key, times: fault if times == 1 and "." in key else None
    urls = [f"{server.url}/table/{number}.parquet" for number in range(3)]
    assert_fitted(daskpca.open(urls, variables=["a.b", "a"]), VECTORS)


def test_a_checkpoint_notices_a_rewritten_shard(server, set_thresholds):
    set_thresholds(**eager, most_kept_bytes=0)
    write_shards()
    opened = lambda: daskpca.open(f"{server.url}/table", variables=["a.b", "a"])  # noqa: E731
    with dask.config.set(num_workers=1):
        with interrupt_at(2), pytest.raises(KeyboardInterrupt):
            PCA(2, checkpoint="work").fit(opened())
        write_shards(2 * VECTORS, count=1)
        with pytest.raises(ValueError, match="of another fit"):
            PCA(2, checkpoint="work").fit(opened())


@pytest.mark.parametrize(
    ("form", "compression"),
    [
        *((sparse.csr_matrix, compression) for compression in (None, "gzip", "lzf", "zarr")),
        (sparse.csc_matrix, "gzip"),
        (np.asarray, None),
    ],
)
@pytest.mark.filterwarnings("ignore:Writing zarr v2", "ignore:zarr v3 autosharding")
def test_anndata(form, compression, server, set_thresholds):
    set_thresholds(strip_bytes=2000)
    counts = np.random.default_rng(0).poisson(np.linspace(0.1, 2, 12), (90, 12)).astype("f4")
    suffix = "zarr" if compression == "zarr" else "h5ad"
    for name, rows in (("a", slice(0, 50)), ("b", slice(50, 90))):
        cells = anndata.AnnData(form(counts[rows]))
        if compression == "zarr":
            cells.write_zarr(f"{name}.zarr")
        else:
            cells.write_h5ad(f"{name}.h5ad", compression=compression)
    urls = [f"{server.url}/{name}.{suffix}" for name in "ab"]
    data = pickle.loads(pickle.dumps(daskpca.open(urls, variables=["1", "2", "5", "9"])))
    assert_fitted(data, counts[:, [1, 2, 5, 9]])
    assert PCA(2).plan(data).requests or compression == "lzf"


@pytest.mark.parametrize("cloud", ["http", "s3"])
@pytest.mark.parametrize("name", ["x.nc", "x.parquet"])
def test_a_file_that_was_replaced_since_it_was_opened_is_refused(name, cloud, server):
    def save(values, **attrs):
        if name == "x.nc":
            values.assign_attrs(attrs).to_netcdf(f"bucket/{name}")
        else:
            table = pd.DataFrame(values.fillna(0).values.reshape(-1, 4), columns=list("abcd"))
            table.to_parquet(f"bucket/{name}", compression=None)

    Path("bucket").mkdir()
    save(SST)
    url, options = server.address(cloud, f"bucket/{name}")
    data = daskpca.open(url, storage_options=options)
    save(3 * SST, history="moves every chunk " * 500)
    with pytest.raises(OSError, match=f"{name} has been replaced since it was opened"):
        PCA(2).fit(data)
    again = daskpca.open(url, storage_options=options)
    local = PCA(2).fit(daskpca.open(f"bucket/{name}"))
    close(PCA(2).fit(again).explained_variance_, local.explained_variance_)
