"""``sel`` and ``months`` are index arithmetic, and what they leave out costs nothing."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close, curvilinear, field

import daskpca
from daskpca import PCA
from daskpca.engine.sources import DaskSource
from daskpca.inputs import kind_of

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

LEVELS = pd.Index([200, 500, 850], name="level")
WIND = xr.Dataset(
    {
        name: xr.concat([field(seed=seed + i) for i in range(3)], LEVELS).transpose("time", ...)
        for name, seed in (("u", 0), ("v", 3))
    }
)


def assert_direct(data):
    matrix = kind_of(data).read(data).matrix
    assert not any(isinstance(source, DaskSource) for source in matrix.sources)


SELECTIONS = {
    "one level": ({"level": 500}, lambda data: data.sel(level=500)),
    "levels": ({"level": np.array([850, 200])}, lambda data: data.sel(level=[850, 200])),
    "a list of one": ({"level": [500]}, lambda data: data.sel(level=[500])),
    "a region": (
        {"lat": slice(50, -30), "lon": slice(-70, 70)},
        lambda data: data.isel(lat=[1, 2, 3], lon=[5, 0, 1]).assign_coords(
            lon=("lon", data.lon.data[[5, 0, 1]] - [360, 0, 0], data.lon.attrs)
        ),
    ),
    "years": ({"time": slice(2001, None)}, lambda data: data.sel(time="2001")),
    "dates": (
        {"time": slice(np.datetime64("2000-03-01", "ns"), datetime.date(2001, 2, 1))},
        lambda data: data.isel(time=slice(2, 14)),
    ),
    "listed times": (
        {"time": WIND.time[[1, 5, 17]], "lat": WIND.lat[2]},
        lambda data: data.isel(time=[1, 5, 17], lat=2),
    ),
}


@pytest.mark.parametrize("source", ["x.zarr", "*.nc"])
def test_open_selects_as_xarray_does(source):
    WIND.to_zarr("x.zarr", encoding={name: {"chunks": (5, 2, 3, 4)} for name in "uv"})
    for name in "uv":
        for top in (0, 9):
            part = WIND[[name]].isel(time=slice(top, 9 if top == 0 else None))
            part.to_netcdf(f"{name}{top}.nc", encoding={name: {"zlib": name == "u"}})
    for sel, by_hand in SELECTIONS.values():
        opened = daskpca.open(source, variables=["u", "v"], sel=sel)
        xr.testing.assert_equal(opened.compute(), by_hand(WIND))
        assert_direct(opened)
    winters = daskpca.open(source, variables="v", months=[12, 1, 2], sel={"level": 850})
    expected = WIND.v.sel(level=850, time=WIND.time.dt.month.isin([12, 1, 2]))
    xr.testing.assert_equal(winters.compute(), expected)
    assert_direct(winters[1:])


def test_a_region_of_a_curvilinear_grid_stays_a_source():
    data = curvilinear()
    data.to_zarr("x.zarr")
    opened = daskpca.open("x.zarr", sel={"lat": slice(16, 50)})
    inside = (data.nav_lat >= 16) & (data.nav_lat <= 50)
    xr.testing.assert_equal(opened.compute(), data.where(inside, drop=True))
    assert_direct(opened)


def test_the_command_takes_several_levels():
    WIND.to_zarr("x.zarr")
    found = fitted("x.zarr --var u -k 2 --sel level=500,850")
    close(found["explained_variance"], Reference(WIND.u.sel(level=[500, 850]), 2).variances)
    message = refusal("fit x.zarr o.zarr --var u -k 2 --sel level=500,700")
    assert "level=700 selects nothing: 'level' has 200, 500, 850" in message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sel": {"level": (200, 850)}}, "a list of labels, or a range as slice"),
        ({"sel": {"level": slice(200, 850, 2)}}, "without a step"),
        ({"sel": {"level": []}}, "Give one label"),
        ({"sel": {"level": None}}, "Give one label"),
        ({"sel": "level=500"}, "must be a mapping"),
        ({"sel": {"depth": 5}}, "depth"),
        ({"months": [0, 1]}, "from 1 to 12"),
        ({"months": "DJF"}, "from 1 to 12"),
        ({"months": []}, "from 1 to 12"),
    ],
)
def test_a_selection_that_cannot_be_meant_is_refused(options, message):
    WIND.to_zarr("x.zarr")
    with pytest.raises((ValueError, TypeError), match=message):
        daskpca.open("x.zarr", variables="u", **options)


def test_only_the_chunks_of_a_selection_are_fetched(server):
    WIND.to_zarr("x.zarr", encoding={name: {"chunks": (1, 1, 5, 2)} for name in "uv"})
    sel = {"level": [850, 200], "lon": slice(290, 10), "time": "2001"}
    data = daskpca.open(f"{server.url}/x.zarr", variables="u", sel=sel, months=[1, 7])
    assert not server.gets("/[uv]/c/")
    PCA(1).fit(data)
    expected = [f"{t}/{z}/0/{x}" for t in (12, 18) for z in (0, 2) for x in (0, 2)]
    assert sorted(one.key for one in server.gets("/[uv]/c/")) == [
        f"x.zarr/u/c/{key}" for key in expected
    ]


def archive(steps):
    """With no values, and a chunk for each level of each step."""
    coords = {
        "time": pd.date_range("2000", periods=steps, freq="h"),
        "level": np.arange(1, 138),
        "lat": np.linspace(90, -90, 721),
        "lon": np.arange(1440) / 4,
    }
    xr.Dataset(coords=coords).to_zarr("x.zarr", mode="w", consolidated=False)
    for name, units in (("t", "K"), ("q", "1")):
        options = {"dimension_names": list(coords), "attributes": {"units": units}, "dtype": "f4"}
        shape = (steps, 137, 721, 1440)
        zarr.create_array("x.zarr", name=name, shape=shape, chunks=(1, 1, 721, 1440), **options)


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("order", [1, -1])
def test_a_few_steps_of_more_chunks_than_the_limit_take_little_memory(order):
    archive(40_000)  # 5.5 million chunks in each variable
    options = ["--sel level=100", "--sel lon=-90:40", "--sel time=2001-01-01T00:2001-01-01T11"]
    line = "fit x.zarr o.zarr -k 2 --var t --var q --standardize --dry-run "
    line += " ".join(options[::order])
    result, peak = peak_of(lambda: run(line))
    assert f"12 samples × {2 * 721 * 521:,} features" in result.output
    assert peak < 60e6
    assert "daskpca's limit is 4,000,000" in refusal("fit x.zarr o.zarr -k 2 --var t")


def test_two_whole_variables_open_in_little_memory():
    archive(500)
    data, peak = peak_of(lambda: daskpca.open("x.zarr", variables=["t", "q"]))
    assert data.t.shape == data.q.shape == (500, 137, 721, 1440)
    assert peak < 10e6


def test_the_plan_counts_a_whole_stored_chunk_for_one_of_its_levels():
    dims = {"dimension_names": ["time", "level", "x"], "dtype": "f4", "name": "t"}
    xr.Dataset(coords={"level": np.arange(200)}).to_zarr("x.zarr", consolidated=False)
    zarr.create_array("x.zarr", shape=(50, 200, 10**6), chunks=(1, 200, 10**6), **dims)
    assert PCA(2).plan(daskpca.open("x.zarr", sel={"level": 3})).peak_memory > 2 * 800e6
