"""The command loads the numerical libraries only when it has work for them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from labelled import correlated

from daskpca import PCA
from daskpca.cli import fit_options, main
from daskpca.solvers.registry import CROSS_SOLVERS, SOLVERS

HEAVY = {"numpy", "pandas", "scipy", "xarray", "dask", "sklearn", "zarr"}
MODULE = ["-m", "daskpca"]
SCRIPT = [str(Path(sys.executable).with_name("daskpca"))]


def started(*arguments):
    """The exit status of Python with these arguments, and the packages that it imported."""
    command = [sys.executable, "-X", "importtime", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    modules = (line.rpartition("|")[2].strip() for line in result.stderr.splitlines())
    return result.returncode, {module.partition(".")[0] for module in modules}


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([*MODULE, "--help"], 0),
        ([*MODULE, "fit", "a", "b", "-k", "none"], 2),
        ([*SCRIPT, "--version"], 0),
        ([*SCRIPT, "fit", "--unknown"], 2),
        *(([*SCRIPT, name, "--help"], 0) for name in main.commands),
    ],
)
def test_help_and_wrong_options_import_nothing_heavy(arguments, status):
    returned, imported = started(*arguments)
    assert (returned, imported & {"click", *HEAVY}) == (status, {"click"})


def test_a_command_imports_what_it_needs(tmp_path):
    np.save(tmp_path / "x.npy", correlated(9, 3))
    assert started(*MODULE, "fit", tmp_path / "x.npy", tmp_path / "pca.zarr", "-k", 2)[0] == 0
    assert PCA.from_zarr(tmp_path / "pca.zarr").n_components_ == 2


def test_importing_the_package_registers_the_accessor():
    assert started("-c", "import daskpca, xarray; xarray.DataArray.pca")[0] == 0


def test_the_options_agree_with_the_estimators():
    assert tuple(SOLVERS) == fit_options.SOLVERS
    assert tuple(CROSS_SOLVERS) == fit_options.CROSS_SOLVERS
    assert PCA().tol == fit_options.TOL
