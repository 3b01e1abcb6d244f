"""One way to do a fit, and what follows from it: passes, reads, what is kept, and the cost."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

from daskpca.engine.budget import Room
from daskpca.engine.kept import Keeping
from daskpca.errors import Message, Option, require_memory
from daskpca.solvers import impute
from daskpca.solvers.base import Solver
from daskpca.solvers.problem import Cost, Problem
from daskpca.thresholds import thresholds

# What it costs to do these to one value, in floating-point operations of float64 products.
_READING, _DROPPING_MASKED, _KEEPING, _PASSING, _PASSING_ON_DISK = 600, 100, 200, 40, 60

_ITERATING = 1.5  # an iteration must win clearly: its passes are a guess, and it stops at `tol`


@dataclass(frozen=True)
class Choice:
    """A solver, with the direction, the threads and the keeping that its ``problem`` says."""

    solver: Solver
    problem: Problem
    reason: str = ""

    @cached_property
    def cost(self) -> Cost:
        problem, cost = self.problem, self.solver.cost(self.problem)
        cost = impute.with_filling(cost, problem) if problem.request.impute else cost
        table = problem.baseline_rows * problem.p
        per_task = max(cost.per_task, problem.baseline_values)
        # Each thread writes the scores of a chunk, of which the writer makes a few copies.
        scores = problem.with_scores * 3 * problem.matrix.chunk_shape[0] * problem.k
        return cost._replace(
            per_task=max(per_task, scores),
            held=cost.held + 3 * table,
            solving=cost.solving + 3 * table,
        )

    @cached_property
    def memory(self) -> tuple[float, float]:
        """The bytes needed, beside what is kept, and the bytes there are."""
        return self.problem.peak_memory(self.cost)

    @property
    def fits(self) -> bool:
        return self.memory[0] <= self.memory[1]

    @property
    def counts_rows(self) -> bool:
        """Whether the fit first spends a pass on the lengths of the chunks, and plans again."""
        return self.problem.matrix.n is None and (self.problem.by_feature or not self.fits)

    @property
    def least_passes(self) -> int:
        return self._passes(
            self.cost.least_passes, impute.passes(self.problem.request)[0] + self.problem.by_feature
        )

    @cached_property
    def passes(self) -> int:
        usual = self._passes(self.cost.passes, impute.passes(self.problem.request)[1])
        return int(min(usual, max(self.problem.request.max_passes, self.least_passes)))

    @property
    def within_cap(self) -> bool:
        return self.least_passes <= self.problem.request.max_passes

    def _passes(self, solving: int, filling: int) -> int:
        problem = self.problem
        on_gaps = filling if problem.request.impute else problem.request.drop
        by_row = on_gaps * problem.facing(False).cuts
        return (solving + bool(problem.baseline_rows)) * problem.cuts + by_row + self.counts_rows

    @property
    def reads(self) -> int:
        """Of the source."""
        return 1 + self.counts_rows if self.problem.kept else self.passes

    @cached_property
    def keeping(self) -> Keeping | None:
        """How the source is read to keep it; None if none of it is."""
        problem, own = self.problem, self.problem.by_feature
        by_row_too = problem.request.has_gaps or problem.with_scores
        if not problem.may_keep or not (problem.kept or self.passes + problem.with_scores > 1):
            return None
        ways = [own, not own] if problem.kept and problem.can_cross else [own]
        # The source is read as it lies: in the direction whose strips join the fewest chunks.
        ways.sort(key=lambda way: problem.matrix.n_strips(not way))
        way = next((way for way in ways if problem.source_cuts(way) == 1), None)
        if way is None or (way and by_row_too and not problem.can_cross):
            return None
        complete = not (problem.request.has_gaps or problem.samples.n_absent)
        by_row_only = problem.is_tall and not (way or problem.baseline_by_feature)
        return Keeping(way, way != own, complete, not problem.kept, in_panels=not by_row_only)

    @cached_property
    def working_memory(self) -> float:
        """What must stay free. A direct solver may find that a fraction takes any count."""
        fraction, problem = self.problem.request.fraction, self.problem
        most = math.ceil((fraction or 0) * min(problem.n, problem.p))
        needed = (self.for_count(most) if most and not self.solver.iterative else self).memory[0]
        return needed - (
            thresholds.interpreter_bytes if problem.machine.is_cluster else problem.given
        )

    def for_count(self, k: int) -> "Choice":
        return dataclasses.replace(self, problem=dataclasses.replace(self.problem, count=k))

    @property
    def planning_again(self) -> Problem:
        """The problem for a solver, which tells this choice when it has found a count."""
        return dataclasses.replace(self.problem, require_room_for=self.require_room_for)

    def require_room_for(self, k: int) -> None:
        """Plan again, now that it is known how many components a fraction takes."""
        (needed, available), problem = self.for_count(k).memory, self.problem
        asked = Option("n_components", problem.request.n_components)
        advice = f"Ask for {'a smaller fraction, or for ' * bool(problem.request.fraction)}a count."
        job = Message(f"Seeking {k} components for ", asked)
        require_memory(job, needed + problem.kept_bytes, available, advice)

    @cached_property
    def room(self) -> Room:
        """What it may use to keep the data."""
        machine, matrix = self.problem.machine, self.problem.matrix
        if self.keeping is None or (machine.is_cluster and not self.problem.kept):
            return Room()
        working = self.working_memory * machine.threads / machine.threads_per_process
        memory = max(
            min(machine.keep_share * machine.free_memory, machine.free_memory - working), 0
        )
        # Keeping much in memory just to spare the scores one read would give up streaming.
        for_scores = self.passes == 1 and not machine.is_cluster
        modest = min(memory, thresholds.kept_for_scores_bytes) if for_scores else memory
        surely_fits = matrix.nbytes <= modest and matrix.n is not None and not matrix.sparse
        if surely_fits or matrix.is_plain or matrix.on_gpu:
            return Room(modest)
        disk = machine.scratch_room
        return Room(modest if modest + disk >= matrix.nbytes else memory, disk)

    @property
    def kept(self) -> Room:
        """How much it expects to keep, and where."""
        return self.room.filled_by(self.problem.matrix.nbytes)

    @property
    def is_possible(self) -> bool:
        """False if it counts on keeping all the data, and cannot."""
        return not self.problem.kept or 0 < self.problem.matrix.nbytes <= sum(self.room)

    @cached_property
    def work(self) -> float:
        """Arithmetic, reading and keeping together, in floating-point operations."""
        problem, matrix = self.problem, self.problem.matrix
        reading = _DROPPING_MASKED * problem.may_keep if matrix.in_memory else _READING
        each: float = reading * (self.reads + (problem.with_scores and not problem.kept))
        each += _PASSING * self.passes
        if problem.kept:
            each += _KEEPING + _PASSING_ON_DISK * self.passes * self.kept.disk / matrix.nbytes
        total = self.cost.flops + each * problem.values
        return total * _ITERATING if self.solver.iterative else total

    def with_threads_that_fit(self) -> "Choice":
        if self.fits:
            return self
        fewer = self.problem.with_threads_that_fit(lambda one: Choice(self.solver, one).cost)
        return dataclasses.replace(self, problem=fewer)
