"""The method of snapshots (Sirovich, 1987): the eigenvectors of ZZᵀ, then the loadings."""

import math

import numpy as np

from daskpca.engine import Reader
from daskpca.model.decomposition import Spectrum
from daskpca.numerics.arrays import Array, gram
from daskpca.numerics.eigen import EIGEN_ROUNDING, leading_eigenpairs
from daskpca.numerics.linalg import compact, singular_pairs
from daskpca.solvers.base import Cost, Solution, Solver, Strategy
from daskpca.solvers.centring import Centring
from daskpca.solvers.columns import (
    ColumnFold,
    ImplicitGram,
    ScaledColumns,
    first_pass,
    wants_coordinates,
)
from daskpca.solvers.problem import Problem


class Gram(Solver):
    """A solver for wide data: one pass forms the samples' Gram matrix, and one the loadings."""

    name = "gram"

    def suits(self, problem: Problem) -> bool:
        return not problem.is_tall

    def directions(self, problem: Problem) -> list[bool]:
        return [True]

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        square = problem.n**2
        note = "no kept variance is lost in the rounding of the largest; otherwise one more pass"
        flops = problem.n * problem.p * (0.65 * problem.n + 2 * problem.k + 100)
        solving = problem.eigen_copies * square + problem.result_values
        per_task = 3.5 * square + problem.k * problem.p / strategy.machine.threads
        return Cost(
            passes=2,
            least_passes=2,
            flops=flops + problem.eigen_flops(problem.n),
            per_task=per_task,
            held=0,
            solving=solving,
            assumptions=(note,),
            traffic=square,
        )

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Solution:
        request = problem.request
        moments, samples, matrix = first_pass(reader, request, GramFold)
        scaling = request.scaling(moments)
        values, vectors = leading_eigenpairs(matrix, None if request.k is None else request.k + 1)
        del matrix
        variances = values * scaling.total
        found = Spectrum(variances, vectors, np.full(len(values), EIGEN_ROUNDING * variances[0]))
        if not found.meets(request, scaling):
            _, _, factor = first_pass(reader, request, GramFactorFold)
            deviations, vectors = singular_pairs(factor * math.sqrt(scaling.total))
            found = Spectrum.of_svd(deviations * math.sqrt(scaling.total), vectors)
        if request.fraction:
            strategy.require_room_for(request.choose(found.nonzero(scaling), scaling))
        operator = ImplicitGram(reader, Centring(reader.matrix, request, moments), samples)
        found, coordinates = operator.with_loadings(found, wants_coordinates(problem))
        return Solution(moments, found, coordinates=coordinates)


class GramFold(ColumnFold):
    """A fold that sums ZZᵀ over tiles of whole columns."""

    name = "gram"
    dense = True

    def _summarise(self, columns: ScaledColumns, vectors: Array) -> None:
        self._add_to_total(gram(columns.dense().T))


class GramFactorFold(ColumnFold):
    """A fold that keeps rows whose Gram matrix is ZZᵀ. It is slower, but squares nothing."""

    name = "gram-qr"
    dense = True

    def _summarise(self, columns: ScaledColumns, vectors: Array) -> None:
        rows = columns.dense().T.copy()
        self._total = rows if self._total is None else self._combine(self._total, rows)

    def _combine(self, first: Array, second: Array) -> Array:
        return compact([first, second], slack=2)
