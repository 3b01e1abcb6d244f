"""Chunks that are decoded directly have the values that their own library gives."""

from pathlib import Path

import dask.array as da
import h5py
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from commands import in_an_empty_folder  # noqa: F401
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from labelled import Reference, close, field
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

import daskpca
from daskpca import PCA
from daskpca.engine.sources import DaskSource, Hdf5Source, ZarrSource, source_of
from daskpca.numerics import buffers

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

quick = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
CODINGS = [
    *({"compressors": codec} for codec in (None, ZstdCodec(), BloscCodec(), GzipCodec())),
    {"serializer": BytesCodec(endian="big")},
    {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    *(
        {"zarr_format": 2, "compressors": codec}
        for codec in (None, numcodecs.Blosc(), numcodecs.Zlib(), numcodecs.LZ4())
    ),
]


@st.composite
def layouts(draw):
    """A shape, its chunks, a part that is written, and a part that is read."""
    shape = tuple(draw(st.lists(st.integers(1, 9), min_size=1, max_size=3)))
    chunks = tuple(draw(st.integers(1, size)) for size in shape)
    ends = [[sorted(draw(st.tuples(*[st.integers(0, n)] * 2))) for n in shape] for _ in "wr"]
    written, read = (tuple(slice(*pair) for pair in part) for part in ends)
    whole = (slice(None),) * len(shape)
    return shape, chunks, draw(st.sampled_from([whole, written])), [whole, read]


def numbers(shape, dtype):
    return np.random.default_rng(0).uniform(1, 100, shape).astype(dtype)


@quick
@given(layouts(), st.sampled_from(CODINGS), st.sampled_from(["f4", "f8", "i2", "u1", ">f4"]))
def test_zarr(layout, coding, dtype):
    shape, chunks, written, regions = layout
    options = {"shape": shape, "chunks": chunks, "dtype": dtype, "fill_value": 7, **coding}
    array = zarr.create_array("x.zarr", name="in/group", **options, overwrite=True)
    array[written] = numbers(shape, dtype)[written]
    for region in regions:
        np.testing.assert_array_equal(ZarrSource.of(array)[region], array[region])


@quick
@given(layouts(), st.booleans(), st.sampled_from(["f4", "i2", ">f8"]))
def test_hdf5(layout, shuffle, dtype):
    shape, chunks, written, regions = layout
    with h5py.File("x.h5", "w") as file:
        options = {"chunks": chunks, "compression": "gzip", "shuffle": shuffle, "fillvalue": 7}
        file.create_dataset("x", shape, dtype, **options)[written] = numbers(shape, dtype)[written]
    with h5py.File("x.h5") as file:
        for region in regions:
            np.testing.assert_array_equal(Hdf5Source.of(file["x"])[region], file["x"][region])


@pytest.mark.parametrize(
    "coding",
    [
        {"shards": (8, 6)},
        {"filters": [TransposeCodec(order=(1, 0))]},
        {"compressors": [ZstdCodec(), Crc32cCodec()]},
        {"zarr_format": 2, "order": "F"},
        {"zarr_format": 2, "filters": [numcodecs.Delta("f8")]},
    ],
    ids=["shards", "transposed", "checksum", "Fortran", "filter"],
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
