"""Times every solver on a grid of shapes, counts, spectra and densities, beside ``auto``."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.datasets.matrices import Matrix
from benchmarks.datasets.topics import Topics
from benchmarks.harness.measure import print_table
from daskpca import PCA

SHAPES = [
    (150_000, 700),
    (70_000, 1_500),
    (45_000, 2_300),
    (25_000, 4_000),
    (10_000, 10_000),
    (2_000, 50_000),
    (500, 200_000),
]
SPARSE = [Topics(200_000, 2_200, density) for density in (0.02, 0.08, 0.15)] + [
    Topics(100_000, 6_000, 0.02),
    Topics(40_000, 20_000, 0.02),
]
COUNTS = (5, 50)
SOLVERS = ("auto", "covariance", "gram", "krylov", "tsqr", "gradient")
_HOPELESS = 3  # a solver that is so much slower than ``auto`` is timed only once


def _applies(solver: str, n: int, p: int, spectrum: str) -> bool:
    """False where it would take minutes."""
    longest = {"covariance": p <= 10_000, "gram": n <= 10_000, "tsqr": min(n, p) <= 700}
    return longest.get(solver, solver != "gradient" or spectrum == "decaying")


def _inputs(folder: str, quick: bool) -> Iterator[tuple[Any, str]]:
    for n, p in SHAPES[1:2] if quick else SHAPES:
        chunks = (4_000_000 // p, p)
        noise = np.random.default_rng(0).standard_normal((n, p), dtype=np.float32)
        for spectrum, values in (("decaying", Matrix(n, p, chunks).lazy()), ("flat", noise)):
            path = Path(folder, "x.zarr")
            yield (
                zarr.create_array(path, data=np.asarray(values), chunks=chunks, overwrite=True),
                spectrum,
            )
    for topics in [] if quick else SPARSE:
        yield topics.whole(), f"{topics.density:.0%} stored"


def _row(data: Any, spectrum: str, k: int, repeats: int) -> list[str]:
    names = [name for name in SOLVERS if _applies(name, *data.shape, spectrum)]
    seconds, chosen = dict.fromkeys(names, np.inf), ""
    for name in names * repeats:
        if seconds[name] < np.inf and seconds[name] > _HOPELESS * seconds["auto"]:
            continue
        start = time.perf_counter()
        model = PCA(k, solver=name, progress=False).fit(data)
        seconds[name] = min(seconds[name], time.perf_counter() - start)
        chosen = model.solver_ if name == "auto" else chosen
    best = min(seconds[name] for name in names[1:])
    times = [f"{seconds[name]:.2f}" if name in names else "" for name in SOLVERS]
    shape = "{:,} × {:,}".format(*data.shape)
    return [shape, spectrum, str(k), *times, chosen, f"{seconds['auto'] / best:.2f}"]


def run(quick: bool) -> None:
    header = ["Shape", "Spectrum", "k", *SOLVERS, "auto ends with", "Over the best"]
    with tempfile.TemporaryDirectory() as folder:
        rows = (
            _row(data, spectrum, k, 1 if quick else 2)
            for data, spectrum in _inputs(folder, quick)
            for k in COUNTS
        )
        print_table(header, rows)
