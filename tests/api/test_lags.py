"""Extended EOFs."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from references import assert_right, counted, planted, reads_of_each, reference

from daskpca import PCA, lagged

X = planted(60, 12, dtype="f8")
TIME = pd.date_range("2000", periods=60, freq="MS")


def field(values=X, time=TIME):
    return xr.DataArray(values, {"time": time, "x": range(12)}, name="u", attrs={"units": "K"})


@pytest.mark.parametrize("lags", [3, [0, 2, 7], [-4, 0, 1], [5, 2], [-1]])
@pytest.mark.parametrize("chunks", [(1, 12), (7, 5), (60, 12)])
def test_each_lag_is_the_data_so_many_steps_later_from_one_read(lags, chunks):
    data, reads = counted(X, chunks)
    steps = list(range(lags)) if isinstance(lags, int) else lags
    rows = np.array([t for t in range(60) if all(0 <= t + lag < 60 for lag in steps)])
    result = lagged(field(data), lags)
    assert not reads
    assert (result.dims, result.units, list(result.lag)) == (("time", "lag", "x"), "K", steps)
    model = PCA(3).fit(result)
    assert max(reads.values()) == 1
    assert_right(model, reference(np.hstack([X[rows + lag] for lag in steps])))
    assert_array_equal(result.time, TIME[rows])
    assert model.patterns().dims == ("component", "lag", "x")


def test_an_iteration_reads_once_too():
    data, reads = counted(X, (7, 12))
    PCA(3, solver="krylov").fit(lagged(field(data), 4))
    assert reads_of_each(data, reads) == 1


def test_no_lag_reaches_from_one_winter_to_the_next():
    winters = field().sel(time=TIME.month.isin([12, 1, 2]))
    result = lagged(winters, 2)
    assert set(result.time.dt.month.values) == {12, 1}
    assert_array_equal(result.sel(lag=1), field().shift(time=-1).sel(time=result.time))
    with pytest.raises(ValueError, match="no such run without a gap"):
        lagged(winters, 4)
    assert lagged(winters.drop_vars("time"), 4).sizes["time"] == 12


@pytest.mark.parametrize("data", [X, pd.DataFrame(X, TIME), field().T], ids=range(3))
def test_other_containers(data):
    assert_right(PCA(2).fit(lagged(data, 2)), reference(np.hstack([X[:-1], X[1:]])))


def test_a_real_dataset_with_bounds_land_anomalies_and_areas():
    ostia = xr.open_dataset(Path(iris_sample_data.path) / "ostia_monthly.nc").isel(
        longitude=slice(99)
    )
    model = PCA(3, anomalies="month", weights="coslat").fit(lagged(ostia, [0, 6]))
    sst = ostia.surface_temperature.astype("f8")
    values = (sst * np.sqrt(np.cos(np.radians(sst.latitude.astype("f8"))))).values.reshape(54, -1)
    years = np.hstack([values[:-6], values[6:]]).reshape(4, 12, -1)
    anomalies = (years - years.mean(axis=0)).reshape(48, -1)
    assert_right(model, reference(anomalies[:, ~np.isnan(anomalies[0])]))


@pytest.mark.parametrize(
    ("data", "lags", "message"),
    [
        (field(), [1, 1], "distinct whole numbers"),
        (field(), 0.5, "distinct whole numbers"),
        (field(), 61, "span 61 times"),
        (field()[::-1], 2, "times that rise"),
        (field().rename(x="lag"), 2, "has a 'lag' already"),
    ],
)
def test_refusals(data, lags, message):
    with pytest.raises(ValueError, match=message):
        lagged(data, lags)


def test_the_advice_on_an_empty_time_works():
    data = field().where(field().time != TIME[30])
    with pytest.raises(ValueError, match=r"dropna\('time', how='all'\)"):
        PCA(2).fit(lagged(data, 3))
    assert PCA(2).fit(lagged(data.dropna("time", how="all"), 3)).n_samples_ == 55
