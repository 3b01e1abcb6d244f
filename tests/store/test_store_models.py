"""A model loaded from Zarr does everything that the saved one did."""

from pathlib import Path

import cftime
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import stores
import xarray as xr
from fixture_data import assert_fitted_on, cloudy, matrix, reference, sea

from daskpca import PCA
from daskpca.solvers.registry import SOLVERS, STREAMS

FORMAT_1 = Path(__file__).parents[1] / "data" / "format1.zarr"


def table(columns):
    index = pd.date_range("2021-03-20", periods=24, tz="Europe/Berlin", name="day")
    return pd.DataFrame(matrix(), index, columns)


def two_grids():
    wind = xr.DataArray(
        matrix(), {"site": list("fedcba")}, ("time", "site"), attrs={"units": "m/s"}
    )
    months = [cftime.Datetime360Day(1860 + i // 12, i % 12 + 1, 30) for i in range(24)]
    return xr.Dataset({"wind u/v": wind, "sst": sea(range(24))}).assign_coords(time=months)


def undecodable():
    field = sea(range(24))
    return field.assign_coords(time=("time", np.arange(24.0), {"units": "months since 1960-01-01"}))


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, xr.DataArray | xr.Dataset):
        xr.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)
        assert actual.attrs == expected.attrs
        xr.testing.assert_identical(actual.coords, expected.coords)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-12, atol=1e-12)
    elif expected is None:
        assert actual is None
    elif isinstance(expected, str | tuple) or np.asarray(expected).dtype == object:
        assert list(actual) == list(expected)
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12, strict=True)


def saved_and_loaded(model, path, data=None):
    model.to_zarr(path, data, overwrite=True)
    return PCA.from_zarr(path)


def assert_survives(model, data, path):
    loaded = saved_and_loaded(model, path, data)
    fitted = [name for name in dir(model) if name[0] != "_" == name[-1] and hasattr(model, name)]
    assert {"components_", "mean_", "solver_"} <= set(fitted)
    for name in fitted:
        assert_same(getattr(loaded, name), getattr(model, name))
    scores = model.transform(data)
    assert_same(loaded.inverse_transform(scores), model.inverse_transform(scores))
    for method in ("transform", "denoise", "reconstruction_error", "score"):
        assert_same(getattr(loaded, method)(data), getattr(model, method)(data))
    assert_same(loaded.to_dataset(), model.to_dataset())
    assert str(loaded) == str(model)
    assert_same(xr.open_zarr(path).scores.values.reshape(scores.shape), np.asarray(scores))
    return loaded


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zarr"


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver(path, solver):
    data = sea(range(24))
    model = PCA(3, solver=solver, weights="coslat", standardize=True).fit(data)
    loaded = assert_survives(model, data, path)
    assert loaded.get_params() == model.get_params()


INPUTS = {
    "array": matrix,
    "text columns": lambda: table(list("fedcba")),
    "mixed columns": lambda: table([1, "1", ("a", 2), 2.5, "a/b", "zarr.json"]),
    "two-level columns": lambda: table(pd.MultiIndex.from_product([["v", "u"], [850, 500, 200]])),
    "bins as columns": lambda: table(pd.interval_range(0, 6)),
    "two grids": two_grids,
    "stacked cells": lambda: sea(range(24)).stack(cell=["lat", "lon"]),
    "undecodable time": undecodable,
}


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("make", INPUTS.values(), ids=INPUTS)
def test_every_kind_of_input(path, make):
    data = make()
    assert_survives(PCA(3, standardize=True).fit(data), data, path)


def test_interpretation_of_a_loaded_model(path):
    data = sea(range(24))
    weights = xr.DataArray([0.0, 1.0, 2.0], {"lat": data.lat})
    model = PCA(3, weights=weights, whiten=True).fit(data)
    loaded = assert_survives(model, data, path)
    for use in (
        lambda m: m.correlation(data),
        lambda m: m.regression(data),
        lambda m: m.north_test(),
        lambda m: m.get_covariance(),
        lambda m: m.truncate(2).transform(data),
        lambda m: m.rotate("varimax").transform(data),
        lambda m: m.transform(data.sortby("lat").transpose()),
        lambda m: m.fit(data[:12]).components_,
    ):
        assert_same(use(loaded), use(model))


