"""The command from end to end: results, output and refusals."""

import json
import runpy
import shutil
import signal
import socket
import sys
from pathlib import Path

import distributed
import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from commands import files, refusal, run
from numpy.testing import assert_allclose

from daskpca import PCA
from daskpca.cli import main
from daskpca.store.formats.zarr import store_writer

SAMPLES = Path(iris_sample_data.path)
X = np.random.default_rng(0).normal(size=(60, 5)) * [5, 4, 3, 2, 1] + 100


def reference(matrix, k):
    """The variances and the rank-k reconstruction, by a float64 SVD."""
    mean = matrix.mean(axis=0)
    u, s, vt = np.linalg.svd(matrix - mean, full_matrices=False)
    return s[:k] ** 2 / (len(matrix) - 1), u[:, :k] * s[:k] @ vt[:k] + mean


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    np.save(folder / "x.npy", X)
    np.save(folder / "gap.npy", np.where(X[7, 2] == X, np.nan, X))
    zarr.create_array(folder / "x.zarr", data=X, chunks=(20, 5))
    pd.DataFrame(X, columns=list("abcde")).assign(city="Oslo").to_parquet(folder / "t.parquet")
    wind = {"u": (("time", "x"), X[:, :3], {"units": "m/s"}), "p": (("time", "y"), X[:, 3:])}
    xr.Dataset(wind).assign(p=lambda d: d.p.assign_attrs(units="Pa")).to_netcdf(folder / "two.nc")
    xr.DataArray(X.reshape(6, 10, 5), dims=list("abc"), name="v").to_netcdf(folder / "cube.nc")
    (folder / "t.json").write_text("a,b\n1,2\n")
    (folder / "broken.nc").write_bytes((folder / "two.nc").read_bytes()[:200])
    PCA(2).fit(X).to_zarr(folder / "model.zarr", X)
    return folder


@pytest.fixture(autouse=True)
def in_a_folder_of_inputs(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))


def test_sea_temperatures_from_zarr_to_zarr(recwarn):
    with xr.open_dataset(SAMPLES / "ostia_monthly.nc") as ostia:
        ostia.drop_encoding().chunk(time=12).to_zarr("sst.zarr", zarr_format=2)
    printed = run("fit sst.zarr eof.zarr -k 3 --var surface_temperature --weights coslat")
    assert printed.stderr == ""
    recwarn.clear()
    result = xr.open_zarr("eof.zarr")
    assert not recwarn
    assert_allclose(result.explained_variance_ratio, [0.58064501, 0.21762832, 0.06952306], 1e-6)
    assert_allclose(result.explained_variance[0], 4216.19177, rtol=1e-6)
    assert result.components.dims == ("component", "latitude", "longitude")
    assert result.components[0].count() == 5721
    assert result.scores.dims == ("time", "component")
    assert result.indexes["time"].equals(ostia.indexes["time"])
    assert_allclose(result.scores.var("time", ddof=1), result.explained_variance, rtol=1e-5)

    run("transform eof.zarr", SAMPLES / "ostia_monthly.nc", "scores.zarr")
    assert_allclose(xr.open_zarr("scores.zarr").scores, result.scores, atol=1e-3)


def test_air_temperatures_on_a_360_day_calendar():
    run("fit -k 3 --weights coslat", SAMPLES / "E1_north_america.nc", "eof.zarr")
    result = xr.open_zarr("eof.zarr")
    assert_allclose(result.explained_variance_ratio, [0.71867394, 0.06517011, 0.04907535], 1e-6)
    assert result.time.dt.calendar == "360_day"


