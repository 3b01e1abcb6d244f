"""Datasets, and which dimensions and variables are the samples and the features."""

import numpy as np
import pytest
import xarray as xr
from labelled import LAT, Reference, close, correlated, field, flat

from daskpca import PCA


def climate():
    """Three variables on different grids, among much that only describes them."""
    wind = field(seed=1, units="m s-1", lat=LAT[:3] + 1, land=False).rename(lat="y", lon="x")
    data = xr.Dataset(
        {
            "sst": field().assign_attrs(grid_mapping="crs"),
            "wind": wind.transpose("x", "time", "y").astype("f4"),
            "nino": ("time", correlated(24, 1, 2)[:, 0], {"units": "1"}),
            "area": (("lat", "lon"), np.ones((5, 6)), {"units": "m2"}),
            "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
            "lat_edges": (("lat", "side"), np.stack([LAT - 1, LAT + 1], axis=1)),
        },
        attrs={"title": "A run"},
    )
    data["time_bnds"] = xr.concat([data.time, data.time], "side").T
    data.lat.attrs["bounds"] = "lat_edges"
    return data


NAMES = ["sst", "wind", "nino"]


def matrix(data):
    return np.hstack([flat(data[name].transpose("time", ...)) for name in NAMES])


@pytest.mark.parametrize(
    "store",
    [
        lambda data: data,
        lambda data: data.chunk(time=7, lon=4),
        lambda data: data.assign(sst=data.sst.chunk(time=5), wind=data.wind.chunk(time=9, x=2)),
    ],
    ids=["memory", "chunked", "mixed"],
)
def test_variables_on_different_grids(store):
    data = store(climate())
    model = PCA(3, standardize=True).fit(data)
    reference = Reference(matrix(data), 3, standardize=True)
    scores = model.transform(data)
    assert model.variables_ == tuple(NAMES)
    assert scores.dims == ("time", "component")
    close(scores, reference.scores(matrix(data)))
    denoised = model.denoise(data)
    close(matrix(denoised), reference.denoised(matrix(data)), 1e-7)
    close(matrix(model.inverse_transform(scores)), reference.denoised(matrix(data)))
    for name in NAMES:
        assert (denoised[name].dims, denoised[name].dtype) == (data[name].dims, data[name].dtype)
        assert denoised[name].attrs == data[name].attrs
    assert denoised.attrs == data.attrs
    assert "crs" in denoised.coords
    assert "bounds" not in denoised.lat.attrs
    result = model.to_dataset()
    close(flat(result.wind_components), reference.components[:, 30:48])
    assert result.nino_components.dims == ("component",)
    assert result.sst_center.isnull().sum() == 2


def test_different_units_need_a_decision():
    with pytest.raises(ValueError, match=r"'sst' in 'K', 'wind' in 'm s-1'.*standardize=True"):
        PCA(2).fit(climate())
    scores = PCA(2, weights={"wind": 0.5}).fit_transform(climate())
    assert "units" not in scores.attrs
    same = xr.Dataset({"a": field(), "b": field(seed=1, units="kelvin")})
    assert PCA(2).fit_transform(same).units == "K"


def test_variables_named_like_coordinates_are_still_features():
    data = xr.Dataset({name: field(units="") for name in ("long_wave", "lat_heat", "latent")})
    assert PCA(2).fit(data).variables_ == ("long_wave", "lat_heat", "latent")


def test_an_angle_that_changes_in_time_is_data():
    series = xr.DataArray(correlated(24, 4), dims=("time", "x"))
    north = {"units": "degrees_north"}
    data = xr.Dataset(
        {
            "jet_position": series[:, 0].assign_attrs(north),
            "lat_hf": series[:, 1],
            "lat": series[:, 2],
            "XLAT_U": series[:, 3].assign_attrs(north),
        }
    )
    assert PCA(2, standardize=True).fit(data).variables_ == ("jet_position", "lat_hf")


def test_a_lacking_variable_is_named():
    model = PCA(2, standardize=True).fit(climate())
    with pytest.raises(ValueError, match=r"lacks the variable.*'wind'"):
        model.transform(climate().drop_vars("wind"))
    with pytest.raises(ValueError, match=r"lacks the variable.*'wind', 'nino'"):
        model.transform(climate().sst)


@pytest.mark.parametrize(
    "dims", [("member", "time"), ["time", "member"], {"time": 0, "member": 0}.keys()]
)
def test_members_and_times_as_samples(dims, tmp_path):
    data = xr.concat([field(8, seed) for seed in range(3)], "member").transpose("time", "lat", ...)
    rows = data.transpose(*dims, ...).to_numpy().reshape(24, -1)
    lazy = data.chunk(member=2, time=3, lat=2)
    PCA(3, sample_dims=dims).fit(lazy).to_zarr(tmp_path / "eof.zarr", lazy)
    scores = xr.open_zarr(tmp_path / "eof.zarr").scores
    assert scores.dims == (*dims, "component")
    close(scores.to_numpy().reshape(24, 3), Reference(rows, 3).scores(rows))
    assert PCA.from_zarr(tmp_path / "eof.zarr").sample_dims == tuple(dims)


def test_a_variable_without_members_is_named():
    data = xr.Dataset({"sst": field().expand_dims(member=2), "forcing": field()})
    with pytest.raises(ValueError, match=r"'forcing' lacks the sample dimension.*'member'"):
        PCA(2, sample_dims=["member", "time"]).fit(data)


def test_space_as_the_samples():
    data = field(6)
    model = PCA(2, sample_dims=["lat", "lon"]).fit(data)
    ocean = ~np.isnan(flat(data)[0])
    rows = flat(data).T[ocean]
    scores = model.transform(data[::-1]).to_numpy().reshape(30, 2)
    close(scores[ocean], Reference(rows, 2).scores(rows))
    assert np.isnan(scores[~ocean]).all()


TIMES = {
    "name": ("Time", {}),
    "usual name": ("valid_time", {}),
    "dates": ("when", {"when": xr.date_range("2000", periods=24)}),
    "calendar": ("when", {"when": xr.date_range("0001", periods=24, calendar="360_day")}),
    "axis": ("when", {"when": ("when", np.arange(24), {"axis": "T"})}),
    "undecoded": ("when", {"when": ("when", np.arange(24), {"units": "months since 1960-1-1"})}),
    "auxiliary": ("obs", {"time": ("obs", np.arange(24))}),
}


@pytest.mark.parametrize(("dim", "coords"), TIMES.values(), ids=TIMES)
def test_time_is_found_wherever_it_lies(dim, coords):
    data = xr.DataArray(correlated(24, 4).T, coords, ("station", dim))
    scores = PCA(2).fit_transform(data)
    close(scores, Reference(data.T, 2).scores(data.T))
    xr.testing.assert_identical(scores[dim], data[dim])


def test_without_time_the_first_of_two_dimensions_counts_the_samples():
    data = xr.DataArray(correlated(24, 4), dims=("cell", "gene"))
    assert PCA(2).fit_transform(data).dims == ("cell", "component")
    with pytest.raises(ValueError, match=r"'a', 'cell', 'gene'.*sample_dims"):
        PCA(2).fit(data.expand_dims("a"))
