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

_USUAL_STEPS, _PROBES = 5, 32


class CrossKrylov(Solver):
    name, iterative, in_cache = "krylov", True, True

    def directions(self, problem: Problem) -> list[bool]:
        return [False] if problem.matrix.in_memory and problem.matrix.sparse else [False, True]

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        width, each = narrow_width(problem.k), _passes_across(strategy)
        block = max(width, _PROBES) * problem.p
        basis = basis_blocks(width, problem.p // 2) * width * problem.p // 2
        flops = products_flops(problem, 2 * _USUAL_STEPS / each, width, problem.p // 2)
        passes = (each * (2 * steps + 3) for steps in (_USUAL_STEPS, 1))
        memory = block * (2 if not strategy.by_feature else 1), basis + 4 * block, basis + 6 * block
        # Each step sends a block to a field and gets one back, and then does so for the other.
        traffic = 2 * (_USUAL_STEPS + 1) * block * problem.precision * 2 / each
        notes = assumptions(problem)
        return Cost(next(passes), next(passes), flops, *memory, notes, traffic, 1 / each)

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Coupling:
        link = _surveyed(reader, problem, strategy)
        side = int(np.argmin([len(own.columns) for own in link.scalings]))
        scaling, operator = link.scalings[side], _Squared(link, side, reader, strategy)
        directions = Directions(scaling.active, problem.request.seed)
        # A singular value has half the relative error of its square.
        request = problem.request._replace(tol=2 * problem.request.tol)
        iteration = Iteration(
            Lanczos, narrow_width, operator, directions, request, strategy, scaling
        )
        state = iteration.run(iteration.start(directions.random(0)))
        squares, axes, errors, _ = iteration.spectrum(state)
        squares, errors, k = squares / scaling.total, errors / scaling.total, problem.k
        # Hutchinson's (1990) estimate of the trace, of what the vectors found have left of it.
        # Its own stream, because data that was drawn from the same seed would bias it.
        random = np.random.default_rng([problem.request.seed, 5])
        project_out(probes := random.standard_normal((_PROBES, axes.shape[1])), axes)
        images, own = link.across(np.concatenate([axes[:k], probes]), side, state.float32)
        others, rest = (
            unit_rows(images[: min(k, len(axes))]),
            np.square(images[-_PROBES:]).sum(axis=1),
        )
        theirs = link.across(others, 1 - side, state.float32)[1]
        both = (axes[:k], own[: len(others)]), (others, theirs)
        (x, x_variances), (y, y_variances) = both[::-1] if side else both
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
    return 2 if strategy.by_feature else 1


def _surveyed(reader: Reader, problem: Problem, strategy: Strategy) -> Link:
    if not strategy.by_feature:
        return ByRows(reader, problem, survey(reader, problem.request, np.zeros((1, problem.p)))[0])
    nothing = np.zeros((1, reader.matrix.nominal_n))
    return ByColumns(
        [surveyed(reader, side, GramProductFold, nothing)[0] for side in problem.sides]
    )


@dataclass(frozen=True)
class _Squared:
    """To the other field and back."""

    link: Link
    side: int
    reader: Reader
    strategy: Strategy

    @property
    def float32_pays(self) -> bool:
        return self.link.float32_pays

    def can_multiply(self) -> bool:
        """Two more crossings follow the last product."""
        by_feature = self.strategy.by_feature
        spare = (4 * _passes_across(self.strategy) - 1) * self.reader.passes_per_read(by_feature)
        return self.reader.can_read(by_feature, spare)

    def __call__(self, rows: np.ndarray, float32: bool) -> tuple[np.ndarray, Rounding]:
        there = self.link.across(rows, self.side, float32)[0]
        size = np.abs(there).max() or 1.0  # so that float32 does not underflow
        back = self.link.across(there / size, 1 - self.side, float32)[0] * size
        return back, Rounding.shown_by(rows, back, there @ there.T)
