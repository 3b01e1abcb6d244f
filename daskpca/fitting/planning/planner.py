"""Chooses the strategy of a fit, or says why there is none. Nothing here reads any data."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from daskpca.engine import Machine, Matrix
from daskpca.engine.reading.strips import StripBuilder
from daskpca.errors import Message, Option, format_size, require_memory
from daskpca.fitting.planning.estimates import Estimate
from daskpca.model.request import ComponentCount
from daskpca.solvers import registry
from daskpca.solvers.base import Keeps, Solver, Strategy
from daskpca.solvers.problem import Problem
from daskpca.thresholds import thresholds


class Scope(NamedTuple):
    """What a strategy may count on."""

    machine: Machine
    ways_to_keep: tuple[Keeps, ...]
    kept_bytes: float = 0.0
    """What each process holds of the data already."""
    by_feature: bool | None = None
    """The one direction in which passes can go, if the kept tiles allow no other."""


def estimate_of(
    problem: Problem, machine: Machine | None = None, may_keep: bool = True
) -> Estimate:
    """Return the estimate of the best strategy, before anything has been read."""
    matrix = problem.matrix
    machine = machine or matrix.machine()
    if matrix.on_gpu:
        machine = machine.with_gpu_memory()
    ways: tuple[Keeps, ...] = _ways_to_keep(problem, machine) if may_keep else ("nothing",)
    estimate = choose(problem, Scope(machine, ways))
    if not matrix.in_memory:
        _refuse_own_mean(matrix, machine, estimate.footprint.needed + matrix.nbytes)
    return estimate


def _ways_to_keep(problem: Problem, machine: Machine) -> tuple[Keeps, ...]:
    """Return the amounts of the data that are worth considering to keep between passes."""
    matrix = problem.matrix
    if matrix.is_small or matrix.nbytes > thresholds.most_kept_bytes or not machine.can_keep:
        return ("nothing",)
    if matrix.is_kept:
        return "nothing", "all"
    if not matrix.in_memory:
        return "some", "all"
    # Of an array in memory, only a copy without its masked cells or its baseline is worth having.
    is_large = matrix.stored_values > thresholds.threaded_values and not matrix.sparse
    if is_large and problem.is_complete and (problem.timing or matrix.gaps_in(0).any()):
        return "some", "all"
    return ("nothing",)


def _refuse_own_mean(matrix: Matrix, machine: Machine, needed: float) -> None:
    """Refuse lazy input that Dask would have to hold all of, where it cannot spill that."""
    if needed <= machine.memory or machine.spills or not StripBuilder(matrix, 1).waits_for_itself():
        return
    work = "The input subtracts a mean of its own values, for which Dask holds all of it. That"
    template = (
        "Give the raw data, which is centred anyway, and for seasons {} or the like. "
        "Or compute that mean first, with .compute()."
    )
    require_memory(
        work, needed, machine.memory, Message.filled(template, Option("anomalies", "month"))
    )


def choose(problem: Problem, scope: Scope, solver: str | None = None) -> Estimate:
    """Return the quickest strategy's estimate within memory and ``max_passes``, or raise why."""
    problem.request.check_size(problem.matrix.n, problem.matrix.p)
    solver = solver or problem.solver
    found: list[Estimate] = []
    for estimate in _candidates(problem, scope, solver):
        found.append(estimate)
        if estimate.strategy.reason and _is_feasible(estimate) and estimate.n_slices == 1:
            return estimate
    possible = [estimate for estimate in found if _is_feasible(estimate)]
    if not possible:
        return _refuse(problem, scope, solver, found)

    chosen = min(possible, key=_seconds)
    first = found[0] if found[0].strategy.reason else min(found, key=_seconds)
    if chosen is first:
        why = first.strategy.reason or "it costs least in arithmetic and reading"
    elif first.fits:
        why = f"{first.strategy.solver.name} would read more"
    else:
        why = f"{first.strategy.solver.name} would not fit in memory"
    return Estimate(problem, dataclasses.replace(chosen.strategy, reason=why))


def _is_feasible(estimate: Estimate) -> bool:
    return estimate.fits and estimate.within_cap


def _seconds(estimate: Estimate) -> float:
    return estimate.seconds