def test_curvilinear_files_whose_time_index_repeats():
    run("fit -k 3 --weights coslat", *sorted(SAMPLES.glob("NEMO/*.nc"), reverse=True), "eof.zarr")
    result = xr.open_zarr("eof.zarr")
    assert_allclose(result.explained_variance_ratio, [0.76767728, 0.23232272, 0], atol=1e-7)
    assert result.components[0].count() == 65183
    assert result.scores.time_centered.dt.month.values.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("source", "columns"),
    [
        ("x.npy", slice(None)),
        ("x.zarr", slice(None)),
        ("t.parquet --var d --var a --var b", [3, 0, 1]),
        ("two.nc --var u", slice(3)),
    ],
)
def test_fit_and_transform_each_format(source, columns):
    variances, smooth = reference(X[:, columns], 2)
    fitted = json.loads(run(f"fit {source} pca.zarr -k 2 --json").stdout)
    assert_allclose(fitted["explained_variance"], variances, rtol=1e-6)
    assert (fitted["n_samples"], fitted["passes"]) == (60, 1)

    path = source.split()[0]
    written = json.loads(run(f"transform pca.zarr {path} scores.zarr --json").stdout)
    assert list(written["contents"]["scores"].values()) == [60, 2]
    assert_allclose(xr.open_zarr("scores.zarr").scores, xr.open_zarr("pca.zarr").scores, atol=1e-9)
    run(f"transform pca.zarr {path} smooth.zarr --denoise")
    (denoised,) = xr.open_zarr("smooth.zarr").data_vars.values()
    assert_allclose(denoised, smooth, rtol=1e-9)


def test_several_variables_standardised_and_whitened():
    run("fit two.nc pca.zarr -k 2 --var u --var p --standardize --whiten")
    result = xr.open_zarr("pca.zarr")
    assert_allclose(result.explained_variance, reference(X / X.std(0, ddof=1), 2)[0], rtol=1e-6)
    assert_allclose(result.scores.std("time", ddof=1), 1, rtol=1e-6)
    run("transform pca.zarr two.nc smooth.zarr --denoise")
    assert set(xr.open_zarr("smooth.zarr").data_vars) == {"u", "p"}


def test_several_sample_dimensions():
    run("fit cube.nc pca.zarr -k 2 --sample-dim a --sample-dim b")
    result = xr.open_zarr("pca.zarr")
    assert result.scores.dims == ("a", "b", "component")
    assert_allclose(result.explained_variance, reference(X, 2)[0], rtol=1e-6)


def test_a_stack_of_images_needs_no_sample_dimension():
    np.save("images.npy", X[:, :4].reshape(60, 2, 2))
    run("fit images.npy pca.zarr -k 2")
    result = xr.open_zarr("pca.zarr")
    assert result.components.shape == (2, 2, 2)
    assert_allclose(result.explained_variance, reference(X[:, :4], 2)[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "parameters"),
    [
        ("x.npy -k 0.8 --solver tsqr", {"n_components": 0.8, "solver": "tsqr"}),
        ("x.npy -k mle --tol 1e-4", {"n_components": "mle", "tol": 1e-4}),
        ("gap.npy -k 1 --missing impute --max-passes 90", {"missing": "impute", "max_passes": 90}),
    ],
)
def test_options_reach_the_model(arguments, parameters):
    run(f"fit {arguments} pca.zarr --no-scores")
    facts = json.loads(run("info pca.zarr --json").stdout)
    assert facts["parameters"].items() >= parameters.items()
    assert "scores" not in facts["contents"]


def test_info_prints_the_summary_and_the_contents():
    printed = run("info model.zarr").stdout
    assert PCA.from_zarr("model.zarr").summary() in printed
    assert "scores (sample: 60, component: 2)" in printed


def test_a_model_from_python_with_weights_and_named_columns():
    table = pd.DataFrame(X, columns=list("abcde"))[["e", "b"]]
    model = PCA(1, weights={"e": 3}).fit(table)
    model.to_zarr("pca.zarr")
    assert json.loads(run("info pca.zarr --json").stdout)["parameters"]["weights"] == "given"
    run("transform pca.zarr t.parquet scores.zarr")
    assert_allclose(xr.open_zarr("scores.zarr").scores, model.transform(table))


def test_dry_run_reads_and_writes_nothing():
    Path("x.zarr/c/1/0").write_bytes(b"not a chunk")
    before = files()
    plan = json.loads(run("fit x.zarr pca.zarr -k 2 --dry-run --json").stdout)
    assert (plan["solver"], plan["passes"]) == ("covariance", 1)
    assert "covariance" in run("fit x.zarr pca.zarr -k 2 --dry-run").stdout
    assert files() == before


def test_overwrite_replaces_an_earlier_result():
    run("fit x.npy model.zarr -k 3 --overwrite")
    assert PCA.from_zarr("model.zarr").n_components_ == 3


