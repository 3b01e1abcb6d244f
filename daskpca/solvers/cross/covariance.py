"""For a field of few features: one pass forms the cross-covariance, and LAPACK does the rest."""

import numpy as np

from daskpca.engine import Reader
from daskpca.model.preprocessing import Scaling
from daskpca.numerics.eigen import EIGEN_ROUNDING
from daskpca.numerics.moments import Moments
from daskpca.solvers.base import Cost, Solver, Strategy
from daskpca.solvers.covariance import ScatterFold
from daskpca.solvers.covariance_products import survey
from daskpca.solvers.cross.base import Coupling, Pair, scaling_of
from daskpca.solvers.cross.links import ByRows
from daskpca.solvers.problem import Problem
from daskpca.thresholds import thresholds


class CrossCovariance(Solver):
    """A solver that forms the whole cross-covariance, and takes its SVD."""

    name = "covariance"

    def preferred(self, problem: Problem) -> str | None:
        if _both_are_small(problem) or _smaller_width(problem) <= thresholds.few_on_one_side:
            return "one field has few features, so one pass gives the whole cross-covariance"
        return None

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        whole = _both_are_small(problem)
        size = problem.p * (problem.p if whole else _smaller_width(problem))
        flops = problem.n * size * (1 if whole else 4) + 20 * size * _smaller_width(problem)
        passes = 1 if whole else 3
        return Cost(
            passes=passes,
            least_passes=passes,
            flops=flops,
            per_task=3.5 * size,
            held=size,
            solving=6 * size + problem.result_values,
        )

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Coupling:
        if _both_are_small(problem):
            return _from_scatter(reader, problem)
        return _from_product(reader, problem)


def _both_are_small(problem: Problem) -> bool:
    return problem.p <= thresholds.few_features


def _smaller_width(problem: Problem) -> int:
    return min(side.stop - side.start for side in problem.sides)


def _from_scatter(reader: Reader, problem: Problem) -> Coupling:
    """Solve in one pass from the scatter of both fields, which holds the scores' variances too."""
    summary = reader.read(ScatterFold, problem.request)
    scalings = [scaling_of(side, summary.moments if summary else None) for side in problem.sides]
    assert summary is not None
    ends = slice(len(scalings[0].columns)), slice(len(scalings[0].columns), None)

    def block(i: int, j: int) -> np.ndarray:
        scatter = summary.matrix[ends[i], ends[j]]
        if not (scalings[i].centred or scalings[j].centred):
            scatter = scatter + _scatter_of_means(summary.moments, ends[i], ends[j])
        return scalings[i].to_unit_trace[:, None] * scatter * scalings[j].to_unit_trace

    found = _decomposed(block(0, 1), scalings, problem.k)
    x, y = (np.einsum("ij,ij->i", axes @ block(i, i), axes) for i, axes in enumerate(found.axes))
    return found._replace(variances=(x, y))


def _scatter_of_means(moments: Moments, rows: slice, columns: slice) -> np.ndarray:
    """Return the block that turns a scatter about the mean into a scatter about 0."""
    return np.outer(moments.mean[rows], moments.weight * moments.mean[columns])


def _from_product(reader: Reader, problem: Problem) -> Coupling:
    """Solve from the scatter's product with a unit vector for each feature of the smaller field."""
    few = int(np.argmin([side.stop - side.start for side in problem.sides]))
    start = problem.sides[few].start
    moments, product = survey(
        reader, problem.request, np.eye(_smaller_width(problem), problem.p, start)
    )
    link = ByRows(reader, problem, moments)
    small, large = link.scalings[few], link.scalings[1 - few]
    cross = product[np.ix_(small.columns - start, np.isin(moments.columns, large.columns))]
    del product
    cross *= small.to_unit_trace[:, None]
    cross *= large.to_unit_trace
    found = _decomposed(cross.T if few else cross, link.scalings, problem.k)
    x, y = (link.across(axes, side, False)[1] for side, axes in enumerate(found.axes))
    return found._replace(variances=(x, y))


def _decomposed(cross: np.ndarray, scalings: list[Scaling], k: int) -> Coupling:
    """Return the k leading modes of a cross-covariance. The caller must fill in ``variances``."""
    is_wide = cross.shape[0] < cross.shape[1]  # LAPACK is far quicker on a tall matrix
    long, values, short = np.linalg.svd(cross.T if is_wide else cross, full_matrices=False)
    pair = long.T[:k].copy(), short[:k].copy()
    axes: Pair = pair[::-1] if is_wide else pair
    error = EIGEN_ROUNDING / max(values[k - 1], EIGEN_ROUNDING)
    return Coupling(scalings, values[:k], axes, (values, values), float(values @ values), error)
