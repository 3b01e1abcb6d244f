"""The plan's peak is a bound: each job is measured in a process of its own."""

import sys

import numpy as np
import pytest
from dask.utils import parse_bytes
from peaks import Job, in_own_process, measured, peak_of_command, peak_of_denoising

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peaks are read from /proc")

LATER = ("transform", "denoise", "maps", "save")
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
    plan, peaks = measured(Job((300, 100_000), (50, -1), "lazy", {"n_components": None}), tmp_path)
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
