"""New data is matched to a model by its labels, in every method that takes data."""

import copy

import numpy as np
import pandas as pd
import pyarrow
import pytest
import xarray as xr
from labelled import LAT, Reference, close, correlated, coslat, curvilinear, field, flat

from daskpca import PCA

METHODS = {
    "transform": PCA.transform,
    "denoise": PCA.denoise,
    "reconstruction_error": PCA.reconstruction_error,
    "score": PCA.score,
    "score_samples": PCA.score_samples,
    "correlation": PCA.correlation,
    "regression": PCA.regression,
    "partial_fit": lambda model, X: copy.deepcopy(model).partial_fit(X).components_,
    "to_dataset": lambda model, X: model.to_dataset(X)["scores"],
}


def westward(data):
    return data.assign_coords(lon=(data.lon + 180) % 360 - 180).sortby("lon")


def through_float32(data):
    return data.assign_coords(lat=data.lat.astype("f4"), lon=data.lon.astype("f4"))


def everything(data):
    moved = through_float32(westward(data)).isel(lat=[3, 0, 4, 1, 2])
    return moved.transpose("lon", "time", "lat").chunk(time=10, lon=4)


REARRANGED = {
    "flipped": lambda data: data.isel(lat=slice(None, None, -1)),
    "transposed": lambda data: data.transpose("lon", "time", "lat"),
    "westward": westward,
    "float32": through_float32,
}
NEW = field(seed=1).assign_coords(time=lambda data: data.time + pd.Timedelta(days=9000))


def reloaded(model, folder):
    model.to_zarr(folder / "model.zarr")
    return PCA.from_zarr(folder / "model.zarr")


@pytest.fixture(scope="module", params=["fitted", "loaded"])
def model(request, tmp_path_factory):
    model = PCA(3, weights="coslat").partial_fit(field())
    return model if request.param == "fitted" else reloaded(model, tmp_path_factory.mktemp("m"))


def assert_alike(model, data, moved, move):
    """Each method gives the same for both, but ``denoise`` keeps the layout it is given."""
    for name, method in METHODS.items():
        actual, expected = method(model, moved), method(model, data)
        expected = move(expected) if name == "denoise" else expected
        if isinstance(expected, xr.DataArray | xr.Dataset):
            xr.testing.assert_allclose(actual, expected, rtol=1e-9)
        elif isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(actual, expected, rtol=1e-9)
        else:
            close(actual, expected)


def test_other_dates_against_the_reference(model):
    reference = Reference(field(), 3, np.repeat(coslat(LAT), 6))
    scores = model.transform(NEW)
    close(scores, reference.scores(NEW))
    close(model.denoise(NEW), reference.denoised(NEW))
    close(model.inverse_transform(scores), reference.denoised(NEW))
    close(model.reconstruction_error(NEW), reference.errors(NEW))
    xr.testing.assert_identical(scores.time, NEW.time)


@pytest.mark.parametrize("move", REARRANGED.values(), ids=REARRANGED)
def test_a_rearranged_grid_changes_nothing(move):
    assert_alike(PCA(3, weights="coslat").partial_fit(field()), NEW, move(NEW), move)


def test_all_of_that_at_once(model):
    assert_alike(model, NEW, everything(NEW), everything)


def test_scores_of_a_rearranged_grid_are_saved(model, tmp_path):
    model.to_zarr(tmp_path / "eof.zarr", everything(NEW))
    stored = xr.open_zarr(tmp_path / "eof.zarr")
    xr.testing.assert_allclose(stored["scores"], model.transform(NEW))
    xr.testing.assert_equal(stored.lat, NEW.lat)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_single_map(model, lazy):
    one = everything(NEW).isel(time=4)
    one = one if lazy else one.compute()
    for name in ("transform", "reconstruction_error", "score_samples", "to_dataset"):
        expected = METHODS[name](model, NEW).isel(time=4)
        xr.testing.assert_allclose(METHODS[name](model, one), expected)
    xr.testing.assert_allclose(model.denoise(one), everything(model.denoise(NEW)).isel(time=4))
    rebuilt = model.inverse_transform(model.transform(one))
    xr.testing.assert_allclose(rebuilt, model.denoise(NEW).isel(time=4))
    close(model.score(one), model.score_samples(NEW)[4])
    close(METHODS["partial_fit"](model, one), METHODS["partial_fit"](model, NEW[4:5]))
    with pytest.raises(ValueError, match="at least 2 samples"):
        model.correlation(one).compute()


@pytest.mark.parametrize("sample_dims", [None, "time"])
def test_a_stream_of_single_maps(sample_dims):
    model = PCA(3, sample_dims=sample_dims)
    for one in field(8):
        model.partial_fit(one)
    close(model.components_, Reference(field(8), 3).components)
    assert "time" not in model.to_dataset().coords


