"""Valid times, calendars and steps: what a baseline suits, and which samples are the same."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close
from stamped import forecasts, less_means, means, saved, values

import daskpca
from daskpca import CCA, MCA, PCA
from daskpca.inputs.time.axis import SampleAxis

MONTHS = np.arange(48) % 12 + 1


def plain(n=48, freq="MS", start="2000-01-01", calendar="standard", at="start", seed=0):
    return means(at, n, freq, start, calendar, seed, bounds=False).ts


def stamped(n, start, freq="12MS", days=0):
    time = pd.date_range(start, periods=n, freq=freq) + pd.Timedelta(days=days)
    return plain(n).assign_coords(time=time)


def with_lead_only():
    data = forecasts().isel(step=0)
    lead = (data.valid_time - data.time).variable
    return data.drop_vars("valid_time").assign_coords(step=lead)


FORECASTS = {
    "one lead": forecasts().isel(step=0),
    "no attributes": forecasts().isel(step=0).drop_attrs(),
    "several leads": forecasts((1, 3, 6)),
    "only the lead": with_lead_only(),
}


@pytest.mark.parametrize("data", FORECASTS.values(), ids=FORECASTS)
def test_a_forecast_loses_the_baseline_of_its_valid_time(data):
    model = PCA(2, anomalies="month", detrend=True)
    observed = model.fit_transform(plain(60)).to_numpy()
    expected = observed[np.arange(48)[:, None] + [1, 3, 6]] if data.ndim == 3 else observed[3:51]
    close(scores := model.transform(data), expected)
    close(model.inverse_transform(scores), model.denoise(data))


def test_a_fit_of_forecasts_and_the_month_of_their_start():
    data, dims = forecasts((1, 3, 6)), ("time", "step")
    for name, months in (("month", data.valid_time), ("time.month", data.time)):
        groups = months.dt.month.broadcast_like(data.valid_time).to_numpy().ravel()
        model = PCA(2, anomalies=name, sample_dims=dims).fit(data)
        close(model.explained_variance_, Reference(less_means(data, groups), 2).variances)


def test_forecasts_are_joined_and_selected_by_their_valid_time():
    one, several = forecasts().isel(step=0), forecasts((1, 3))
    close(MCA(2).fit(one, plain(48)).singular_values_, Reference(values(48)[3:], 2).variances)
    several.to_netcdf("runs.nc")
    januaries = values(51)[12::12]
    found = fitted("runs.nc -k 2 --sel step=3 --months 1")
    close(found["explained_variance"], Reference(januaries, 2).variances)
    found = fitted("runs.nc -k 2 --sample-dim time --sample-dim step --months 1")
    close(found["explained_variance"], Reference(np.repeat(januaries, 2, 0), 2).variances)
    model = PCA(1, sample_dims=("time", "step"))
    with pytest.raises(ValueError, match="valid at another time for each 'step'"):
        model.regression(plain(), scores=model.fit_transform(several))


SAME_SAMPLES = {
    "January and July": (stamped(20, "2000-01"), stamped(20, "2000-07", days=1)),
    "first and last day": (stamped(20, "2000-01"), stamped(20, "2000-12", days=30)),
    "July and last day": (stamped(20, "2000-07"), stamped(20, "2000-12", days=30)),
    "winters of xarray and CDO": (stamped(20, "1999-12"), stamped(20, "2000-01", days=15)),
    "winters to their ends": (stamped(20, "1999-12"), stamped(20, "2000-02", days=27)),
    "seasons": (stamped(20, "1999-12", "3MS"), stamped(20, "2000-01", "3MS", 15)),
    "quarters": (stamped(20, "2000-01", "QS"), stamped(20, "2000-01", "QE")),
    "years from December": (means("start", 20, "YS-DEC", "1999-12-01"), stamped(20, "2000-07")),
    "weeks": (means("start", 20, "7D"), means("end", 20, "7D")),
    "weeks without bounds": (means("start", 20, "7D"), plain(25, "7D", calendar="noleap")),
    "weeks to their ends": (means("end", 20, "7D"), plain(25, "7D", calendar="noleap")),
    "hours and their middles": (means("end", 20, "h"), plain(20, "h", at="middle")),
    "text and dates": (
        stamped(20, "2000-01", "MS", 14),
        plain(20).assign_coords(time=plain(20).time.dt.strftime("%Y-%m")),
    ),
}


@pytest.mark.parametrize(("x", "y"), SAME_SAMPLES.values(), ids=SAME_SAMPLES)
def test_samples_of_the_same_period_are_joined(x, y):
    expected = Reference(values(20)[2:], 2).variances
    close(MCA(2).fit(x.isel(time=slice(2, None)), y).singular_values_, expected)
    close(MCA(2).fit(y.isel(time=slice(2, None)), x).singular_values_, expected)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (stamped(20, "1999-12"), stamped(20, "2000-07"), "before it or after it"),
        (stamped(20, "2000-04"), stamped(20, "2000-10"), "before it or after it"),
        (
            means("middle", 80, "QS-DEC").isel(time=slice(1, None, 4)),
            means("middle", 80, "QS-DEC").isel(time=slice(3, None, 4)),
            "before it or after it",
        ),
        (means("middle", 16, "QS-DEC"), plain(), "different time steps"),
        (means("middle", 16, "YS"), stamped(64, "2000-01", "3MS"), "different time steps"),
    ],
)
def test_samples_of_other_periods_are_not(x, y, message):
    with pytest.raises(ValueError, match=message):
        MCA(1).fit(x, y)


def test_tables_with_several_labels_are_joined_by_them():
    index = pd.MultiIndex.from_product([["a", "b"], plain(24).indexes["time"]], names=["run", "t"])
    table = pd.DataFrame(values(48), index)
    model = MCA(2).fit(table, table.sample(frac=1, random_state=0))
    close(model.singular_values_, Reference(table, 2).variances)


@pytest.mark.parametrize("model", [MCA(2, anomalies="month"), CCA(2, 3, anomalies="month")])
def test_an_all_year_field_beside_one_of_winters(model):
    whole, is_winter = plain(120, seed=1), np.isin(np.arange(120) % 12, [11, 0, 1])
    winters = plain(120)[is_winter]
    expected = model.fit_transform(whole[is_winter], winters)
    for x, y in ((whole, winters), (whole.to_pandas(), winters.to_pandas())):
        for found, right in zip(model.fit_transform(x, y), expected, strict=True):
            close(found, right)
    emptied = plain(120).where(xr.DataArray(is_winter, dims="time"))
    for found, right in zip(model.fit_transform(whole, emptied), expected, strict=True):
        close(found.dropna("time"), right)
    model.to_zarr("pair.zarr", whole, emptied)


DAYS = plain(1095, "D", "2021-01-01")


@pytest.mark.parametrize(
    ("fitted_on", "anomalies", "data", "message"),
    [
        (DAYS, "dayofyear", plain(360, "D", calendar="360_day"), "360_day one.*convert_calendar"),
        (plain(720, "D", calendar="360_day"), "dayofyear", DAYS, "standard one.*convert_calendar"),
        (plain(), "month", DAYS, r'jump .* month.*resample\(time="MS"\)'),
        (plain(40, "QS-DEC"), "season", plain(), r'jump .* season.*resample\(time="QS-DEC"\)'),
        (DAYS, "dayofyear", plain(99, "6h"), r'jump .* day.*resample\(time="D"\)'),
        (DAYS, "dayofyear", plain(), "means over 30 days"),
        (plain(), "month", means("middle", 5, "YS"), "means over 365 days"),
        (plain(99, "6h"), "hour", means("start", 9, "D"), "means over 1 days"),
    ],
)
def test_a_baseline_that_does_not_suit_is_refused(fitted_on, anomalies, data, message):
    PCA(2, anomalies=anomalies).fit(fitted_on).to_zarr("model.zarr")
    with pytest.raises(ValueError, match=message):
        PCA.from_zarr("model.zarr").transform(data)


def test_the_ways_on_and_the_data_that_suits():
    daily = PCA(2, anomalies="dayofyear").fit(DAYS)
    converted = plain(360, "D", calendar="360_day").convert_calendar("standard", align_on="year")
    assert daily.transform(converted).shape == (360, 2)
    close(daily.transform(DAYS[::30]), daily.transform(DAYS)[::30])
    monthly = PCA(2, anomalies="month").fit(plain())
    assert monthly.transform(DAYS.resample(time="MS").mean()).shape == (36, 2)
    close(monthly.transform(plain()[::12]), monthly.transform(plain())[::12])
    of_days = PCA(2, anomalies="month").fit(DAYS)
    averaged = of_days.transform(DAYS).resample(time="MS").mean()
    close(of_days.transform(DAYS.resample(time="MS").mean()), averaged)


@pytest.mark.parametrize("anomalies", ["dayofyear", ("month", "day")])
def test_a_leap_day_takes_the_mean_of_the_day_before(anomalies):
    leap_year = plain(366, "D", "2024-01-01", seed=1)
    lacking = 365 if anomalies == "dayofyear" else 59
    days = np.arange(366) - (np.arange(366) >= lacking)
    means_of_days = values(1095).reshape(3, 365, 6).mean(axis=0)
    reference = Reference(less_means(DAYS, np.arange(1095) % 365), 2)
    model = PCA(2, anomalies=anomalies).fit(DAYS)
    close(model.transform(leap_year), reference.scores(leap_year - means_of_days[days]))
    model.set_params(base_period=("2021", "2023")).fit(xr.concat([DAYS, leap_year], "time"))
    close(model.to_dataset().climatology, means_of_days)


@pytest.mark.parametrize(
    "calendars", [("standard", "noleap"), ("360_day", "standard"), ("noleap", "julian")]
)
def test_months_are_months_in_any_calendar(calendars):
    own, other = (plain(calendar=calendar) for calendar in calendars)
    model = PCA(2, anomalies="month", detrend=True).fit(own)
    close(model.transform(other), model.transform(own))


def test_members_of_different_calendars_and_stamps():
    kinds = [("start", "standard"), ("end", "noleap"), ("middle", "360_day")]
    for seed, (at, calendar) in enumerate(kinds):
        saved(means(at, calendar=calendar, seed=seed), f"r{seed}.nc")
    pooled = less_means(np.vstack([values(48, seed) for seed in range(3)]), np.tile(MONTHS, 3))
    for files in ("r0.nc r1.nc r2.nc", "r1.nc r2.nc r0.nc"):
        found = fitted(f"{files} -k 2 --concat-dim member --anomalies month")
        close(found["explained_variance"], Reference(pooled, 2).variances)


def test_variables_of_different_stamps():
    saved(means("middle"), "a.nc")
    saved(means("end", seed=1).rename(ts="ps"), "b.nc")
    both = Reference(np.hstack([values(48), values(48, 1)])[MONTHS < 4], 2)
    close(
        fitted("a.nc b.nc -k 2 --var ts --var ps --months 1,2,3")["explained_variance"],
        both.variances,
    )
    saved(means("start", start="2000-02-01").rename(ts="q"), "c.nc")
    assert "not the same periods" in refusal("fit b.nc c.nc o.nc -k 2 --var ps --var q")


@pytest.mark.parametrize("form", ["dates.csv", "dates.parquet", "text.parquet"])
def test_dates_in_a_table(form):
    table, dates = pd.DataFrame(values(48), columns=list("abcdef")), plain().indexes["time"]
    table.insert(0, "date", dates.strftime("%Y-%m-%d") if "text" in form else dates.date)
    table.to_csv(form, index=False) if "csv" in form else table.to_parquet(form)
    days = (dates - dates[0]).days.to_numpy()
    anomalies = values(48) - np.vander(days, 2) @ np.polyfit(days, values(48), 1)
    run(f"fit {form} model.zarr -k 2 --keep date --detrend")
    run(f"transform model.zarr {form} scores.csv --keep date")
    expected = Reference(anomalies, 2).scores(anomalies)
    close(xr.open_zarr("model.zarr").scores, expected)
    close(pd.read_csv("scores.csv")[["pca0", "pca1"]], expected)


def test_an_end_of_a_period_need_not_be_in_the_calendar():
    data = plain(1080, "D", calendar="360_day")
    found = fitted(f"{saved(data, 'a.nc')} -k 2 --sel time=2001-01-01:2001-12-31")
    close(found["explained_variance"], Reference(data[360:720], 2).variances)
    model = PCA(2, base_period=("2000-01-31", pd.Timestamp("2000-12-31"))).fit(data)
    close(model.to_dataset().climatology[0], data[30:360].mean("time"))


def test_files_need_to_agree_only_within_the_selection():
    data = plain(60)
    saved(data[:40], "early.nc")
    saved(data[36:], "late.nc")
    found = fitted("early.nc late.nc -k 2 --sel time=2000:2002")
    close(found["explained_variance"], Reference(data[:36], 2).variances)
    assert "both hold the time 2003-01" in refusal("fit early.nc late.nc o.nc -k 2 --months 1")
    assert "selects nothing" in refusal("fit early.nc o.nc -k 2 --sel time=1900")
    other = plain(48, start="2001-01-01", seed=1)
    saved(other[:, :5], "other.nc")
    found = fitted("early.nc other.nc -k 2 --concat-dim member --sel time=2001:2002 --sel x=0:3")
    close(
        found["explained_variance"],
        Reference(np.vstack([data[12:36, :4], other[:24, :4]]), 2).variances,
    )


@pytest.mark.parametrize(
    ("period", "named"),
    [
        (("1961", "2001"), "2000 to 2001"),
        ((2002, 2030), "2002 to 2003"),
        (("2001-03", None), "2001-03 to 2003"),
    ],
)
def test_the_summary_names_only_the_years_that_the_data_has(period, named):
    model = PCA(2, anomalies="month", base_period=period).fit(means("end"))
    model.to_netcdf("model.nc")
    assert f"each month over {named}\n" in str(PCA.from_netcdf("model.nc"))


@pytest.mark.parametrize(
    ("calendar", "days"), [("standard", 366), ("noleap", 365), ("360_day", 360), ("julian", 366)]
)
def test_the_phase_is_the_share_of_its_own_year(calendar, days):
    data = means("end", days, "D", calendar=calendar)
    close(SampleAxis.of(data.ts, ["time"], data).dates.phase, (np.arange(days) + 0.5) / days)


def test_lags_and_serial_correlation_follow_the_dates_of_a_model_that_counts_from_0():
    dated = plain(60)
    counted = dated.assign_coords(date=dated.time.variable, time=np.arange(60) % 12)
    close(daskpca.lagged(counted, 2), daskpca.lagged(dated, 2))
    shuffled = counted[np.random.default_rng(0).permutation(60)]
    close(*(PCA(2).fit(data).north_test().n_effective for data in (shuffled, dated)))
