"""Randomised block Krylov (Musco and Musco, 2015): one pass for each product with the data."""

import dataclasses
import functools
import math

import numpy as np

from daskpca.engine import Reader
from daskpca.numerics.linalg import Directions
from daskpca.numerics.subspace import Lanczos, basis_blocks, block_width, narrow_width
from daskpca.solvers.base import Cost, Solution, Solver, Strategy
from daskpca.solvers.centring import Centring, float32_pays
from daskpca.solvers.columns import GramProductFold, ImplicitGram, first_pass, wants_coordinates
from daskpca.solvers.covariance_products import ImplicitCovariance, survey
from daskpca.solvers.iteration import Iteration, assumptions, products_flops
from daskpca.solvers.problem import Problem

_FAIR_DECADES = 1
_VECTORS_PER_READ = 96  # products with fewer cost less than decompressing the values
_SMALL_BLOCK = 2**22  # values

# Where passes need no reading, the start comes from a few steps on a share of the data.
_STRIDE, _STEPS_ON_SHARE = 8, 4
_SPARE_VECTORS = 2  # these go through all of the data, and find what the share has none of

Operator = ImplicitCovariance | ImplicitGram


class Krylov(Solver):
    name, iterative, in_cache = "krylov", True, True

    def directions(self, problem: Problem) -> list[bool]:
        in_rows = problem.matrix.n is None or (problem.matrix.in_memory and problem.matrix.sparse)
        return [False] if in_rows else [False, True]

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        size = _size(problem, strategy)
        width = min(_width(problem, strategy, problem.k), size)
        block, basis = width * size, min(basis_blocks(width, size) * width, size) * size
        solving, loadings = basis + 3 * block + problem.result_values, int(strategy.by_feature)
        flops = products_flops(problem, 5 + loadings / 2, width, size)
        per_task = 2 * block + loadings * problem.k * problem.p / strategy.machine.threads
        traffic = 2 * (6 + _STEPS_ON_SHARE) * block * problem.precision
        notes = assumptions(problem)
        return Cost(
            6 + loadings, 2 + loadings, flops, per_task, basis + block, solving, notes, traffic
        )

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Solution:
        request, width = problem.request, functools.partial(_width, problem, strategy)
        capped = request.max_passes < math.inf
        share = None if capped else reader.sampled(strategy.by_feature, _STRIDE)
        count = _SPARE_VECTORS if share else width(problem.k)
        probes = _probes(_size(problem, strategy), count, request.seed)
        surveyed = _by_feature if strategy.by_feature else _by_sample
        operator, directions, start = surveyed(reader, problem, probes)
        if share:
            on_share = dataclasses.replace(operator, reader=share)
            start = _with_leading(start, on_share, directions, width(problem.k))

        centring = operator.centring
        iteration = Iteration(
            Lanczos, width, operator, directions, request, strategy, centring.scaling
        )
        state = iteration.run(iteration.start(start))
        found, coordinates = iteration.spectrum(state), None
        if isinstance(operator, ImplicitGram):
            found, coordinates = operator.with_loadings(
                found, wants_coordinates(problem), state.float32
            )
        return Solution(centring.moments, found, None, state.converged, coordinates)


def _size(problem: Problem, strategy: Strategy) -> int:
    """The length of the vectors."""
    return problem.n if strategy.by_feature else problem.p


def _width(problem: Problem, strategy: Strategy, k: int) -> int:
    """A wider block tends to save a pass, which pays only where a pass reads the source."""
    usual, matrix = block_width(k), problem.matrix
    if matrix.sparse:
        return usual
    if strategy.keeps == "all" or matrix.in_memory or matrix.is_kept:
        return narrow_width(k)
    return max(usual, min(2 * usual, _VECTORS_PER_READ, _SMALL_BLOCK // _size(problem, strategy)))


def _probes(size: int, count: int, seed: int) -> np.ndarray:
    # Another seed than the iteration's, whose random vectors must be new ones.
    random = np.random.default_rng([seed, 1])
    probes = random.standard_normal((min(count, size), size), dtype=np.float32)
    return probes / np.float32(size**0.5)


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


def _by_sample(
    reader: Reader, problem: Problem, probes: np.ndarray
) -> tuple[Operator, Directions, np.ndarray]:
    """The first pass: the matrix to iterate on, its space, and its products with the probes."""
    request = problem.request
    probes *= np.nan_to_num(request.weights) / np.nanmax(request.weights)
    probes = probes if float32_pays(reader.matrix, request) else probes.astype(np.float64)
    moments, product = survey(reader, request, probes)
    centring = Centring(reader.matrix, request, moments)
    scaling = centring.scaling
    start = _in_range(_in_range(product) * scaling.to_covariance)
    directions = Directions(scaling.active, request.seed)
    if np.ptp(np.log10(scaling.scale[scaling.active])) > _FAIR_DECADES:
        _add_noise(start, directions)
    return ImplicitCovariance(reader, centring), directions, start


def _by_feature(
    reader: Reader, problem: Problem, probes: np.ndarray
) -> tuple[Operator, Directions, np.ndarray]:
    request = problem.request
    moments, samples, product = first_pass(reader, request, GramProductFold, probes.astype(float))
    operator = ImplicitGram(reader, Centring(reader.matrix, request, moments), samples)
    directions = Directions(np.ones(moments.n, dtype=bool), request.seed)
    return operator, directions, _in_range(product[:, : moments.n])


def _with_leading(
    spare: np.ndarray, on_share: Operator, directions: Directions, width: int
) -> np.ndarray:
    """A block of the spare vectors, and the leading eigenvectors of a share of the data."""
    block = directions.orthonormalise(directions.padded(spare.copy(), min(width, directions.size)))
    state = Lanczos.start(block, directions.size)
    product = functools.partial(on_share, float32=on_share.float32_pays)
    for _ in range(_STEPS_ON_SHARE):
        state = state if state.ritz.exact else state.step(product, directions, block[:0])
    return np.concatenate([spare, state.vectors()[: width - len(spare)]])