DERIVED = {
    "truncated": lambda data: PCA().fit(data).truncate(0.9),
    "rotated": lambda data: PCA(3, whiten=True).fit(data).rotate("varimax"),
    "uncentred": lambda data: PCA(2, center=False, weights=np.arange(6.0)).fit(data),
}


@pytest.mark.parametrize("make", DERIVED.values(), ids=DERIVED)
def test_other_models(path, make):
    assert_survives(make(matrix()), matrix(), path)


def test_an_imputing_model_still_fills_gaps(path):
    loaded = assert_survives(PCA(2, missing="impute").fit(cloudy()), cloudy(), path)
    assert np.isfinite(loaded.denoise(cloudy())).all()


def test_scores_of_a_dask_frame_keep_its_index(path):
    frame = table(list("abcdef"))
    lazy = dd.from_pandas(frame, npartitions=3)
    model = PCA(2).fit(frame)
    model.to_zarr(path, lazy[lazy.a > 280])
    kept = frame[frame.a > 280]
    scores = stores.read(path)[0].scores
    assert list(scores.indexes["day"]) == list(kept.index)
    assert_same(scores.values, model.transform(kept).to_numpy())


@pytest.mark.parametrize("solver", STREAMS)
def test_saving_between_batches_changes_nothing(path, solver):
    kept, saved = (PCA(2, solver=solver, weights="coslat").fit(sea(range(12))) for _ in range(2))
    for year in (range(12, 24), range(24, 36)):
        kept.partial_fit(sea(year))
        saved = saved_and_loaded(saved, path).partial_fit(sea(year))
    assert saved.n_samples_ == 36
    assert_same(saved.components_, kept.components_)
    assert_same(saved.explained_variance_, kept.explained_variance_)


def test_a_loaded_model_no_longer_needs_its_store(path):
    data = sea(range(24))
    model = PCA(2).fit(data)
    loaded = saved_and_loaded(model, path)
    path.rename(path.with_name("gone"))
    assert_same(loaded.partial_fit(data).denoise(data), model.partial_fit(data).denoise(data))


def test_transformed_data_is_not_a_model(path):
    stores.write(path, sea(range(2)).to_dataset())
    with pytest.raises(ValueError, match="no model"):
        PCA.from_zarr(path)


def test_format_1_loads_and_resumes():
    model = PCA.from_zarr(FORMAT_1)
    assert_fitted_on(model, sea(range(24)))
    assert_fitted_on(model.partial_fit(sea(range(24, 36))), sea(range(36)))


def test_format_2_loads_with_its_baseline():
    model, field = PCA.from_zarr(FORMAT_1.with_name("format2.zarr")), sea(range(48))
    months = field.groupby("time.month")
    anomalies = months - field[:24].groupby("time.month").mean()
    line = anomalies[:36].polyfit("time", 1).polyfit_coefficients
    anomalies = (anomalies - xr.polyval(field.time, line)).drop_vars("month")
    expected = PCA(3, weights="coslat").fit(anomalies[:36])
    np.testing.assert_allclose(model.explained_variance_, expected.explained_variance_)
    np.testing.assert_allclose(model.transform(field), expected.transform(anomalies), atol=1e-7)
    assert model.get_params()["base_period"] == ("2000", "2001")


@pytest.mark.filterwarnings("error")
def test_format_1_opens_in_plain_xarray():
    field, stored = sea(range(24)), xr.open_zarr(FORMAT_1)
    np.testing.assert_allclose(stored.scores, reference(field)[2], atol=1e-9)
    xr.testing.assert_equal(stored.center.isnull(), field.isnull().all("time"))
    xr.testing.assert_equal(stored.time, field.time)
    assert stored.attrs["daskpca_format"] == 1
    assert stored.center.units == "K"
