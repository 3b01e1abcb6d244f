"""For few samples. If XXᵀ = RᵀR and YYᵀ = SᵀS, then XᵀY has the singular values of RSᵀ."""

import numpy as np

from daskpca.engine import Reader
from daskpca.numerics.eigen import EIGEN_ROUNDING
from daskpca.numerics.linalg import compact, top_eigenpairs
from daskpca.solvers.base import Cost, Solver, Strategy
from daskpca.solvers.cross.base import Coupling, unit_rows
from daskpca.solvers.cross.links import ByColumns, surveyed
from daskpca.solvers.gram import GramFactorFold, GramFold
from daskpca.solvers.problem import Problem
from daskpca.thresholds import thresholds


class CrossGram(Solver):
    """A solver that finds the coupled modes from each field's Gram matrix of the samples."""

    name = "gram"

    def preferred(self, problem: Problem) -> str | None:
        if problem.n <= thresholds.few_samples and not problem.is_tall:
            return "the samples are few, so their products give every mode"
        return None

    def suits(self, problem: Problem) -> bool:
        return not problem.is_tall

    def directions(self, problem: Problem) -> list[bool]:
        return [True]

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        n, square = problem.n, problem.n**2
        flops = n * problem.p * (n + 2 * problem.k + 100) + 150 * n**3
        return Cost(
            passes=4,
            least_passes=4,
            flops=flops,
            per_task=3.5 * square,
            held=square,
            solving=12 * square + 2 * problem.result_values,
        )

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Coupling:
        surveys = [surveyed(reader, side, GramFold) for side in problem.sides]
        fields, grams = zip(*surveys, strict=True)
        link = ByColumns(fields)
        k = problem.k
        factors = list(map(_factor, grams))
        left, values, right = np.linalg.svd(factors[0] @ factors[1].T, full_matrices=False)
        largest = np.prod([factor[0] @ factor[0] for factor in factors])
        error = EIGEN_ROUNDING * largest / max(values[k - 1], EIGEN_ROUNDING) ** 2
        if error > problem.request.tol:  # squaring lost too much, so read again and factor by QR
            factors = [
                compact([surveyed(reader, side, GramFactorFold)[1]]) * np.sqrt(own.total)
                for side, own in zip(problem.sides, link.scalings, strict=True)
            ]
            left, values, right = np.linalg.svd(factors[0] @ factors[1].T, full_matrices=False)
            error = EIGEN_ROUNDING / max(values[k - 1], EIGEN_ROUNDING)
        x, y = left.T[:k] @ factors[0], right[:k] @ factors[1]  # the scores
        axes = unit_rows(link.loadings(y, 0)), unit_rows(link.loadings(x, 1))
        variances = np.square(x).sum(axis=1), np.square(y).sum(axis=1)
        return Coupling(link.scalings, values[:k], axes, variances, float(values @ values), error)


def _factor(gram: np.ndarray) -> np.ndarray:
    """Return rows R for which RᵀR is the Gram matrix, the longest first."""
    values, vectors = top_eigenpairs(gram)
    return np.sqrt(values.clip(0))[:, None] * vectors
