"""Published data, against values from a float64 SVD. The fields are from iris-sample-data."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pytest
import xarray as xr
from labelled import close
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from daskpca import PCA

SAMPLES = Path(iris_sample_data.path)


def assert_ratios(model, expected):
    assert model.explained_variance_ratio_[:3] == pytest.approx(expected, abs=1e-8)


@pytest.fixture(scope="module")
def ostia():
    return xr.load_dataset(SAMPLES / "ostia_monthly.nc")


@pytest.mark.parametrize("chunks", [None, {"time": 12}])
def test_sea_temperatures(ostia, chunks):
    model = PCA(3, weights="coslat").fit(ostia.chunk(chunks) if chunks else ostia)
    assert model.variables_ == ("surface_temperature",)
    assert np.isfinite(model.mean_).sum() == 5721
    assert_ratios(model, [0.58064501, 0.21762832, 0.06952306])
    assert model.explained_variance_[0] == pytest.approx(4216.19177, rel=1e-8)


def test_sea_temperatures_opened_undecoded():
    with xr.open_dataset(SAMPLES / "ostia_monthly.nc", decode_cf=False) as data:
        assert_ratios(PCA(3, weights="coslat").fit(data), [0.58064501, 0.21762832, 0.06952306])


def test_sea_temperature_anomalies(ostia):
    months = ostia.surface_temperature.astype("f8").groupby("time.month")
    anomalies = months - months.mean()
    model = PCA(3, weights="coslat").fit(anomalies)
    assert_ratios(model, [0.65881822, 0.13936560, 0.04592110])
    pacific = model.correlation(anomalies).sel(latitude=0, longitude=240, method="nearest")
    assert pacific.sel(component=1) > 0.9  # El Niño


def test_air_temperatures_in_a_360_day_calendar(tmp_path):
    with xr.open_dataset(SAMPLES / "E1_north_america.nc", chunks={"time": 100}) as data:
        model = PCA(3, weights="coslat").fit(data)
        model.to_zarr(tmp_path / "eof.zarr", data)
        model.transform(data).to_zarr(tmp_path / "scores.zarr", consolidated=False)
        assert xr.open_zarr(tmp_path / "eof.zarr").indexes["time"].equals(data.indexes["time"])
    assert_ratios(model, [0.71867394, 0.06517011, 0.04907535])


def test_a_curvilinear_ocean_whose_time_index_repeats(tmp_path):
    files = [xr.load_dataset(path) for path in sorted((SAMPLES / "NEMO").glob("*.nc"))]
    data = xr.concat(
        files, "time_counter", data_vars="minimal", coords="different", compat="equals"
    )
    model = PCA(3, weights="coslat").fit(data)
    assert model.variables_ == ("tos",)
    assert np.isfinite(model.mean_).sum() == 65183
    assert_ratios(model, [0.76767728, 0.23232272, 0])
    flipped = data.isel(y=slice(None, None, -1)).chunk(time_counter=1)
    model.to_zarr(tmp_path / "eof.zarr", flipped)
    close(xr.open_zarr(tmp_path / "eof.zarr").scores, model.transform(data), 1e-6)
    close(PCA.from_zarr(tmp_path / "eof.zarr").denoise(flipped).tos, flipped.tos, 1e-6)


def test_digits():
    X, y = load_digits(return_X_y=True)
    model = PCA(0.9).fit(X)
    assert model.n_components_ == 21
    assert_ratios(model, [0.14890594, 0.13618771, 0.11794594])
    train, test, train_y, test_y = train_test_split(X, y, random_state=0)
    pipeline = make_pipeline(PCA(17), KNeighborsClassifier(5)).fit(train, train_y)
    assert pipeline.score(test, test_y) == pytest.approx(0.9822, abs=5e-5)
