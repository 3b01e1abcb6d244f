"""One search for latitude and one comparison of grids, for Python and the command."""

import numpy as np
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal  # noqa: F401
from labelled import LAT, LON, Reference, close, coslat, curvilinear, field

from daskpca import PCA

GRID = curvilinear()
BARE = GRID.drop_vars(["nav_lat", "nav_lon"])
TRUE_LAT = GRID.nav_lat.variable
NORTH = {"units": "degrees_north"}
RLAT = np.linspace(-20, 20, 5)


def mapped(data, named="crs", **attrs):
    return data.assign_coords(crs=((), 0, attrs)).assign_attrs(grid_mapping=named)


def rotated(data, pole=39.25):
    at = {"grid_north_pole_latitude": pole, "grid_north_pole_longitude": -162.0}
    return mapped(data, grid_mapping_name="rotated_latitude_longitude", **at)


def as_data(name, variable, **attrs):
    return BARE.to_dataset().assign({name: (variable.dims, variable.to_numpy(), attrs)})


def two_grids_of_points():
    data = BARE.assign_coords(TLAT=TRUE_LAT, ULAT=TRUE_LAT + 3)
    data.encoding["coordinates"] = "TLAT"
    return data


LATITUDES = {
    "rotated": (GRID.rename(y="rlat").assign_coords(rlat=RLAT), RLAT[:, None]),
    "rotated, by its mapping": (
        rotated(GRID.assign_coords(y=("y", RLAT, {"axis": "Y"}))),
        RLAT[:, None],
    ),
    "rotated, by its standard name": (
        GRID.assign_coords(y=("y", RLAT, {"standard_name": "grid_latitude"})),
        RLAT[:, None],
    ),
    "beside a counter": (
        BARE.rename(y="lat").assign_coords(lat=range(5), phi=(("lat", "x"), TRUE_LAT.data, NORTH)),
        TRUE_LAT,
    ),
    "WRF": (as_data("XLAT", TRUE_LAT.set_dims(GRID.sizes), units="degree_north"), TRUE_LAT),
    "MPAS": (as_data("latCell", np.radians(TRUE_LAT), units="rad"), TRUE_LAT),
    "ICON": (as_data("clat", np.radians(TRUE_LAT), units="radian"), TRUE_LAT),
    "NEMO": (as_data("gphit", TRUE_LAT), TRUE_LAT),
    "long name": (as_data("YC", TRUE_LAT, long_name="latitude"), TRUE_LAT),
    "POP": (two_grids_of_points(), TRUE_LAT),
}


@pytest.mark.parametrize(("data", "latitude"), LATITUDES.values(), ids=LATITUDES)
def test_coslat_finds_the_latitude_that_areas_follow(data, latitude):
    expected = Reference(GRID, 2, np.broadcast_to(coslat(latitude), (5, 6))).variances
    close(PCA(2, weights="coslat").fit(data).explained_variance_, expected)
    data.to_netcdf("x.nc")
    close(fitted("x.nc -k 2 --weights coslat")["explained_variance"], expected)


UNSUITED = {
    "Lambert": mapped(GRID, grid_mapping_name="lambert_conformal_conic"),
    "HEALPix": mapped(GRID, grid_mapping_name="healpix"),
    "well-known text": mapped(GRID, crs_wkt='PROJCS["WGS 84 / UTM zone 33N",GEOGCS[]]'),
    "only the mapping's name": GRID.assign_attrs(grid_mapping="Polar_Stereographic"),
    "axes": GRID.assign_coords(y=("y", RLAT, {"standard_name": "projection_y_coordinate"})),
    "WRF": GRID.to_dataset().assign_attrs(MAP_PROJ=1),
    "rotated, with no rotated latitude": rotated(GRID),
    "colatitude": GRID.assign_coords(nav_lat=GRID.nav_lat + 60),
    "radians with no units": GRID.assign_coords(nav_lat=np.radians(GRID.nav_lat)),
}


