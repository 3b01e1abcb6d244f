"""Randomised block Krylov (Musco and Musco, 2015): one pass for each product with the data."""

import dataclasses
import functools
import math

import numpy as np

from daskpca.engine import Reader
from daskpca.numerics.linalg import Directions
from daskpca.numerics.subspace import Lanczos, basis_blocks, block_width, narrow_width
from daskpca.solvers.base import Solution, Solver
from daskpca.solvers.centring import Centring, float32_pays
from daskpca.solvers.columns import GramProductFold, ImplicitGram, first_pass
from daskpca.solvers.implicit import ImplicitCovariance, survey
from daskpca.solvers.iteration import Iteration, State, assumptions, products_flops
from daskpca.solvers.problem import Cost, Problem

_FAIR_DECADES = 1
_VECTORS_PER_READ = 96  # products with fewer cost less than decompressing the values
_SMALL_BLOCK = 2**22  # values

# Where passes need no reading, the start comes from a few steps on a share of the data.
_STRIDE, _STEPS_ON_SHARE = 8, 4
_SPARE_VECTORS = 2  # these go through all of the data, and find what the share has none of

Operator = ImplicitCovariance | ImplicitGram


class Krylov(Solver):
    name, iterative = "krylov", True

    def directions(self, problem: Problem) -> list[bool]:
        in_rows = problem.matrix.n is None or (problem.matrix.in_memory and problem.matrix.sparse)
        return [False] if in_rows else [False, True]

    def cost(self, problem: Problem) -> Cost:
        size = _size(problem)
        width = min(_width(problem, problem.k), size)
        block, basis = width * size, min(basis_blocks(width, size) * width, size) * size
        solving, loadings = basis + 3 * block + problem.result_values, int(problem.by_feature)
        flops = products_flops(problem, 5 + loadings / 2, width, size)
        memory = 2 * block, basis + block, solving
        return Cost(6 + loadings, 2 + loadings, flops, *memory, assumptions(problem))

    def solve(self, reader: Reader, problem: Problem) -> Solution:
        capped = problem.request.max_passes < math.inf
        share = None if capped else reader.sampled(problem.by_feature, _STRIDE)
        probes = _probes(problem, _SPARE_VECTORS if share else _width(problem, problem.k))
        operator, directions, start = (_by_feature if problem.by_feature else _by_sample)(
            reader, problem, probes
        )
        centring, width = operator.centring, functools.partial(_width, problem)
        if share:
            on_share = dataclasses.replace(operator, reader=share)
            start = _with_leading(start, on_share, directions, width(problem.k))
        iteration = Iteration(Lanczos, width, operator, directions, problem, centring.scaling)
        state: State = iteration.run(iteration.start(start))
        found = iteration.spectrum(state)
        if isinstance(operator, ImplicitGram):
            found = operator.with_loadings(found, state.float32)
        return Solution(centring.moments, found, converged=state.converged)


def _size(problem: Problem) -> int:
    """The length of the vectors."""
    return problem.n if problem.by_feature else problem.p


def _width(problem: Problem, k: int) -> int:
    """A wider block tends to save a pass, which pays only where a pass reads the source."""
    usual = block_width(k)
    if problem.matrix.sparse:
        return usual
    if problem.kept or problem.matrix.in_memory:
        return narrow_width(k)
    return max(usual, min(2 * usual, _VECTORS_PER_READ, _SMALL_BLOCK // _size(problem)))


def _probes(problem: Problem, count: int) -> np.ndarray:
    size = _size(problem)
    # Another seed than the iteration's, whose random vectors must be new ones.
    random = np.random.default_rng([problem.request.seed, 1])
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
