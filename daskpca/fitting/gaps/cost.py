"""The passes and the memory that filling gaps takes."""

from daskpca.fitting.gaps.hidden_values import n_shapes
from daskpca.fitting.gaps.predictor import rows_at_once
from daskpca.fitting.harmonic_sums import values_to_sum
from daskpca.model import posterior
from daskpca.model.projection import values_for_gaps
from daskpca.model.request import Request
from daskpca.numerics.subspace import block_width
from daskpca.numerics.tiles import tile_height
from daskpca.solvers.base import Cost, Strategy
from daskpca.solvers.problem import Problem
from daskpca.thresholds import thresholds


def filling_passes(problem: Problem) -> tuple[int, int]:
    """How many passes the filling takes at the least, and usually."""
    least, usual = (6, 100) if problem.request.cross_validates else (2, 15)
    if problem.timing:  # the baseline is found once more, in the filled data
        return least + 1, usual + 1
    return least, usual


def n_probes(k: int, request: Request) -> int:
    """How many vectors a pass multiplies. Where the count is still open, it may double."""
    if request.k or request.cross_validates:
        return k + max(16, k // 4)
    return block_width(k)


def keeps_coordinates(problem: Problem) -> bool:
    """Whether each pass hands every sample's coordinates to the next. Not of very many samples."""
    n = problem.matrix.n
    return n is not None and n <= max(problem.p, thresholds.rows_with_kept_coordinates)


def with_filling(cost: Cost, problem: Problem, strategy: Strategy) -> Cost:
    """A solver's cost, with the memory of EM before it and of filling the tiles of its passes."""
    n, p, k, request = problem.n, problem.p, problem.k, problem.request
    axes, probes = k * p, min(n_probes(k, request), n, p) * p
    table = problem.baseline_rows * p
    coordinates = n * k if keeps_coordinates(problem) or strategy.by_feature else 0

    # A state has two models, a predictor and its baseline, the probes, and the coordinates.
    state = 3 * axes + probes + 2 * table + coordinates
    states: float = state + table
    if request.cross_validates:
        states += state + n_shapes(p) * p / 2
    guess = axes + probes + coordinates
    summary = probes + 3 * table + coordinates
    if problem.timing and problem.timing.phase is not None:
        summary += 2 * values_to_sum(problem.timing, complete=False) * p
    next_state = state + 5 * max(axes, probes) + 2 * table

    some_rows = _values_for_some_rows(problem)
    in_a_pass_of_em = some_rows + axes + 3 * summary
    filled_tile = min(tile_height(p), n) * p * (4 if table else 2)
    sampled_scores = (
        values_for_gaps(k, len(problem.timed_rows), p) if problem.runs is not None else 0
    )
    note = (
        f"filling the gaps takes about {filling_passes(problem)[1]} passes; more if they are large"
    )
    return cost._replace(
        per_task=max(in_a_pass_of_em, cost.per_task + some_rows + filled_tile),
        held=max(states + guess, cost.held + state),
        solving=max(states + guess + summary + next_state, cost.solving + state + sampled_scores),
        assumptions=(*cost.assumptions, note),
    )


def _values_for_some_rows(problem: Problem) -> float:
    """What it takes to fill the rows that are filled together, and to find their coordinates."""
    k, p, rows = problem.k, problem.p, min(rows_at_once(problem.p), problem.n)
    copies = 8
    if problem.request.cross_validates:
        copies += 3
    if problem.baseline_rows:
        copies += 2
    few = min(k, posterior.FEW_COMPONENTS)
    return copies * rows * p + max(values_for_gaps(few, rows, p), 12 * rows * k)
