"""Carries out a plan, and keeps what a model needs to go on with more samples."""

import dataclasses
import warnings
from dataclasses import dataclass
from functools import cached_property

from sklearn.exceptions import ConvergenceWarning

from daskpca.blocks import Machine, Matrix, Reader
from daskpca.errors import ToleranceError, TooLargeError
from daskpca.plan import Plan, plan
from daskpca.request import Request
from daskpca.result import Result, assemble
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

    @cached_property
    def result(self) -> Result:
        """Solved when it is first asked for, so that a stream of batches costs one solution."""
        if self.solved is not None:
            return self.solved
        summary = self.request.checked(self.summary)
        spectrum = STREAMS[self.solver].spectrum(summary, self.request)
        return self.result_of(Solution(summary.moments, spectrum))

    def result_of(self, solution: Solution) -> Result:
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
    result = fitted.result_of(solution._replace(spectrum=spectrum))
    if not solution.converged:
        _warn(request, f"an error estimate of {result.error:.2g}, short of tol={request.tol:g}")
    elif filling.change > STEADY:
        _warn(request, f"the filling of gaps still changing the variances by {filling.change:.2g}")
    return dataclasses.replace(
        fitted, solved=dataclasses.replace(result, observed=filling.observed)
    )


def _warn(request: Request, state: str) -> None:
    message = (
        f"max_passes={request.max_passes} was reached with {state}. Raise it, or set it to None."
    )
    warnings.warn(message, ConvergenceWarning, stacklevel=5)
