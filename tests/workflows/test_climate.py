"""Whole analyses by the command: from raw files to patterns, indices and maps."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from eofs.examples import example_data_path
from eofs.standard import Eof
from labelled import Reference, close, coslat, curvilinear, field

import daskpca
from daskpca import PCA

OSTIA = Path(iris_sample_data.path, "ostia_monthly.nc")
HEIGHTS = example_data_path("hgt_djf.nc")
GLOBE = field(48, lat=np.arange(75.0, -76, -30), lon=np.arange(0.0, 360, 45))


def variances(line):
    return fitted(f"{line} -k 2")["explained_variance"]


def test_the_nao_in_metres_per_standard_deviation():
    printed = run(
        f"fit {HEIGHTS} nao.nc -k 1 --weights coslat --negative-at 1:lat=65,lon=-20"
    ).stdout
    assert "40.7%" in printed and "seasonal" not in printed
    z = xr.load_dataset(HEIGHTS, decode_times=False)["z"].squeeze().astype(float)
    weights = coslat(z.latitude.astype(float)).to_numpy()[:, None]
    expected = z[0].copy(data=Eof(z.to_numpy(), weights).eofsAsCovariance(neofs=1)[0])
    expected = expected * -np.sign(expected.sel(latitude=65, longitude=-20))
    result = xr.load_dataset("nao.nc")
    close(result["patterns"][0].drop_sel(latitude=90), expected.drop_sel(latitude=90), 1e-6)
    close(
        xr.cov(z.drop_vars("time"), result["scores"][:, 0].drop_vars("time"), "time")
        / result["scores"].std(ddof=1),
        expected,
        1e-5,
    )
    close(PCA.from_netcdf("nao.nc").patterns().squeeze(), result["patterns"][0])


def test_el_nino_from_raw_sea_temperatures():
    found = fitted(f"{OSTIA} -k 3 --weights coslat --anomalies month")
    close(found["explained_variance_ratio"], [0.65881822, 0.13936560, 0.04592110], 1e-6)
    assert "seasonal" not in run("info out.zarr").stdout


@pytest.mark.parametrize(
    ("freq", "calendar"), [("MS", "standard"), ("D", "360_day"), ("D", "standard")]
)
@pytest.mark.parametrize("amplitude", [0, 30])
def test_the_summary_tells_of_a_seasonal_cycle(freq, calendar, amplitude):
    time = xr.date_range("2000-01-01", "2004-12-01", freq=freq, calendar=calendar)
    data = field(60)[np.arange(len(time)) * 60 // len(time)].assign_coords(time=time)
    (data + amplitude * np.cos(data.time.dt.month * np.pi / 6)).rename("t").to_netcdf("raw.nc")
    run("fit raw.nc eof.nc -k 2")
    assert ('anomalies="month"' in run("info eof.nc").stdout) == bool(amplitude)


SELECTIONS = {
    "--sel lat=-20:50": GLOBE.sel(lat=slice(50, -20)),
    "--sel latitude=50:-20 --sel lon=90:200": GLOBE.sel(lat=slice(50, -20), lon=slice(90, 200)),
    "--sel lon=-90:45": GLOBE.sel(lon=[270, 315, 0, 45]).assign_coords(lon=[-90.0, -45, 0, 45]),
    "--sel lon=270:45": GLOBE.sel(lon=[270, 315, 0, 45]).assign_coords(lon=[270.0, 315, 360, 405]),
    "--sel lon=135:-135": GLOBE.sel(lon=[135, 180, 225]),
    "--sel lon=-180:180": GLOBE,
    "--sel lat=45 --sel time=2001:2002-06": GLOBE.sel(lat=45, time=slice("2001", "2002-06")),
    "--sel time=2002: --sel lat=:0": GLOBE[24:, 3:],
    "--months 12,1,2": GLOBE[GLOBE.time.dt.season == "DJF"],
}


@pytest.mark.parametrize(("options", "expected"), SELECTIONS.items(), ids=SELECTIONS)
def test_selections(options, expected):
    GLOBE.to_netcdf("globe.nc")
    close(variances(f"globe.nc {options}"), Reference(expected, 2).variances)
    stored = xr.open_zarr("out.zarr")
    close(stored.lon, expected.lon)
    run("transform out.zarr globe.nc scores.nc")  # the model knows its region
    close(xr.load_dataset("scores.nc").scores.sel(time=expected.time), stored.scores)


def test_a_region_of_a_grid_from_minus_180():
    GLOBE.assign_coords(lon=(GLOBE.lon + 180) % 360 - 180).sortby("lon").to_netcdf("globe.nc")
    close(
        variances("globe.nc --sel lon=120:290"),
        Reference(GLOBE.sel(lon=slice(120, 290)), 2).variances,
    )
    assert xr.open_zarr("out.zarr").lon.values.tolist() == [135, 180, 225, 270]


def test_a_region_of_a_curvilinear_grid_and_a_level():
    grid = curvilinear()
    xr.concat([grid**2, grid], pd.Index([850, 500], name="level")).to_netcdf("ocean.nc")
    inside = (grid.nav_lat >= 17) & (grid.nav_lat <= 50) & (grid.nav_lon <= 170)
    expected = Reference(grid.where(inside), 2)
    close(variances("ocean.nc --sel lat=17:50 --sel lon=0:170 --sel level=500"), expected.variances)
    run("transform out.zarr ocean.nc scores.zarr")
    close(xr.open_zarr("scores.zarr").scores, expected.scores(grid))


@pytest.mark.parametrize(
    ("options", "message", "status"),
    [
        ("--sel lat=80:90", "--sel lat=80:90 selects nothing: 'lat' has -75.0, -45.0", 1),
        ("--sel depth=5", "no coordinate 'depth'", 1),
        ("--sel lat", "as in lat=-30:30", 2),
        ("--months DJF", "such as 12,1,2", 2),
        ("--weights size", "no variable 'size'", 1),
        ("--negative-at 3:lat=0,lon=0", "no component 3", 1),
        ("--sel lon=0:90 --sel lat=0:90 --negative-at 1:lat=-65,lon=200", "no data near", 1),
        ("--negative-at lat=65", "such as 1:lat=65,lon=-20", 2),
    ],
)
def test_refusals(options, message, status):
    GLOBE.to_netcdf("globe.nc")
    assert message in refusal(f"fit globe.nc out.nc -k 2 {options}", status=status)


def test_weights_from_a_variable():
    factor = (1 + GLOBE[0].fillna(1).drop_vars("time") ** 2).drop_attrs(deep=False)
    xr.Dataset({"sst": GLOBE, "w": factor}).to_netcdf("globe.nc")
    factor.rename("size").assign_attrs(units="m2")[::-1].to_netcdf("grid.nc")
    region, part = GLOBE[:, :3], factor[:3]
    close(variances("globe.nc --sel lat=0:90 --weights w"), Reference(region, 2, part).variances)
    by_area = Reference(region, 2, np.sqrt(part / part.mean())).variances
    close(variances("globe.nc --sel lat=0:90 --weights grid.nc:size"), by_area)
    assert "is the input" in refusal("fit globe.nc grid.nc -k 2 --weights grid.nc:size")


@pytest.mark.parametrize(
    ("label", "parts", "members"),
    [
        (lambda data, i: data, 1, ["r0", "r1", "r2"]),
        (lambda data, i: data, 2, ["r0", "r1", "r2"]),
        (lambda data, i: data.assign_coords(member=10 + i), 2, [10, 11, 12]),
        (
            lambda data, i: data.assign_attrs(variant_label=f"r{i}i1p1"),
            2,
            ["r0i1p1", "r1i1p1", "r2i1p1"],
        ),
    ],
)
def test_ensemble_files(label, parts, members):
    runs, files = [field(24, seed) for seed in range(3)], []
    for i, data in enumerate(runs):
        for j, steps in enumerate(np.split(np.arange(24), parts)):
            files.append(f"r{i}-{j}.nc")
            label(data[steps].to_dataset(), i).to_netcdf(files[-1])
    sources, expected = " ".join(files), Reference(np.concatenate(runs), 2)
    assert "--concat-dim member" in refusal(f"fit {sources} out.nc -k 2")
    close(variances(f"{sources} --concat-dim member"), expected.variances)
    run(f"transform out.zarr {sources} scores.csv --concat-dim member")
    table = pd.read_csv("scores.csv")
    assert (
        list(table) == ["member", "time", "pca0", "pca1"] and list(table.member.unique()) == members
    )
    close(table[["pca0", "pca1"]], expected.scores(np.concatenate(runs)))


@pytest.mark.parametrize("result", ["eof.nc", "eof.zarr"])
def test_a_map_of_another_field(result):
    rain = field(60, 3, "rain", "mm")
    GLOBE.assign_coords(depth=5).to_netcdf("globe.nc")
    rain.to_netcdf("rain.nc")
    run(f"fit globe.nc {result} -k 2 --anomalies month --whiten")
    run(f"map {result} rain.nc maps.nc --sel lat=0:90")
    maps, scores = xr.load_dataset("maps.nc"), xr.open_dataset(result)["scores"]
    months = rain[:48, 2:].groupby("time.month")
    close(maps["regression"], xr.cov(scores, months - months.mean(), "time"))
    close(maps["correlation"], xr.corr(scores, months - months.mean(), "time"))
    close(maps["p_value"], PCA(1, anomalies="month").fit(GLOBE).significance(rain[:, 2:], scores))
    assert maps["regression"].units == "mm" and "depth" not in maps
    run("fit globe.nc bare.nc -k 2 --no-scores")
    assert "holds no scores" in refusal("map bare.nc rain.nc other.nc")


def test_gaps_are_dropped_or_filled():
    cloudy = GLOBE.copy()
    cloudy[5, 0, 0] = np.nan
    cloudy.to_netcdf("cloudy.nc")
    assert "--missing drop to leave out" in refusal("fit cloudy.nc out.nc -k 2")
    close(
        variances("cloudy.nc --missing drop"),
        Reference(cloudy.where(cloudy.count("time") == 48), 2).variances,
    )
    run("fit cloudy.nc filler.nc -k 12 --missing impute")
    run("transform filler.nc cloudy.nc filled.nc --fill")
    close(xr.load_dataarray("filled.nc"), GLOBE, 0.03)


def test_areas_from_a_file_of_their_own_survive_arithmetic():
    sizes = (1 + GLOBE[0].fillna(1).drop_vars("time") ** 2).rename("areacella")
    GLOBE.assign_attrs(cell_measures="area: areacella").to_netcdf("tas.nc")
    sizes[::-1].to_netcdf("fx.nc")
    expected = Reference(GLOBE, 2, np.sqrt(sizes / sizes.mean())).variances
    close(variances("tas.nc fx.nc --weights area"), expected)
    changed = daskpca.open("tas.nc", "fx.nc").astype(float).rename(lat="y").stack(cell=["y", "lon"])
    close(PCA(2, weights="area").fit(changed).explained_variance_, expected)


def test_early_and_late_years_keep_their_dates():
    for start in ("0850", "2262"):
        data = GLOBE.assign_coords(
            time=xr.date_range(start, periods=48, freq="MS", calendar="noleap")
        )
        data.to_netcdf("run.nc")
        run(
            f"fit run.nc {start}.nc -k 2 --sel time={int(start) + 1}: "
            f"--base-period :{int(start) + 2} --anomalies month"
        )
        stored = xr.load_dataset(
            f"{start}.nc", decode_times=xr.coders.CFDatetimeCoder(use_cftime=True)
        )
        assert stored.indexes["time"].equals(data.indexes["time"][12:])


def test_anomalies_of_a_table_of_stations():
    table = GLOBE[:, 0].to_pandas().rename(columns=str)
    table.to_parquet("stations.parquet")
    expected = Reference(table - table.groupby(table.index.month).transform("mean"), 2)
    close(variances("stations.parquet --anomalies month"), expected.variances)
    close(xr.open_zarr("out.zarr").scores.var("time", ddof=1), expected.variances)