@pytest.mark.parametrize("data", UNSUITED.values(), ids=UNSUITED)
def test_coslat_is_refused_where_it_would_be_wrong(data):
    with pytest.raises(ValueError, match=r"(?s)'nav_lat'.*area"):
        PCA(2, weights="coslat").plan(data)


def test_a_fill_value_for_a_latitude_matters_only_over_water():
    land = GRID.assign_coords(nav_lat=GRID.nav_lat.where(GRID[0].notnull().variable, -999))
    expected = Reference(GRID, 2, coslat(TRUE_LAT)).variances
    close(PCA(2, weights="coslat").fit(land).explained_variance_, expected)
    with pytest.raises(ValueError, match=r"latitude is missing or beyond ±90.*area"):
        PCA(2, weights="coslat").fit(land.fillna(GRID[:, 0, 0].variable))


def wkt(zone, keyword="AUTHORITY"):
    return mapped(
        BARE, crs_wkt=f'PROJCS["UTM",PARAMETER["zone",{zone}],{keyword}["EPSG","326{zone}"]]'
    )


def wrf(shift=0, **attrs):
    repeated = (TRUE_LAT + shift).set_dims(GRID.sizes)
    return as_data("XLAT", repeated, **NORTH).assign_attrs(attrs)


OTHER_GRIDS = {
    "HEALPix order": [
        mapped(BARE, grid_mapping_name="healpix", healpix_nside=2, healpix_order=order)
        for order in ("nest", "ring")
    ],
    "mapping": [mapped(BARE, grid_mapping_name=name) for name in ("mercator", "sinusoidal")],
    "well-known text": [wkt(32), wkt(33)],
    "long form": [mapped(BARE, "crs: y x", standard_parallel=at) for at in (30.0, 60.0)],
    "name lost": [mapped(BARE, "", grid_mapping_name="x", standard_parallel=at) for at in (3, 6)],
    "pole": [rotated(BARE), rotated(BARE, 6.55)],
    "WRF positions": [wrf(), wrf(1)],
    "WRF domain": [wrf(MAP_PROJ=1, DX=step) for step in (9000.0, 3000.0)],
    "units of an axis": [
        BARE.assign_coords(y=("y", RLAT, {"units": unit})) for unit in ("m", "km")
    ],
}


def saved_in_halves(first, second):
    first.isel(time=slice(12)).to_netcdf("0.nc")
    second.isel(time=slice(12, None)).to_netcdf("1.nc")
    return "0.nc 1.nc"


@pytest.mark.parametrize(("first", "second"), OTHER_GRIDS.values(), ids=OTHER_GRIDS)
def test_another_grid_is_refused(first, second):
    with pytest.raises(ValueError, match="on another grid"):
        PCA(2).fit(first).transform(second)
    assert "on another grid" in refusal(f"fit {saved_in_halves(first, second)} pca.zarr -k 2")


SAME_GRIDS = {
    "last digits": (field(), field(lat=LAT + 1e-14)),
    "float32": (field(), field(lat=LAT.astype("f4"), lon=LON.astype("f4"))),
    "2-D float32": (GRID, GRID.assign_coords(nav_lat=GRID.nav_lat.astype("f4"))),
    "flipped": (field(), field()[:, ::-1]),
    "from -180": (field(), field(lon=(LON + 180) % 360 - 180).sortby("lon")),
    "radians": (
        GRID,
        GRID.assign_coords(nav_lat=np.radians(GRID.nav_lat).assign_attrs(units="rad")),
    ),
    "two texts of one system": (wkt(33), wkt(33, "ID")),
    "nest and nested": [mapped(BARE, healpix_order="nest"), mapped(BARE, indexing_scheme="nested")],
}


