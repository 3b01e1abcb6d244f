"""Passes, peak memory and error on every shape, beside what the plan and the model foretell."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.datasets.matrices import MIDDLING, SQUARE, TALL, WIDE, K, Matrix, worst_error
from benchmarks.datasets.topics import Topics
from benchmarks.harness.measure import measure, print_table


class Outcome(NamedTuple):
    solver: str
    passes: int
    planned_memory: int
    variances: np.ndarray
    error_estimate: float


class Job(NamedTuple):
    label: str
    load: Callable[[], Any]
    truth: Callable[[], np.ndarray]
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


def _stored(matrix: Matrix, solver: str = "auto") -> Job:
    matrix.store()
    return Job(matrix.with_chunks, matrix.open, matrix.true_variances, solver)


def _jobs(quick: bool) -> list[Job]:
    if quick:
        small, topics = Matrix(600, 100_000, (50, 100_000)), Topics(40_000, 20_000)
        return [_stored(small), Job(str(topics), topics.lazy, topics.true_variances)]
    topics = Topics(1_000_000, 20_000)
    return [
        _stored(TALL),
        _stored(TALL, "tsqr"),
        _stored(MIDDLING),
        _stored(WIDE),
        _stored(SQUARE),
        _stored(SQUARE, "gradient"),
        Job(f"{topics}, generated lazily", topics.lazy, topics.true_variances),
        Job(f"{topics}, one CSR matrix", topics.whole, topics.true_variances),
    ]


def _row(job: Job) -> list[str]:
    found = measure(_fit, job)
    solver, passes, planned, variances, estimate = found.outcome
    error = f"{worst_error(variances, job.truth()):.1e}"
    memory = [f"{size / 1e9:.2f}" for size in (found.peak_memory, planned)]
    return [job.label, solver, str(passes), *memory, error, f"{estimate:.1e}"]


def run(quick: bool) -> None:
    header = ["Matrix", "Solver", "Reads", "Peak, GB", "Plan, GB", "Error", "Estimate"]
    print_table(header, map(_row, _jobs(quick)))
