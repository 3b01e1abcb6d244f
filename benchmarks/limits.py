"""Passes, peak memory and error on every shape, beside what the plan and the model foretell."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.data import MIDDLING, SQUARE, TALL, WIDE, K, Matrix, worst_error
from benchmarks.measure import measure, print_table
from benchmarks.topics import Topics


class Outcome(NamedTuple):
    solver: str
    passes: int
    planned_memory: int
    variances: np.ndarray
    error_estimate: float


class Job(NamedTuple):
    label: str
    load: Callable[[], Any]
    truth: Callable[[], np.ndarray] | None
    """None where the data is too large for the reference."""
    solver: str = "auto"


def _fit(job: Job) -> Callable[[], Outcome]:
    from daskpca import PCA

    values, model = job.load(), PCA(K, solver=job.solver)

    def work() -> Outcome:
        planned = model.plan(values).peak_memory
        model.fit(values)
        variances, estimate = model.explained_variance_, model.error_estimate_
        return Outcome(model.solver_, model.n_passes_, planned, variances, estimate)

    return work


def _stored(matrix: Matrix, solver: str = "auto", checked: bool = True) -> Job:
    matrix.store()
    return Job(matrix.with_chunks, matrix.open, matrix.true_variances if checked else None, solver)


def _jobs(quick: bool) -> list[Job]:
    if quick:
        small, topics = Matrix(600, 100_000, (50, 100_000)), Topics(40_000, 20_000)
        return [_stored(small), Job(str(topics), topics.lazy, topics.true_variances)]
    rows_in_memory = psutil.virtual_memory().total // (4 * TALL.p)
    beyond = TALL._replace(n=round(rows_in_memory + 2_000_000, -6))
    topics = Topics(1_000_000, 20_000)
    return [
        _stored(TALL),
        Job(f"{beyond}, generated lazily", beyond.lazy, None),
        _stored(TALL, "tsqr"),
        _stored(MIDDLING),
        _stored(WIDE),
        _stored(WIDE._replace(n=10 * WIDE.n), checked=False),
        _stored(WIDE._replace(chunks=(WIDE.n, 6_250))),
        _stored(SQUARE),
        _stored(SQUARE, "gradient"),
        Job(f"{topics}, generated lazily", topics.lazy, topics.true_variances),
        Job(f"{topics}, one CSR matrix", topics.whole, topics.true_variances),
    ]


def _row(job: Job) -> list[str]:
    found = measure(_fit, job)
    solver, passes, planned, variances, estimate = found.outcome
    error = f"{worst_error(variances, job.truth()):.1e}" if job.truth else ""
    memory = [f"{size / 1e9:.2f}" for size in (found.peak_memory, planned)]
    return [job.label, solver, str(passes), *memory, error, f"{estimate:.1e}"]


def run(quick: bool) -> None:
    header = ["Matrix", "Solver", "Passes", "Peak, GB", "Plan, GB", "Error", "Estimate"]
    print_table(header, map(_row, _jobs(quick)))