def test_plot_needs_no_display(monkeypatch):
    monkeypatch.setitem(sys.modules, "tkinter", None)
    run("plot model.zarr pictures/page.png")
    assert Path("pictures/page.png").read_bytes().startswith(b"\x89PNG")


def test_on_a_cluster():
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "n_workers": 1}
    with distributed.LocalCluster(dashboard_address=None, **options) as cluster:
        run("fit x.npy pca.zarr -k 2 --scheduler", cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count > 0
    assert_allclose(xr.open_zarr("pca.zarr").explained_variance, reference(X, 2)[0], rtol=1e-6)


@pytest.mark.parametrize("command", ["", "fit", "transform", "info", "plot"])
def test_help_has_examples(command):
    assert f"Examples:\n    daskpca {command}" in run(f"{command} --help").stdout


def test_python_m(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["__main__.py", "info", "nothing.zarr"])
    with pytest.raises(SystemExit, match="1"):
        runpy.run_module("daskpca", run_name="__main__")
    assert capsys.readouterr().err.startswith("Error: There is no store at ")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "fit x.npy model.zarr -k 2",
            "already exists. Choose another path, or replace it with --o",
        ),
        ("fit x.zarr x.zarr -k 2 --overwrite", "x.zarr is the input x.zarr"),
        ("fit x.zarr ./x.zarr/pca -k 2", "lies inside the input x.zarr"),
        ("fit model.zarr/scores model.zarr -k 1 --overwrite", "holds the input"),
        ("fit x.npy x.zarr -k 2 --overwrite", "already exists and is left alone"),
        ("fit two.nc cube.nc -k 2 --overwrite", "already exists and is left alone"),
        ("fit nothing.nc model.zarr -k 2", "already exists"),
        ("transform model.zarr x.npy model.zarr --overwrite", "is the input model.zarr"),
        ("transform model.zarr x.zarr x.zarr/scores", "lies inside the input x.zarr"),
        ("plot model.zarr model.zarr/page.png", "lies inside the input model.zarr"),
        ("plot model.zarr x.npy", "names no picture format"),
        ("fit nothing.nc out -k 2", "Found nothing at"),
        ("fit t.json out -k 2", ".npy and GeoTIFF. In Python, daskpca.PCA takes any Dask array"),
        ("fit broken.nc out -k 2", "broken.nc"),
        ("fit x.npy ./x.npy out -k 2", "given twice"),
        ("fit x.npy t.parquet out -k 2", "Parquet cannot be combined with .npy"),
        ("fit two.nc out -k 2", "several variables: 'u', 'p'. Choose with --var"),
        ("fit two.nc out -k 2 --var w", "no variable 'w'. It has 'u', 'p'"),
        ("fit two.nc out -k 2 --var u --var p", "--standardize"),
        ("fit two.nc out -k 2 --var u --sample-dim day", "--sample-dim day must name"),
        ("fit two.nc out -k 2 --var u --weights coslat", "latitude"),
        ("fit cube.nc out -k 2", "--sample-dim"),
        ("fit t.parquet out -k 2", "'city'"),
        ("fit x.npy out -k 2 --var 0", "Leave out --var"),
        ("fit gap.npy out -k 2", "--missing impute"),
        ("fit x.npy out -k 6", "-k 6 is too large"),
        ("fit x.npy out -k 2 --tol 0", "tol"),
        ("transform model.zarr two.nc out", "several variables"),
        ("info x.zarr", "not a daskpca store"),
    ],
)
def test_refusals(line, expected):
    assert expected in refusal(line)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("fit x.npy out", "Missing option '-k'. See 'daskpca fit --help'."),
        ("fit x.npy out -k 0", "'0' is not a count of 1 or more"),
        ("fit x.npy out -k -2", "'-2' is not a count"),
        ("fit x.npy out -k 1.5", "'1.5' is not a count"),
        ("fit x.npy -k 2", "Missing argument"),
        ("fit x.npy out -k 2 --storage-options [1]", "one JSON object"),
        ("fits", "No such command"),
        ("--fit", "No such option"),
    ],
)
def test_usage_errors_are_one_line_too(line, expected):
    assert expected in refusal(line, status=2)


