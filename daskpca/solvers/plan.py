"""Which solver, how many passes, how much memory, and why. Nothing here reads any data."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from daskpca.engine import Matrix
from daskpca.engine.budget import Room
from daskpca.engine.matrix import SPARSE_DENSITY, UNKNOWN_CHUNK_BYTES
from daskpca.errors import Message, Option, format_size, require_memory
from daskpca.model.request import ComponentCount
from daskpca.solvers import auto
from daskpca.solvers.choice import Choice
from daskpca.solvers.problem import Problem
from daskpca.thresholds import thresholds


@dataclass(frozen=True)
class Plan:
    """What a fit is expected to do. Memory is in bytes, for the busiest process."""

    solver: str
    reason: str
    passes: int
    """How many times the source is read."""
    peak_memory: int
    available_memory: int
    n_samples: int | None
    n_features: int
    threads: int
    by_feature: bool
    """Whether the data is read in strips of whole columns, rather than of whole rows."""
    strip_limit: int
    """The size above which a strip is read in several slices."""
    all_passes: int
    """Over the source and over what is kept of it."""
    kept_in_memory: int
    kept_on_disk: int
    assumptions: tuple[str, ...] = ()

    def __repr__(self) -> str:
        samples = "an unknown number of" if self.n_samples is None else f"{self.n_samples:,}"
        needed, available = format_size(self.peak_memory), format_size(self.available_memory)
        lines = {
            "data": f"{samples} samples × {self.n_features:,} features",
            "solver": f"{self.solver}: {self.reason}",
            "reads": f"{self.passes} of the source",
            "passes": str(self.all_passes),
            "kept": str(Room(self.kept_in_memory, self.kept_on_disk)),
            "memory": f"at most {needed} of {available}, with {self.threads} thread(s)",
        }
        rows = [*lines.items(), *(("assumes", note) for note in self.assumptions)]
        return "\n".join(f"{name:<8} {text}" for name, text in rows)


def describe(choice: Choice) -> Plan:
    matrix, machine = choice.problem.matrix, choice.problem.machine
    (needed, available), kept = choice.memory, choice.kept
    scores = (
        choice.problem.with_scores * matrix.nominal_n * choice.problem.k * matrix.dtype.itemsize
    )
    needed += max(
        min(scores, thresholds.kept_for_scores_bytes, available - needed - kept.memory), 0
    )
    return Plan(
        solver=choice.solver.name,
        reason=choice.reason,
        passes=choice.reads,
        peak_memory=int(needed + kept.memory * machine.threads_per_process / machine.threads),
        available_memory=int(available),
        n_samples=matrix.n,
        n_features=matrix.p,
        threads=machine.threads,
        by_feature=choice.problem.by_feature,
        strip_limit=machine.strip_limit,
        all_passes=choice.passes,
        kept_in_memory=int(kept.memory),
        kept_on_disk=int(kept.disk),
        assumptions=(*_assumptions(choice), *choice.cost.assumptions),
    )


def choose(problem: Problem, solver: str = "auto") -> Choice:
    """A choice that fits in memory and in ``max_passes``, or the reason why none does."""
    problem.request.check_size(problem.matrix.n, problem.matrix.p)
    found: list[Choice] = []
    for choice in _choices(problem, solver):
        found.append(choice)
        if choice.reason and choice.fits and choice.within_cap and choice.problem.cuts == 1:
            return choice
    if not (possible := [choice for choice in found if choice.fits and choice.within_cap]):
        return _refuse(problem, solver, found)
    chosen = min(possible, key=lambda choice: choice.work)
    first = found[0] if found[0].reason else min(found, key=lambda choice: choice.work)
    if chosen is first:
        why = first.reason or "it costs least in arithmetic and reading"
    else:
        why = f"{first.solver.name} would {'read more' if first.fits else 'not fit in memory'}"
    return dataclasses.replace(chosen, reason=why)


def direct_way(iterating: Choice) -> tuple[Choice | None, float]:
    """The cheapest solver that does not iterate, and after how many passes to turn to it.

    On a flat spectrum an iteration can take dozens. It gets half of what the other would cost.
    """
    if not iterating.solver.iterative or iterating.problem.request.max_passes < math.inf:
        return None, math.inf
    others = (one for one in _choices(iterating.problem, "auto") if not one.solver.iterative)
    direct = min((one for one in others if one.fits), key=lambda one: one.work, default=None)
    passes = direct.work / iterating.work * iterating.passes / 2 if direct else math.inf
    return direct, max(passes, thresholds.least_patience)


def _choices(problem: Problem, solver: str) -> Iterator[Choice]:
    """Each solver in its cheapest way: by rows or by columns, keeping all the data or not."""
    variants = [problem]
    if problem.may_keep:
        variants.append(dataclasses.replace(problem, kept=True))
    for one, reason in auto.choices(problem, solver):
        ways = [
            Choice(one, variant.facing(way), reason).with_threads_that_fit()
            for variant in variants
            for way in one.directions(variant)
        ]
        ways = [way for way in ways if way.is_possible or not problem.may_keep]
        yield ways[0] if len(ways) == 1 else min(ways, key=_expense)


def _expense(choice: Choice) -> tuple[bool, bool, float]:
    return not choice.fits, not choice.within_cap, choice.work if choice.fits else choice.memory[0]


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
    if matrix.n is None and matrix.stream and matrix.stream.likely_rows:
        yield f"there are about {matrix.stream.likely_rows:,} rows"
    elif matrix.n is None:
        yield f"chunks of unknown length hold {format_size(UNKNOWN_CHUNK_BYTES)} each"
    if choice.counts_rows:
        yield "the rows are counted first, which takes a pass, and the fit is planned again"
    if matrix.guesses_density:
        yield f"{SPARSE_DENSITY:.0%} of the sparse values are stored"


def _refuse(problem: Problem, solver: str, found: list[Choice]) -> Choice:
    if fitting := [one for one in found if one.fits and solver in ("auto", one.solver.name)]:
        least = min(choice.least_passes for choice in fitting)
        too_few = f" is too few: this fit needs at least {least} passes. Raise it, or leave it out."
        raise ValueError(Message(Option("max_passes", problem.request.max_passes), too_few))
    smallest = min(found, key=lambda choice: choice.memory[0])
    if not smallest.counts_rows:  # no job is refused on a guess
        job = Message("This fit, with ", Option("solver", smallest.solver.name), ",")
        require_memory(job, *smallest.memory, _advice(problem, solver))
    return smallest


def _advice(problem: Problem, solver: str) -> str:
    """Every piece of advice has been planned, and fits."""
    matrix, request, machine = problem.matrix, problem.request, problem.machine

    def fits(data: Matrix, k: ComponentCount) -> bool:
        other = dataclasses.replace(problem, matrix=data, request=request._replace(n_components=k))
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