def ensemble():
    return xr.concat([field(12, seed) for seed in range(3)], pd.Index(list("abc"), name="member"))


def test_a_sample_dimension_more(model):
    members, stacked = (
        ensemble().chunk(member=2, lat=3),
        xr.concat(ensemble().drop_vars("member"), "time"),
    )
    scores = model.transform(members)
    assert scores.dims == ("member", "time", "component")
    for name, method in METHODS.items():
        actual, expected = method(model, members), method(model, stacked)
        close(np.ravel(actual), np.ravel(expected))
        if name in ("transform", "denoise", "score_samples"):
            assert list(actual.member) == ["a", "b", "c"]


def test_observations_on_an_ensembles_model(tmp_path):
    model = reloaded(PCA(3, sample_dims=["member", "time"]).fit(ensemble()), tmp_path)
    reference = Reference(ensemble().to_numpy().reshape(36, -1), 3)
    assert model.transform(NEW).dims == ("time", "component")
    close(model.transform(NEW), reference.scores(NEW))
    close(model.denoise(NEW), reference.denoised(NEW))
    assert_alike(model, ensemble(), ensemble().T, lambda data: data.T)


def test_a_member_that_was_selected_does_not_label_other_members(tmp_path):
    model = PCA(2).partial_fit(ensemble().sel(member="a"))
    other = ensemble().sel(member="b")
    assert model.inverse_transform(model.transform(other)).member == "b"
    assert model.inverse_transform(model.transform(ensemble())).sizes["member"] == 3
    for name, data in {"one": other, "all": ensemble()}.items():
        model.to_zarr(tmp_path / name, data)
        xr.testing.assert_equal(xr.open_zarr(tmp_path / name).member.variable, data.member.variable)
        assert PCA.from_zarr(tmp_path / name).to_dataset().member == "a"
    assert "member" not in model.partial_fit(other).to_dataset().coords


CURVILINEAR = {
    "flipped": lambda data: data.isel(y=slice(None, None, -1)).T,
    "rolled": lambda data: data.roll(x=2, roll_coords=True).assign_coords(
        nav_lon=lambda d: ((d.nav_lon + 180) % 360 - 180).astype("f4")
    ),
}


@pytest.mark.parametrize("move", CURVILINEAR.values(), ids=CURVILINEAR)
def test_a_curvilinear_grid_is_matched_by_position_on_earth(move, tmp_path):
    data = curvilinear()
    assert_alike(
        reloaded(PCA(3, weights="coslat").partial_fit(data), tmp_path), data, move(data), move
    )


def test_index_numbers_do_not_vouch_for_a_grid():
    data = curvilinear().assign_coords(y=range(5), x=range(6))
    with pytest.raises(ValueError, match="another grid: its 'nav_lat'"):
        PCA(2).fit(data).transform(data.assign_coords(nav_lat=data.nav_lat + 1))


def test_latitude_and_longitude_under_other_names():
    data = curvilinear()
    flipped = data.isel(y=slice(None, None, -1)).rename(nav_lat="lat", nav_lon="lon")
    close(PCA(2).fit(data).transform(flipped), Reference(data, 2).scores(data))
    weighted = PCA(2, weights=coslat(flipped.lat)).fit(data)
    close(weighted.components_, Reference(data, 2, coslat(data.nav_lat)).components)
    numbered = [grid.assign_coords(y=range(5), x=range(6)) for grid in (data, flipped)]
    with pytest.raises(ValueError, match="another grid: its 'nav_lat'"):
        PCA(2).fit(numbered[0]).transform(numbered[1])


@pytest.mark.parametrize("chunks", [None, 5])
def test_a_grid_that_every_time_step_repeats(chunks, tmp_path):
    grid = curvilinear()
    data = grid.reset_coords().broadcast_like(grid)
    data = data.chunk(time=chunks) if chunks else data
    model = reloaded(PCA(2, weights="coslat").fit(data), tmp_path)
    expected = Reference(grid, 2, coslat(grid.nav_lat)).scores(grid)
    close(model.transform(data.isel(y=slice(None, None, -1))), expected)
    close(model.transform(grid), expected)
    assert model.to_dataset(data).nav_lat.dims == ("y", "x")
    assert model.denoise(data).nav_lat.dims == ("time", "y", "x")


def test_a_grid_that_moves_labels_nothing():
    data = curvilinear()
    data = data.assign_coords(nav_lon=data.nav_lon + data.time.dt.year)
    assert "nav_lon" not in PCA(2).fit(data).to_dataset().coords


