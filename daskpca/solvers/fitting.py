"""Carries out a plan: keeps the data, finds its baseline, fills its gaps, and runs the solver."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from daskpca.engine import PassLog, Reader
from daskpca.engine.budget import Budget, Room
from daskpca.engine.journal import Journal
from daskpca.errors import Message, Option, ToleranceError, TooLargeError
from daskpca.model import serial
from daskpca.model.baseline import Anomalies, Baseline, Timing
from daskpca.model.decomposition import Decomposition, assemble
from daskpca.model.fitted import Fitted
from daskpca.model.request import Request
from daskpca.solvers import auto
from daskpca.solvers.base import Solution
from daskpca.solvers.choice import Choice
from daskpca.solvers.climatology import find_baseline
from daskpca.solvers.dropping import without_gappy_features
from daskpca.solvers.impute import STEADY, Filling, fill_gaps
from daskpca.solvers.iteration import TooSlowError
from daskpca.solvers.job import Job
from daskpca.solvers.plan import choose, direct_way
from daskpca.solvers.problem import Problem
from daskpca.solvers.rationing import with_density_if_it_matters


def fit(job: Job, journal: Journal | None = None) -> tuple[Fitted, Reader]:
    """The model, and a reader of what is kept of the data, for its scores."""
    with started(job, journal) as run:
        return run.with_tallies(_fitted(run.reader, run.choice, run.job)), run.reader


class Run(NamedTuple):
    job: Job
    reader: Reader
    choice: Choice
    kept: Room

    def with_tallies(self, fitted: Fitted) -> Fitted:
        passes = self.reader.log.passes * any(self.kept)
        return dataclasses.replace(fitted, kept_passes=passes, kept_bytes=(*self.kept,))


@contextmanager
def started(job: Job, journal: Journal | None) -> Iterator[Run]:
    """Plans the job with all that can be found out first, and keeps what there is room for."""
    machine = job.matrix.machine().with_workers(lambda: job.matrix.arrays)
    matrix = with_density_if_it_matters(job.matrix, machine)
    job = dataclasses.replace(job, matrix=matrix, may_keep=journal is None or journal.may_keep)
    choice = job.choose(machine)
    log = PassLog(job.request.max_passes, choice.passes > 1, job.wanted_rows)
    if choice.counts_rows:
        log.begin(1)
        job = dataclasses.replace(job, matrix=job.matrix.with_known_lengths())
        choice = job.choose()
    reader = Reader.of(job.matrix, choice.problem.machine, log, job.progress)
    reader = dataclasses.replace(reader, journal=journal)
    run = Run(job, *_keep(reader, choice, job))
    try:
        yield run
    except BaseException:
        run.reader.release()
        raise


def _fitted(raw: Reader, choice: Choice, job: Job) -> Fitted:
    request, matrix, log = job.request, job.matrix, raw.log
    raw = job.samples.present(raw)
    raw, dropped = without_gappy_features(raw) if request.drop else (raw, ())
    data = _Data(raw, job.timing)
    if job.timing:
        by_feature = choice.problem.baseline_by_feature
        data.baseline = find_baseline(
            raw, job.timing._replace(weights=job.samples.weights), not request.impute, by_feature
        )
    if request.impute:
        data.filling = fill_gaps(
            data.anomalies(False), choice.planning_again, choice.cost.least_passes
        )
    choice, solution = _solve(data, choice, may_switch=job.solver == "auto")
    model = _decomposition(solution, data, request)
    model, seasonal = _in_time(model, data, job)
    n = solution.moments.n
    # With so few samples, a summary would be as large as the data, and tell nearly as much.
    goes_on = not (request.has_gaps or job.timing) and n > len(solution.moments.columns)
    return Fitted(
        request=request,
        solver=choice.solver.name,
        n_passes=log.reads,
        n_samples=n,
        n_left_out=(matrix.n or log.n_rows) - n - job.samples.n_absent,
        weight_unit=job.samples.unit,
        resolution=matrix.resolution,
        in_time=job.runs is not None,
        filled=data.filling.filled,
        n_dropped=len(dropped),
        validation=data.filling.validation,
        seasonal=seasonal,
        summary=solution.summary if goes_on else None,
        decomposition=model,
        baseline=data.baseline,
    )


def _keep(reader: Reader, choice: Choice, job: Job) -> tuple[Reader, Choice, Room]:
    """A reader of what could be kept, and a new choice if that is less than was planned."""
    problem = dataclasses.replace(choice.problem, may_keep=False)
    if choice.keeping is None or not any(choice.room):
        return reader, dataclasses.replace(choice, problem=problem), Room()
    if problem.machine.is_cluster:
        return reader.persisted(), dataclasses.replace(choice, problem=problem), choice.kept
    budget = Budget(choice.room, choice.passes + problem.with_scores - 1, choice.working_memory)
    matrix = problem.matrix
    fits = matrix.nominal_n * matrix.p * matrix.dtype.itemsize <= choice.room.memory
    turn = choice.keeping.crosswise and fits and not matrix.on_gpu
    reader = reader.keeping(choice.keeping._replace(turn=turn), budget)
    whole = reader.source.holds(choice.keeping.by_feature)
    problem = dataclasses.replace(problem, kept=whole, kept_bytes=budget.used.memory)
    if choice.problem.kept and not whole:
        return reader, choose(problem, job.solver), budget.used
    return reader, dataclasses.replace(choice, problem=problem), budget.used


@dataclasses.dataclass
class _Data:
    """The source, and what has been found so far of the steps between it and the solver."""

    reader: Reader
    timing: Timing | None
    baseline: Baseline | None = None
    filling: Filling = Filling()  # noqa: RUF009

    def stage(self, by_feature: bool) -> Anomalies | None:
        if self.baseline is None or self.timing is None:
            return None
        return Anomalies(self.baseline, self.timing, by_feature)

    def anomalies(self, by_feature: bool) -> Reader:
        stage = self.stage(by_feature)
        return self.reader.with_stage(stage, stage.in_float32()) if stage else self.reader

    def filled(self, problem: Problem) -> Reader:
        stage = self.filling.stage(self.anomalies(False), problem.by_feature)
        reader = dataclasses.replace(self.anomalies(problem.by_feature), machine=problem.machine)
        return problem.samples.weighed(
            reader.with_stage(stage) if stage else reader, problem.by_feature
        )


def _solve(data: _Data, choice: Choice, may_switch: bool) -> tuple[Choice, Solution]:
    """By the chosen solver or, if that is slow or misses ``tol``, by another."""
    tried: list[str] = []
    while True:
        problem = choice.problem
        direct, patience = direct_way(choice) if may_switch and not tried else (None, math.inf)
        request = data.filling.for_solver(problem.request)
        asked = dataclasses.replace(choice.planning_again, request=request, patience=patience)
        tried.append(choice.solver.name)
        try:
            return choice, choice.solver.solve(data.filled(problem), asked)
        except TooSlowError:
            assert direct is not None
            choice, tried = direct, []
        except ToleranceError:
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


def _decomposition(solution: Solution, data: _Data, request: Request) -> Decomposition:
    filling, moments = data.filling, solution.moments
    spectrum = solution.spectrum._replace(history=filling.history + solution.spectrum.history)
    level = data.baseline.level[moments.columns] if data.baseline else 0.0
    rounding = data.reader.matrix.resolution, level
    model = assemble(spectrum, moments, filling.for_solver(request), *rounding)
    if not solution.converged:
        short = f"an error estimate of {model.error:.2g}, short of "
        warn_of_cap(request, Message(short, Option("tol", request.tol)))
    elif filling.cut_short:
        warn_of_cap(request, "more counts of components still to be tried")
    elif filling.change > STEADY:
        warn_of_cap(
            request, f"the filling of gaps still changing the variances by {filling.change:.2g}"
        )
    return filling.finished(model, request)


def _in_time(model: Decomposition, data: _Data, job: Job) -> tuple[Decomposition, float]:
    """The model with its serial correlations, and how much of its first score is seasonal."""
    if job.runs is None:
        return model, 0.0
    sampled = data.reader.log.copied_rows()
    if job.samples.weights is not None:
        sampled.values[job.samples.weights[sampled.rows] == 0] = np.nan
    scores = serial.sampled_scores(model, sampled, job.request.impute, data.stage(False))
    steps = np.searchsorted(sampled.rows, job.runs)
    lagged = serial.lag_one(scores, steps, np.where(model.empty, 0, model.variances))
    rows, years = job.dated or (np.empty(0, dtype=int), np.empty(0))
    seasonal = serial.seasonal_share(scores[np.searchsorted(sampled.rows, rows), 0], years)
    return dataclasses.replace(model, autocorrelation=lagged), seasonal


def warn_of_cap(request: Request, state: str) -> None:
    message = Message(
        Option("max_passes", request.max_passes),
        " was reached with ",
        state,
        ". Raise it, or leave it out.",
    )
    warnings.warn(ConvergenceWarning(message), stacklevel=6)
