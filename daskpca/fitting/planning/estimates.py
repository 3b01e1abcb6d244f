"""What a problem takes by a strategy: passes, reads, memory, room to keep it, and time."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

from daskpca.engine.keeping.kept import Keeping
from daskpca.engine.machine import Footprint, Room
from daskpca.errors import Message, Option, require_memory
from daskpca.fitting.baselines import values_to_find
from daskpca.fitting.gaps.cost import filling_passes, with_filling
from daskpca.fitting.planning import memory
from daskpca.solvers.base import Cost, Strategy
from daskpca.solvers.problem import Problem
from daskpca.thresholds import thresholds

# What it costs to do these to one value, in floating-point operations of float64 products.
# ``python -m benchmarks --only solvers`` shows how well they choose.
_DECODING = 300
_READING_PLAIN = 100
_READING_AGAIN = 3  # times as much, since a source may be far slower than it looks
_DROPPING_MASKED = 60
_KEEPING = 100
_WRITING_TO_DISK = 150
_PASSING = 40
_PASSING_ON_DISK = 50
_THREADS_OF_A_DISK = 2
_SENDING_A_BYTE = 100
_SCHEDULING_A_TASK = 1e8
_FLOPS_PER_SECOND = 6e10  # of one thread
_ITERATING = 1.15  # an iteration must win clearly: its passes are a guess, and it stops at `tol`


@dataclass(frozen=True)
class Estimate:
    """The passes, memory and time of a problem by one strategy. Nothing here reads any data."""

    problem: Problem
    strategy: Strategy

    @cached_property
    def cost(self) -> Cost:
        """The cost of the solver, and of filling the gaps."""
        cost = self.strategy.solver.cost(self.problem, self.strategy)
        if self.problem.request.impute:
            return with_filling(cost, self.problem, self.strategy)
        return cost

    # Passes

    def _n_slices(self, by_feature: bool) -> int:
        """Return how many passes in this direction it takes to see all the data once."""
        matrix = self.problem.matrix
        if self.strategy.keeps == "all" and matrix.can_turn:
            return 1
        return matrix.n_slices(by_feature, self.strategy.machine.strip_limit)

    @property
    def n_slices(self) -> int:
        """How many passes the solver takes to see all the data once; 1 if whole strips fit."""
        return self._n_slices(self.strategy.by_feature)

    @property
    def counts_rows(self) -> bool:
        """Whether the fit first spends a pass on the lengths of the chunks, and plans again."""
        return self.problem.matrix.n is None and (self.strategy.by_feature or not self.fits)

    @property
    def takes_census(self) -> bool:
        """Whether the fit spends a pass on finding which samples to leave out for their gaps."""
        problem = self.problem
        if problem.sides:
            return problem.request.has_gaps
        needs_them_first = self.strategy.by_feature or problem.samples.weights is not None
        return problem.uses("drop_samples") and needs_them_first

    @property
    def least_passes(self) -> int:
        """The fewest passes in which the fit can end."""
        filling = filling_passes(self.problem)[0]
        if self.strategy.by_feature:  # the samples' coordinates may need a pass of their own
            filling += 1
        return self._passes(self.cost.least_passes, filling)

    @cached_property
    def passes(self) -> int:
        """The expected number of passes, over the source and over kept data."""
        usual = self._passes(self.cost.passes, filling_passes(self.problem)[1])
        return int(min(usual, max(self.problem.request.max_passes, self.least_passes)))

    @property
    def within_cap(self) -> bool:
        """Whether ``max_passes`` allows the fit."""
        cap = self.problem.request.max_passes
        return cap == math.inf or self.least_passes <= cap

    def _passes(self, solving: int, filling: int) -> int:
        """Return the passes of the whole fit, given those of the solver and of filling gaps."""
        problem = self.problem
        # Each of these steps, if it is taken, is one pass.
        preparing = sum([bool(problem.timing), self.takes_census, problem.uses("drop")])
        if problem.uses("mean"):  # the observed means, and those of the filled base period
            timings = [field.timing for field in problem.fields if field.timing]
            preparing += 1 + sum(not timing.in_base.all() for timing in timings)
        by_rows = filling if problem.request.impute else 0
        first = preparing * self._n_slices(self.first_by_feature) + by_rows * self._n_slices(False)
        counting = 1 if self.counts_rows else 0
        return counting + first + solving * self.n_slices

    @property
    def reads(self) -> int:
        """How many times the source is read."""
        if self.strategy.keeps == "all" or self.problem.matrix.is_kept:
            return 2 if self.counts_rows else 1
        return self.passes

    # Keeping

    @property
    def first_by_feature(self) -> bool:
        """The direction of the first passes. Gaps are filled by rows."""
        return self.strategy.by_feature and not self.problem.request.impute

    @cached_property
    def read_by_feature(self) -> bool | None:
        """Whether the source is read by feature, and not by rows, when it is read to be kept.

        None if it cannot be kept: the strategy keeps nothing, or no whole strip fits in memory.
        """
        matrix = self.problem.matrix
        own = self.first_by_feature
        if self.strategy.keeps == "nothing":
            return None
        ways = [own, not own] if self.strategy.keeps == "all" and matrix.can_turn else [own]
        # The source is read as it lies: in the direction whose strips join the fewest chunks.
        ways.sort(key=lambda way: matrix.n_strips(not way))
        limit = self.strategy.machine.strip_limit
        return next((way for way in ways if matrix.n_slices(way, limit) == 1), None)

    @property
    def n_transposes(self) -> int:
        """How often the kept data is turned from rows to columns, or back."""
        if self.strategy.keeps != "all":
            return 0
        on_the_way_in = self.read_by_feature != self.first_by_feature
        before_solving = self.first_by_feature != self.strategy.by_feature
        return sum([on_the_way_in, before_solving])

    @cached_property
    def keeping(self) -> Keeping | None:
        """How the data is kept; None if none of it is."""
        problem = self.problem
        if self.read_by_feature is None or not any(self.room):
            return None
        verify = self.strategy.keeps != "all"
        return Keeping(
            self.first_by_feature,
            self.read_by_feature,
            problem.is_complete,
            self.room,
            self.working_memory,
            verify,
        )

    @cached_property
    def room(self) -> Room:
        """The memory and the disk that the fit may use to keep the data."""
        machine, matrix = self.strategy.machine, self.problem.matrix
        is_used_again = self.strategy.keeps == "all" or self.passes > 1 or self.problem.with_scores
        can_be_kept = self.read_by_feature is not None
        if not (can_be_kept and is_used_again):
            return Room()

        spare_memory = machine.memory_to_keep(self.working_memory)
        memory = spare_memory
        if self.passes == 1:
            # Keeping saves only the read for the scores, which is not worth much memory.
            memory = min(spare_memory, thresholds.kept_for_scores_bytes * machine.processes)

        # A source that is as quick as a scratch file is copied only to turn rows into columns,
        # or back.
        source_is_as_quick = matrix.is_plain and not self.n_transposes
        if matrix.on_gpu or matrix.in_memory or source_is_as_quick:
            return Room(memory)

        disk = machine.scratch_room
        if memory + disk >= self._kept_bytes:
            return Room(memory, disk)
        # The disk cannot take the rest, so all the spare memory is needed.
        return Room(spare_memory, disk)

    @property
    def _kept_bytes(self) -> float:
        """The room for all of the data. Data that is turned later is there twice for a while."""
        turns = self.strategy.keeps == "all" and self.first_by_feature != self.strategy.by_feature
        return self.problem.matrix.nbytes * (2 if turns else 1)

    @property
    def kept(self) -> Room:
        """How much of the data the fit expects to keep, and where."""
        return self.room.filled_by(self._kept_bytes)

    @property
    def is_possible(self) -> bool:
        """Whether as much is kept as the strategy counts on: all, or less than all."""
        if self.strategy.keeps == "nothing":
            return True
        has_room = 0 < self._kept_bytes <= sum(self.room)
        return has_room == (self.strategy.keeps == "all")

    # Memory

    @property
    def copies_rows(self) -> bool:
        """Whether a pass must copy the timed rows, since the solver does not give their scores."""
        finds_them = self.strategy.solver.finds_coordinates(self.strategy.by_feature)
        return not (finds_them and self.problem.is_plain)

    @cached_property
    def footprint(self) -> Footprint:
        """The memory that the fit takes, beside the data that it is still to keep."""
        problem, strategy, cost = self.problem, self.strategy, self.cost
        baseline = problem.baseline_rows * problem.p
        per_task = cost.per_task
        # A baseline that is found by columns comes in tiles, which are then joined.
        finding = baseline
        if problem.timing and not self.first_by_feature:
            complete = not (problem.uses("mean") or problem.request.impute)
            in_a_task = values_to_find(problem.timing, complete) * problem.p
            finding = 2 * in_a_task
            per_task = max(per_task, in_a_task)
        after = problem.vectors_after * problem.p
        if problem.with_scores:
            # Each thread writes the scores of a chunk, of which the writer makes a few copies.
            per_task = max(per_task, 3 * problem.matrix.chunk_shape[0] * problem.k)
        if self.takes_census:
            per_task = max(per_task, 2 * problem.n)
        copied = 0.0
        if self.copies_rows:
            copied = len(problem.timed_rows) * problem.p * problem.matrix.dtype.itemsize / 4
        is_labelled = (
            problem.timing
            or problem.samples.weights is not None
            or strategy.by_feature
            or self.takes_census
        )
        demand = memory.Demand(
            per_task,
            held=max(cost.held, after + problem.result_values if after else 0) + copied,
            solving=max(cost.solving + after, finding) + copied,
            shared=baseline,
            tile_copies=self._tile_copies,
            in_cache=strategy.solver.in_cache and problem.is_plain and not problem.uses("drop"),
            labelled_lines=problem.n if is_labelled else 0,
        )
        kept_from = self.read_by_feature if strategy.keeps == "all" else None
        route = memory.Route(strategy.by_feature, kept_from)
        found = memory.footprint(problem.matrix, strategy.machine, demand, route)
        return found._replace(needed=found.needed + strategy.kept_bytes)

    @property
    def _tile_copies(self) -> int:
        """How many float64 copies of a tile the fold and the stages hold at once."""
        problem = self.problem
        copies = 1
        if problem.timing:
            copies += 1
        if problem.samples.weights is not None:
            copies += 2
        if problem.uses("drop_samples") or problem.uses("mean"):
            copies += 1
        if problem.matrix.mark is not None and not problem.uses("mean"):
            copies += 1
        return copies

    @property
    def fits(self) -> bool:
        """Whether there is enough memory for the fit."""
        if self.problem.matrix.is_small and not self.strategy.machine.is_capped:
            return True  # the formula would take as long as the fit
        return self.footprint.fits

    @cached_property
    def working_memory(self) -> float:
        """The memory that kept data must leave free.

        For a fraction by a direct solver, it allows for the most components that could be needed.
        """
        problem = self.problem
        if problem.request.fraction and not self.strategy.solver.iterative:
            most = math.ceil(problem.request.fraction * min(problem.n, problem.p))
            return self.for_count(most).footprint.working
        return self.footprint.working

    def for_count(self, k: int) -> "Estimate":
        """Return the estimate if a fraction of the variance takes k components."""
        return Estimate(dataclasses.replace(self.problem, count=k), self.strategy)

    def require_room_for(self, k: int) -> None:
        """Check memory again, now that it is known how many components a fraction takes."""
        request = self.problem.request
        found = self.for_count(k).footprint
        work = Message(f"Seeking {k} components for ", Option("n_components", request.n_components))
        advice = "Ask for a count."
        if request.fraction:
            advice = "Ask for a smaller fraction, or for a count."
        require_memory(work, found.needed, found.available, advice)

    # Time

    @cached_property
    def seconds(self) -> float:
        """The time for arithmetic, reading, keeping and traffic. It serves only to compare."""
        seconds = self.solving_seconds
        if self.strategy.keeps == "all":
            seconds += self._in_seconds(self._flops_to_keep, self._flops_to_exchange)
        return seconds * _ITERATING if self.strategy.solver.iterative else seconds

    @property
    def solving_seconds(self) -> float:
        """The time for all but the reading and keeping that come before the passes."""
        flops = self.cost.flops + self._flops_of_passes * self.problem.values
        # Operands and summaries go through the client, for one worker after another.
        processes = self.strategy.machine.processes
        through_client = 8 * self.cost.traffic * processes if processes > 1 else 0
        return self._in_seconds(flops, _SENDING_A_BYTE * through_client)

    def _in_seconds(self, parallel: float, serial: float) -> float:
        """Return the time for flops that the threads share, and for flops that they cannot."""
        return (parallel / self.strategy.machine.threads + serial) / _FLOPS_PER_SECOND

    @property
    def _flops_to_read(self) -> float:
        """The cost of reading one value of the source."""
        matrix = self.problem.matrix
        if matrix.in_memory:
            return 0 if self.strategy.keeps == "nothing" else _DROPPING_MASKED
        if matrix.is_kept:
            return _PASSING_ON_DISK
        return _READING_PLAIN if matrix.is_plain else _DECODING

    @property
    def _disk_load(self) -> float:
        """The share of the data that is kept on disk, and more if many threads wait for it."""
        crowding = max(self.strategy.machine.threads_per_process / _THREADS_OF_A_DISK, 1)
        return crowding * self.kept.disk / max(self._kept_bytes, 1)

    @property
    def _flops_to_keep(self) -> float:
        """The cost of reading all the data and keeping it, in memory or in scratch files."""
        reading_a_value = self._flops_to_read * self.reads
        keeping_a_value = _KEEPING + _WRITING_TO_DISK * self._disk_load
        times_kept = max(self.n_transposes, 1)  # each transpose keeps all of the data anew
        return (reading_a_value + keeping_a_value * times_kept) * self.problem.values

    @property
    def _flops_of_passes(self) -> float:
        """The cost of all passes for each value, beside the solver's own arithmetic."""
        if self.strategy.keeps == "all":
            each = _PASSING + _PASSING_ON_DISK * self._disk_load
            return each * self.passes * self.cost.coverage
        again = self.passes if self.problem.with_scores else self.passes - 1
        if not (self.problem.matrix.in_memory or self.problem.matrix.is_kept):
            again *= _READING_AGAIN
        return _PASSING * self.passes * self.cost.coverage + self._flops_to_read * (1 + again)

    @property
    def _flops_to_exchange(self) -> float:
        """The cost of exchanges. Workers send side by side, but the scheduler sees each parcel."""
        machine, matrix = self.strategy.machine, self.problem.matrix
        if machine.processes == 1:
            return 0.0
        leaving = matrix.nbytes * (1 - 1 / machine.processes) / machine.processes
        length = matrix.strip_shape(bool(self.read_by_feature))[1]
        blocks = matrix.nbytes / machine.block_bytes(length * matrix.value_bytes)
        scheduling = _SCHEDULING_A_TASK * blocks * machine.processes
        return self.n_transposes * (_SENDING_A_BYTE * leaving + scheduling)
