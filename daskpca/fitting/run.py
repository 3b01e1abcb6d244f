"""A fit under way: its plan, and the reader of what it has kept."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from daskpca.engine import PassLog, Reader, one_blas_thread
from daskpca.engine.checkpoints.journal import Journal
from daskpca.engine.machine import Room
from daskpca.errors import Message, Option, TooLargeError
from daskpca.fitting.planning.estimates import Estimate
from daskpca.fitting.planning.memory import with_density_if_it_matters
from daskpca.fitting.planning.planner import Scope, choose, estimate_of
from daskpca.model.fitted import Fitted
from daskpca.model.request import Request
from daskpca.solvers.base import Keeps, Strategy
from daskpca.solvers.problem import Problem

_SMALL_ALGEBRA = 2**26  # a solver that holds fewer values gains nothing from BLAS threads


class Run:
    """One fit's estimate and reader. It plans the problem, and keeps what there is room for."""

    def __init__(self, problem: Problem, journal: Journal | None) -> None:
        machine = problem.matrix.machine().with_workers(lambda: problem.matrix.arrays)
        problem = dataclasses.replace(
            problem, matrix=with_density_if_it_matters(problem.matrix, machine)
        )
        self._may_keep = journal is None or journal.may_keep
        self._sought = 0  # the most components for which a solver has asked for room
        self.estimate = estimate_of(problem, machine, self._may_keep)
        may_change = not problem.matrix.in_memory and self.estimate.passes > 1
        log = PassLog(problem.request.max_passes, verify=may_change)
        if self.estimate.counts_rows:
            log.begin(1)
            problem = dataclasses.replace(problem, matrix=problem.matrix.with_known_lengths())
            self.estimate = estimate_of(problem, may_keep=self._may_keep)
        self.problem = problem
        self.reader = Reader.of(
            problem.matrix, self.estimate.strategy.machine, log, problem.progress, journal
        )
        self.scope = Scope(self.estimate.strategy.machine, ("nothing",))
        """What another strategy could count on, should this one fail."""
        self.kept = Room()

    @property
    def strategy(self) -> Strategy:
        return self.estimate.strategy

    def checking_strategy(self, patience: float = math.inf) -> Strategy:
        """Return the strategy, with a callback that checks memory again once k is known."""
        return dataclasses.replace(
            self.strategy, patience=patience, require_room_for=self._require_room_for
        )

    def _require_room_for(self, count: int) -> None:
        self._sought = max(self._sought, count)
        self.estimate.require_room_for(count)

    def plan_for_more_components(self) -> bool:
        """Start anew for as many components as a fraction has asked for. Return whether they fit.

        They may fit where less data is kept, on fewer threads, or by another solver.
        """
        if not self.problem.request.fraction or self._sought <= self.problem.k:
            return False
        problem = dataclasses.replace(self.problem, count=self._sought)
        try:
            self.estimate = estimate_of(problem, self.scope.machine, self._may_keep)
        except TooLargeError:
            return False
        self.problem = problem
        self._drop_kept()
        self.reader = self.reader.on(self.strategy.machine)
        self.scope = Scope(self.strategy.machine, ("nothing",))
        self.kept = Room()
        return True

    def keep(self) -> None:
        """Read what the plan says to keep, and plan again if there is less room than it thought."""
        planned, keeping = self.estimate.strategy, self.estimate.keeping
        if keeping is None:
            return
        self.reader = self.reader.keeping(keeping)
        self.kept = self.reader.kept_room
        keeps: Keeps = "all" if self.reader.has_all else "nothing"
        self.scope = Scope(planned.machine, (keeps,), self.kept.memory / planned.machine.processes)
        if planned.keeps == "all" and keeps != "all":
            self.estimate = choose(self.problem, self.scope)
        else:
            strategy = dataclasses.replace(planned, keeps=keeps, kept_bytes=self.scope.kept_bytes)
            self.estimate = Estimate(self.problem, strategy)

    def solve(self, reader: Reader, request: Request, patience: float = math.inf) -> Any:
        """Return what the strategy's solver finds, for a request that may not be the problem's."""
        strategy = self.checking_strategy(patience)
        problem = self.problem
        if request is not problem.request:
            problem = dataclasses.replace(problem, request=request)
        reader = reader.on(strategy.machine)
        solve = functools.partial(strategy.solver.solve, reader, problem, strategy)
        if not strategy.solver.iterative or problem.matrix.is_small:
            return solve()
        with one_blas_thread() if self.estimate.cost.held < _SMALL_ALGEBRA else nullcontext():
            return solve()

    def switch_to(self, estimate: Estimate) -> None:
        """Go on by another strategy, with the data as it is kept."""
        if estimate.copies_rows and not self.estimate.copies_rows:
            self.reader.log.wanted_rows = self.problem.timed_rows
        self.estimate = estimate

    def forget(self) -> None:
        """Drop what is kept, and plan the reading anew for the same solver."""
        self._drop_kept()
        self.scope = Scope(self.scope.machine, ("some", "all"))
        self.estimate = choose(self.problem, self.scope, self.estimate.strategy.solver.name)

    def _drop_kept(self) -> None:
        self.reader.close()
        self.reader = dataclasses.replace(self.reader, kept=None)
        self.reader.log.verify = True

    def with_tallies(self, fitted: Fitted) -> Fitted:
        """Return the record with the number of passes over kept data, and the size of that data."""
        passes = self.reader.log.passes if any(self.kept) else 0
        return dataclasses.replace(
            fitted, kept_passes=passes, kept_bytes=(self.kept.memory, self.kept.disk)
        )

    def close(self) -> None:
        self.reader.close()


@contextmanager
def started(problem: Problem, journal: Journal | None) -> Iterator[Run]:
    """Yield a run whose data is kept until the block ends."""
    run = Run(problem, journal)
    try:
        run.keep()
        yield run
    finally:
        run.close()


def warn_of_cap(request: Request, state: str) -> None:
    """Warn that ``max_passes`` ended the fit. ``state`` says how far it had got."""
    cap = Option("max_passes", request.max_passes)
    message = Message(cap, " was reached with ", state, ". Raise it, or leave it out.")
    warnings.warn(ConvergenceWarning(message), stacklevel=10)
