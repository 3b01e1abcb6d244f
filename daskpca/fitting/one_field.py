"""Carries out a principal component analysis: prepares the data, fills its gaps, and solves."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from daskpca.engine.checkpoints.journal import Journal
from daskpca.errors import Message, Option, ToleranceError, TooLargeError
from daskpca.fitting.gaps.em import STEADY
from daskpca.fitting.gaps.filler import Filling, fill_gaps
from daskpca.fitting.outcome import Outcome
from daskpca.fitting.planning.estimates import Estimate
from daskpca.fitting.planning.planner import Scope, choose, direct_way
from daskpca.fitting.preparation import Prepared, prepare
from daskpca.fitting.run import Run, started, warn_of_cap
from daskpca.model import precision
from daskpca.model.decomposition import Decomposition, assemble
from daskpca.model.fitted import Fitted
from daskpca.model.request import Request
from daskpca.model.statistics import serial_correlation
from daskpca.numerics.tiles import Tile
from daskpca.solvers import registry
from daskpca.solvers.base import Solution
from daskpca.solvers.iteration import TooSlowError
from daskpca.solvers.problem import Problem


@contextmanager
def fit(problem: Problem, journal: Journal | None = None) -> Iterator[Outcome]:
    """Fit one field and yield the outcome. The data stays kept until the block ends."""
    with started(problem, journal) as run:
        yield _outcome_within_memory(run)


def _outcome_within_memory(run: Run) -> Outcome:
    """Return the outcome, by a new plan if a fraction's components outgrow the first."""
    while True:
        try:
            return _outcome(run)
        except TooLargeError:
            if not run.plan_for_more_components():
                raise
        run.keep()  # only here, since the error's traceback holds the solver's arrays


def _outcome(run: Run) -> Outcome:
    """Prepare the data, fill its gaps and solve. Return the model, with what gives its scores."""
    problem = run.problem
    prepared = prepare(run)
    filling = Filling()
    if problem.request.impute:
        spare = run.estimate.cost.least_passes * run.estimate.n_slices
        filling = fill_gaps(prepared.raw, problem, run.checking_strategy(), spare)
        if filling.baseline is not None:
            prepared = dataclasses.replace(prepared, baselines=(filling.baseline,))
    solution, prepared = _solve(run, prepared, filling)
    solution = _unshifted(solution, prepared)
    model = _decomposition(solution, prepared, filling, problem.request)

    n = solution.moments.n
    log = run.reader.log
    # With no more samples than features, a summary would be as large as the data, and tell nearly
    # as much.
    is_tall = n > len(solution.moments.columns)
    keeps_summary = is_tall and not (problem.request.has_gaps or problem.timing)
    fitted = Fitted(
        request=problem.request,
        solver=run.strategy.solver.name,
        n_passes=log.reads,
        n_samples=n,
        n_left_out=(problem.matrix.n or log.n_rows) - n - problem.samples.n_absent,
        weight_unit=problem.samples.unit,
        resolution=problem.matrix.resolution,
        in_time=problem.runs is not None,
        filled=filling.filled or prepared.filled_with_means(range(problem.p)),
        n_dropped=len(prepared.dropped),
        validation=filling.validation,
        summary=solution.summary if keeps_summary else None,
        decomposition=model,
        baseline=prepared.baseline_of(range(problem.p)),
    )
    outcome = Outcome(run.with_tallies(fitted), run, prepared, _coordinates(solution, model))
    return outcome if problem.runs is None else _with_serial_correlation(outcome, problem)


def _solve(run: Run, prepared: Prepared, filling: Filling) -> tuple[Solution, Prepared]:
    """Solve by the planned strategy or, if that is slow or misses ``tol``, by another."""
    may_switch = run.problem.solver == "auto"
    tried: list[str] = []
    while True:
        scope = run.scope
        if not prepared.can_turn:
            scope = scope._replace(by_feature=run.strategy.by_feature)
        direct, patience = None, math.inf
        if may_switch and not tried:
            direct, patience = direct_way(run.estimate, scope)
        tried.append(run.strategy.solver.name)
        try:
            solution = _attempt(run, prepared, filling, patience)
            if solution is not None:
                return solution, prepared
            prepared = _exact_again(run)
            tried = []
        except TooSlowError:
            assert direct is not None
            run.switch_to(direct)
            tried = []
        except ToleranceError:
            if prepared.in_place:
                prepared = _exact_again(run)
                tried = []
                continue
            others = registry.stabler(run.problem, tried) if may_switch else []
            if not others:
                raise
            run.switch_to(_first_that_fits(run.problem, scope, others))


