"""Weights in each form, matched by label, and the latitude behind "coslat"."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from labelled import LAT, Reference, close, correlated, coslat, curvilinear, field
from sklearn.base import clone

from daskpca import PCA

DATA = field()
GRID = np.broadcast_to(coslat(LAT)[:, None], (5, 6))
LABELLED = xr.DataArray(GRID, DATA[0].coords)


def assert_weighted(data, weights, expected):
    model = PCA(3, weights=weights).fit(data)
    close(model.components_, Reference(data, 3, expected).components)


FORMS = {
    "coslat": "coslat",
    "grid": GRID,
    "flat": GRID.ravel().tolist(),
    "column": coslat(LAT)[:, None],
    "masked on land": np.ma.array(GRID, mask=DATA[0].isnull()),
    "one dimension, flipped": coslat(DATA.lat[::-1]),
    "rearranged": LABELLED.isel(lat=[3, 0, 4, 1, 2]).T.chunk(),
    "float32 labels": LABELLED.assign_coords(lat=LAT.astype("f4")),
    "no labels": xr.DataArray(GRID.T, dims=("lon", "lat")),
    "NaN on land": LABELLED.where(DATA[0].notnull()),
    "by variable": {"sst": "coslat"},
}


@pytest.mark.parametrize("weights", FORMS.values(), ids=FORMS)
def test_forms_of_weights(weights):
    assert_weighted(DATA, weights, GRID)


@pytest.mark.parametrize(
    "weights",
    [
        [1, 2, 3],
        {"b": 2, "c": 3},
        pd.Series({"c": 3, "unused": 9, "a": 1, "b": 2}),
        xr.DataArray([3, 1, 2], {"name": list("cab")}),
    ],
    ids=["list", "dict", "series", "dataarray"],
)
def test_weights_of_columns(weights):
    assert_weighted(pd.DataFrame(correlated(20, 3), columns=list("abc")), weights, [1, 2, 3])


def test_weights_of_stacked_features_are_matched_by_label():
    stacked = DATA.stack(cell=["lat", "lon"])
    weights = LABELLED.stack(cell=["lat", "lon"]).roll(cell=7, roll_coords=True)
    for form in ("coslat", weights, weights.to_series()):
        assert_weighted(stacked, form, GRID)
    with pytest.raises(ValueError, match="weights lacks the coordinate"):
        PCA(2, weights=weights.to_series().rename_axis([None, None])).fit(stacked)
    table = stacked.to_pandas()
    assert_weighted(table, weights.to_series().rename_axis([None, None]), GRID)


@pytest.mark.parametrize(
    ("name", "values", "attrs"),
    [
        ("y", LAT, {"units": "degree_N"}),
        ("y", LAT, {"standard_name": "latitude"}),
        ("Latitude", LAT, {}),
        ("lat_rho", LAT, {}),
        ("rlat", LAT, {"units": "degrees", "standard_name": "grid_latitude"}),
        ("lat", np.deg2rad(LAT), {"units": "radians"}),
    ],
)
def test_latitude_is_found_by_the_conventions(name, values, attrs):
    data = DATA.rename(lat=name).assign_coords({name: (name, values, attrs)})
    assert_weighted(data, "coslat", GRID)


def test_a_two_dimensional_latitude():
    data = curvilinear()
    expected = coslat(data.nav_lat)
    assert_weighted(data.assign_coords(nav_lat=data.nav_lat.T.chunk()), "coslat", expected)
    assert_weighted(data, expected.isel(y=slice(None, None, -1)), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_poles_reconstruct_as_their_mean(dtype):
    data = field(lat=np.array([-90, -45, 0, 45, 90], dtype))
    model = PCA(3, weights="coslat").fit(data)
    close(model.denoise(data)[0, [0, -1]], data.mean("time")[[0, -1]])
    weights = np.repeat(np.sqrt([0, 0.5**0.5, 1, 0.5**0.5, 0]), 6)
    close(model.explained_variance_, Reference(data, 3, weights).variances)
    assert np.isfinite(model.score(data))
    assert np.isfinite(model.regression(data)[:, 0]).all()


def test_weights_for_each_variable_survive_saving(tmp_path):
    coarse = field(seed=1, units="Pa", lat=LAT[:3] + 1, land=False).rename(lat="y", lon="x")
    data = xr.Dataset(
        {"sst": DATA, "slp": coarse, "index": DATA[:, 0, 0].drop_vars(["lat", "lon"])}
    )
    weights = {"sst": "coslat", "slp": 0.1 * coslat(coarse.y[::-1])}
    matrix = np.hstack([data[name].to_numpy().reshape(24, -1) for name in data])
    expected = np.concatenate([GRID.ravel(), np.repeat(0.1 * coslat(LAT[:3] + 1), 6), [1]])
    PCA(3, weights=weights).partial_fit(data).to_zarr(tmp_path / "eof.zarr")
    loaded = PCA.from_zarr(tmp_path / "eof.zarr")
    flipped = data.isel(y=slice(None, None, -1))
    variances = Reference(matrix, 3, expected).variances
    close(loaded.explained_variance_, variances)
    close(clone(loaded).fit(flipped).explained_variance_, variances)
    close(loaded.partial_fit(flipped).explained_variance_, variances * 46 / 47)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("volume", 'not known. Use "coslat"'),
        (np.ones(6), r"shape \(6,\).*\(5, 6\)"),
        (GRID.T, r"shape \(6, 5\).*\(5, 6\)"),
        (-GRID, "not negative"),
        (0, "some must be above 0"),
        (GRID * np.inf, "finite"),
        (GRID + 1j, "complex"),
        (LABELLED.where(LABELLED.lat > 0), "NaN at a feature that has data"),
        (LABELLED.assign_coords(lat=LAT + 1), "weights is on another grid: its 'lat'"),
        (DATA.time.dt.days_in_month, "runs along 'time'"),
        ({"tos": 2}, "names 'tos', and the data has 'sst'"),
    ],
)
def test_unusable_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        PCA(2, weights=weights).fit(DATA)


def test_coslat_needs_one_latitude():
    for data in (DATA.drop_vars("lat"), correlated(9, 3)):
        with pytest.raises(ValueError, match=r"has none.*degrees_north"):
            PCA(2, weights="coslat").fit(data)
    staggered = curvilinear().assign_coords(lat_u=lambda data: data.nav_lat + 1)
    with pytest.raises(ValueError, match=r"'nav_lat', 'lat_u'. Drop all but one"):
        PCA(2, weights="coslat").fit(staggered)
