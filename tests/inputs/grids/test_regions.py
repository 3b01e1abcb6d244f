"""Weights by area, features that are dropped, and a regional model on a larger grid."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from labelled import Reference, close, correlated, curvilinear, field
from references import SOLVERS, counted, reads_of_each

import daskpca
from daskpca import PCA

GLOBE = field(30, lat=np.arange(-75.0, 76, 30), lon=np.arange(0.0, 360, 45))


def weights_of(data):
    return (
        PCA(2, weights="area")
        .fit(data)
        .to_dataset()
        .filter_by_attrs(long_name=lambda n: n and n.startswith("weight"))
        .to_dataarray()[0]
    )


def assert_areas(data, areas, tolerance=1e-9):
    found = weights_of(data)
    areas = np.broadcast_to(areas, found.shape)
    close(found, np.where(found.isnull(), np.nan, np.sqrt(areas / np.nanmean(areas))), tolerance)


def bands(edges):
    return np.abs(np.diff(np.sin(np.radians(edges))))[:, None]


def test_areas_from_the_spacing():
    assert_areas(GLOBE, bands(np.arange(-90, 91, 30)))
    uneven = field(lat=np.array([90.0, 80, 60, 20]), lon=np.array([340.0, 350, 0, 20]))
    assert_areas(uneven, bands([90, 85, 70, 40, 0]) * [10, 10, 15, 20])
    assert_areas(uneven.sortby("lon"), bands([90, 85, 70, 40, 0]) * [15, 20, 10, 10])
    pieces = field(lat=np.array([-65.0, -55, -45, 45, 55]), lon=np.array([0.0, 10, 100, 110, 120]))
    assert_areas(pieces, np.cos(np.radians(pieces.lat.to_numpy()))[:, None])
    assert_areas(GLOBE.mean("lon"), bands(np.arange(-90, 91, 30))[:, 0])
    rotated = GLOBE.rename(lat="rlat", lon="rlon").assign_coords(
        lat=(("rlat", "rlon"), np.full((6, 8), 50.0))
    )
    assert_areas(rotated, bands(np.arange(-90, 91, 30)))


def with_bounds():
    edges = np.array([-90.0, -70, -40, 0, 20, 50, 90])
    dataset = GLOBE.to_dataset().assign(
        lat_edges=(("lat", "nv"), np.column_stack([edges[:-1], edges[1:]]))
    )
    return dataset.assign_coords(lat=dataset.lat.assign_attrs(bounds="lat_edges")), bands(edges)


def test_stated_areas_come_before_bounds_and_bounds_before_spacing(tmp_path):
    bounded, areas = with_bounds()
    stated = np.random.default_rng(0).uniform(1, 9, (6, 8))
    measured = bounded.assign(
        size=(("lat", "lon"), stated), sst=bounded.sst.assign_attrs(cell_measures="area: size")
    )
    for dataset, expected in (
        (bounded, areas),
        (measured, stated),
        (measured.drop_vars("size"), areas),
    ):
        dataset.to_netcdf(path := tmp_path / f"{id(dataset)}.nc")
        for data in (dataset, daskpca.open(path), xr.load_dataset(path, decode_coords="all")):
            assert_areas(data, expected)
        assert_areas(daskpca.open(path)[:, :1:-1], expected[:1:-1])


def test_corners_of_any_grid():
    """A regular grid, given as the corners of unordered cells."""
    lat, lon = (a.ravel() for a in np.meshgrid(np.arange(0.5, 80, 8), np.arange(358.5, 362)))
    north, east = (
        lat[:, None] + [-0.5, -0.5, 0.5, 0.5],
        (lon[:, None] + [-0.5, 0.5, 0.5, -0.5]) % 360,
    )
    coords = {
        "lat": ("cell", lat, {"bounds": "lat_bnds"}),
        "lon": ("cell", lon % 360, {"bounds": "lon_bnds"}),
    }
    cells = xr.Dataset(
        {
            "v": (("time", "cell"), correlated(50, 40)),
            "lat_bnds": (("cell", "nv"), north),
            "lon_bnds": (("cell", "nv"), east),
        },
        coords,
    )
    assert_areas(cells, np.cos(np.radians(lat)), 1e-4)


def test_the_cells_of_an_ocean_model_add_up_to_its_part_of_the_earth():
    data = daskpca.open(sorted(Path(iris_sample_data.path, "NEMO").glob("*.nc")), variables="tos")
    squares = weights_of(data) ** 2
    tropics = squares.where(abs(squares.nav_lat) < 30).sum() / squares.sum()
    assert tropics == pytest.approx(0.52, abs=0.02)  # the tropics' share of the ocean's surface


def test_healpix_and_projections():
    crs = xr.DataArray(0, attrs={"grid_mapping_name": "healpix"})
    assert_areas(xr.DataArray(correlated(20, 12), {"crs": crs}, ("time", "cell"), "v"), 1.0)
    x, y = np.meshgrid(np.arange(6) / 100 + 0.5, np.arange(5) / 100)
    angles = {
        "nav_lat": 90 - 2 * np.degrees(np.arctan(np.hypot(x, y))),
        "nav_lon": np.degrees(np.arctan2(y, x)),
    }
    polar = curvilinear().assign_coords({name: (("y", "x"), a) for name, a in angles.items()})
    polar = polar.assign_coords(crs=crs.assign_attrs(grid_mapping_name="polar_stereographic"))
    assert_areas(polar, (1 + x**2 + y**2) ** -2, 5e-3)


@pytest.mark.parametrize("data", [curvilinear(), GLOBE.stack(station=["lat", "lon"]), np.eye(3)])
def test_areas_that_cannot_be_known_are_not_guessed(data):
    with pytest.raises(ValueError, match=r'weights="area" (finds no areas|needs a grid)'):
        PCA(2, weights="area").plan(data)


def gappy():
    data = field(40)
    data[3, 0, 1] = data[38, 4, 4] = data[39, 4, 4] = data[20] = np.nan
    whole = data.drop_isel(time=20)
    return data, whole.where(whole.notnull().all("time"))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("chunks", [None, {"time": 7}, {"lon": 1}])
def test_drop_leaves_out_every_feature_with_a_gap(solver, chunks):
    data, complete = gappy()
    model = PCA(3, missing="drop", solver=solver).fit(data.chunk(chunks) if chunks else data)
    expected = Reference(complete, 3)
    close(model.explained_variance_, expected.variances, 1e-6)
    close(model.transform(data).dropna("time"), expected.scores(complete), 1e-3)
    assert "dropped: 2 features with gaps" in model.summary()


def test_drop_with_anomalies_from_one_read(tmp_path):
    data, complete = gappy()
    values, reads = counted(data.to_numpy(), (7, 5, 6))
    model = PCA(3, missing="drop", anomalies="month")
    scores = model.fit_transform(data.copy(data=values)).compute()
    assert reads_of_each(values, reads) == 1
    months = complete.groupby("time.month")
    close(
        scores.dropna("time"), Reference(months - months.mean(), 3).scores(months - months.mean())
    )
    model.to_zarr(tmp_path / "m.zarr")
    assert PCA.from_zarr(tmp_path / "m.zarr").summary() == model.summary()


def test_the_error_counts_the_gaps_and_says_what_each_way_on_leaves_out():
    with pytest.raises(
        ValueError,
        match=r'3 gaps .*"drop_samples" .* 3 of 39 samples.*"drop" .* 2 of 28 features.*"impute"',
    ):
        PCA(2).fit(gappy()[0].chunk(time=9))
    with pytest.raises(ValueError, match="Every feature has a gap"):
        PCA(1, missing="drop").fit(np.where(np.eye(3), np.nan, 1.0))


STATIONS = xr.DataArray(
    correlated(30, 6), {"name": ("station", list("abcdef"))}, ("time", "station")
)
LEVELS = xr.concat([GLOBE, GLOBE**2], pd.Index([500, 850], name="level"))
REGIONS = {
    "a box": (GLOBE, GLOBE[:, 2:5, 1:4]),
    "across the seam": (GLOBE, GLOBE[:, ::-1, [6, 7, 0, 1]].assign_coords(lon=[-90.0, -45, 0, 45])),
    "float32 labels": (
        field().astype("f4"),
        field()[:, 1:, :3].assign_coords(lon=field().lon[:3].astype("f4")).astype("f4"),
    ),
    "curvilinear": (curvilinear(), curvilinear()[:, 1:4, 2:]),
    "stations": (STATIONS, STATIONS[:, [4, 0, 3]]),
    "a level": (LEVELS, LEVELS.sel(level=850)[:, 2:]),
    "a Dataset": (
        xr.Dataset({"a": GLOBE, "b": GLOBE[..., 0].drop_vars("lon")}),
        xr.Dataset({"a": GLOBE, "b": GLOBE[..., 0].drop_vars("lon")}).isel(lat=slice(2, 5)),
    ),
}


@pytest.mark.parametrize(("whole", "region"), REGIONS.values(), ids=REGIONS)
def test_a_regional_model_takes_a_larger_grid(whole, region):
    model = PCA(2).fit(region)
    close(model.transform(whole.chunk(time=8)), model.transform(region), 1e-6)
    assert model.denoise(whole).sizes == region.sizes


def test_a_grid_that_does_not_contain_the_cells_is_refused():
    model = PCA(2).fit(GLOBE[:, 1:, ::2])
    for data in (GLOBE, GLOBE[..., ::2].assign_coords(lat=GLOBE.lat + 1)):
        with pytest.raises(ValueError, match="another grid"):
            model.transform(data)
    with pytest.raises(ValueError, match="level=850, which the data lacks"):
        PCA(2).fit(LEVELS.sel(level=850)).transform(LEVELS.assign_coords(level=[200, 300]))


def test_weights_may_cover_more_than_the_region():
    weights, region = 1 + GLOBE[0].fillna(1) ** 2, GLOBE[:, 2:5, 1:4]
    expected = Reference(region, 2, weights[2:5, 1:4]).variances
    close(PCA(2, weights=weights).fit(region).explained_variance_, expected)