def direct_way(iterating: Estimate, scope: Scope) -> tuple[Estimate | None, float]:
    """Return the quickest solver that does not iterate, and its cost in the iteration's steps.

    On a flat spectrum an iteration can take dozens. With no such solver, it is None and infinity.
    """
    if not iterating.strategy.solver.iterative or iterating.problem.request.max_passes < math.inf:
        return None, math.inf
    others = _candidates(dataclasses.replace(iterating.problem, is_flat=True), scope, "auto")
    fitting = [one for one in others if not one.strategy.solver.iterative and one.fits]
    if not fitting:
        return None, math.inf
    direct = min(fitting, key=_seconds)
    return direct, direct.solving_seconds / iterating.solving_seconds * iterating.cost.passes


def _candidates(problem: Problem, scope: Scope, name: str) -> Iterator[Estimate]:
    """Yield each solver's best estimate: by rows or by columns, keeping all the data or not."""
    for solver, reason in registry.choices(problem, name):
        directions = [way for way in solver.directions(problem) if scope.by_feature in (None, way)]
        ways = [
            _with_threads_that_fit(problem, scope, solver, by_feature, keeps, reason)
            for keeps, by_feature in itertools.product(scope.ways_to_keep, directions)
        ]
        ways = [way for way in ways if way.is_possible] or ways
        if ways:
            yield ways[0] if len(ways) == 1 else min(ways, key=_expense)


def _with_threads_that_fit(
    problem: Problem, scope: Scope, solver: Solver, by_feature: bool, keeps: Keeps, reason: str
) -> Estimate:
    """Return the estimate with the most threads that fit in memory, or else with the fewest."""
    for machine in scope.machine.with_fewer_threads():
        strategy = Strategy(solver, machine, by_feature, keeps, scope.kept_bytes, reason)
        estimate = Estimate(problem, strategy)
        if estimate.fits:
            break
    return estimate


def _expense(estimate: Estimate) -> tuple[bool, bool, float]:
    """Return a key that sorts feasible estimates first, by time, and oversized ones by memory."""
    size = estimate.seconds if estimate.fits else estimate.footprint.needed
    return not estimate.fits, not estimate.within_cap, size


def _refuse(problem: Problem, scope: Scope, solver: str, found: list[Estimate]) -> Estimate:
    """Raise the reason why no strategy will do.

    If that rests on a guess of the number of rows, return the smallest estimate instead.
    """
    fitting = [one for one in found if one.fits and solver in ("auto", one.strategy.solver.name)]
    if fitting:
        least = min(estimate.least_passes for estimate in fitting)
        too_few = f" is too few: this fit needs at least {least} passes. Raise it, or leave it out."
        raise ValueError(Message(Option("max_passes", problem.request.max_passes), too_few))
    smallest = min(found, key=lambda estimate: estimate.footprint.needed)
    if not smallest.counts_rows:
        work = Message("This fit, with ", Option("solver", smallest.strategy.solver.name), ",")
        needed, available, _ = smallest.footprint
        require_memory(work, needed, available, _advice(problem, scope, solver))
    return smallest


def _advice(problem: Problem, scope: Scope, solver: str) -> str:
    """Return advice on what would fit in memory. Each suggestion has been planned first."""
    matrix, request, machine = problem.matrix, problem.request, scope.machine

    def fits(data: Matrix, k: ComponentCount) -> bool:
        other = dataclasses.replace(problem, matrix=data, request=request._replace(n_components=k))
        return any(estimate.fits for estimate in _candidates(other, scope, "auto"))

    def most_components(data: Matrix) -> int:
        low, high = 0, request.k or min(data.nominal_n, data.p)
        while low < high:
            middle = (low + high + 1) // 2
            if fits(data, middle):
                low = middle
            else:
                high = middle - 1
        return low

    how = Message(".") if solver == "auto" else Message(", with ", Option("solver", "auto"), ".")
    most = most_components(matrix)
    if most:
        return Message("Up to ", Option("n_components", most), " would fit", how)
    rows = max(
        1, int(machine.memory / 64 / machine.threads_per_process / matrix.p / matrix.value_bytes)
    )
    smaller = matrix.in_strips_of(rows)
    most = 0 if matrix.in_memory else most_components(smaller)
    if not most:
        return "Not even one component would fit: use fewer features, or more memory."
    chunk_bytes = max(matrix.chunk_bytes, matrix.decoded_bytes)
    sizes = (
        f"Its chunks are {format_size(chunk_bytes)}; chunks of at most {rows:,} whole "
        f"samples ({format_size(smaller.chunk_bytes)}) would fit"
    )
    if fits(smaller, request.n_components):
        return Message(sizes, how)
    return Message(sizes, ", with up to ", Option("n_components", most), how)
