"""Install daskpca as a user would, with no extras, and run it away from the checkout."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from uv import find_uv_bin

CHECKOUT = Path(__file__).resolve().parents[1]
SAMPLES = np.random.default_rng(0).normal(280, [5, 4, 3, 2, 1], size=(200, 5))


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def wheel(folder):
    """Built by way of the source distribution, which is thereby checked too."""
    uv("build", "--python", sys.executable, "--out-dir", folder, CHECKOUT)
    (built,) = folder.glob("*.whl")
    return built


def git_url(_folder):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def environment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    uv("venv", "--python", sys.executable, folder / "venv")
    uv("pip", "install", "--python", folder / "venv", request.param(folder))
    return folder / "venv"


@pytest.fixture
def daskpca(environment, tmp_path, monkeypatch):
    """Runs the installed command in a folder that holds the samples in several formats."""
    monkeypatch.chdir(tmp_path)
    np.save("samples.npy", SAMPLES)
    pd.DataFrame(SAMPLES, columns=list("abcde")).to_parquet("samples.parquet")
    dataset = xr.Dataset({"temperature": (("time", "station"), SAMPLES)})
    dataset.to_netcdf("samples.nc")
    dataset.to_zarr("samples.zarr", zarr_format=2)

    def run(*arguments):
        command = [environment / "bin/daskpca", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def assert_asks_for(extra, outcome):
    assert outcome.returncode != 0
    assert f'pip install ".[{extra}]"' in outcome.stderr
    assert "Traceback" not in outcome.stderr


@pytest.mark.parametrize("source", ["samples.zarr", "samples.npy"])
def test_fit_needs_only_the_core_dependencies(daskpca, source):
    outcome = daskpca("fit", source, "result.zarr", "-k", "3")
    assert outcome.returncode == 0, outcome.stderr
    expected = np.linalg.eigvalsh(np.cov(SAMPLES.T))[::-1][:3]
    np.testing.assert_allclose(xr.open_zarr("result.zarr").explained_variance, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("source", "extra"), [("samples.nc", "netcdf"), ("samples.parquet", "parquet")]
)
def test_a_format_asks_for_its_extra(daskpca, source, extra):
    assert_asks_for(extra, daskpca("fit", source, "result.zarr", "-k", "3"))


def test_a_plot_asks_for_its_extra(daskpca):
    daskpca("fit", "samples.zarr", "result.zarr", "-k", "3").check_returncode()
    assert_asks_for("plot", daskpca("plot", "result.zarr", "summary.png"))


def test_the_package_is_marked_as_typed(environment):
    assert list(environment.glob("lib/*/site-packages/daskpca/py.typed"))
