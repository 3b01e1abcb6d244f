"""The manual's way from a public archive to a figure, against a small replica on loopback."""

import json
import re
import shlex
from pathlib import Path

import fsspec
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from commands import in_an_empty_folder, run  # noqa: F401
from labelled import Reference, close, correlated, coslat

from daskpca import PCA

PAGE = (Path(__file__).parents[3] / "docs/buckets.md").read_text(encoding="utf-8")
NAME = "mean_sea_level_pressure"


def block(language):
    return re.search(rf"^```{language}\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)[1]


def replica():
    """As ARCO-ERA5 has it, but on a coarse grid, and with only the steps that the page uses."""
    path = re.search(r"gs://([^\"]+)", block("py"))[1]
    times = pd.date_range("2015-12-01 12:00", "2020-03-01", freq="5D")
    coords = {
        "time": times,
        "latitude": ("latitude", np.arange(90.0, -91, -15), {"units": "degrees_north"}),
        "longitude": ("longitude", np.arange(0.0, 360, 20), {"units": "degrees_east"}),
    }
    values = 1e5 + 100 * correlated(len(times), 13 * 18).reshape(-1, 13, 18)
    field = xr.DataArray(values, coords, tuple(coords), NAME, {"units": "Pa"})
    both = xr.Dataset({NAME: field, "surface_pressure": field}).chunk(time=1)
    both.to_zarr(path, zarr_format=2, compute=False)
    is_winter = times.month.isin([12, 1, 2])
    zarr.open_array(f"{path}/{NAME}").oindex[is_winter] = values[is_winter]
    return field[is_winter, 1:5][..., [14, 15, 16, 17, 0, 1, 2]]


def test_the_code_and_the_commands_run(server, monkeypatch, request):
    winters = replica()
    options = {"endpoint_url": server.url, "project": "none"}
    monkeypatch.setitem(fsspec.config.conf, "gs", options)
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))

    namespace = {}
    exec(block("py"), namespace)
    months = winters.groupby("time.month")
    weights = coslat(winters.latitude).broadcast_like(winters[0]).to_numpy()
    expected = Reference(months - months.mean(), 3, weights).spectrum
    close(namespace["model"].explained_variance_ratio_, expected[:3] / expected.sum())
    assert len(server.gets(rf"{NAME}/\d")) == len(winters)
    Path("nao.png").unlink()

    export, *commands = map(shlex.split, block("sh").replace("\\\n", "").splitlines())
    name, _, value = export[1].partition("=")
    assert json.loads(value) == {"token": "anon"}
    monkeypatch.setenv(name, value)
    for command in commands:
        run("", *command[1:])
    assert PCA.from_netcdf("nao.nc").n_samples_ == len(winters.sel(time="2020-01"))
    assert Path("nao.png").exists()
