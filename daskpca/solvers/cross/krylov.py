"""For large fields of many samples: block Lanczos on CᵀC, whose eigenvalues are the squares."""

from dataclasses import dataclass

import numpy as np

from daskpca.engine import Reader
from daskpca.numerics.linalg import Directions, project_out
from daskpca.numerics.subspace import Lanczos, Rounding, basis_blocks, narrow_width
from daskpca.solvers.base import Cost, Solver, Strategy
from daskpca.solvers.columns import GramProductFold
from daskpca.solvers.covariance_products import survey
from daskpca.solvers.cross.base import Coupling, unit_rows
from daskpca.solvers.cross.links import ByColumns, ByRows, Link, surveyed
from daskpca.solvers.iteration import Iteration, assumptions, products_flops
from daskpca.solvers.problem import Problem

_USUAL_STEPS = 5
_PROBES = 32  # random vectors that estimate the total squared covariance


class CrossKrylov(Solver):
    """A solver that iterates on the smaller field, without forming the cross-covariance."""

    name = "krylov"
    iterative = True
    in_cache = True

    def directions(self, problem: Problem) -> list[bool]:
        return [False] if problem.matrix.in_memory and problem.matrix.sparse else [False, True]

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        width = narrow_width(problem.k)
        each = _passes_across(strategy)
        block = max(width, _PROBES) * problem.p
        basis = basis_blocks(width, problem.p // 2) * width * problem.p // 2
        return Cost(
            # A step crosses twice. The survey and the two final crossings make three more.
            passes=each * (2 * _USUAL_STEPS + 3),
            least_passes=each * (2 + 3),
            flops=products_flops(problem, 2 * _USUAL_STEPS / each, width, problem.p // 2),
            per_task=block if strategy.by_feature else 2 * block,
            held=basis + 4 * block,
            solving=basis + 6 * block,
            assumptions=assumptions(problem),
            # Each step sends a block to a field and gets one back, and then does so for the other.
            traffic=2 * (_USUAL_STEPS + 1) * block * problem.precision * 2 / each,
            coverage=1 / each,
        )

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Coupling:
        link = _surveyed(reader, problem, strategy)
        side = int(np.argmin([len(own.columns) for own in link.scalings]))
        scaling = link.scalings[side]
        operator = _Squared(link, side, reader, strategy)
        directions = Directions(scaling.active, problem.request.seed)
        # A singular value has half the relative error of its square.
        request = problem.request._replace(tol=2 * problem.request.tol)
        iteration = Iteration(
            Lanczos, narrow_width, operator, directions, request, strategy, scaling
        )
        state = iteration.run(iteration.start(directions.random(0)))
        squares, axes, errors, _ = iteration.spectrum(state)
        squares, errors = squares / scaling.total, errors / scaling.total
        k = problem.k
        # Hutchinson's (1990) estimator gives the rest of the trace, beyond the vectors found.
        # It has its own random stream, because data drawn from the same seed would bias it.
        random = np.random.default_rng([problem.request.seed, 5])
        probes = random.standard_normal((_PROBES, axes.shape[1]))
        project_out(probes, axes)
        images, variances = link.across(np.concatenate([axes[:k], probes]), side, state.float32)
        rest = np.square(images[-_PROBES:]).sum(axis=1)
        other_axes = unit_rows(images[: min(k, len(axes))])
        _, other_variances = link.across(other_axes, 1 - side, state.float32)
        own = axes[:k], variances[: len(other_axes)]
        other = other_axes, other_variances
        (x, x_variances), (y, y_variances) = (own, other) if side == 0 else (other, own)
        return Coupling(
            link.scalings,
            np.sqrt(squares[:k].clip(0)),
            (x, y),
            (x_variances, y_variances),
            total=float(squares.sum() + rest.mean()),
            error=float((errors[:k] / squares[:k].clip(1e-300)).max() / 2),
            total_error=float(rest.std(ddof=1) / np.sqrt(_PROBES)),
            converged=state.converged,
        )


def _passes_across(strategy: Strategy) -> int:
    """Return how many passes it takes to carry vectors from one field to the other."""
    return 2 if strategy.by_feature else 1


def _surveyed(reader: Reader, problem: Problem, strategy: Strategy) -> Link:
    """Measure both fields, and return the link between them in the strategy's direction."""
    # Only the moments are wanted, so these passes multiply a single row of zeros.
    if not strategy.by_feature:
        moments, _ = survey(reader, problem.request, np.zeros((1, problem.p)))
        return ByRows(reader, problem, moments)
    zeros = np.zeros((1, reader.matrix.nominal_n))
    return ByColumns([surveyed(reader, side, GramProductFold, zeros)[0] for side in problem.sides])


@dataclass(frozen=True)
class _Squared:
    """The operator CᵀC, which carries vectors to the other field and back."""

    link: Link
    side: int
    reader: Reader
    strategy: Strategy

    @property
    def float32_pays(self) -> bool:
        return self.link.float32_pays

    def can_multiply(self) -> bool:
        """Return whether ``max_passes`` allows a product, and the two final crossings after it."""
        by_feature = self.strategy.by_feature
        spare = (4 * _passes_across(self.strategy) - 1) * self.reader.passes_per_read(by_feature)
        return self.reader.can_read(by_feature, spare)

    def __call__(self, rows: np.ndarray, float32: bool) -> tuple[np.ndarray, Rounding]:
        there = self.link.across(rows, self.side, float32)[0]
        size = np.abs(there).max() or 1.0  # so that float32 does not underflow
        back = self.link.across(there / size, 1 - self.side, float32)[0] * size
        return back, Rounding.shown_by(rows, back, there @ there.T)