def _attempt(run: Run, prepared: Prepared, filling: Filling, patience: float) -> Solution | None:
    """Return the run's solution, or None if the kept values were rounded too much for ``tol``."""
    by_feature = run.strategy.by_feature
    filled = prepared.reader(by_feature, filling.applied_to(prepared.raw, by_feature))
    reader = run.problem.samples.weighed(filled, by_feature)
    request = filling.for_solver(run.problem.request)
    if not prepared.is_rounded:
        return run.solve(reader, request, patience)

    stricter = request._replace(tol=request.tol - precision.ROUNDING_OF_VALUES)
    solution = run.solve(reader, stricter, patience)
    scaling = request.scaling(solution.moments)
    spectrum = precision.with_rounded_values(solution.spectrum, scaling)
    if solution.converged and not spectrum.meets(request, scaling):
        return None
    return solution._replace(spectrum=spectrum)


def _exact_again(run: Run) -> Prepared:
    """Read the source once more, and keep its values as they are."""
    run.forget()
    run.keep()
    return prepare(run, may_change=False)


def _first_that_fits(problem: Problem, scope: Scope, solvers: list[str]) -> Estimate:
    """Return the estimate of the first solver that fits in memory, or raise for the last."""
    for solver in solvers[:-1]:
        try:
            return choose(problem, scope, solver)
        except TooLargeError:
            continue
    return choose(problem, scope, solvers[-1])


def _unshifted(solution: Solution, prepared: Prepared) -> Solution:
    """Return the solution with the means of the data, and not those of the shifted kept tiles."""
    if prepared.shift is None:
        return solution
    own = solution.moments
    moments = own._replace(origin=prepared.shift[own.columns], offset=own.mean)
    summary = solution.summary._replace(moments=moments) if solution.summary else None
    return solution._replace(moments=moments, summary=summary)


def _decomposition(
    solution: Solution, prepared: Prepared, filling: Filling, request: Request
) -> Decomposition:
    """Return the solution as a model, with a warning if ``max_passes`` ended the work early."""
    moments = solution.moments
    matrix = prepared.raw.matrix
    spectrum = solution.spectrum._replace(history=filling.history + solution.spectrum.history)
    level = prepared.baselines[0].level[moments.columns] if prepared.baselines else 0.0
    model = assemble(spectrum, moments, filling.for_solver(request), matrix.resolution, level)
    if not solution.converged:
        warn_of_cap(request, _shortfall(model, request))
    elif filling.cut_short:
        warn_of_cap(request, "more counts of components still to be tried")
    elif filling.change > STEADY:
        warn_of_cap(
            request, f"the filling of gaps still changing the variances by {filling.change:.2g}"
        )
    return filling.finished(model, request)


def _shortfall(model: Decomposition, request: Request) -> str:
    """Return in words what a model lacks, whose iteration ``max_passes`` has ended."""
    share = model.shares.sum()
    if request.fraction and share < request.fraction:
        short = f"{len(model.variances)} components that explain only {share:.1%}, short of "
        return Message(short, Option("n_components", request.n_components))
    if model.error > request.tol:
        short = f"an error estimate of {model.error:.2g}, short of "
        return Message(short, Option("tol", request.tol))
    return "too few steps to be sure that no component was missed"


def _coordinates(solution: Solution, model: Decomposition) -> Tile | None:
    """Return the solver's coordinates, if any, with the signs and number of the model's axes."""
    found = solution.coordinates
    if found is None:
        return None
    count = min(len(found.columns), int(np.count_nonzero(model.variances)))
    signs = np.sign(np.einsum("ij,ij->i", model.axes[:count], solution.spectrum.axes[:count]))
    values = np.zeros((len(found.rows), len(model.axes)), found.values.dtype)
    values[:, :count] = found.values[:, :count] * signs
    return Tile(values, found.rows, np.arange(len(model.axes)))


def _with_serial_correlation(outcome: Outcome, problem: Problem) -> Outcome:
    """Return the outcome with each score's lag-1 correlation, and the first's seasonal share."""
    model = outcome.fitted.decomposition
    rows = problem.timed_rows
    assert model is not None and problem.runs is not None
    scores = outcome.timed_coordinates()
    steps = np.searchsorted(rows, problem.runs)
    lagged = serial_correlation.lag_one(scores, steps, np.where(model.empty, 0, model.variances))
    dated, years = problem.dated or (np.empty(0, dtype=int), np.empty(0))
    fitted = dataclasses.replace(
        outcome.fitted,
        decomposition=dataclasses.replace(model, autocorrelation=lagged),
        seasonal=serial_correlation.seasonal_share(scores[np.searchsorted(rows, dated), 0], years),
    )
    return dataclasses.replace(outcome, fitted=fitted)
