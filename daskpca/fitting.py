"""Carries out a plan, and keeps what a model needs to go on with more samples."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from daskpca.arrays import take_columns
from daskpca.blocks import Machine, Matrix, Reader
from daskpca.errors import ToleranceError, TooLargeError, require_memory
from daskpca.footprint import Job
from daskpca.plan import Plan, plan
from daskpca.request import Request
from daskpca.result import Result, assemble
from daskpca.solvers import SOLVERS, STREAMS, Solution, Summary
from daskpca.solvers.impute import STEADY, Filling, fill_gaps
from daskpca.tiles import Tile

_LEAST_PASSES = {"gram": 2, "krylov": 2}


@dataclass(frozen=True, eq=False)
class Fit:
    """A result, a summary that more samples can be added to, or both."""

    request: Request
    solver: str
    passes: int
    resolution: float
    summary: Summary | None
    solved: Result | None = None

    @cached_property
    def result(self) -> Result:
        """Solved when it is first asked for, so that a stream of batches costs one solution."""
        if self.solved is not None:
            return self.solved
        moments = self.summary.moments if self.summary else None
        self.request.checked_scaling(moments)
        assert self.summary is not None
        spectrum = STREAMS[self.solver].spectrum(self.summary, self.request)
        return self._assemble(Solution(self.summary.moments, spectrum))

    def _assemble(self, solution: Solution) -> Result:
        return assemble(
            solution.spectrum,
            solution.moments,
            self.request,
            solver=self.solver,
            passes=self.passes,
            resolution=self.resolution,
        )

    @property
    def n_samples(self) -> int:
        if self.solved is not None:
            return self.solved.n_samples
        return self.summary.moments.n if self.summary else 0

    @property
    def has_enough_samples(self) -> bool:
        return self.n_samples >= max(2, self.request.k or 0)


def fit(matrix: Matrix, request: Request, solver: str, progress: bool | None) -> Fit:
    machine = Machine.detect(matrix.lazy)
    chosen = plan(matrix, request, machine, solver)
    if counted := chosen.counts_rows:
        matrix = matrix.with_known_lengths()
        chosen = plan(matrix, request, machine, solver)
    reader = Reader(matrix, machine, progress=progress)
    reader.passes += counted
    _follow(reader, chosen, machine)
    filling = Filling()
    if request.impute:
        filling = fill_gaps(reader, request, _LEAST_PASSES.get(chosen.solver, 1))
    tried: tuple[str, ...] = ()
    while True:
        try:
            solution = SOLVERS[chosen.solver](reader, request)
            break
        except ToleranceError:
            if solver != "auto" or "krylov" in tried:
                raise
        tried += (chosen.solver,)
        chosen = _stabler_plan(matrix, request, machine, tried)
        _follow(reader, chosen, machine)
    return _finished(solution, filling, reader, request, chosen.solver)


def _follow(reader: Reader, chosen: Plan, machine: Machine) -> None:
    reader.machine = machine.with_threads(chosen.threads)
    reader.by_feature, reader.strip_limit = chosen.by_feature, chosen.strip_limit


def _stabler_plan(
    matrix: Matrix, request: Request, machine: Machine, tried: tuple[str, ...]
) -> Plan:
    """TSQR if it fits; otherwise Krylov, which gets at small variances by deflation."""
    try:
        if "tsqr" not in tried:
            return plan(matrix, request, machine, "tsqr")
    except TooLargeError:
        if "krylov" in tried or request.whole_spectrum:
            raise
    return plan(matrix, request, machine, "krylov")


def _finished(
    solution: Solution, filling: Filling, reader: Reader, request: Request, solver: str
) -> Fit:
    spectrum = solution.spectrum._replace(history=filling.history + solution.spectrum.history)
    summary = None if request.impute else solution.summary
    fitted = Fit(request, solver, reader.passes, reader.matrix.resolution, summary)
    result = fitted._assemble(solution._replace(spectrum=spectrum))
    if not solution.converged:
        _warn(request, f"an error estimate of {result.error:.2g}, short of tol={request.tol:g}")
    elif filling.change > STEADY:
        _warn(request, f"the filling of gaps still changing the variances by {filling.change:.2g}")
    return dataclasses.replace(fitted, solved=result)


def _warn(request: Request, state: str) -> None:
    message = (
        f"max_passes={request.max_passes} was reached with {state}. Raise it, or set it to None."
    )
    warnings.warn(message, ConvergenceWarning, stacklevel=5)


class _InModelOrder(NamedTuple):
    columns: np.ndarray

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        yield Tile(take_columns(tile.values, self.columns), tile.rows)


def extend(
    before: Fit | None,
    matrix: Matrix,
    order: np.ndarray | None,
    request: Request,
    solver: str,
    progress: bool | None,
) -> Fit:
    """Add a batch, whose j-th feature is the model's ``order[j]``."""
    solver = _streaming_solver(before, request, solver)
    request.check_size(None, matrix.p)
    summary = before.summary if before else None
    if order is not None:
        columns, describe = np.argsort(order), matrix.describe
        matrix = dataclasses.replace(
            matrix, describe=lambda row, column: describe(row, int(columns[column]))
        )
    job = Job.of(solver, matrix, request, Machine.detect(matrix.lazy), by_feature=False)
    _require_room(dataclasses.replace(job, n=job.n + (summary.moments.n if summary else 0)))
    reader = Reader(matrix, job.machine, job.strip_limit, progress)
    reader.prepare = None if order is None else _InModelOrder(columns)
    summary = STREAMS[solver].extend(reader, request, summary)
    if summary and not math.isfinite(summary.moments.squares.sum()):
        request.checked_scaling(summary.moments)
    passes = max(reader.passes, before.passes if before else 0)
    resolution = max(matrix.resolution, before.resolution if before else 0)
    return Fit(request, solver, passes, resolution, summary)


def _streaming_solver(before: Fit | None, request: Request, solver: str) -> str:
    if before is None:
        # A batch cannot be read again should the covariance prove too rough.
        return "tsqr" if solver == "auto" else solver
    if before.solved is not None and before.summary is None:
        raise ValueError(
            "This model has no summary for partial_fit to continue: it was truncated or rotated, "
            'or fitted by gram, krylov or imputing. Start anew with solver="tsqr", which is exact, '
            'or solver="gradient", which needs little memory.'
        )
    changed = solver not in ("auto", before.solver)
    if changed or (before.solver == "gradient" and request.center != before.request.center):
        raise ValueError(
            f'This model\'s summary was made with solver="{before.solver}" and '
            f"center={before.request.center}. Keep those to continue it, or start anew."
        )
    return before.solver


def _require_room(job: Job) -> None:
    cure = 'Use solver="gradient", which streams in the memory of a few times k vectors.'
    if job.solver == "gradient":
        cure = "Ask for fewer components, or use smaller batches."
    what = f"partial_fit of {job.n:,} samples with {job.matrix.p:,} features"
    require_memory(what, *job.peak(), cure)