@pytest.mark.parametrize(("first", "second"), SAME_GRIDS.values(), ids=SAME_GRIDS)
def test_the_same_grid_is_taken(first, second):
    reference = Reference(first, 2)
    close(PCA(2).fit(first).transform(second), reference.scores(first))
    close(
        fitted(f"{saved_in_halves(first, second)} -k 2")["explained_variance"], reference.variances
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("meter second-1", "m s-1"),
        ("%", "percent"),
        ("hPa", "mbar"),
        ("millibars", "mb"),
        ("kg/(m^2 s)", "kg m**-2 s**-1"),
        ("W/m²", "watt meter-2"),
        ("degrees C", "degree_Celsius"),
        ("mm/day", "mm d-1"),
        ("1e-3", "PSU"),
    ],
)
def test_spellings_of_the_same_units(first, second):
    a, b = field(units=first), field(units=second)
    assert PCA(2).fit(a).transform(b).units == first
    assert PCA(2).fit(xr.Dataset({"a": a, "b": b})).variables_ == ("a", "b")
    assert fitted(f"{saved_in_halves(a, b)} -k 2")["n_samples"] == 24


@pytest.mark.parametrize(
    ("first", "second"),
    [("hPa", "Pa"), ("m s-1", "ms-1"), ("%", "1"), ("kg kg-1", "mol mol-1"), ("mm/day", "mm/s")],
)
def test_other_units(first, second):
    with pytest.raises(ValueError, match="has units"):
        PCA(2).fit(field(units=first)).transform(field(units=second))


def test_indexes_that_are_not_pandas():
    indexed = GRID.set_xindex(["nav_lat", "nav_lon"], xr.indexes.NDPointIndex)
    reference = Reference(GRID, 2, coslat(TRUE_LAT))
    for weights in ("coslat", coslat(indexed.nav_lat)):
        PCA(2, weights=weights).fit(indexed).to_zarr("pca.zarr", indexed, overwrite=True)
        close(PCA.from_zarr("pca.zarr").denoise(indexed), reference.denoised(GRID))
    ranged = BARE.assign_coords(
        xr.Coordinates.from_xindex(xr.indexes.RangeIndex.arange(0, 5, 1.0, dim="y"))
    )
    close(
        PCA(2).fit(ranged).transform(BARE.assign_coords(y=np.arange(5.0))[:, ::-1]),
        Reference(GRID, 2).scores(GRID),
    )


@pytest.mark.parametrize(
    "data",
    [
        GRID.assign_coords(x=("x", 1000.0 * np.arange(6), {"units": "m"})),
        GRID.assign_attrs(GRIB_gridType="lambert"),
        GRID.assign_attrs(GRIB_gridType="reduced_gg"),
        GRID.assign_attrs(crs="EPSG:3413"),
        GRID.assign_attrs(crs="+proj=lcc +lat_1=30"),
        GRID.rename(y="south_north"),
    ],
)
def test_coslat_is_refused_on_other_signs_of_a_projection(data):
    with pytest.raises(ValueError, match="does not suit the grid"):
        PCA(2, weights="coslat").fit(data)


def laea(lat, lon):
    numbers = f'PARAMETER["latitude_of_center",{lat}],PARAMETER["longitude_of_center",{lon}]'
    return mapped(BARE, crs_wkt=f'PROJCS["own",{numbers}]')


@pytest.mark.parametrize(
    ("own", "other"),
    [
        (laea(40, 10), laea(10, 40)),
        (BARE.assign_attrs(crs="EPSG:32632"), BARE.assign_attrs(crs="EPSG:32633")),
        (BARE.assign_coords(epsg=32632), BARE.assign_coords(epsg=32633)),
    ],
)
def test_systems_that_differ_only_in_their_description(own, other):
    model = PCA(2).fit(own)
    close(model.transform(own), Reference(BARE, 2).scores(BARE))
    with pytest.raises(ValueError, match="is on another grid"):
        model.transform(other)


@pytest.mark.parametrize(("own", "other"), [("W m-2", "Wm-2"), ("Pa", "N m-2")])
def test_units_written_without_spaces_or_by_their_definition(own, other):
    scores = PCA(2).fit(field(units=own)).transform(field(units=other))
    close(scores, Reference(field(), 2).scores(field()))
