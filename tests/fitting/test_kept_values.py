"""Kept tiles lose their shift or their baseline in place, but never at the cost of ``tol``."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from clusters import Logged
from numpy.testing import assert_allclose

from daskpca import PCA


@pytest.fixture(autouse=True)
def paths_of_large_jobs(set_thresholds):
    set_thresholds(float32_values=0, small_factor_values=0)


def modes(shape, sizes):
    random = np.random.default_rng(0)
    scores = random.standard_normal((shape[0], len(sizes))) * sizes
    return (scores @ random.standard_normal((len(sizes), shape[1]))).astype(np.float32)


@pytest.mark.parametrize("anomalies", [None, "month"])
@pytest.mark.parametrize("shape", [(600, 120), (120, 600)])
@pytest.mark.parametrize(("least", "reads"), [(0.5, 1), (1e-4, 2)])
def test_the_source_is_read_again_only_if_rounding_matters(
    least, reads, shape, anomalies, tmp_path
):
    values = modes(shape, [1, 0.7, least])
    source, time = (
        Logged(values, tmp_path / "log"),
        pd.date_range("2000", periods=shape[0], freq="MS"),
    )
    field = xr.DataArray(source.chunked((60, -1)), {"time": time}, ("time", "x"))
    model = PCA(3, solver="krylov", anomalies=anomalies).fit(field)
    rows = values.astype(np.float64).reshape(-1, 12 if anomalies else 1, shape[1])
    true = np.linalg.svd((rows - rows.mean(axis=0)).reshape(shape), compute_uv=False)[:3] ** 2
    assert_allclose(model.explained_variance_, true / (shape[0] - 1), rtol=1e-6)
    assert (model.n_passes_, len(source.reads())) == (reads, reads * shape[0] // 60)


@pytest.mark.parametrize("solver", ["krylov", "gram"])
def test_narrow_integers_are_kept_narrow(solver, tmp_path):
    values = np.random.default_rng(0).integers(3, size=(100, 3_000), dtype=np.int8)
    model = PCA(3, solver=solver).fit(Logged(values, tmp_path / "log").chunked((10, -1)))
    true = np.linalg.svd(values - values.mean(axis=0), compute_uv=False)[:3] ** 2 / 99
    assert_allclose(model.explained_variance_, true, rtol=1e-6)
    assert sum(model._fitted.kept_bytes) == values.nbytes
