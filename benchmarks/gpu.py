"""A CUDA device beside all of its machine's cores, and how the CPU path scales with threads."""

import os
from pathlib import Path

import dask
import dask.array as da
from threadpoolctl import threadpool_limits

from benchmarks.datasets.matrices import TALL, K, Matrix, worst_error
from benchmarks.harness import contenders
from benchmarks.harness.contenders import Work
from benchmarks.harness.measure import interleaved, print_table

LARGE = Matrix(250_000, 8_000, (1_250, 8_000))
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


def compare_with_cpu() -> None:
    LARGE.store()
    found = interleaved(
        {
            "CPU": (contenders.daskpca, LARGE.path),
            "CPU, covariance": (contenders.daskpca, LARGE.path, "covariance"),
            "GPU": (on_gpu, LARGE.path),
            "plain read": (contenders.plain_read, LARGE.path),
        },
        REPEATS,
    )
    cpu, rows = found["CPU"], []
    for name, one in found.items():
        passes, speed = one.bytes_read / LARGE.stored_bytes(), cpu.seconds / one.seconds
        off = "" if one.outcome is None else f"{worst_error(one.outcome, cpu.outcome):.0e}"
        rows.append([name, f"{one.seconds:.1f}", f"{passes:.0f}", f"{speed:.1f}", off])
    print_table([str(LARGE), "Seconds", "Passes", "Speed-up", "Off the CPU's variances"], rows)


def scale_threads() -> None:
    TALL.store()
    counts = [count for count in (2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))]
    names = ("daskpca", "read")
    jobs = {(name, c): (on_threads, name, TALL.path, c) for c in counts for name in names}
    found = interleaved(jobs, REPEATS)
    rows = [[str(c), *(f"{found[name, c].seconds:.2f}" for name in names)] for c in counts]
    print_table([f"Threads, {TALL}", "Fit, seconds", "Plain read, seconds"], rows)


if __name__ == "__main__":
    compare_with_cpu()
    scale_threads()
