"""Which solver, how many passes, how much memory, and why. Nothing here reads any data."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from daskpca.engine import Matrix
from daskpca.engine.matrix import SPARSE_DENSITY, UNKNOWN_CHUNK_BYTES
from daskpca.errors import Message, Option, format_size, require_memory
from daskpca.model.request import ComponentCount
from daskpca.numerics.arrays import gpu_memory
from daskpca.solvers import auto, impute
from daskpca.solvers.base import Solver
from daskpca.solvers.problem import Cost, Problem


@dataclass(frozen=True)
class Plan:
    """What a fit is expected to do. Memory is in bytes, for the busiest process."""

    solver: str
    reason: str
    passes: int
    peak_memory: int
    available_memory: int
    n_samples: int | None
    n_features: int
    threads: int
    by_feature: bool
    """Whether the data is read in strips of whole columns, rather than of whole rows."""
    strip_limit: int
    """The size above which a strip is read in several slices."""
    assumptions: tuple[str, ...] = ()

    def __repr__(self) -> str:
        samples = "an unknown number of" if self.n_samples is None else f"{self.n_samples:,}"
        needed, available = format_size(self.peak_memory), format_size(self.available_memory)
        lines = {
            "data": f"{samples} samples × {self.n_features:,} features",
            "solver": f"{self.solver}: {self.reason}",
            "passes": str(self.passes),
            "memory": f"about {needed} of {available}, with {self.threads} thread(s)",
        }
        rows = [*lines.items(), *(("assumes", note) for note in self.assumptions)]
        return "\n".join(f"{name:<8} {text}" for name, text in rows)


class Choice(NamedTuple):
    """A solver, with the direction and the threads that it is to use."""

    solver: Solver
    reason: str
    problem: Problem
    cost: Cost
    peak: float
    available: float

    @property
    def fits(self) -> bool:
        return self.peak <= self.available

    @property
    def counts_rows(self) -> bool:
        """Whether the fit first spends a pass on the lengths of the chunks, and plans again."""
        return self.problem.matrix.n is None and (self.problem.by_feature or not self.fits)

    @property
    def least_passes(self) -> int:
        return self._passes(self.cost.least_reads, impute.LEAST_READS + self.problem.by_feature)

    @property
    def passes(self) -> int:
        usual = self._passes(self.cost.reads, impute.USUAL_READS)
        return int(min(usual, max(self.problem.request.max_passes, self.least_passes)))

    @property
    def within_cap(self) -> bool:
        return self.least_passes <= self.problem.request.max_passes

    def _passes(self, reads: int, filling_reads: int) -> int:
        by_row = dataclasses.replace(self.problem, by_feature=False)
        filling = filling_reads * by_row.cuts if self.problem.request.impute else 0
        return reads * self.problem.cuts + filling + self.counts_rows

    def as_plan(self) -> Plan:
        matrix, machine = self.problem.matrix, self.problem.machine
        return Plan(
            solver=self.solver.name,
            reason=self.reason,
            passes=self.passes,
            peak_memory=int(self.peak),
            available_memory=int(self.available),
            n_samples=matrix.n,
            n_features=matrix.p,
            threads=machine.threads,
            by_feature=self.problem.by_feature,
            strip_limit=machine.strip_limit,
            assumptions=(*_assumptions(self), *self.cost.assumptions),
        )


def choose(problem: Problem, solver: str = "auto") -> Choice:
    """The first choice that fits in memory and in ``max_passes``, or the reason why none does."""
    matrix = problem.matrix
    problem.request.check_size(matrix.n, matrix.p)
    if matrix.on_gpu:
        memory = min(problem.machine.memory, gpu_memory(matrix.meta))
        problem = dataclasses.replace(
            problem, machine=dataclasses.replace(problem.machine, memory=memory)
        )
    found: list[Choice] = []
    for choice in _choices(problem, solver):
        found.append(choice)
        if choice.fits and choice.within_cap and choice.problem.cuts == 1:
            break
    if not (possible := [choice for choice in found if choice.fits and choice.within_cap]):
        return _refuse(problem, solver, found)
    # A solver that has to reread its strips gives way to one that then reads less.
    first, chosen = found[0], min(possible, key=lambda choice: choice.passes)
    why = "would read more" if first.fits else "would not fit in memory"
    return chosen if chosen is first else chosen._replace(reason=f"{first.solver.name} {why}")


def _choices(problem: Problem, solver: str) -> Iterator[Choice]:
    """Each solver in the direction that reads least, and then needs least."""

    def expense(choice: Choice) -> tuple[bool, bool, float]:
        # Memory is traded for passes only where it is several times as much.
        return not choice.fits, not choice.within_cap, choice.passes**4 * choice.peak

    for one, reason in auto.choices(problem, solver):
        ways = (dataclasses.replace(problem, by_feature=way) for way in one.directions(problem))
        yield min((_with_threads(one, reason, way) for way in ways), key=expense)


def _with_threads(solver: Solver, reason: str, problem: Problem) -> Choice:
    """With all the threads that fit."""
    while True:
        cost = solver.cost(problem)
        cost = impute.with_filling(cost, problem) if problem.request.impute else cost
        choice = Choice(solver, reason, problem, cost, *problem.peak_memory(cost))
        machine = problem.machine
        if choice.fits or machine.threads == 1 or machine.is_cluster:
            return choice
        problem = dataclasses.replace(problem, machine=machine.with_threads(machine.threads // 2))


def _assumptions(choice: Choice) -> Iterator[str]:
    problem, matrix = choice.problem, choice.problem.matrix
    if problem.machine.assumption:
        yield problem.machine.assumption
    if problem.cuts > 1:
        yield (
            f"a whole strip of chunks does not fit in memory, so each step rereads the data "
            f"{problem.cuts} times; chunks of whole {'columns' if problem.by_feature else 'rows'} "
            "avoid that"
        )
    if matrix.n is None:
        yield f"chunks of unknown length hold {format_size(UNKNOWN_CHUNK_BYTES)} each"
    if choice.counts_rows:
        yield "the rows are counted first, which takes a pass, and the fit is planned again"
    if matrix.sparse and not matrix.in_memory:
        yield f"{SPARSE_DENSITY:.0%} of the sparse values are stored"


def _refuse(problem: Problem, solver: str, found: list[Choice]) -> Choice:
    if fitting := [one for one in found if one.fits and solver in ("auto", one.solver.name)]:
        least = min(choice.least_passes for choice in fitting)
        too_few = f" is too few: this fit needs at least {least} passes. Raise it, or leave it out."
        raise ValueError(Message(Option("max_passes", problem.request.max_passes), too_few))
    smallest = min(found, key=lambda choice: choice.peak)
    if not smallest.counts_rows:  # no job is refused on a guess
        job = Message("This fit, with ", Option("solver", smallest.solver.name), ",")
        require_memory(job, smallest.peak, smallest.available, _advice(problem, solver))
    return smallest


def _advice(problem: Problem, solver: str) -> str:
    """Every piece of advice has been planned, and fits."""
    matrix, request, machine = problem.matrix, problem.request, problem.machine

    def fits(data: Matrix, k: ComponentCount) -> bool:
        other = Problem(data, request._replace(n_components=k), machine)
        return any(choice.fits for choice in _choices(other, "auto"))

    def most_components(data: Matrix) -> int:
        low, high = 0, request.k or min(data.nominal_n, data.p)
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if fits(data, middle) else (low, middle - 1)
        return low

    how = Message("." if solver == "auto" else Message(", with ", Option("solver", "auto"), "."))
    if most := most_components(matrix):
        return Message("Up to ", Option("n_components", most), " would fit", how)
    rows = max(
        1, int(machine.memory / 64 / machine.threads_per_process / matrix.p / matrix.value_bytes)
    )
    smaller = matrix.in_strips_of(rows)
    if matrix.in_memory or not (most := most_components(smaller)):
        return "Not even one component would fit: use fewer features, or more memory."
    fewer = (
        ""
        if fits(smaller, request.n_components)
        else Message(", with up to ", Option("n_components", most))
    )
    sizes = (
        f"Its chunks are {format_size(matrix.chunk_bytes)}; chunks of at most {rows:,} whole "
        f"samples ({format_size(smaller.chunk_bytes)}) would fit"
    )
    return Message(sizes, fewer, how)
