"""A direct route gives the values that the format's own library gives, or is not taken."""

import ctypes
import sys
from pathlib import Path

import dask.array as da
import h5py
import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from commands import fitted, in_an_empty_folder  # noqa: F401
from labelled import Reference, close, correlated, field
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
    ZstdCodec,
)

import daskpca
from daskpca import PCA
from daskpca.engine.sources import DaskSource, Hdf5Source, ZarrSource, source_of
from daskpca.engine.sources.formats.chunk_coding import ChunkCoding
from daskpca.inputs.files.location import locate
from daskpca.inputs.files.remote.blocks import RemoteFile
from daskpca.numerics import buffers

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

TYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u8", ">f4", ">f8", ">i2"]
ZARR_CODINGS = [
    *({"compressors": codec} for codec in (None, ZstdCodec(), BloscCodec(), GzipCodec())),
    {"compressors": ZstdCodec(checksum=True)},
    {"compressors": BloscCodec(cname="lz4", shuffle="bitshuffle")},
    {"compressors": [ZstdCodec(), Crc32cCodec()]},
    {"serializer": BytesCodec(endian="big")},
    {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    {"chunk_key_encoding": {"name": "default", "separator": "."}},
    {"config": {"order": "F"}},
    {"zarr_format": 2, "compressors": None},
    {"zarr_format": 2, "compressors": numcodecs.Blosc(), "fill_value": None},
    {"zarr_format": 2, "compressors": numcodecs.Zlib()},
    {"zarr_format": 2, "compressors": numcodecs.GZip()},
    {"zarr_format": 2, "compressors": numcodecs.LZ4()},
    {"zarr_format": 2, "compressors": numcodecs.BZ2()},
    {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    {"zarr_format": 2, "order": "F"},
]
HAS_RECTILINEAR_CHUNKS = hasattr(zarr.Array, "read_chunk_sizes")
# Elsewhere h5py's module does not lead to the functions of its HDF5 library.
CAN_LEAVE_EDGES_UNFILTERED = sys.platform != "win32"


def numbers(shape, dtype):
    return np.random.default_rng(0).uniform(1, 100, shape).astype(dtype)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_shape(rng):
    return tuple(rng.integers(1, 10, rng.integers(1, 4)).tolist())


def draw_region(rng, shape):
    return tuple(slice(*sorted(rng.integers(0, size + 1, 2).tolist())) for size in shape)


def write_some(rng, array):
    """Write all of an array, or up to three parts of it."""
    values = numbers(array.shape, array.dtype)
    if rng.random() < 0.4:
        array[...] = values
    for _ in range(3):
        region = draw_region(rng, array.shape)
        array[region] = values[region]


def assert_same_regions(rng, source, array):
    for region in ((slice(None),) * array.ndim, draw_region(rng, array.shape)):
        np.testing.assert_array_equal(source[region], array[region])
        assert source[region].dtype == array.dtype.newbyteorder("=")
    scattered = tuple(rng.integers(0, size, 3) for size in array.shape)
    np.testing.assert_array_equal(source.take(scattered), array[...][np.ix_(*scattered)])


def drawn_sharding(rng, options):
    """The options with their codecs inside shards, whose index is laid out in any way."""
    compressors = options.pop("compressors", None) or []
    inner = compressors if isinstance(compressors, list) else [compressors]
    sharding = ShardingCodec(
        chunk_shape=options["chunks"],
        codecs=[options.get("serializer", BytesCodec()), *inner],
        index_codecs=pick(
            rng, [[BytesCodec()], [BytesCodec(), Crc32cCodec()]] * 3 + [[BytesCodec(endian="big")]]
        ),
        index_location=pick(rng, ["start", "end"]),
    )
    shards = tuple(int(rng.integers(1, 4)) * length for length in options["chunks"])
    outer = pick(rng, [None] * 5 + [ZstdCodec()])
    return {"serializer": sharding, "chunks": shards, "compressors": outer}


def drawn_zarr_array(rng, url):
    shape = draw_shape(rng)
    chunks = tuple(int(rng.integers(2, size + 3)) for size in shape)
    options = {"chunks": chunks, "fill_value": pick(rng, [0, 7]), **pick(rng, ZARR_CODINGS)}
    if "zarr_format" not in options:
        layouts = [{}, {}, {}, {"shards": tuple(2 * length for length in chunks)}]
        layouts.append({"filters": [TransposeCodec(order=rng.permutation(len(shape)).tolist())]})
        if HAS_RECTILINEAR_CHUNKS and min(shape) > 1:
            layouts.append({"chunks": [[1, size - 1] for size in shape]})
        options |= drawn_sharding(rng, options) if rng.random() < 0.3 else pick(rng, layouts)
    dtype = pick(rng, [*TYPES, "bool"])
    options |= {"shape": shape, "dtype": dtype, "overwrite": True}
    write_some(rng, zarr.create_array("x.zarr", name="in/v", **options))
    if url:
        stores = [f"{url}/x.zarr", zarr.storage.WrapperStore(zarr.storage.LocalStore("x.zarr"))]
    else:
        stores = ["x.zarr", Path("x.zarr").absolute().as_uri()]
    version = options.get("zarr_format", 3)
    return zarr.open_array(pick(rng, stores), path="in/v", mode="r", zarr_format=version)


def zarr_is_read_rightly(seed, url=None):
    """Checks one drawn array, and returns whether it took the direct route."""
    rng = np.random.default_rng(seed)
    with zarr.config.set({"array.rectilinear_chunks": True}):
        array = drawn_zarr_array(rng, url)
    source = ZarrSource.of(array)
    if source is not None:
        local = zarr.open_array("x.zarr/in/v")
        assert_same_regions(rng, source, local)
    return source is not None


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed` codec")
def test_drawn_zarr_layouts(server):
    assert sum(map(zarr_is_read_rightly, range(60))) >= 30
    assert sum(zarr_is_read_rightly(seed, server.url) for seed in range(60, 110)) >= 38


def leave_edges_unfiltered(properties):
    """Set the option of HDF5's for which h5py has no function."""
    set_options = ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts
    assert set_options(ctypes.c_int64(properties.id), 2) == 0


def drawn_hdf5_dataset(rng, file):
    shape = draw_shape(rng)
    maxshape = tuple(pick(rng, [size, size, size + 5, None]) for size in shape)
    chunks = tuple(int(rng.integers(1, (limit or 11) + 1)) for limit in maxshape)
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk(chunks)
    if rng.random() < 0.15 and CAN_LEAVE_EDGES_UNFILTERED:
        leave_edges_unfiltered(properties)
    if rng.random() < 0.15:
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    dtype = np.dtype(pick(rng, TYPES))
    if rng.random() < 0.05:  # 12 bits in the middle of two bytes
        narrow = h5py.h5t.STD_U16LE.copy()
        narrow.set_precision(12)
        narrow.set_offset(2)
        narrow.commit(file.id, b"narrow")
        dtype = file["narrow"]
    dataset = file.create_dataset(
        "v",
        shape,
        dtype,
        maxshape=maxshape,
        chunks=chunks,
        dcpl=properties,
        compression=pick(rng, ["gzip"] * 8 + ["lzf", None]),
        shuffle=rng.random() < 0.5,
        fletcher32=rng.random() < 0.05,
        fillvalue=pick(rng, [None, 7]),
        fill_time=pick(rng, ["ifset", "ifset", "alloc", "never"]),
    )
    write_some(rng, dataset)
    if rng.random() < 0.3:
        dataset.resize([int(rng.integers(1, (limit or 14) + 1)) for limit in maxshape])
    if rng.random() < 0.05:  # a chunk for which the filters were skipped
        plain = numbers(chunks, dataset.dtype).tobytes()
        dataset.id.write_direct_chunk((0,) * len(shape), plain, filter_mask=0b111)


def hdf5_is_read_rightly(seed, url=None):
    """Checks one drawn dataset, and returns whether it took the direct route."""
    rng = np.random.default_rng(seed)
    libver = pick(rng, ["earliest", "v108", "v110", "latest"])
    with h5py.File("x.h5", "w", libver=libver, userblock_size=pick(rng, [0] * 9 + [512])) as file:
        if rng.random() < 0.2:
            write_some(rng, file.create_dataset("v", draw_shape(rng), pick(rng, TYPES)))
        else:
            drawn_hdf5_dataset(rng, file)
    with h5py.File("x.h5") as file:
        try:
            file["v"][...]
        except OSError:  # with unfiltered edges, HDF5 writes some files that it cannot read
            return False
        if url:
            place = locate(f"{url}/x.h5", None)
            remote = RemoteFile.at(place.client, place.root)
            with h5py.File(remote.open()) as distant:
                source = Hdf5Source.of(distant["v"], remote.origin())
        else:
            source = Hdf5Source.of(file["v"])
        if source is not None:
            assert_same_regions(rng, source, file["v"])
    return source is not None


def test_drawn_hdf5_layouts(server, monkeypatch):
    monkeypatch.setattr("daskpca.engine.sources.formats.hdf5_files._CONTIGUOUS_CHUNK_BYTES", 100)
    assert sum(map(hdf5_is_read_rightly, range(360))) >= 100
    assert sum(hdf5_is_read_rightly(seed, server.url) for seed in range(400, 500)) >= 45


def variances_of_file(path):
    """The same by the command and in Python."""
    variances = PCA(2).fit(daskpca.open(path)).explained_variance_
    close(fitted(f"{path} -k 2")["explained_variance"], variances)
    return variances


def test_half_written_hdf5_that_grows_along_its_second_axis():
    values = np.zeros((8, 12))
    values[:, :6] = correlated(8, 6)
    with h5py.File("x.h5", "w", libver=("v110", "v110")) as file:
        options = {"maxshape": (8, None), "chunks": (2, 3), "compression": "gzip"}
        file.create_dataset("v", (8, 12), "f8", **options)[:, :6] = values[:, :6]
    close(variances_of_file("x.h5"), Reference(values, 2).variances)


@pytest.mark.parametrize("size", [512, 4096])
def test_hdf5_with_a_user_block(size):
    values = correlated(10, 7)
    with h5py.File("x.mat", "w", userblock_size=size) as file:
        file.create_dataset("v", data=values, chunks=(4, 4), compression="gzip")
    with Path("x.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    close(variances_of_file("x.mat"), Reference(values, 2).variances)


@pytest.mark.skipif(not CAN_LEAVE_EDGES_UNFILTERED, reason="the option cannot be set")
def test_hdf5_with_unfiltered_edge_chunks():
    values = correlated(10, 7)
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((4, 4))
    leave_edges_unfiltered(properties)
    with h5py.File("x.h5", "w", libver=("v110", "v110")) as file:
        file.create_dataset("v", data=values, chunks=(4, 4), compression="gzip", dcpl=properties)
    close(variances_of_file("x.h5"), Reference(values, 2).variances)


@pytest.fixture
def direct_reads(monkeypatch):
    """Grows by one for each chunk that is decoded without its library."""
    reads = []
    decode = ChunkCoding.decode
    monkeypatch.setattr(ChunkCoding, "decode", lambda *args: reads.append(decode(*args)))
    return reads


@pytest.fixture
def deflated():
    """The field that is saved as x.nc, in two chunks."""
    field().to_netcdf("x.nc", encoding={"sst": {"zlib": True, "chunksizes": (12, 5, 6)}})
    return field()


@pytest.mark.parametrize("holder", [h5py.File, netCDF4.Dataset, xr.open_dataset])
def test_a_deflated_file_that_is_open_elsewhere_is_read_directly(holder, deflated, direct_reads):
    with holder("x.nc") as held:
        xr.testing.assert_identical(daskpca.open("x.nc").compute(), deflated)
        assert len(direct_reads) == 2
        close(held["sst"][0, 0], deflated[0, 0])  # it is still open


def test_a_writers_unsaved_changes_are_seen(deflated):
    with netCDF4.Dataset("x.nc", "a") as file:
        file["sst"][...] = 2 * deflated.to_numpy()
        close(daskpca.open("x.nc"), 2 * deflated)


def test_a_netcdf4_file_that_hdf5_cannot_open_gets_its_likely_causes(deflated):
    Path("x.nc").write_bytes(Path("x.nc").read_bytes()[:5000])
    with pytest.raises(OSError, match=r"x\.nc.*open elsewhere.*cut short"):
        daskpca.open("x.nc")


def test_a_deflated_variable_in_a_group_is_read_directly(direct_reads):
    field().to_netcdf("x.nc", group="ocean", encoding={"sst": {"zlib": True}})
    close(daskpca.open("x.nc", variables="sst"), field())
    assert direct_reads


def test_a_variable_that_is_shorter_than_its_unlimited_dimension():
    values = correlated(9, 4)
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 4)
        file.createVariable("time", "f8", "time")[:] = range(12)
        file.createVariable("v", "f8", ("time", "x"), zlib=True)[:9] = values
    close(daskpca.open("x.nc"), np.pad(values, ((0, 3), (0, 0)), constant_values=np.nan))


@pytest.mark.skipif(not HAS_RECTILINEAR_CHUNKS, reason="zarr has them from 3.2")
@pytest.mark.parametrize("sharded", [False, True])
def test_rectilinear_chunks(sharded, set_thresholds):
    set_thresholds(strip_bytes=1)
    values = correlated(16, 6)
    edges = [[2, 8, 6], [2, 4]]
    layout = {"chunks": (2, 2), "shards": edges} if sharded else {"chunks": edges}
    with zarr.config.set({"array.rectilinear_chunks": True}):
        group = zarr.create_group("x.zarr")
        options = {"shape": (16, 6), "dtype": "f8", "dimension_names": ("time", "x")}
        array = group.create_array("v", **options, **layout)
        array[...] = values
        labelled = xr.open_zarr("x.zarr", chunks=None, consolidated=False).v
    expected = Reference(values, 2).variances
    for data in (array, labelled):
        close(PCA(2).fit(data).explained_variance_, expected)
    close(PCA(2).fit(labelled[1:]).explained_variance_, Reference(values[1:], 2).variances)
    close(variances_of_file("x.zarr"), expected)
    close(variances_of_file("x.zarr/v"), expected)
    if not sharded:  # so that each stored chunk is read once
        assert daskpca.open("x.zarr").chunks == ((2, 8, 6), (2, 4))


@pytest.mark.parametrize("codec", [None, numcodecs.Zstd(), numcodecs.Blosc(), numcodecs.LZ4()])
def test_a_chunk_is_never_short_by_a_few_bytes_unnoticed(codec):
    coding = ChunkCoding(np.dtype("u1"), codec)
    encode = bytes if codec is None else codec.encode
    out = np.empty(40, "u1")
    for last in range(256):
        values = np.full(40, last, "u1")
        coding.decode(np.frombuffer(encode(values), "u1"), out)
        assert (out == last).all()
    for lacking in (1, 4, 9):
        with pytest.raises((OSError, ValueError, RuntimeError)):
            coding.decode(np.frombuffer(encode(values[lacking:]), "u1"), out)


@pytest.mark.parametrize(
    "coding",
    [
        {"filters": [TransposeCodec(order=(1, 0))]},
        {"compressors": [ZstdCodec(), Crc32cCodec()]},
        {"zarr_format": 2, "order": "F"},
        {"zarr_format": 2, "filters": [numcodecs.Delta("f8")]},
    ],
    ids=["transposed", "checksum", "Fortran", "filter"],
)
def test_other_codecs_take_zarrs_route(coding):
    values = numbers((16, 6), "f8").round()
    array = zarr.create_array("x.zarr", data=values, chunks=(4, 3), **coding)
    assert ZarrSource.of(array) is None
    for data in (array, da.from_zarr(array), daskpca.open("x.zarr")):
        close(PCA(2).fit(data).explained_variance_, Reference(values, 2).variances)


def test_only_an_untouched_array_is_read_directly():
    zarr.create_array("x.zarr", data=numbers((16, 6), "f8"), chunks=(4, 3))
    lazy = da.from_zarr("x.zarr")
    assert not isinstance(source_of(lazy), DaskSource)
    changed = lazy.copy()
    changed[0] = 0
    for other in (changed, lazy[::-1], 2 * lazy):
        close(PCA(2).fit(other).explained_variance_, Reference(other.compute(), 2).variances)


@pytest.mark.parametrize("codec", [None, ZstdCodec(), BloscCodec()], ids=range(3))
def test_a_chunk_that_is_too_short_is_an_error(codec):
    array = zarr.create_array(
        "x.zarr", data=numbers((8, 6), "f8"), chunks=(4, 6), compressors=codec
    )
    zarr.create_array("short.zarr", data=numbers((3, 6), "f8"), compressors=codec)
    Path("short.zarr/c/0/0").replace("x.zarr/c/1/0")
    with pytest.raises(Exception, match=r"Chunk \(\d, 0\) of the input could not be read"):
        PCA(2).fit(array)


def test_a_deflated_chunk_that_is_damaged_is_an_error():
    with h5py.File("x.h5", "w") as file:
        array = file.create_dataset("x", data=numbers((8, 6), "f8"), chunks=(4, 6), compression=1)
        array.id.write_direct_chunk((4, 0), b"not deflated")
    with pytest.raises(OSError, match=r"cannot be inflated.*damaged"):
        PCA(2).fit(daskpca.open("x.h5"))


@pytest.mark.parametrize(
    ("cells", "steps", "most_decoded"),
    [(90, 16, 1.0), (100, 240, 1.0), (2, 240, 2.0)],
    ids=["a few steps", "the whole record", "a small variable"],
)
def test_variables_in_chunks_of_different_lengths_are_not_decoded_over_and_over(
    cells, steps, most_decoded, set_thresholds, monkeypatch
):
    values = correlated(240, 100 + cells)
    data = xr.Dataset({"a": (("t", "x"), values[:, :100]), "b": (("t", "y"), values[:, 100:])})
    data.to_zarr("x.zarr", encoding={"a": {"chunks": (4, 100)}, "b": {"chunks": (steps, cells)}})
    set_thresholds(strip_bytes=8 * values[:4, :100].size)
    decoded, decode = [], ChunkCoding.decode

    def counting(coding, content, out):
        decoded.append(out.size)
        decode(coding, content, out)

    monkeypatch.setattr(ChunkCoding, "decode", counting)
    model = PCA(2, solver="covariance").fit(daskpca.open("x.zarr", variables=["a", "b"]))
    close(model.explained_variance_, Reference(values, 2).variances)
    assert values.size <= sum(decoded) <= most_decoded * values.size


def test_memory_is_reused_only_when_no_view_of_it_is_left():
    with buffers.reusing():
        first = buffers.empty((512, 512), "f8")
        address, view = first.ctypes.data, first[3:].T
        del first
        assert not np.shares_memory(view, buffers.empty((512, 512), "f8"))
        del view
        assert address in [
            array.ctypes.data for array in [buffers.empty((512, 1024), "f4") for _ in "ab"]
        ]


@pytest.mark.parametrize("form", ["zarr", "nc"])
def test_open_gives_what_xarray_does(form):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 10.0, "_FillValue": -99}
    for i, part in enumerate((field(12), field(24, seed=1)[12:])):
        if form == "zarr":
            part.to_zarr(f"{i}.zarr", encoding={"sst": packing})
        else:
            part.to_netcdf(f"{i}.nc", encoding={"sst": packing | {"zlib": True}})
    expected = xr.concat([xr.load_dataset(f"{i}.{form}").sst for i in (0, 1)], "time")
    for opened in (
        daskpca.open(f"*.{form}"),
        daskpca.open([Path(f"1.{form}"), f"0.{form}"], variables="sst"),
    ):
        assert opened.chunks
        xr.testing.assert_identical(opened.compute(), expected)
        xr.testing.assert_identical(opened[3:20:2, 4].compute(), expected[3:20:2, 4])


def test_open_names_its_own_options():
    xr.Dataset({"u": field(), "v": field()}).to_netcdf("x.nc")
    with pytest.raises(ValueError, match=r"variables=\['u', 'v'\]"):
        daskpca.open("x.nc")
    assert list(daskpca.open("x.nc", variables=["v", "u"])) == ["v", "u"]
    with pytest.raises(FileNotFoundError, match=r"\*\.zarr"):
        daskpca.open("*.zarr")