@pytest.mark.parametrize("linked", [False, True])
def test_depths_count_beside_places(linked):
    coords = {"depth": ("z", [5.0, 50, 500]), "lat": ("cell", LAT), "lon": ("cell", LAT + 90)}
    if linked:
        coords["thickness"] = (("z", "cell"), np.ones((3, 5)))
    data = xr.DataArray(correlated(20, 15).reshape(20, 3, 5), coords, ("time", "z", "cell"))
    model = PCA(2).fit(data)
    close(model.transform(data[:, ::-1, [1, 0, 2, 4, 3]]), Reference(data, 2).scores(data))
    with pytest.raises(ValueError, match="another grid: its 'depth'"):
        model.transform(data.assign_coords(depth=10 * data.depth))


def test_measurements_beside_unique_names_may_change():
    coords = {"name": ("station", list("abc")), "visits": ("station", [1, 2, 3])}
    data = xr.DataArray(correlated(20, 3), coords, ("time", "station"))
    later = data.assign_coords(visits=data.visits + 5)
    close(PCA(2).fit(data).transform(later), Reference(data, 2).scores(data))


def test_the_grid_mapping_must_be_the_same():
    def rotated(name, latitude, longitude, radius):
        pole = {"grid_north_pole_latitude": latitude, "grid_north_pole_longitude": longitude}
        mapping = xr.Variable((), 0, {**pole, "earth_radius": radius})
        return NEW.assign_coords({name: mapping}).assign_attrs(grid_mapping=name)

    model = PCA(2).fit(rotated("pole", 39.3, -162, 6371229))
    same = rotated("crs", np.float32(39.3), 198, 6371000)
    close(model.transform(same), Reference(NEW, 2).scores(NEW))
    with pytest.raises(ValueError, match=r"grid_north_pole_latitude is 6\.55.*39\.3"):
        model.transform(rotated("pole", 6.55, -162, 6371229))


def test_a_map_of_another_member_does_not_claim_the_models():
    model = PCA(2).fit(NEW.assign_coords(member=1))
    assert model.correlation(NEW.assign_coords(member=1)).member == 1
    assert "member" not in model.regression(NEW.assign_coords(member=2)).coords


STATIONS = {
    "names": lambda data: data.assign_coords(station=list("abcdef")),
    "names without an index": lambda data: data.assign_coords(name=("station", list("abcdef"))),
    "numbers beside names that repeat": lambda data: data.assign_coords(
        wmo_id=("station", np.arange(6)), country=("station", ["DE", "DE", "DE", "FR", "FR", "DE"])
    ),
    "dates": lambda data: data.assign_coords(station=xr.date_range("2000", periods=6)),
    "stacked": lambda data: data.assign_coords(
        a=("station", [1, 1, 2, 2, 3, 3]), b=("station", list("xyxyxy"))
    ).set_index(station=["a", "b"]),
}


@pytest.mark.parametrize("label", STATIONS.values(), ids=STATIONS)
def test_stations_in_another_order(label):
    data = label(xr.DataArray(correlated(20, 6), dims=("time", "station")))
    moved = data.isel(station=[2, 0, 5, 1, 4, 3])
    close(PCA(2).fit(data).transform(moved), Reference(data, 2).scores(data))


@pytest.mark.parametrize("dim", ["pressure", "level"])
def test_levels_over_many_orders_of_magnitude(dim):
    levels = np.array([1e-5, 2e-5, 500.1, 1013.3])
    data = xr.DataArray(correlated(20, 4), {"pressure": (dim, levels)}, ("time", dim))
    model = PCA(2).fit(data)
    moved = data.assign_coords(pressure=data.pressure.astype("f4"))[:, [1, 0, 2, 3]]
    close(model.transform(moved), Reference(data, 2).scores(data))
    with pytest.raises(ValueError, match="another grid"):
        model.transform(data.assign_coords(pressure=(dim, levels + 2e-5)))


def test_labels_that_repeat_match_only_as_they_lie():
    data = xr.DataArray(correlated(20, 4), {"station": list("abac")}, ("time", "station"))
    model = PCA(2).fit(data)
    close(model.transform(data), Reference(data, 2).scores(data))
    with pytest.raises(ValueError, match="'station' repeat"):
        model.transform(data.isel(station=[2, 0, 1, 3]))


def test_variables_in_another_order(tmp_path):
    data = xr.Dataset({"sst": field(), "air": field(seed=2, land=False)})
    model = reloaded(PCA(3).partial_fit(data), tmp_path)
    moved = everything(data[["air", "sst"]].assign(rain=field(seed=3)))
    assert_alike(model, data, moved, everything)


