"""anomalies="harmonics" is a least-squares annual cycle, for any time step and calendar."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from numpy.testing import assert_allclose
from references import SOLVERS, assert_right, counted, planted, reads_of_each, reference

from daskpca import MCA, PCA


def waves(time, early=0):
    phase = (time.dt.dayofyear - 1 + time.dt.hour / 24) / time.dt.days_in_year - early
    angles = 2 * np.pi * np.outer(phase, [1, 2, 3])
    return np.column_stack([np.ones(len(time)), np.cos(angles), np.sin(angles)])


def field(periods=72, freq="MS", calendar="standard", seed=0):
    time = xr.DataArray(
        xr.date_range("2000", periods=periods, freq=freq, calendar=calendar), dims="time"
    )
    cycle = waves(time)[:, 1:] @ np.random.default_rng(9).normal(0, 10, (6, 10))
    values = planted(periods, 10, modes=3, seed=seed, dtype=np.float64) + cycle
    return xr.DataArray(values, {"time": time}, ("time", "cell"), "z")


def cycle_of(data, at=None):
    """``at`` has finer steps than the data, whose stamps are half a month before their means."""
    coefficients = np.linalg.lstsq(waves(data.time), data.to_numpy())[0]
    return (waves(data.time) if at is None else waves(at.time, early=1 / 24)) @ coefficients


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_reads_once(solver):
    data = field()
    lazy, reads = counted(data.to_numpy(), (20, 4))
    model = PCA(3, anomalies="harmonics", solver=solver).fit(data.copy(data=lazy))
    assert reads_of_each(lazy, reads) == 1
    assert_right(model, reference(data - cycle_of(data)))
    assert "the mean and three annual harmonics" in model.summary()


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_a_stored_monthly_model_scores_any_step_and_calendar(calendar):
    monthly, finer = field(), field(200, "54h", calendar, seed=1)
    PCA(3, anomalies="harmonics").fit(monthly).to_netcdf("model.nc")
    model = PCA.from_netcdf("model.nc")
    cycle = cycle_of(monthly, at=finer)
    scores = model.transform(finer)
    assert_allclose(scores, (finer - cycle).data @ model.components_.T, atol=1e-9)
    assert_allclose(model.inverse_transform(0 * scores), cycle)


def seasons_alone():
    """Four years of days, with a cycle of amplitude 100 and anomalies of 0.01."""
    days = field(1461, "D")
    noise = np.random.default_rng(0).normal(0, 0.01, days.shape)
    return days.copy(data=100 * waves(days.time)[:, [1]] * np.full(10, 10**-0.5) + noise)


def monthly_means(days, stamped):
    means = days.resample(time="ME" if stamped == "last" else "MS").mean()
    starts = pd.date_range("2000", periods=len(means) + 1, freq="MS")
    if stamped == "middle":
        return means.assign_coords(time=starts[:-1] + (starts[1:] - starts[:-1]) / 2)
    if stamped in ("first", "last"):
        return means
    time = ("time", starts[1:] if stamped == "next" else starts[:-1], {"bounds": "edges"})
    edges = ("time", "side"), np.column_stack([starts[:-1], starts[1:]])
    return means.to_dataset().assign(edges=edges).assign_coords(time=time)


@pytest.mark.parametrize("stamped", ["first", "middle", "last", "bounded", "next"])
def test_a_monthly_mean_belongs_to_the_middle_of_its_month(stamped):
    """Half a month off would leave a cycle of 26. The unlike lengths of months leave up to 3.3."""
    days = seasons_alone()
    months = monthly_means(days, stamped)
    of_months = PCA(10, anomalies="harmonics").fit(months)
    of_days = PCA(10, anomalies="harmonics").fit(days)
    for model in (of_months, of_days):
        for data in (days, days[100], months, monthly_means(days, "first")):
            assert np.linalg.norm(model.transform(data), axis=-1).max() < 4
    for some in ([4, 5], [0, 12, 24], [0, 1, 11, 12, 13]):
        assert_allclose(
            of_months.transform(months.isel(time=some)), of_months.transform(months)[some], 0, 1e-9
        )


def test_monthly_snapshots_stay_at_their_stamps():
    days = seasons_alone().assign_attrs(cell_methods="time: point")
    snapshots = days.sel(time=days.time.dt.day == 1)
    model = PCA(10, anomalies="harmonics").fit(snapshots)
    assert abs(model.transform(days)).max() < 0.1
    assert_allclose(model.inverse_transform(model.transform(snapshots)), snapshots, atol=1e-9)


def test_each_member_has_its_own():
    members = [field(seed=0), 2 * field(seed=1)]
    data = xr.concat(members, pd.Index(["a", "b"], name="member"))
    model = PCA(3, anomalies=("member", "harmonics"), sample_dims=("member", "time")).fit(data)
    assert_right(model, reference(np.vstack([own - cycle_of(own) for own in members])))
    assert model.get_params()["anomalies"] == ("member", "harmonics")


def test_a_constant_stays_without_variance():
    data = field()
    data[:, 4] = 280.1
    model = PCA(3, anomalies="harmonics", detrend=True, standardize=True).fit(data.chunk(time=9))
    assert not model.components_[:, 4].any()


def test_the_days_of_one_season():
    days = field(1500, "D")
    winters = days.sel(time=days.time.dt.season == "DJF")
    model = PCA(3, anomalies="harmonics").fit(winters)
    assert_right(model, reference(winters - cycle_of(winters)), tol=1e-9)
    with pytest.raises(ValueError, match="month 3, a time of year that the harmonics were not"):
        model.transform(days)


def test_refusals():
    data = field(240)
    for months in ([12, 1, 2], [11, 12, 1, 2, 3], [1, 4, 7, 10]):
        with pytest.raises(ValueError, match=r'seven or more times .* Use anomalies="month"'):
            PCA(2, anomalies="harmonics").plan(data.sel(time=data.time.dt.month.isin(months)))
    with pytest.raises(ValueError, match="needs dates"):
        PCA(2, anomalies="harmonics").plan(data.assign_coords(time=range(240)))


@pytest.mark.parametrize("n_components", [3, "cv"])
def test_gaps_are_estimated_together_with_the_cycle(n_components):
    data = field(120)
    data = xr.concat([data, data * 0.5, data * -1], "cell")
    data += np.random.default_rng(2).normal(0, 0.3, data.shape)
    gaps = np.random.default_rng(3).random(data.shape) < 0.3
    gaps[data.time.dt.month == 7, 0] = True
    model = PCA(n_components, anomalies="harmonics", missing="impute").fit(data.where(~gaps))
    errors = (model.fill(data.where(~gaps)) - data).data[gaps]
    assert np.sqrt(np.mean(errors**2)) < 0.5  # the noise is 0.4, and the anomalies are 1.2


def test_two_fields():
    x, y = field(), field(seed=1)
    model = MCA(2, anomalies=("harmonics", "month")).fit(x, y)
    by_month = y.groupby("time.month")
    cross = (x - cycle_of(x)).data.T @ (by_month - by_month.mean()).data / 71
    assert_allclose(model.singular_values_, np.linalg.svd(cross).S[:2])


def test_the_command_names_it_as_the_way_to_daily_scores():
    monthly, daily = field(), field(90, "D")
    monthly.to_netcdf("monthly.nc")
    daily.to_netcdf("daily.nc")
    fitted("monthly.nc -k 2 --anomalies month")
    assert "fit with --anomalies harmonics" in refusal("transform out.zarr daily.nc index.npy")
    fitted("monthly.nc -k 2 --anomalies harmonics")
    run("transform out.zarr daily.nc index.npy")
    anomalies = (daily - cycle_of(monthly, at=daily)).data
    assert_allclose(np.load("index.npy"), anomalies @ PCA.from_zarr("out.zarr").components_.T)


def test_one_date_that_may_be_a_day_or_a_month():
    monthly, daily = field(), field(33, "D")
    model = PCA(2, anomalies="harmonics").fit(monthly)
    with pytest.raises(ValueError, match=r"2000-02-01.*may stand for that day or.*for its month"):
        model.transform(daily[31])
    model.to_zarr("model.zarr")
    daily.to_netcdf("daily.nc")
    for last in ("01-31", "02-01", "02-02"):
        run(f"transform model.zarr daily.nc index.nc --append --sel time=:2000-{last}")
    assert_allclose(xr.load_dataarray("index.nc"), model.transform(daily))
