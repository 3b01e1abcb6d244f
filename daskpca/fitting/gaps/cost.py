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
    """Return how many passes the filling takes at the least, and usually."""
    least, usual = (6, 100) if problem.request.cross_validates else (2, 15)
    if problem.timing:  # the baseline is found once more, in the filled data
        return least + 1, usual + 1
    return least, usual


def n_probes(k: int, request: Request) -> int:
    """Return how many vectors a pass multiplies. If the count is open, it has room to double."""
    if request.k or request.cross_validates:
        return k + max(16, k // 4)
    return block_width(k)


def keeps_coordinates(problem: Problem) -> bool:
    """Return whether each pass gives the next every sample's coordinates.

    It does unless the samples are very many, or their number is unknown.
    """
    n = problem.matrix.n
    return n is not None and n <= max(problem.p, thresholds.rows_with_kept_coordinates)


def with_filling(cost: Cost, problem: Problem, strategy: Strategy) -> Cost:
    """Return a solver's cost, with the memory added for EM and for filling the solver's tiles."""
    n, p, k, request = problem.n, problem.p, problem.k, problem.request
    axes = k * p
    probes = min(n_probes(k, request), n, p) * p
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
    sampled_scores = 0
    if problem.runs is not None:
        sampled_scores = values_for_gaps(k, len(problem.timed_rows), p)
    _, usual_passes = filling_passes(problem)
    note = f"filling the gaps takes about {usual_passes} passes; more if they are large"
    return cost._replace(
        per_task=max(in_a_pass_of_em, cost.per_task + some_rows + filled_tile),
        held=max(states + guess, cost.held + state),
        solving=max(states + guess + summary + next_state, cost.solving + state + sampled_scores),
        assumptions=(*cost.assumptions, note),
    )


def _values_for_some_rows(problem: Problem) -> float:
    """Return the memory to fill the rows that are filled together, and find their coordinates."""
    k, p = problem.k, problem.p
    rows = min(rows_at_once(p), problem.n)
    copies = 8
    if problem.request.cross_validates:
        copies += 3
    if problem.baseline_rows:
        copies += 2
    few = min(k, posterior.FEW_COMPONENTS)
    return copies * rows * p + max(values_for_gaps(few, rows, p), 12 * rows * k)
