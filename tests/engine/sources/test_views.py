"""Slicing, turning and joining a source gives what NumPy gives, and stays index arithmetic."""

import pickle

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from commands import in_an_empty_folder  # noqa: F401
from labelled import Reference, close, field

import daskpca
from daskpca import PCA
from daskpca.engine.sources import DaskSource, SlicedSource, SourceArray, ZarrSource, source_of
from daskpca.engine.sources.base import View
from daskpca.inputs import kind_of

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

VALUES = np.random.default_rng(0).normal(size=(11, 6, 7))


def drawn_index(rng, size):
    start, stop = sorted(rng.integers(0, size, 2).tolist())
    choices = [
        slice(start, stop + 1),
        slice(stop, None, -2),
        slice(None, None, 3),
        np.flatnonzero((rng.random(size) < 0.5) | (np.arange(size) == start)),
        np.roll(np.arange(size), start),
        rng.integers(-size, size, 4),
        start - size,
    ]
    return choices[rng.integers(len(choices))]


def drawn_step(rng, shape):
    """A function that does the same to an array of NumPy's, of Dask's or of a source."""
    axis, kind = int(rng.integers(len(shape))), rng.integers(7)
    before = (slice(None),) * axis
    if kind == 0:
        order = rng.permutation(len(shape)).tolist()
        return lambda array: np.transpose(array, order)
    if kind == 1:
        return lambda array: array[*before, None]
    if kind == 2:
        return lambda array: np.concatenate([array, array[*before, -2:]], axis=axis)
    index = drawn_index(rng, shape[axis])
    if len(shape) == 1 and isinstance(index, int):
        index = slice(None)
    return lambda array: array[*before, index]


@pytest.mark.parametrize("way", ["direct", "library", "contiguous", "Dask"])
def test_drawn_selections(way, set_thresholds):
    set_thresholds(strip_bytes=500)
    stored = zarr.create_array("x.zarr", data=VALUES, chunks=(3, 4, 2))
    start = {
        "direct": SourceArray(ZarrSource.of(stored)),
        "library": SourceArray(SlicedSource(VALUES, ((3, 1, 7), 4, 2))),
        "contiguous": SourceArray(SlicedSource(VALUES)),
        "Dask": da.from_zarr(stored),
    }[way]
    traced = 0
    for seed in range(40):
        rng, array, expected = np.random.default_rng(seed), start, VALUES
        for _ in range(rng.integers(1, 5)):
            step = drawn_step(rng, expected.shape)
            array, expected = step(array), step(expected)
        source = source_of(array) if way == "Dask" else array.source
        if isinstance(source, DaskSource):
            continue
        traced += 1
        source = pickle.loads(pickle.dumps(source))
        np.testing.assert_array_equal(source[(slice(None),) * source.ndim], expected, strict=True)
        chunks = source.chunks([0])
        assert tuple(map(sum, chunks)) == expected.shape
        region = tuple(slice(own[0] - 1, None) for own in chunks)
        np.testing.assert_array_equal(source[region], expected[region])
    assert traced >= 28


def sources_of(data):
    return kind_of(data).read(data).matrix.sources


@pytest.mark.filterwarnings("ignore:The specified chunks separate")
@pytest.mark.parametrize("chunks", [None, {}, {"time": 7}])
@pytest.mark.parametrize(
    "encoding",
    [{}, {"dtype": "i2", "scale_factor": 0.01, "add_offset": 10.0, "_FillValue": -99}],
    ids=["plain", "packed"],
)
def test_what_xarray_opens_is_read_directly(chunks, encoding):
    field().to_zarr("x.zarr", encoding={"sst": {"chunks": (5, 2, 6), **encoding}})
    whole = xr.open_zarr("x.zarr", chunks=chunks).sst
    for data in (whole, whole[3:20:2, [4, 0, 1]], whole.sel(lon=whole.lon[2])):
        (source,) = sources_of(data)
        assert [type(origin).__name__ for origin in source.origins] == ["LocalOrigin"]
        assert not isinstance(source, DaskSource) and source.decoded_bytes
        values = source[(slice(None),) * source.ndim]
        np.testing.assert_array_equal(values, data.copy().to_numpy(), strict=True)


def test_values_that_were_changed_in_xarray_are_fitted_as_they_are():
    field().to_zarr("x.zarr")
    for chunks in (None, {}):
        data = xr.open_zarr("x.zarr", chunks=chunks).sst
        data[0] = 3 * field()[0]
        close(PCA(2).fit(data).explained_variance_, Reference(data, 2).variances)


def test_a_shuffle_is_left_to_dask_which_reads_each_chunk_once():
    lazy = da.from_zarr(zarr.create_array("x.zarr", data=VALUES, chunks=(3, 6, 7)))
    assert isinstance(source_of(lazy[[0, 9, 1, 10, 2, 5, 8, 4]]), DaskSource)


def test_a_view_has_the_chunks_that_it_touches(set_thresholds):
    set_thresholds(strip_bytes=1)
    array = SourceArray(SlicedSource(VALUES, (3, 4, 2)))
    assert array[2:10, [0, 1, 5], 4:].source.chunks([0]) == ((1, 3, 3, 1), (2, 1), (2, 1))


def test_a_task_carries_only_its_own_files(set_thresholds):
    for month in range(24):
        field()[month : month + 1].to_netcdf(f"{month}.nc", encoding={"sst": {"zlib": True}})
    (source,) = sources_of(daskpca.open("*.nc"))
    assert len(source.origins) == 24
    part = source.selected((range(5, 7), range(5), range(6)))
    assert len(part.origins) == 2 and len(pickle.dumps(part)) < len(pickle.dumps(source)) / 4
    assert isinstance(source.selected((range(5, 6), range(5), range(6))), View)
