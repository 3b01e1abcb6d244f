"""Randomised block Krylov (Musco and Musco, 2015): one pass for each product with the data."""

import functools

import numpy as np

from daskpca.engine import Reader
from daskpca.numerics.linalg import Directions
from daskpca.numerics.subspace import Lanczos, basis_blocks, block_width
from daskpca.solvers.base import Solution, Solver
from daskpca.solvers.columns import GramProductFold, ImplicitGram, first_pass, with_loadings
from daskpca.solvers.implicit import ImplicitCovariance, float32_pays, survey
from daskpca.solvers.iteration import Iteration, assumptions
from daskpca.solvers.problem import FIRST_GUESS, Cost, Problem

_FAIR_DECADES = 1
_VECTORS_PER_READ = 96  # products with fewer cost less than decompressing the values
_SMALL_BLOCK = 2**22  # values


class Krylov(Solver):
    name, iterative = "krylov", True

    def preferred(self, problem: Problem) -> str:
        if problem.is_tall:
            return "both sides are large, and few components are wanted"
        return "the data is wide, and this reads its chunks as they lie"

    def directions(self, problem: Problem) -> list[bool]:
        return [False] if problem.matrix.n is None or problem.matrix.in_memory else [False, True]

    def cost(self, problem: Problem) -> Cost:
        size = _size(problem)
        width = min(_width(problem, problem.k), size)
        block, basis = width * size, min(basis_blocks(width, size) * width, size) * size
        solving, loadings = basis + 3 * block + problem.result_values, int(problem.by_feature)
        return Cost(
            6 + loadings, 2 + loadings, 2 * block, basis + block, solving, assumptions(problem)
        )

    def solve(self, reader: Reader, problem: Problem) -> Solution:
        return (_by_feature if problem.by_feature else _by_sample)(reader, problem)


def _size(problem: Problem) -> int:
    """The length of the vectors."""
    return problem.n if problem.by_feature else problem.p


def _width(problem: Problem, k: int) -> int:
    """Up to twice the usual block, where that is cheap beside the pass that it tends to save."""
    usual = block_width(k)
    if problem.matrix.in_memory or problem.matrix.sparse:
        return usual
    return max(usual, min(2 * usual, _VECTORS_PER_READ, _SMALL_BLOCK // _size(problem)))


def _probes(problem: Problem) -> np.ndarray:
    size = _size(problem)
    width = min(_width(problem, problem.request.k or FIRST_GUESS), size)
    # Another seed than the iteration's, whose random vectors must be new ones.
    random = np.random.default_rng([problem.request.seed, 1])
    return random.standard_normal((width, size), dtype=np.float32) / np.float32(size**0.5)


def _in_range(product: np.ndarray) -> np.ndarray:
    """The first product has only to point the right way, so values out of range are dropped."""
    product = np.nan_to_num(product, posinf=0, neginf=0)
    product /= max(product.max(), -product.min()) or 1
    return product


def _add_noise(start: np.ndarray, directions: Directions) -> None:
    """Add as much again at random, because the error bound needs a start that favours nothing.

    The probes were drawn before the scales were known, so features in small units had no say.
    """
    for row in start:
        (noise,) = directions.random(1)
        row += noise * (np.linalg.norm(row) / np.linalg.norm(noise))


def _by_sample(reader: Reader, problem: Problem) -> Solution:
    request, probes = problem.request, _probes(problem)
    probes *= np.nan_to_num(request.weights) / np.nanmax(request.weights)
    probes = probes if float32_pays(reader.matrix, request) else probes.astype(np.float64)
    moments, product = survey(reader, request, probes)
    scaling = request.scaling(moments)
    start = _in_range(_in_range(product) * scaling.to_covariance)
    directions = Directions(scaling.active, request.seed)
    del probes, product
    if np.ptp(np.log10(scaling.scale[scaling.active])) > _FAIR_DECADES:
        _add_noise(start, directions)
    operator = ImplicitCovariance(reader, request, moments)
    width = functools.partial(_width, problem)
    iteration = Iteration(Lanczos, width, operator, directions, problem, scaling)
    spectrum, converged = iteration.run(iteration.start(start))
    return Solution(moments, spectrum, converged=converged)


def _by_feature(reader: Reader, problem: Problem) -> Solution:
    request, probes = problem.request, _probes(problem).astype(np.float64)
    moments, samples, product = first_pass(reader, request, GramProductFold, probes)
    scaling = request.scaling(moments)
    directions = Directions(np.ones(moments.n, dtype=bool), request.seed)
    operator = ImplicitGram(reader, request, samples, scaling.total)
    width = functools.partial(_width, problem)
    iteration = Iteration(Lanczos, width, operator, directions, problem, scaling)
    found, converged = iteration.run(iteration.start(_in_range(product[:, : moments.n])))
    return Solution(
        moments, with_loadings(reader, request, moments, samples, found), converged=converged
    )
