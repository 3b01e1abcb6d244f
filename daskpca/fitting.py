"""Carries out a plan, and keeps what a model needs to go on with more samples."""

import dataclasses
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from daskpca.blocks import Machine, Matrix, Reader
from daskpca.errors import ToleranceError, TooLargeError
from daskpca.plan import Plan, plan
from daskpca.request import Request
from daskpca.result import Result, assemble
from daskpca.serial import autocorrelation
from daskpca.solvers import SOLVERS, STREAMS, Solution, Summary
from daskpca.solvers.impute import STEADY, Filling, fill_gaps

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
    n_left_out: int = 0
    in_time: bool = False
    """Whether the samples are times, and so may be serially correlated."""

    @cached_property
    def result(self) -> Result:
        """Solved when it is first asked for, so that a stream of batches costs one solution."""
        if self.solved is not None:
            return self.solved
        summary = self.request.checked(self.summary)
        spectrum = STREAMS[self.solver].spectrum(summary, self.request)
        result = self.result_of(Solution(summary.moments, spectrum))
        unknown = np.full(len(result.variances), np.nan if self.in_time else 0.0)
        return dataclasses.replace(result, autocorrelation=unknown, n_left_out=self.n_left_out)

    def result_of(self, solution: Solution) -> Result:
        return assemble(
            solution.spectrum,
            solution.moments,
            self.request,
            solver=self.solver,
            passes=self.passes,
            resolution=self.resolution,
        )

    def __getstate__(self) -> dict:
        return vars(self) | {"summary": self.shareable_summary}

    @property
    def shareable_summary(self) -> Summary | None:
        return self.summary and self.summary.without_samples(self.solver == "tsqr")

    @property
    def n_samples(self) -> int:
        if self.solved is not None:
            return self.solved.n_samples
        return self.summary.moments.n if self.summary else 0

    @property
    def has_enough_samples(self) -> bool:
        return self.n_samples >= max(2, self.request.k or 0)


def fit(
    matrix: Matrix, request: Request, solver: str, progress: bool | None, runs: np.ndarray | None
) -> Fit:
    machine = Machine.detect(matrix.lazy)
    chosen = plan(matrix, request, machine, solver)
    if counted := chosen.counts_rows:
        matrix = matrix.with_known_lengths()
        chosen = plan(matrix, request, machine, solver)
    reader = Reader(matrix, machine, progress=progress)
    reader.wanted = reader.wanted if runs is None else np.sort(runs, axis=None)
    reader.passes += counted
    _follow(reader, chosen, machine)
    filling = Filling()
    if request.impute:
        filling = fill_gaps(reader, request, _LEAST_PASSES.get(chosen.solver, 1))
    tried: tuple[str, ...] = ()
    while True:
        try:
            solution = SOLVERS[chosen.solver](reader, filling.for_solver(request))
            break
        except ToleranceError:
            if solver != "auto" or "krylov" in tried:
                raise
        tried += (chosen.solver,)
        chosen = _stabler_plan(matrix, request, machine, tried)
        _follow(reader, chosen, machine)
    return _finished(solution, filling, reader, request, chosen.solver, runs)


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
    solution: Solution,
    filling: Filling,
    reader: Reader,
    request: Request,
    solver: str,
    runs: np.ndarray | None,
) -> Fit:
    spectrum = solution.spectrum._replace(history=filling.history + solution.spectrum.history)
    moments = solution.moments
    # With so few samples, a summary would be as large as the data, and tell nearly as much.
    summary = None if request.impute or moments.n <= len(moments.origin) else solution.summary
    fitted = Fit(
        filling.for_solver(request), solver, reader.passes, reader.matrix.resolution, summary
    )
    result = fitted.result_of(solution._replace(spectrum=spectrum))
    if not solution.converged:
        _warn(request, f"an error estimate of {result.error:.2g}, short of tol={request.tol:g}")
    elif filling.change > STEADY:
        _warn(request, f"the filling of gaps still changing the variances by {filling.change:.2g}")
    left_out = reader.n_rows - moments.n
    result = dataclasses.replace(filling.finished(result, request), n_left_out=left_out)
    if runs is not None:
        result = dataclasses.replace(
            result, autocorrelation=autocorrelation(result, runs, reader.sampled())
        )
    return dataclasses.replace(
        fitted, request=request, solved=result, n_left_out=left_out, in_time=runs is not None
    )


def _warn(request: Request, state: str) -> None:
    message = (
        f"max_passes={request.max_passes} was reached with {state}. Raise it, or set it to None."
    )
    warnings.warn(message, ConvergenceWarning, stacklevel=5)
