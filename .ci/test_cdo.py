"""CDO reads what daskpca writes, without a warning. This needs the cdo program on PATH."""

import re
import subprocess
from pathlib import Path

import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from eofs.examples import example_data_path

from daskpca import CCA, MCA, PCA, lagged
from daskpca.cli import main

DATA = Path(iris_sample_data.path)
SOURCES = {
    "sea temperatures": ([DATA / "ostia_monthly.nc"], "--anomalies month", "lonlat", "2006-04-16"),
    "one level": ([example_data_path("hgt_djf.nc")], "", "lonlat", "1948-01-15"),
    "360 days": ([DATA / "E1_north_america.nc"], "--detrend", "lonlat", "1860-06-01"),
    "curvilinear": (sorted(DATA.glob("NEMO/*.nc")), "--var tos", "curvilinear", None),
    "ensemble": (
        [DATA / "E1_north_america.nc", DATA / "A1B_north_america.nc"],
        "--concat-dim member",
        "lonlat",
        "1860-06-01",
    ),
}


def output(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert command[0] != "cdo" or "warning" not in done.stderr.lower(), done.stderr
    return done.stdout


@pytest.mark.parametrize(("sources", "options", "grid", "date"), SOURCES.values(), ids=SOURCES)
def test_cdo_lists_the_patterns_the_scores_and_the_dates(sources, options, grid, date, tmp_path):
    result = tmp_path / "eof.nc"
    output("daskpca", "fit", *sources, result, "-k", 2, *options.split())
    listed = output("cdo", "sinfon", result)
    assert {"patterns", "scores", "explained_variance_ratio"} <= set(re.findall(r"\w+", listed))
    assert grid in listed and (date is None or date in listed)
    largest = output("cdo", "-s", "outputf,%.10g", "-fldmax", "-selname,patterns", result)
    patterns = xr.load_dataset(result, decode_times=False)["patterns"]
    expected = patterns.max(patterns.dims[1:])
    np.testing.assert_allclose(np.array(largest.split(), float), expected, 1e-6)


def field(name="sst", start="2000-01", **sizes):
    """Monthly maps, with any more dimensions between the time and the map."""
    sizes = {"time": 36, **sizes, "lat": 4, "lon": 5}
    values = np.random.default_rng(0).normal(size=list(sizes.values()))
    coords = {dim: 10.0 * np.arange(1, size + 1) for dim, size in sizes.items()}
    coords["time"] = xr.date_range(start, periods=36, freq="MS")
    return xr.DataArray(values, coords, list(sizes), name, {"units": "K"})


def stations():
    coords = {
        "station": list("abcd"),
        "lat": ("station", [1.0, 2, 3, 4]),
        "lon": ("station", [5.0, 6, 7, 8]),
        "town": ("station", list("wxyz")),
        "height": ("station", [1, 2, 3, 4]),
    }
    return field()[:, :, 0].drop_vars(["lat", "lon"]).rename(lat="station").assign_coords(coords)


def curvilinear(**sizes):
    bare = field(**sizes).rename(lat="y", lon="x")
    latitude, longitude = xr.broadcast(bare.y + bare.x / 10, bare.x + bare.y / 10)
    coords = {"lat": latitude.variable, "lon": longitude.variable}
    return bare.assign_coords(coords).drop_vars(["y", "x"])


def table(index):
    return pd.DataFrame(field().values[:, 0], index, list("abcde"))


LEADS = np.array([1, 2, 3], "timedelta64[D]")
FORECAST = field(step=3).assign_coords(step=LEADS)
FITS = {
    "anomalies": (field(), {"anomalies": "season", "detrend": True}),
    "levels": (field(level=3), {"anomalies": "month"}),
    "members as samples": (field(member=2), {"sample_dims": ("member", "time")}),
    "members and levels": (field(member=2, level=3), {"sample_dims": "time"}),
    "forecast": (
        FORECAST.assign_coords(valid_time=FORECAST.time + FORECAST.step),
        {"sample_dims": ("time", "step")},
    ),
    "maps as samples": (field(), {"sample_dims": ("lat", "lon")}),
    "bands": (field(band=3), {"sample_dims": ("time", "lat", "lon")}),
    "no time": (field().rename(time="run").drop_vars("run"), {"sample_dims": "run"}),
    "two variables": (xr.Dataset({"u": field(), "v": field(level=2)}), {}),
    "stations": (stations(), {}),
    "stacked": (field().stack(cell=["lat", "lon"]), {}),
    "curvilinear levels": (curvilinear(depth=2), {}),
    "zonal means": (field(level=3).mean("lon"), {}),
    "scalars": (field().assign_coords(run="a", start=np.datetime64("2000-01-01"), z=2.0), {}),
    "360 days": (field().convert_calendar("360_day", align_on="date"), {}),
    "lags": (lagged(field(), 3), {}),
    "matrix": (field().values[:, 0], {}),
    "table of dates": (table(field().indexes["time"]), {}),
    "table of names": (table([f"row {i}" for i in range(36)]), {}),
    "one component": (field(), {"n_components": 1}),
}


@pytest.mark.parametrize(("data", "options"), FITS.values(), ids=FITS)
@pytest.mark.parametrize("with_scores", [True, False])
def test_any_result_is_listed_in_silence(data, options, with_scores, tmp_path):
    model = PCA(**{"n_components": 2} | options).fit(data)
    model.to_netcdf(tmp_path / "eof.nc", data if with_scores else None)
    listed = set(re.findall(r"\w+", output("cdo", "sinfon", tmp_path / "eof.nc")))
    assert "explained_variance_ratio" in listed
    assert not any(name.startswith(("model_", "summary_")) for name in listed)


def test_stations_are_an_unstructured_grid(tmp_path):
    PCA(2).fit(stations()).to_netcdf(tmp_path / "eof.nc")
    listed = set(re.findall(r"\w+", output("cdo", "sinfon", tmp_path / "eof.nc")))
    assert {"patterns", "unstructured"} <= listed


@pytest.mark.parametrize("kind", [MCA, CCA])
@pytest.mark.parametrize("other", [field("z"), curvilinear(), field("z", "2001-01")[:, :2]])
def test_two_fields(kind, other, tmp_path):
    fields = field(), other.shift(time=1).fillna(0)
    options = {"n_pca": 3} if kind is CCA else {}
    kind(2, **options).fit(*fields).to_netcdf(tmp_path / "pair.nc", *fields)
    listed = set(re.findall(r"\w+", output("cdo", "sinfon", tmp_path / "pair.nc")))
    assert {"x_patterns", "y_patterns", "x_scores", "y_scores"} <= listed


@pytest.mark.parametrize("data", [field(), field(level=3), stations(), curvilinear()])
def test_what_the_commands_make_of_zarr_2(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.assign_coords(day=data.time.dt.day).to_zarr("x.zarr", zarr_format=2)
    lines = {
        "fit x.zarr eof.nc -k 2": "eof.nc",
        "transform eof.nc x.zarr scores.nc": "scores.nc",
        "transform eof.nc x.zarr smooth.nc --denoise": "smooth.nc",
        "map eof.nc x.zarr maps.nc": "maps.nc",
    }
    for line, path in lines.items():
        done = CliRunner().invoke(main, line.split())
        assert (done.exit_code, done.stderr) == (0, "")
        output("cdo", "sinfon", path)
