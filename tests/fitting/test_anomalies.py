"""Anomalies equal xarray's groupby and polyfit, for every solver and every later use."""

import pickle

import dask.dataframe as dd
import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close, coslat, field
from references import SOLVERS

from daskpca import PCA

MONTHLY = {"anomalies": "month", "base_period": ("2001", "2003"), "detrend": True}


def weather(n=72, seed=0, freq="MS", calendar="standard"):
    """With seasons and a trend that differ from cell to cell."""
    data = field(n, seed)
    time = xr.date_range("2000-01-01", periods=n, freq=freq, calendar=calendar)
    data = data.assign_coords(time=time)
    steps = xr.DataArray(np.arange(n), dims="time")
    return data + 280 + data.lat / 9 * np.cos(data.time.dt.month / 2) + steps * data.lon / 9000


def by_xarray(data, anomalies="month", base_period=(None, None), detrend=False, new=None):
    """The anomalies of the data, or of new data from the data's baseline."""
    by, dims = f"time.{anomalies}", [dim for dim in data.dims if dim not in ("lat", "lon")]
    data, new = data.astype(float), data if new is None else new
    means = data.sel(time=slice(*base_period)).groupby(by).mean(dims)
    own, result = (x.groupby(by) - means for x in (data, new))
    if detrend:
        members = [one for _, one in own.groupby("member")] if "member" in dims else [own]
        pooled = xr.concat([one.squeeze(drop=True) for one in members], "time")
        result = result - xr.polyval(result.time, pooled.polyfit("time", 1).polyfit_coefficients)
    return result.drop_vars(anomalies).transpose(*new.dims)


def assert_same(model, expected, tolerance=1e-9):
    close(model.explained_variance_, Reference(expected, model.n_components_).variances, tolerance)


def test_ostia():
    path = f"{iris_sample_data.path}/ostia_monthly.nc"
    shares = fitted(f"{path} -k 3 --weights coslat --anomalies month")["explained_variance_ratio"]
    np.testing.assert_allclose(shares, [0.65881822, 0.13936560, 0.04592110], atol=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("chunks", [None, {"time": 7}, {"lat": 2}], ids=str)
@pytest.mark.parametrize("kept", [np.inf, 0])
def test_every_solver(solver, chunks, kept, set_thresholds):
    set_thresholds(most_kept_bytes=kept, strip_bytes=1, most_tile_rows=16)
    data = weather()
    model = PCA(3, solver=solver, **MONTHLY).fit(data.chunk(chunks) if chunks else data)
    assert_same(model, by_xarray(data, **MONTHLY), 1e-6)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (weather(calendar="360_day"), MONTHLY),
        (weather(calendar="noleap"), {"anomalies": "season", "detrend": True}),
        (weather(1500, freq="D"), {"anomalies": "dayofyear"}),
        (weather(200, freq="6h"), {"anomalies": "hour", "base_period": ("2000-01-03", None)}),
        (weather().astype("f4"), MONTHLY),
    ],
    ids=["360 days", "seasons", "leap days", "hours", "float32"],
)
def test_calendars_and_groups(data, options):
    assert_same(PCA(3, **options).fit(data), by_xarray(data, **options))


def test_shuffled_times_and_years_as_numbers():
    data = weather()
    shuffled = data.isel(time=np.random.default_rng(0).permutation(72))
    model = PCA(3, **MONTHLY | {"base_period": (2001, 2003)}).fit(shuffled)
    assert_same(model, by_xarray(data, **MONTHLY))


def test_a_trend_alone_several_groups_and_a_coordinate():
    data = weather(400, freq="12h")
    line = xr.polyval(data.time, data.polyfit("time", 1).polyfit_coefficients)
    assert_same(PCA(3, detrend=True).fit(data), data - line)
    labelled = data.assign_coords(kind=100 * data.time.dt.month + data.time.dt.hour)
    expected = labelled.groupby("kind") - labelled.groupby("kind").mean()
    assert_same(PCA(3, anomalies=("month", "hour")).fit(data), expected)
    assert_same(PCA(3, anomalies="kind").fit(labelled), expected)


