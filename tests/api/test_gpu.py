"""CuPy chunks give the CPU's results. These need CuPy and a CUDA device, and skip without."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from clusters import Cluster
from references import SOLVERS, STABLE_SOLVERS, assert_right, planted, reference, with_spectrum

from daskpca import PCA, to_gpu
from daskpca.cli import main
from daskpca.inputs import kind_of

cupy = pytest.importorskip("cupy")

X = planted(400, 90)
MASKED = X.copy()
MASKED[:, 5] = MASKED[7] = np.nan


def on_host(values):
    values = values.compute() if isinstance(values, da.Array) else values
    return cupy.asnumpy(values)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("chunks", [(70, 90), (150, 40), (400, 20)])
def test_every_solver_and_method_equals_the_cpu(solver, chunks):
    data = to_gpu(da.from_array(MASKED, chunks))
    options = {"standardize": True, "weights": np.linspace(1, 2, 90), "whiten": True}
    model = PCA(4, solver=solver, **options).fit(data)
    weights = np.delete(options["weights"], 5)
    complete = np.delete(np.delete(X, 5, axis=1), 7, axis=0)
    assert_right(model, reference(complete, standardize=True, weights=weights))
    assert type(model.components_) is type(model.mean_) is np.ndarray
    assert isinstance(model.transform(data).compute(), cupy.ndarray)
    for method in ("transform", "denoise", "reconstruction_error", "score_samples", "correlation"):
        there, here = (getattr(model, method)(values) for values in (data, MASKED))
        np.testing.assert_allclose(on_host(there), here, rtol=1e-5, atol=1e-5)
    assert model.score(data) == pytest.approx(model.score(MASKED), rel=1e-6)


@pytest.mark.parametrize("solver", STABLE_SOLVERS)
def test_small_variances(solver):
    graded = with_spectrum(300, 60, np.logspace(0, -10, 20))
    assert_right(PCA(20, solver=solver).fit(cupy.asarray(graded)), reference(graded))


def test_a_job_large_enough_for_the_fast_paths():
    large = planted(60_000, 400, modes=20)
    data, expected = to_gpu(da.from_array(large, (7000, -1))), reference(large)
    for solver in ("auto", "tsqr", "krylov", "gradient"):
        assert_right(PCA(5, solver=solver).fit(data), expected)


@pytest.mark.parametrize("solver", ["covariance", "tsqr", "gradient"])
def test_batches_may_come_from_either_side(solver):
    model = PCA(90, solver=solver).partial_fit(cupy.asarray(X[:100])).partial_fit(X[100:200])
    assert_right(model.partial_fit(to_gpu(da.from_array(X[200:], 70))), reference(X))


@pytest.mark.parametrize("solver", ["auto", "gram"])
def test_gaps_are_filled_as_on_the_cpu(solver):
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, MASKED)
    data = to_gpu(da.from_array(gappy, (150, 40)))
    there, here = (PCA(3, solver=solver, missing="impute").fit(values) for values in (data, gappy))
    np.testing.assert_allclose(there.explained_variance_, here.explained_variance_, rtol=1e-6)
    np.testing.assert_allclose(on_host(there.denoise(data)), here.denoise(gappy), rtol=1e-6)


@pytest.mark.parametrize("n_components", [20, "cv"])
def test_gaps_are_filled_from_many_components_and_with_anomalies(n_components):
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, MASKED)[:100, :50]
    time = {"time": xr.date_range("2000", periods=100, freq="MS")}
    model = PCA(n_components, missing="impute", anomalies="month", detrend=True)
    there, here = (
        model.fit(xr.DataArray(values, time, ("time", "cell"))).explained_variance_
        for values in (to_gpu(da.from_array(gappy, (50, 50))), gappy)
    )
    np.testing.assert_allclose(there, here, rtol=1e-3)  # at which EM stops


def test_a_gap_is_refused_with_its_place():
    gappy = X.copy()
    gappy[200, 9] = np.nan
    with pytest.raises(ValueError, match="row 200, column 9"):
        PCA(2).fit(to_gpu(da.from_array(gappy, (70, 90))))


def test_the_command(tmp_path):
    field = xr.DataArray(MASKED.reshape(400, 9, 10), dims=("time", "y", "x"), name="t")
    source, result, denoised = (str(tmp_path / f"{name}.zarr") for name in "abc")
    field.chunk(time=70).to_zarr(source, zarr_format=2)
    for words in (
        ["fit", source, result, "-k", "3"],
        ["transform", result, source, denoised, "--denoise"],
    ):
        run = CliRunner().invoke(main, [*words, "--gpu"])
        assert run.exit_code == 0, run.output
    model = PCA(3).fit(field)
    np.testing.assert_allclose(xr.open_zarr(result)["scores"], model.transform(field), atol=1e-4)
    np.testing.assert_allclose(xr.open_zarr(denoised)["t"], model.denoise(field), rtol=1e-6)


def test_a_table(tmp_path):
    table = pd.DataFrame(X).add_prefix("c")
    moved = to_gpu(dd.from_pandas(table, npartitions=3))
    assert kind_of(moved).read(moved).matrix.on_gpu
    model = PCA(3).fit(moved)
    assert_right(model, reference(X))
    assert list(model.feature_names_in_) == list(table.columns)
    model.to_zarr(tmp_path / "result.zarr", moved)
    stored = xr.open_zarr(tmp_path / "result.zarr")["scores"]
    np.testing.assert_allclose(stored, model.transform(table), atol=1e-4)


def test_a_client_needs_no_gpu_of_its_own(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    with Cluster(tmp_path, workers=1) as cluster:
        for name in ("asarray", "empty"):
            monkeypatch.setattr(cupy, name, None)
        line = f"fit {tmp_path}/x.npy {tmp_path}/out.zarr -k 3 --gpu --scheduler {cluster.address}"
        result = CliRunner().invoke(main, line.split())
    assert result.exit_code == 0, result.output
    assert_right(PCA.from_zarr(tmp_path / "out.zarr"), reference(X))
