"""Bounds say which period a sample is, by every way in which data and scores travel."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close
from stamped import less_means, means, saved, values

import daskpca
from daskpca import MCA, PCA

VALUES = values(48)
MONTHS = np.arange(48) % 12 + 1
CLIMATOLOGY = VALUES.reshape(4, 12, 6).mean(axis=0)
ANOMALIES = less_means(VALUES, MONTHS)
CESM, CENTRED = means("end"), means("middle")


def climatology(data, **options):
    return (
        PCA(2, anomalies="month", **options)
        .fit(data)
        .to_dataset()
        .filter_by_attrs(long_name=lambda name: name and name.startswith("mean of each"))
        .to_dataarray()[0]
    )


def by_year(data):
    for year in range(4):
        saved(data.isel(time=slice(12 * year, 12 * year + 12)), f"{3 - year}.nc")
    return "*.nc"


def half_of_each():
    saved(means("end").isel(time=slice(24)), "old.nc")
    saved(means("middle").isel(time=slice(24, None)), "new.nc")
    return "*.nc"


def denoised_file(data):
    run(f"fit {saved(data, 'a.nc')} eof.nc -k 6")
    run("transform eof.nc a.nc denoised.nc --denoise")
    return daskpca.open("denoised.nc")


WAYS = {
    "a Dataset": lambda data: data,
    "bounds as coordinates": lambda data: data.set_coords("time_bnds").chunk(time=7),
    "bounds without the attribute": lambda data: data.assign_coords(time=data.time.values),
    "Dataset.where": lambda data: data.where(data.x >= 0),
    "written by the command": denoised_file,
    "written by xarray": lambda data: daskpca.open(
        saved(daskpca.open(saved(data, "a.nc")), "b.nc")
    ),
    "opened": lambda data: daskpca.open(saved(data, "a.nc")),
    "opened Zarr": lambda data: daskpca.open(saved(data, "a.zarr")),
    "opened years": lambda data: daskpca.open(by_year(data)),
    "after arithmetic": lambda data: (daskpca.open(by_year(data)) * 2 / 2).where(True)[::-1],
    "xarray's variable": lambda data: xr.open_dataset(saved(data, "a.nc")).ts + 0,
    "all coordinates decoded": lambda data: (
        xr.open_dataset(saved(data, "a.nc"), decode_coords="all").ts
    ),
    "xarray's many files": lambda data: xr.open_mfdataset(by_year(data), data_vars="minimal"),
    "lagged": lambda data: daskpca.lagged(data, 1).squeeze("lag"),
    "denoised": lambda data: PCA(6).fit(data).denoise(data),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("at", ["start", "end"])
def test_january_is_january(way, at):
    close(climatology(way(means(at))), CLIMATOLOGY)


def test_members_that_each_brought_their_bounds():
    both = xr.concat([CESM, CESM], "member", data_vars="all")
    close(climatology(both, sample_dims=("member", "time")), CLIMATOLOGY)


def test_stacked_samples_are_joined_and_their_input_is_left_alone():
    opened = [daskpca.open(saved(means(at), f"{at}.nc")) for at in ("end", "start")]
    x, y = (data.expand_dims(run=[0, 1]).stack(sample=["run", "time"]) for data in opened)
    model = MCA(2, anomalies="month", sample_dims="sample")
    close(*model.fit_transform(x, y))
    close(model.singular_values_, Reference(np.vstack([ANOMALIES] * 2), 2).variances)
    for data in (CESM, CESM.ts):
        PCA(1).fit_transform(data)
        daskpca.lagged(data, 2)
        assert (data.time.attrs, data.time.encoding) == ({"bounds": "time_bnds"}, {})


def test_files_that_are_stamped_in_different_ways():
    close(climatology(daskpca.open(half_of_each())), CLIMATOLOGY)
    saved(means("start", 2, start="2001-12-01"), "overlap.nc")
    with pytest.raises(ValueError, match="both hold the time"):
        daskpca.open("old.nc", "overlap.nc")
    saved(means("start", start="2010-01-01", bounds=False), "bare.nc")
    with pytest.raises(ValueError, match=r"bare\.nc has no bounds"):
        daskpca.open("old.nc", "bare.nc")


def test_the_base_period_and_the_trend_are_those_of_the_periods():
    options = {"anomalies": "month", "base_period": ("2001", "2002"), "detrend": True}
    anomalies = less_means(VALUES, MONTHS, np.isin(np.arange(48) // 12, [1, 2]))
    days = CENTRED.indexes["time"].asi8 / 86_400e6
    line = np.vander(days, 2) @ np.polyfit(days, anomalies, 1)
    model = PCA(2, **options).fit(CESM)
    close(model.explained_variance_, Reference(anomalies - line, 2).variances)
    close(model.transform(CENTRED), model.transform(CESM))


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ("--months 12,1,2", np.isin(MONTHS, [12, 1, 2])),
        ("--sel time=2001:2002", slice(12, 36)),
        ("--sel time=2001-01-01:2001-12-31 --months 1,2,3,12", [12, 13, 14, 23]),
    ],
)
@pytest.mark.parametrize("files", [1, 4])
def test_selections(options, rows, files):
    saved(CESM, "0.nc") if files == 1 else by_year(CESM)
    found = fitted(f"{' '.join(f'{i}.nc' for i in range(files))} -k 2 {options}")
    close(found["explained_variance"], Reference(VALUES[rows], 2).variances)
    assert list(xr.open_zarr("out.zarr").time.values) == list(CESM.time.values[rows])


@pytest.mark.parametrize(
    "other",
    [CENTRED, means("start"), means("start", bounds=False), means("middle", calendar="360_day")],
    ids=["middle", "start", "no bounds", "360 days"],
)
def test_the_mca_of_a_field_with_itself(other):
    model = MCA(2, anomalies="month")
    x, y = model.fit_transform(CESM, other)
    close(model.singular_values_, Reference(ANOMALIES, 2).variances)
    close(x, y)
    assert list(x.time.values) == list(CESM.time.values)


def test_the_same_stamps_are_other_months_if_the_bounds_say_so():
    later = means("start", start="2000-02-01")
    x, y = MCA(1).fit_transform(*(daskpca.open(saved(d, f"{id(d)}.zarr")) for d in (CESM, later)))
    assert (str(x.time.values[0])[:7], str(y.time.values[0])[:7]) == ("2000-03", "2000-02")


@pytest.mark.parametrize("result", ["eof.nc", "eof.zarr"])
def test_stored_scores_keep_their_periods(result):
    saved(CESM, "cesm.nc")
    saved(means("middle", 60, start="1999-01-01", seed=1), "rain.nc")
    run(f"fit cesm.nc {result} -k 2 --anomalies month")
    run(f"map {result} rain.nc maps.nc")
    scores = xr.open_dataset(result).scores
    rain = less_means(values(60, 1)[12:], MONTHS)
    close(xr.load_dataset("maps.nc").correlation, np.corrcoef(scores.T, rain.T)[:2, 2:])
    model = PCA.from_netcdf(result) if result.endswith("nc") else PCA.from_zarr(result)
    expected = Reference(ANOMALIES, 2).denoised(ANOMALIES) + VALUES - ANOMALIES
    close(model.inverse_transform(scores), expected)
    close(model.inverse_transform(scores[7]), expected[7])
    close(model.transform(daskpca.open("cesm.nc")[7]), scores[7])


def test_a_model_takes_data_of_any_stamps():
    model = pickle.loads(pickle.dumps(PCA(2, anomalies="month").fit(CESM)))
    for data in (CESM, CENTRED, means("start", bounds=False)):
        close(model.transform(data), Reference(ANOMALIES, 2).scores(ANOMALIES))


def test_what_is_made_from_a_field_is_joined_to_it():
    index = CESM.ts.mean("x")
    expected = np.corrcoef(index, VALUES.T)[0, 1:]
    for series in (index, index.to_series()):
        close(PCA(1).fit(CESM).correlation(CESM, series).ts, expected)
    weights = 1.0 + np.arange(48) % 5
    right = PCA(2).fit(VALUES[5:], sample_weight=weights[5:]).explained_variance_
    for time in (CESM.time.values, CENTRED.time.values):
        given = pd.Series(weights, xr.CFTimeIndex(time, name="time"))
        later = CESM.isel(time=slice(5, None))
        close(PCA(2).fit(later, sample_weight=given).explained_variance_, right)


def test_a_series_that_may_or_may_not_be_stamped_as_the_field_is_refused():
    with pytest.raises(ValueError, match="joined in two ways"):
        PCA(1).fit(CESM).correlation(CESM, CESM.ts.mean("x").to_series()[12:])


LOST = {
    "taken from its Dataset": lambda: CESM.ts,
    "from Zarr": lambda: xr.open_zarr(saved(CESM, "a.zarr"), consolidated=False).ts[11:],
    "saved alone": lambda: daskpca.open(saved(CESM.drop_vars("time_bnds"), "a.nc"))[11:],
    "in another calendar": lambda: (
        xr.open_dataset(saved(CESM, "a.nc")).ts[11:].convert_calendar("standard")
    ),
    "coordinates dropped": lambda: daskpca.open(saved(CESM, "a.nc"))[11:].reset_coords(drop=True),
    "scores": lambda: PCA(3).fit_transform(CESM.ts)[11:].rename(component="x"),
    "shifted": lambda: (data := daskpca.open(saved(CESM, "a.nc"))).assign_coords(
        time=data.indexes["time"].shift(3, "MS")
    ),
}


@pytest.mark.parametrize("lost", LOST.values(), ids=LOST)
def test_stamps_that_lost_their_bounds_are_refused_where_it_matters(lost):
    data = lost()
    close(PCA(2).fit(data).explained_variance_, Reference(data, 2).variances)
    for call in (lambda: climatology(data), lambda: MCA(1).fit(data, CENTRED)):
        with pytest.raises(ValueError, match=r"two ways: .* may open .* or close") as error:
            call()
    cured = {"data": data.copy()}
    exec(str(error.value).rpartition("say so with: ")[2], cured)
    close(climatology(cured["data"]), data.groupby("time.month").mean())


def test_the_command_refuses_a_file_that_lost_its_bounds():
    saved(CESM.drop_vars("time_bnds"), "cesm.nc")
    assert "two ways" in refusal("fit cesm.nc out.nc -k 2 --months 1")
    saved(means("start").drop_vars("time_bnds"), "starts.nc")
    expected = Reference(ANOMALIES[np.isin(MONTHS, [2, 3, 4])], 2).variances
    close(fitted("starts.nc -k 2 --months 2,3,4 --anomalies month")["explained_variance"], expected)


def test_what_resample_has_made_is_stamped_at_its_starts():
    days = means("middle", 1461, "D", calendar="standard")
    monthly = days.ts.resample(time="MS").mean()
    for data in (monthly, days.resample(time="MS").mean()):
        close(climatology(data), monthly.groupby("time.month").mean())


def test_days_that_were_moved_from_noon_to_midnight_are_those_days():
    data = xr.open_dataset(saved(means("middle", 730, "D"), "a.nc")).ts
    data["time"] = data.time.dt.floor("D").assign_attrs(data.time.attrs)
    close(climatology(data), data.groupby("time.month").mean())


def test_values_of_single_moments_are_at_their_stamps():
    snapshots = CESM.assign(ts=CESM.ts.assign_attrs(cell_methods="time: point"))
    for data in (snapshots, daskpca.open(saved(snapshots, "a.nc"))):
        close(climatology(data), np.roll(CLIMATOLOGY, 1, axis=0))


@pytest.mark.parametrize(
    ("freq", "n", "options"),
    [
        ("D", 730, {"anomalies": "month"}),
        ("D", 730, {"anomalies": "dayofyear"}),
        ("6h", 240, {"anomalies": ("month", "hour")}),
        ("YS", 30, {"base_period": ("2000", "2009")}),
        ("QS-DEC", 40, {"anomalies": "season"}),
    ],
)
def test_other_means_that_are_stamped_at_their_ends(freq, n, options):
    at_starts = means("start", n, freq, bounds=False).ts
    if "anomalies" in options:
        parts = [getattr(at_starts.time.dt, name) for name in np.ravel(options["anomalies"])]
        groups = pd.MultiIndex.from_arrays([part.values for part in parts]).factorize(sort=True)[0]
        expected = at_starts.groupby(xr.DataArray(groups, dims="time")).mean()
    else:
        expected = at_starts[:10].mean("time").expand_dims("group")
    at_ends = means("end", n, freq)
    for data in (at_ends.rename(ts="a"), xr.open_dataset(saved(at_ends, "a.nc")).ts):
        result = PCA(2, **options).fit(data).to_dataset()
        close(result.get("climatology", result.get("a_climatology")), expected)
    for other in (means("middle", n, freq), means("start", n, freq)):
        close(MCA(1).fit(at_ends, other).singular_values_, Reference(at_starts, 1).variances)


def test_a_first_day_of_no_length_closes_the_year_before():
    data = means("end", 60, "D", start="1999-12-31")
    data["time_bnds"][0, 0] = data["time_bnds"][0, 1]
    assert MCA(1).fit(data, means("middle", 60, "D", start="1999-12-31")).n_samples_ == 60


@pytest.mark.parametrize("at", ["start", "middle", "end"])
def test_a_climatology(at):
    data = means(at, 12, start="1985-01-01")
    data["time_bnds"][:, 0] = means("start", 12, start="1971-01-01").time.values
    data["time_bnds"][:, 1] = means("end", 12, start="2000-01-01").time.values
    data["time"].attrs = {"climatology": "time_bnds"}
    found = fitted(f"{saved(data, 'a.nc')} -k 2 --months 1,2,3,4")
    close(found["explained_variance"], Reference(VALUES[:4], 2).variances)


def test_only_stamps_that_mislead_gain_coordinates():
    for at, more in (("middle", set()), ("start", set()), ("end", {"period_start", "period_end"})):
        data = daskpca.open(saved(means(at), f"{at}.nc"))
        assert set(PCA(1).fit_transform(data).coords) == {"time", "component", *more}
    run("fit end.nc eof.nc -k 1")
    run("transform eof.nc end.nc scores.csv")
    assert "2000-01-01" in Path("scores.csv").read_text().splitlines()[1]
