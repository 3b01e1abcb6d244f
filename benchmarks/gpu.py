"""A CUDA device beside all of its machine's cores, and how the CPU path scales with threads."""

import os
import statistics
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import contenders
from benchmarks.contenders import Work
from benchmarks.data import K, Matrix
from benchmarks.measure import Measurement, measure, print_table

LARGE = Matrix(250_000, 8_000, (1_250, 8_000))
TALL = Matrix(2_000_000, 256, (25_000, 256))
REPEATS = 3


def on_gpu(path: Path) -> Work:
    from daskpca import PCA, to_gpu

    PCA(K).fit(to_gpu(da.from_zarr(path).blocks[:2, :][:, :512]))  # starts CUDA, compiles kernels
    return lambda: PCA(K).fit(to_gpu(da.from_zarr(path))).explained_variance_


def on_threads(name: str, path: Path, threads: int) -> Work:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    work = contenders.CONTENDERS[name](path)
    dask.config.set(num_workers=threads)
    threadpool_limits(threads)
    return work


def interleaved(jobs: dict) -> dict[object, list[Measurement]]:
    rounds = [{name: measure(*job) for name, job in jobs.items()} for _ in range(REPEATS)]
    return {name: [runs[name] for runs in rounds] for name in jobs}


def seconds(runs: list[Measurement]) -> float:
    return statistics.median(run.seconds for run in runs)


def compare_with_cpu() -> None:
    LARGE.store()
    found = interleaved(
        {
            "CPU": (contenders.daskpca, LARGE.path),
            "CPU, covariance": (contenders.daskpca, LARGE.path, "covariance"),
            "GPU": (on_gpu, LARGE.path),
            "plain read": (contenders.plain_read, LARGE.path),
        }
    )
    cpu, rows = found["CPU"], []
    for name, runs in found.items():
        passes, variances = runs[0].bytes_read / LARGE.stored_bytes(), runs[0].outcome
        off = "" if variances is None else f"{np.abs(variances / cpu[0].outcome - 1).max():.0e}"
        speed = seconds(cpu) / seconds(runs)
        rows.append([name, f"{seconds(runs):.1f}", f"{passes:.0f}", f"{speed:.1f}", off])
    print_table([str(LARGE), "Seconds", "Passes", "Speed-up", "Off the CPU's variances"], rows)


def scale_threads() -> None:
    TALL.store()
    counts = [count for count in (2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))]
    names = ("daskpca", "read")
    found = interleaved({(n, c): (on_threads, n, TALL.path, c) for c in counts for n in names})
    rows = [[str(c), *(f"{seconds(found[name, c]):.2f}" for name in names)] for c in counts]
    print_table([f"Threads, {TALL}", "Fit, seconds", "Plain read, seconds"], rows)


if __name__ == "__main__":
    compare_with_cpu()
    scale_threads()
