"""Carries out a plan: fills gaps if asked to, runs the solver, and records what was fitted."""

import dataclasses
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from daskpca.engine import Machine, Matrix, PassLog, Reader
from daskpca.errors import Message, Option, ToleranceError, TooLargeError
from daskpca.model.decomposition import Decomposition, assemble
from daskpca.model.fitted import Fitted
from daskpca.model.request import Request
from daskpca.model.serial import autocorrelation
from daskpca.solvers import auto
from daskpca.solvers.base import Solution
from daskpca.solvers.impute import STEADY, Filling, fill_gaps
from daskpca.solvers.plan import Choice, choose
from daskpca.solvers.problem import Problem


def fit(
    matrix: Matrix, request: Request, solver: str, progress: bool | None, runs: np.ndarray | None
) -> Fitted:
    """``runs`` has rows that follow each other in time, or is None if the samples are not times."""
    machine = Machine.detect(matrix.lazy)
    choice = choose(Problem(matrix, request, machine), solver)
    wanted = np.empty(0, dtype=int) if runs is None else np.sort(runs, axis=None)
    log = PassLog(request.max_passes, choice.passes > 1, wanted)
    if choice.counts_rows:
        log.begin(1)
        matrix = matrix.with_known_lengths()
        choice = choose(Problem(matrix, request, machine), solver)
    reader, filling = Reader.of(matrix, choice.problem.machine, log, progress), Filling()
    if request.impute:
        filling = fill_gaps(reader, choice.problem, choice.cost.least_reads)
    choice, solution = _solve(reader, choice, filling, may_switch=solver == "auto")
    model = _decomposition(solution, filling, request, matrix.resolution)
    if runs is not None:
        lagged = autocorrelation(model, runs, log.copied_rows(matrix.p), request.impute)
        model = dataclasses.replace(model, autocorrelation=lagged)
    n = solution.moments.n
    # With so few samples, a summary would be as large as the data, and tell nearly as much.
    goes_on = not request.impute and n > len(solution.moments.columns)
    return Fitted(
        request=request,
        solver=choice.solver.name,
        n_passes=log.passes,
        n_samples=n,
        n_left_out=(matrix.n or log.n_rows) - n,
        resolution=matrix.resolution,
        in_time=runs is not None,
        filled=filling.filled,
        summary=solution.summary if goes_on else None,
        decomposition=model,
    )


def _solve(
    reader: Reader, choice: Choice, filling: Filling, may_switch: bool
) -> tuple[Choice, Solution]:
    """By the chosen solver or, if that misses ``tol``, by a stabler one."""
    tried: list[str] = []
    while True:
        problem = choice.problem
        filled = dataclasses.replace(
            filling.applied(reader, problem.by_feature), machine=problem.machine
        )
        try:
            return choice, choice.solver.solve(
                filled, dataclasses.replace(problem, request=filling.for_solver(problem.request))
            )
        except ToleranceError:
            tried.append(choice.solver.name)
            if not (may_switch and (others := auto.stabler(problem, tried))):
                raise
        choice = _first_that_fits(problem, others)


def _first_that_fits(problem: Problem, solvers: list[str]) -> Choice:
    try:
        return choose(problem, solvers[0])
    except TooLargeError:
        if len(solvers) == 1:
            raise
    return _first_that_fits(problem, solvers[1:])


def _decomposition(
    solution: Solution, filling: Filling, request: Request, resolution: float
) -> Decomposition:
    spectrum = solution.spectrum._replace(history=filling.history + solution.spectrum.history)
    model = assemble(spectrum, solution.moments, filling.for_solver(request), resolution)
    if not solution.converged:
        _warn(
            request,
            Message(
                f"an error estimate of {model.error:.2g}, short of ", Option("tol", request.tol)
            ),
        )
    elif filling.change > STEADY:
        _warn(request, f"the filling of gaps still changing the variances by {filling.change:.2g}")
    return filling.finished(model, request)


def _warn(request: Request, state: str) -> None:
    message = Message(
        Option("max_passes", request.max_passes),
        " was reached with ",
        state,
        ". Raise it, or leave it out.",
    )
    warnings.warn(ConvergenceWarning(message), stacklevel=5)
