"""Counts tasks, bytes and the client's time on many small workers, for a million features."""

from collections.abc import Callable

import dask.array as da
import numpy as np

from benchmarks.harness.measure import measure, print_table
from benchmarks.harness.workers import OnWorkers, on_workers

K, MODES = 5, 12


def _generated(n: int, p: int) -> da.Array:
    """A few waves of falling size under noise, four samples to a chunk."""

    def chunk(block_id: tuple[int, int]) -> np.ndarray:
        random, places = np.random.default_rng(block_id), np.linspace(0, np.pi, p, dtype="f4")
        values = random.random((4, p), np.float32)
        for mode in range(1, MODES + 1):
            values += random.standard_normal((4, 1), np.float32) / mode * np.sin(mode * places)
        return values

    return da.map_blocks(chunk, chunks=((4,) * (n // 4), (p,)), meta=np.empty((0, 0), "f4"))


def _fit(n: int, p: int, by_rows: bool) -> Callable[[], int]:
    """The work gives the number of passes."""
    from daskpca import PCA
    from daskpca.solvers.krylov import Krylov

    if by_rows:  # as the planner would choose for millions of samples
        Krylov.directions = lambda solver, problem: [False]

    def work() -> int:
        model = PCA(K, solver="krylov", progress=False).fit(_generated(n, p))
        return len(model.variance_history_) + (1 if by_rows else 2)

    return work


def _on_cluster(workers: int, memory: str, *arguments: int) -> Callable[[], OnWorkers]:
    return lambda: on_workers(workers, memory, _fit, *arguments)


def _row(workers: int, memory: str, n: int, p: int, by_rows: bool) -> list[str]:
    run: OnWorkers = measure(_on_cluster, workers, memory, n, p, by_rows).outcome
    return [
        f"{workers} of {memory}",
        f"{n:,} × {p:,}, " + ("by rows" if by_rows else "exchanged"),
        str(run.outcome),
        f"{run.tasks:,}",
        f"{run.sent / 1e9:.2f}",
        f"{run.client_seconds:.1f}",
        f"{run.peak / 1e9:.2f}",
        str(run.restarts + run.pauses),
    ]


def run(quick: bool) -> None:
    header = ["Workers", "Job", "Passes", "Tasks", "Sent, GB", "Client and scheduler, s"]
    header += ["Worker's peak, GB", "Restarts and pauses"]
    jobs = [(32, "700MB", 1024, 10**6, False), (8, "700MB", 1024, 10**6, False)]
    jobs += [(workers, "3GB", 256, 10**6, True) for workers in (8, 4)]
    if quick:
        jobs = [(3, "1GB", 128, 10**5, False)]
    print_table(header, (_row(*job) for job in jobs))