COLUMNS = {
    "text": pd.Index(list("abcd"), name="sensor"),
    "integers": pd.Index([3, 1, 2, 0]),
    "mixed": pd.Index(["a", 1, 2.5, "d"]),
    "levels": pd.MultiIndex.from_product([["u", "v"], [1, 2]], names=["feature", None]),
    "dates": pd.date_range("2000", periods=4, tz="Europe/Oslo")[[1, 0, 2, 3]],
}


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
def test_columns_in_another_order(columns, tmp_path):
    table = pd.DataFrame(correlated(20, 4), columns=columns)
    model = reloaded(PCA(2).fit(table), tmp_path)
    assert_alike(model, table, table.iloc[:, [2, 0, 3, 1]], lambda t: t.iloc[:, [2, 0, 3, 1]])
    close(model.transform(table), Reference(table, 2).scores(table))
    pd.testing.assert_index_equal(model.denoise(table).columns, columns)
    pd.testing.assert_index_equal(model.inverse_transform(model.transform(table)).columns, columns)


def test_a_tables_model_takes_other_columns_and_labelled_matrices():
    table = pd.DataFrame(correlated(20, 3), columns=list("abc"))
    model, expected = PCA(2).fit(table), Reference(table, 2).scores(table)
    close(model.transform(table.assign(note="x")[["c", "note", "a", "b"]]), expected)
    close(model.transform(xr.DataArray(table[["c", "a", "b"]], dims=("row", "name"))), expected)
    close(model.transform(pyarrow.table(table[["c", "a", "b"]])), expected)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        close(model.transform(table.to_numpy()), expected)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        close(PCA(2).fit(table.to_numpy()).transform(table), expected)
    with pytest.raises(TypeError, match="Pass a matrix"):
        model.transform(table[["c", "a", "b"]].to_xarray())
    with pytest.raises(ValueError, match="'a' repeat"):
        model.transform(table[["a", "b", "c", "a"]])


def with_gap(data):
    return data.where((data.time != data.time[3]) | (data.lat != 45.9) | (data.lon != 60.1))


UNUSABLE = {
    "shifted": (lambda d: d.assign_coords(lon=d.lon + 0.01), "another grid: its 'lon'.*0.11"),
    "cropped": (lambda d: d.isel(lat=slice(1, None)), "another grid: 'lat' has 4 points"),
    "renamed": (lambda d: d.rename(lat="y"), "lacks the dimension.*'lat'.*'y'"),
    "unlabelled": (lambda d: d.drop_vars("lat"), "lacks the coordinate.*'lat'"),
    "variable": (lambda d: d.to_dataset(name="tos"), "lacks the variable.*'sst'.*'tos'"),
    "units": (lambda d: d.assign_attrs(units="degC"), "'degC'.*'K'.*Convert"),
    "gap": (lambda d: with_gap(d)[:, ::-1], "gap.*lat=45.9, lon=60.1, variable 'sst'"),
    "lazy gap": (lambda d: with_gap(d)[:, ::-1].chunk(lon=2), "gap.*lat=45.9, lon=60.1"),
}


@pytest.mark.parametrize(("spoil", "message"), UNUSABLE.values(), ids=UNUSABLE)
def test_what_does_not_match_is_named(model, spoil, message, tmp_path):
    data = spoil(NEW)
    for method in METHODS.values():
        with pytest.raises(ValueError, match=message):
            np.asarray(method(model, data))
    with pytest.raises(ValueError, match=message):
        model.to_zarr(tmp_path / "eof.zarr", data)
    assert not list(tmp_path.iterdir())


def test_bare_numbers_are_not_matched_by_position(model):
    with pytest.raises(TypeError, match="Pass a DataArray"):
        model.transform(flat(NEW))


def test_values_where_the_model_has_land_are_ignored(model):
    xr.testing.assert_allclose(model.denoise(NEW.fillna(1e6)), model.denoise(NEW))


@pytest.mark.parametrize(
    ("fitted", "given"), [("K", "kelvin"), ("m s-1", "m/s"), ("m s**-1", "m.s^-1"), ("K", "")]
)
def test_spellings_of_the_same_units_match(fitted, given):
    scores = PCA(2).fit(field(units=fitted)).transform(field(units=given))
    assert scores.units == fitted


def test_scores_are_matched_by_component(model):
    scores = model.transform(NEW)
    xr.testing.assert_allclose(model.inverse_transform(scores[:, ::-1].T), model.denoise(NEW))
    first = model.inverse_transform(scores.sel(component=1))
    xr.testing.assert_allclose(first, model.truncate(1).denoise(NEW))
    third = model.inverse_transform(scores.sel(component=[3]))
    close(third, model.inverse_transform(scores * [0, 0, 1]))
    with pytest.raises(ValueError, match="components 0, 1, 2, and the model has 1, 2, 3"):
        model.inverse_transform(scores.assign_coords(component=[0, 1, 2]))
