"""The sizes of cells survive what users do to a field, and only features have a grid."""

import numpy as np
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, run  # noqa: F401
from labelled import Reference, close, correlated, field

import daskpca
from daskpca import MCA, PCA

EDGES = np.array([0.0, 1, 3, 4, 7, 8]) / 10 + 50
BANDS = np.diff(np.sin(np.radians(EDGES)))[:, None] * np.ones(6)


def regular():
    """Its bounds are not halfway between its latitudes."""
    data = field(lat=EDGES[:-1] + 0.05, lon=np.arange(6) / 10, land=False).to_dataset()
    data["lat_bnds"] = ("lat", "nv"), np.column_stack([EDGES[:-1], EDGES[1:]])
    data["lon_bnds"] = ("lon", "nv"), data.lon.to_numpy()[:, None] + [-0.05, 0.05]
    return data


def ocean(stated=False):
    """The same cells, as a curvilinear grid with corners or with stated areas."""
    data = regular()
    lat, lon = xr.broadcast(data.lat, data.lon)
    north, east = xr.broadcast(data.lat_bnds[:, [0, 0, 1, 1]], data.lon_bnds[:, [0, 1, 1, 0]])
    corners = {"bounds_lat": north, "bounds_lon": east}
    coords = {
        "time": data.time,
        "nav_lat": (("y", "x"), lat.to_numpy(), {"bounds": "bounds_lat"}),
        "nav_lon": (("y", "x"), lon.to_numpy(), {"bounds": "bounds_lon"}),
    }
    result = xr.Dataset({"sst": (("time", "y", "x"), data.sst.to_numpy())}, coords)
    if stated:
        result["sst"].attrs["cell_measures"] = "area: size"
        return result.assign(size=(("y", "x"), BANDS, {"units": "m2"}))
    return result.assign(
        {
            n: (("y", "x", "nv"), c.transpose("lat", "lon", "nv").to_numpy())
            for n, c in corners.items()
        }
    )


def in_box(data):
    lat, lon = (data.nav_lat, data.nav_lon) if "y" in data.dims else (data.lat, data.lon)
    box = (lat > 50.1) & (lon < 0.35) & ((lat < 50.6) | (lon > 0.05))
    return data.where(box.compute(), drop=True)


OPENERS = {
    "daskpca.open": daskpca.open,
    "with arithmetic": lambda path: (daskpca.open(path) - 1).transpose(..., "time"),
    "a Dataset": xr.load_dataset,
    "all coordinates": lambda path: xr.load_dataset(path, decode_coords="all"),
}
CASES = {
    f"{grid}, {way}": (make, opener)
    for grid, make in {"corners": ocean, "stated": lambda: ocean(True), "regular": regular}.items()
    for way, opener in OPENERS.items()
}
CASES["corners, a variable"] = ocean, lambda path: xr.open_dataset(path).sst
CASES["stated, a variable"] = lambda: ocean(True), lambda path: xr.open_dataset(path).sst


@pytest.mark.parametrize(("make", "opener"), CASES.values(), ids=CASES)
def test_areas_after_where(make, opener):
    make().to_netcdf("ocean.nc")
    expected = Reference(in_box(regular().sst), 2, np.sqrt(BANDS[1:, :4])).spectrum
    found = PCA(2, weights="area").fit(in_box(opener("ocean.nc"))).explained_variance_ratio_
    close(found, expected[:2] / expected.sum(), 1e-5)


def test_the_bounds_of_a_file_do_not_follow_its_data_to_other_cells():
    regular().to_netcdf("fine.nc")
    fine, bare = daskpca.open("fine.nc"), regular().sst
    for change in (lambda d: d.coarsen(lon=2).mean(), lambda d: d[..., ::2]):
        close(*(PCA(2, weights="area").fit(change(d)).explained_variance_ for d in (fine, bare)))


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("cell_volume", {"units": "m3"}),
        ("v", {"units": "cm^3"}),
        ("volcello", {}),
        ("dz", {"standard_name": "cell_thickness", "units": "m"}),
        ("measure", {}),
    ],
)
def test_volumes_weight_as_areas_do(name, attrs):
    sizes, values = np.array([1.0, 1, 1, 100]), correlated(30, 4)
    data = {"t": (("time", "cell"), values, {"cell_measures": "volume: measure"})}
    xr.Dataset(data | {name: ("cell", sizes, attrs)}).to_netcdf("a.nc")
    expected = Reference(values, 2, np.sqrt(sizes / sizes.mean())).variances
    close(fitted(f"a.nc -k 2 --weights {name}")["explained_variance"], expected)
    assert f"weights: {name}, whose root multiplies" in run("info out.zarr").stdout


@pytest.mark.parametrize(
    ("weights", "named"),
    [
        ("area", "area"),
        ("coslat", "coslat"),
        ((field().lat + 90).rename("w"), "w, multiplying"),
        (np.arange(30.0), "as given"),
        ({"sst": 2}, "as given for 'sst'"),
    ],
)
def test_the_summary_names_the_weights(weights, named):
    model = PCA(2, weights=weights).fit(field())
    model.truncate(1).to_netcdf("model.nc")
    for one in (model, PCA.from_netcdf("model.nc"), MCA(1, weights=weights).fit(field(), field())):
        assert f"weights: {named}" in str(one)


def scene(zone, seed=0):
    crs = f'PROJCS["UTM",PARAMETER["zone",{zone}],AUTHORITY["EPSG","326{zone}"]]'
    coords = {
        "band": [1, 2, 3],
        "y": range(4),
        "x": range(5),
        "spatial_ref": ((), 0, {"crs_wkt": crs}),
    }
    attrs = {"grid_mapping": "spatial_ref", "crs": f"EPSG:326{zone}"}
    return xr.DataArray(
        correlated(20, 3, seed).T.reshape(3, 4, 5), coords, ("band", "y", "x"), attrs=attrs
    )


@pytest.mark.parametrize(
    ("form", "dims"),
    [
        (lambda data: data, ("y", "x")),
        (lambda data: data.stack(pixel=["y", "x"]), "pixel"),
        (lambda data: data.rename(band="month"), ("y", "x")),
        (lambda data: data.to_dataset("band"), ("y", "x")),
    ],
)
def test_a_model_of_bands_takes_a_scene_in_the_next_zone(form, dims):
    model = PCA(2, sample_dims=dims).fit(form(scene(32)))
    scores = model.transform(form(scene(33, 1)))
    close(
        scores.to_numpy().reshape(20, 2),
        Reference(correlated(20, 3), 2).scores(correlated(20, 3, 1)),
    )
    rebuilt = model.inverse_transform(scores)
    assert "32633" in rebuilt.spatial_ref.crs_wkt and "crs" not in rebuilt.attrs


def test_pixels_of_two_zones_are_not_the_same_features_or_samples():
    with pytest.raises(ValueError, match="another grid"):
        PCA(2, sample_dims="band").fit(scene(32)).transform(scene(33))
    with pytest.raises(ValueError, match="samples on different grids"):
        MCA(1, sample_dims=("y", "x")).fit(scene(32), scene(33))