def test_an_ensemble_shares_one_baseline():
    data = xr.concat([weather(seed=seed) for seed in range(3)], pd.Index([1, 2, 3], name="member"))
    model = PCA(3, sample_dims=("member", "time"), **MONTHLY).fit(data.chunk(time=10, member=2))
    assert_same(model, by_xarray(data, **MONTHLY).data.reshape(-1, 30))


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_in_float32_with_weights_and_scales(solver, set_thresholds):
    set_thresholds(float32_values=0)
    data, weights = weather().astype("f4"), np.repeat(coslat(weather().lat.data), 6)
    model = PCA(3, solver=solver, weights="coslat", standardize=True, **MONTHLY).fit(
        data.chunk(lon=2)
    )
    expected = Reference(by_xarray(data, **MONTHLY), 3, weights, standardize=True)
    np.testing.assert_allclose(model.explained_variance_, expected.variances, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_cells_that_only_follow_the_seasons_are_exactly_zero(dtype):
    data = weather()
    data[:, 0, 0], data[:, 0, 1] = 271.35, 0.1 * data.time.dt.month
    model = PCA(3, standardize=True, **MONTHLY).fit(data.astype(dtype).chunk(time=5))
    assert not model.components_[:, :2].any()
    assert (model.scale_[:2] == 1).all()


def scores_from_base(expected, anomalies, of_fit):
    """Less their mean over the base period."""
    in_base = of_fit.sel(time=slice(*MONTHLY["base_period"]))
    return expected.scores(anomalies) - expected.scores(in_base).mean(axis=0)


def stored(model):
    model.to_zarr("model.zarr")
    return PCA.from_zarr("model.zarr")


@pytest.mark.parametrize("copy", [lambda m: m, stored, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("lazy", [False, True])
def test_new_data_gets_the_baseline_of_the_fit(copy, lazy):
    data, new = weather()[:60], weather(90, seed=1)[55:]
    model = copy(PCA(3, **MONTHLY).fit(data))
    anomalies = by_xarray(data, **MONTHLY, new=new)
    expected = Reference(of_fit := by_xarray(data, **MONTHLY), 3)
    expected_scores = scores_from_base(expected, anomalies, of_fit)
    given = new.sortby("lat", ascending=False)
    given = given.chunk(time=8, lon=4) if lazy else given
    close(scores := model.transform(given), expected_scores)
    rebuilt = expected.denoised(anomalies) + (new - anomalies)
    close(model.inverse_transform(scores), rebuilt)
    close(model.denoise(given).sortby("lat"), rebuilt)
    close(model.transform(given.isel(time=3)), expected_scores[3])
    close(model.correlation(given)[0], xr.corr(anomalies, scores[:, 0], "time"))
    assert model.get_params() == PCA(3, **MONTHLY).get_params()
    assert "each month over 2001 to 2003, less a linear trend" in str(model)


def test_the_baseline_is_labelled_in_a_result():
    data = weather()
    result = PCA(3, **MONTHLY).fit(data).to_dataset()
    close(result.climatology, data.sel(time=slice("2001", "2003")).groupby("time.month").mean())
    assert result.group_month.values.tolist() == list(range(1, 13))
    line = by_xarray(data, "month", MONTHLY["base_period"]).polyfit("time", 1)
    per_step = xr.polyval(data.time[:2], line.polyfit_coefficients).diff("time")[0]
    close(result.trend, per_step / 31, 1e-7)


def test_a_table_with_dates():
    data = weather().fillna(0)
    table = pd.DataFrame(data.data.reshape(72, -1), data.indexes["time"].tz_localize("Asia/Tokyo"))
    model = PCA(30, anomalies="month").fit(table)
    assert_same(model.truncate(3), by_xarray(data))
    close(model.inverse_transform(model.transform(table)), table)
    close(model.transform(dd.from_pandas(table, 3)).compute(), model.transform(table))


def test_the_command():
    (data := weather()).rename("sst").to_netcdf("x.nc")
    facts = fitted("x.nc -k 3 --anomalies month --base-period 2001:2003 --detrend")
    expected = Reference(anomalies := by_xarray(data, **MONTHLY), 3)
    close(facts["explained_variance"], expected.variances)
    run("transform out.zarr x.nc scores.zarr")
    for name in ("out.zarr", "scores.zarr"):
        close(xr.open_zarr(name).scores, scores_from_base(expected, anomalies, anomalies))
    assert "--base-period 1961:1990 holds no sample" in refusal(
        "fit x.nc o -k 3 --base-period 1961:1990"
    )
    assert "such as 1991:2020" in refusal("fit x.nc o -k 3 --base-period 1991-2020", status=2)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"anomalies": "moon"}, weather(), "names no label.*month, dayofyear"),
        ({"anomalies": True}, weather(), "is not possible"),
        ({"anomalies": "month"}, weather().assign_coords(time=range(72)), "needs dates"),
        ({"detrend": True}, weather().drop_vars("time"), "no coordinate along the samples"),
        ({"detrend": True}, np.eye(5), "no labels"),
        ({"anomalies": "month", "base_period": ("2000-01", "2000-06")}, weather(), "of month 7"),
        ({"base_period": ("soon", "later")}, weather(), "does not name two times"),
        (
            MONTHLY,
            weather().where(lambda x: (x.time.dt.month != 2) | (x.time.dt.year > 2003)),
            "had no data",
        ),
    ],
)
def test_refusals(options, data, message):
    with pytest.raises(ValueError, match=message):
        PCA(2, **options).fit(data)


def test_what_a_model_of_anomalies_refuses():
    model = PCA(2, anomalies="month", detrend=True).fit(weather()[weather().time.dt.month < 7])
    with pytest.raises(ValueError, match="month 7, a group that the fit never saw"):
        model.transform(weather())
    with pytest.raises(ValueError, match="time is in plain numbers"):
        PCA(2, detrend=True).fit(weather()).transform(weather().assign_coords(time=range(72)))
    with pytest.raises(ValueError, match="no labels"):
        model.inverse_transform(np.zeros((3, 2)))
    assert not hasattr(model, "partial_fit")


def test_a_lazy_table_is_mapped_and_scored_about_its_baseline():
    times = pd.date_range("2000", periods=60, freq="MS", name="time")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), times, list("abcd"))
    lazy = dd.from_pandas(table, 3)
    model = PCA(2, anomalies="month").fit(lazy)
    anomalies = table - table.groupby(times.month).transform("mean")
    scores = anomalies.to_numpy() @ model.components_.T
    close(model.correlation(lazy), np.corrcoef(scores.T, anomalies.T)[:2, 2:])
    close(model.variance_share(lazy), scores.var(axis=0) / anomalies.var(ddof=0).sum())
    close(model.significance(lazy), model.significance(table))
    close(model.score(lazy), model.score(table))
    with pytest.raises(ValueError, match="Plan without anomalies"):
        model.plan(lazy)