def test_a_link_to_the_source_is_the_source():
    Path("link").symlink_to("x.zarr")
    assert "lies inside the input" in refusal("fit x.zarr link/pca -k 2")


def test_transform_names_a_lacking_variable():
    run("fit two.nc pca.zarr -k 2 --var u")
    assert "no variable 'u'. It has 'v'" in refusal("transform pca.zarr cube.nc out")


def test_scores_are_not_a_model():
    run("transform model.zarr x.npy scores.zarr")
    assert "model" in refusal("info scores.zarr")


def test_an_unreadable_chunk_is_named():
    Path("x.zarr/c/1/0").write_bytes(b"not a chunk")
    message = refusal("fit x.zarr out -k 2")
    assert "x.zarr, sample 0:60, feature 0:5" in message
    assert "could not be read" in message


def test_an_unreachable_scheduler_is_named(set_thresholds):
    set_thresholds(connect_seconds=0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        message = refusal("fit x.npy out -k 2 --scheduler", address)
    assert f"Cannot reach the Dask scheduler at {address}" in message


def test_tls_without_a_certificate_is_explained():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tls://127.0.0.1:{reserved.getsockname()[1]}"
        assert "without a certificate" in refusal("fit x.npy out -k 2 --scheduler", address)
    run("fit x.npy out -k 2")  # the failed client is not Dask's default


@pytest.mark.parametrize(
    ("module", "line", "advice"),
    [
        ("netCDF4", "fit cube.nc out -k 2", ".[netcdf]"),
        ("pyarrow", "fit t.parquet out -k 2", ".[parquet]"),
        ("matplotlib.figure", "plot model.zarr page.png", ".[plot]"),
        ("cupy", "fit x.npy out -k 2 --gpu", "cupy"),
    ],
)
def test_a_missing_extra_says_what_to_install(monkeypatch, module, line, advice):
    monkeypatch.setitem(sys.modules, module, None)
    assert advice in refusal(line)


def test_no_credential_is_shown(monkeypatch):
    def fail(*args, **kwargs):
        error = RuntimeError("hunter2hunter2 refused\nat s3://me:swordfish@bucket/x")
        error.add_note("while reading with hunter2hunter2")
        raise error

    monkeypatch.setattr(PCA, "_fitting", fail)
    line = "fit x.npy out -k 2 --storage-options"
    assert refusal(line, '{"secret": "hunter2hunter2"}') == (
        "Error: RuntimeError: *** refused at s3://***@bucket/x (while reading with ***)"
    )
    assert "hunter2" not in refusal(line, '{"secret": "hunter2hunter2"', status=2)

    monkeypatch.setenv("DASKPCA_TRACEBACK", "1")
    monkeypatch.setenv("DASKPCA_STORAGE_OPTIONS", '{"secret": "hunter2hunter2"}')
    traceback = CliRunner().invoke(main, ["fit", "x.npy", "out", "-k", "2"]).stderr
    assert "in fail" in traceback
    assert "hunter2" not in traceback


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_write_leaves_the_earlier_result(monkeypatch, number):
    monkeypatch.setattr(store_writer, "seal_of", lambda *_: signal.raise_signal(number))
    earlier = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # ignored in a background job
    try:
        message = refusal("fit x.npy model.zarr -k 3 --overwrite", status=128 + number)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert message == ("Error: Interrupted." if number == signal.SIGINT else "Error: Terminated.")


def test_a_warning_is_one_line():
    np.save("noise.npy", np.random.default_rng(1).normal(size=(300, 200)))
    result = run("fit noise.npy pca.zarr -k 3 --solver krylov --max-passes 2 --json")
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("Warning: ")
    assert "--max-passes" in warning
    assert json.loads(result.stdout)["all_passes"] == 2


def test_names_that_look_like_arguments_stay_as_they_are():
    np.save("max_passes=2 tol=1.npy", X)
    assert "max_passes=2 tol=1.npy is given twice" in refusal(
        "fit -k 2", *["max_passes=2 tol=1.npy"] * 2, "out"
    )
    assert "--max-passes 1 is too few" in refusal("fit x.npy out -k 2 --solver gram --max-passes 1")
