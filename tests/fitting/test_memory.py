"""The plan's peak is a bound: each job is measured in a process of its own."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.utils import parse_bytes
from peaks import Job, in_own_process, measured, peak_of_command, peak_of_denoising
from platforms import linux_only

from daskpca import PCA

pytestmark = linux_only

LATER = ("transform", "denoise", "maps", "save")
DAY = np.timedelta64(1, "D")
GAPS = {"missing": "impute", "max_passes": 4}


def drawn(seed):
    """Six million values, in any shape, chunks, kind and type, for any solver and options."""
    random = np.random.default_rng(seed)
    solver = ["covariance", "tsqr", "gram", "krylov", "gradient"][seed % 5]
    n = int(random.choice([300, 600] if solver in ("gram", "krylov") else [10_000, 30_000]))
    shape, kind = (n, 6_000_000 // n), str(random.choice(["zarr", "lazy", "array", "field"]))
    chunks = tuple(-(-size // int(random.choice([1, 3, 10]))) for size in shape)
    parameters = {"n_components": int(random.integers(3, 20)), "solver": solver}
    parameters |= {"standardize": bool(random.integers(2))}
    parameters |= {"anomalies": "month", "detrend": True} if kind == "field" else {}
    return Job(shape, chunks, kind, parameters, dtype=str(random.choice(["f4", "f8"])))


@pytest.mark.parametrize("job", list(map(drawn, range(5))), ids=str)
def test_the_plan_is_a_bound(job, tmp_path):
    plan, peaks = measured(job, tmp_path)
    assert peaks["fit"] <= plan.peak_memory


def test_above_a_gigabyte_it_is_at_most_twice_the_peak(tmp_path):
    plan, peaks = measured(Job((300, 130_000), (50, -1), "lazy", {"n_components": None}), tmp_path)
    assert 1e9 < peaks["fit"] <= plan.peak_memory <= 2 * peaks["fit"]


@pytest.mark.parametrize(
    ("job", "later"),
    [
        (Job((600, 100_000), (50, -1), "zarr", {"n_components": 20}, "600MB"), LATER),
        (Job((1_024, 300), (-1, -1), "lazy", {"n_components": 150, **GAPS}, "600MB"), ()),
        (Job((20_000, 120), (-1, 30), "lazy", {"n_components": 40, **GAPS}, "600MB"), LATER[:1]),
    ],
    ids=str,
)
def test_all_that_follows_keeps_to_the_cap(job, later, tmp_path):
    plan, peaks = measured(job, tmp_path, later)
    assert peaks["fit"] <= plan.peak_memory <= parse_bytes(job.cap)
    assert max(peaks.values()) <= parse_bytes(job.cap)


def test_denoising_needs_memory_in_proportion_to_the_chunks():
    """A set of all the chunks for each of them would take 400 MB."""
    assert in_own_process(peak_of_denoising, 50) < 2_500 * 50e3


def test_the_command_keeps_to_its_cap_with_many_scores(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((500_000, 120), "f4"))
    line = f"fit {tmp_path}/x.npy {tmp_path}/out.zarr -k 100 --memory 500MB"
    assert in_own_process(peak_of_command, line) <= 500e6


def test_a_model_with_a_large_baseline_is_loaded_and_applied_under_a_cap(tmp_path):
    """Its 366 maps take 146 MB, and may be held only once."""
    values = np.random.default_rng(0).random((366, 50_000), "f4")
    field = xr.DataArray(values, {"time": pd.date_range("2000", periods=366)}, ("time", "x"))
    field.rename("v").chunk(time=20).to_zarr(tmp_path / "x.zarr", consolidated=False)
    few = xr.concat([field, field[:9].assign_coords(time=field.time[:9] + 366 * DAY) + 1], "time")
    PCA(1, anomalies="dayofyear").fit(few).to_zarr(tmp_path / "model.zarr")
    line = f"transform {tmp_path}/model.zarr {tmp_path}/x.zarr {tmp_path}/out.zarr --memory 560MB"
    assert in_own_process(peak_of_command, line) <= 560e6


def test_a_map_on_very_many_samples_keeps_to_its_cap(tmp_path):
    values = np.random.default_rng(0).random((1_000_000, 16), "f4")
    time = pd.date_range("1900", periods=len(values), freq="h")
    field = xr.DataArray(values, {"time": time}, ("time", "x"), "v").chunk(time=100_000)
    field.to_zarr(tmp_path / "x.zarr", consolidated=False)
    PCA(10).fit(field[:100]).to_zarr(tmp_path / "model.zarr", field)
    line = f"map {tmp_path}/model.zarr {tmp_path}/x.zarr {tmp_path}/out.zarr --memory 500MB"
    assert in_own_process(peak_of_command, line) <= 500e6
