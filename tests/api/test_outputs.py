"""What a model returns is truly described, and shares nothing with the model or the input."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from labelled import Reference, close, correlated, field

from daskpca import PCA
from daskpca.store.formats import netcdf


def results(model, data):
    scores = model.transform(data)
    return {
        **model.to_dataset(data).data_vars,
        "transform": scores,
        "inverse_transform": model.inverse_transform(scores),
        "denoise": model.denoise(data),
        "reconstruction_error": model.reconstruction_error(data),
        "score_samples": model.score_samples(data),
        "correlation": model.correlation(data),
        "regression": model.regression(data),
        "north_test": model.north_test()["error"],
    }


PLAIN = {
    **dict.fromkeys(["center", "singular_values", "scores", "transform"], "m s-1"),
    **dict.fromkeys(["denoise", "inverse_transform", "patterns"], "m s-1"),
    **dict.fromkeys(["explained_variance", "reconstruction_error", "north_test"], "(m s-1)^2"),
}
WHITENED = {**PLAIN, "scores": "1", "transform": "1", "regression": "m s-1"}
STANDARDISED = dict.fromkeys(
    ["center", "scale", "denoise", "inverse_transform", "regression", "patterns"], "m s-1"
)


@pytest.mark.parametrize(
    ("options", "units"),
    [({}, PLAIN), ({"whiten": True}, WHITENED), ({"standardize": True}, STANDARDISED)],
)
def test_units_and_attributes_are_true(options, units):
    lasting = {"units": "m s-1", "standard_name": "wind_speed", "long_name": "wind"}
    data = field().assign_attrs(lasting, actual_range=[0, 9], cell_measures="area: areacella")
    for name, result in results(PCA(2, **options).fit(data), data).items():
        assert result.units == units.get(name, "1"), name
        if name in ("denoise", "inverse_transform"):
            assert (result.name, result.attrs) == ("sst", lasting)
        else:
            assert set(result.attrs) == {"units", "long_name"}, name
        assert not result.encoding


def test_unknown_units_are_not_guessed():
    data = field().drop_attrs()
    for name, result in results(PCA(2).fit(data), data).items():
        assert result.attrs.get("units") == (None if name in {*PLAIN, "regression"} else "1"), name


def rich_field():
    data = field().assign_attrs(flags=[1, 2])
    data.lat.attrs["flags"] = [1, 2]
    return data.assign_coords(depth=("lon", np.arange(6.0)), day=("time", np.arange(24.0)), z=2.0)


def scribble_on(array):
    for variable in (array.variable, *array.coords.variables.values()):
        variable.attrs.get("flags", []).append(3)
        variable.attrs["units"] = "scribbled"
        if not isinstance(variable, xr.IndexVariable):
            variable.data[...] = 0


def test_outputs_share_nothing():
    data = rich_field()
    model = PCA(2, weights="coslat").fit(data)
    before = {name: array.copy(deep=True) for name, array in results(model, data).items()}
    for result in (*results(model, data).values(), *model.north_test().data_vars.values()):
        scribble_on(result)
    xr.testing.assert_identical(data, rich_field())
    scribble_on(data)
    for name, result in results(model, rich_field()).items():
        xr.testing.assert_identical(result, before[name])


def test_tables_share_nothing():
    table, weights = pd.DataFrame(correlated(9, 3), columns=list("abc")), np.ones(3)
    model = PCA(2, weights=weights).fit(table)
    weights[:] = 5
    for result in (model.denoise(table), model.transform(table), model.correlation(table)):
        result.index.name = result.columns.name = "scribbled"
    assert table.index.name is table.columns.name is model.correlation(table).columns.name is None
    close(model.transform(table), Reference(table, 2).scores(table))


@pytest.mark.parametrize("name", ["components_", "mean_", "scale_", "explained_variance_"])
def test_fitted_arrays_can_be_edited_without_harm_to_the_model(name):
    """HyperSpy scales ``components_.T`` in place."""
    model = PCA(2).fit(field())
    before, scores = np.array(getattr(model, name)), model.transform(field())
    edited = getattr(model, name).T
    edited *= 2
    np.testing.assert_array_equal(edited.T, 2 * before)
    np.testing.assert_array_equal(getattr(model, name), before)
    np.testing.assert_array_equal(model.transform(field()), scores)


CLASHES = {
    "feature coordinates": lambda d: d.assign_coords(weights=d.lat * 0, scale=d.lon * 0, center=1),
    "sample coordinates": lambda d: d.assign_coords(weights=d.time.dt.day, scores=d.time.dt.day),
    "feature dimension": lambda d: d.rename(lon="component", lat="scale"),
    "sample dimension": lambda d: d.rename(time="component"),
    "scalar": lambda d: d.assign_coords(component="eastward", scores=3),
    "dataset": lambda d: d.assign_coords(scores_center=d.lat * 0).to_dataset(name="scores"),
}


@pytest.mark.parametrize("clash", CLASHES.values(), ids=CLASHES)
def test_the_inputs_names_make_way_for_the_results(clash, tmp_path):
    data, reference = clash(field()), Reference(field(), 2)
    PCA(2).fit(data).to_zarr(tmp_path / "eof.zarr", data)
    model, stored = PCA.from_zarr(tmp_path / "eof.zarr"), xr.open_zarr(tmp_path / "eof.zarr")
    assert all(name in stored.coords or f"input_{name}" in stored.coords for name in data.coords)
    assert list(stored.component) == [1, 2]
    close(stored["scores"], reference.scores(field()))
    close(model.transform(data), reference.scores(field()))
    denoised, maps = model.denoise(data), model.correlation(data)
    xr.testing.assert_identical(denoised.coords.to_dataset(), data.coords.to_dataset())
    for result in (denoised, model.inverse_transform(model.transform(data))):
        values = result["scores"] if isinstance(result, xr.Dataset) else result
        close(values, reference.denoised(field()))
    assert list(maps.component) == [1, 2]


def test_a_fitted_model_prints_a_summary():
    model, reference = PCA(12), Reference(field(), 12)
    assert str(model) == "PCA(n_components=12)"
    lines = str(model.fit(field())).splitlines()
    share = reference.variances.sum() / reference.spectrum.sum()
    assert lines[0] == "PCA of sst: 24 samples × 28 features (2 more are masked)"
    assert lines[1] == f"12 components explain {share:.1%} of the variance"
    assert lines[3] == "samples along time; features along lat, lon"
    assert lines[6].split()[:2] == ["1", f"{reference.variances[0]:.5g}"]
    assert lines[-1].endswith("and 2 more")


def test_large_scores_in_a_netcdf_result_are_read_only_when_used(monkeypatch, tmp_path):
    monkeypatch.setattr(netcdf, "_LAZY_VALUES", 0)
    values = np.random.default_rng(0).normal(size=(30, 4))
    (model := PCA(2).fit(values)).to_netcdf(tmp_path / "pca.nc", values)
    scores = netcdf.read(tmp_path / "pca.nc", "pca.nc")[0]["scores"]
    assert scores.chunks
    np.testing.assert_allclose(scores, model.transform(values))
    model.truncate(1).to_netcdf(tmp_path / "pca.nc", values, overwrite=True)
    assert netcdf.read(tmp_path / "pca.nc", "pca.nc")[0]["scores"].shape == (30, 1)
