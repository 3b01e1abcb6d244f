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
from daskpca.solvers.gram_by_rows import GramByRows
from daskpca.solvers.iteration import (
    Iteration,
    assumptions,
    multiplying_flops,
    orthogonalising_flops,
    products_flops,
)
from daskpca.solvers.problem import Problem

_FAIR_DECADES = 1  # if the features' scales differ by more powers of ten, the start is biased
_VECTORS_PER_READ = 96  # products with fewer cost less than decompressing the values
_SMALL_BLOCK = 2**22  # values

# Where passes need no reading, the start comes from a few steps on a share of the data.
_STRIDE = 8
_STEPS_ON_SHARE = 4
_SPARE_VECTORS = 2  # these go through all of the data, and find what the share has none of

_LEAN_PRODUCTS = 6  # what a random start usually needs

Operator = ImplicitCovariance | ImplicitGram


class Krylov(Solver):
    """A solver that finds a few components by block Lanczos, by rows or by columns."""

    name = "krylov"
    iterative = True
    in_cache = True

    def directions(self, problem: Problem) -> list[bool]:
        in_rows = problem.matrix.n is None or (problem.matrix.in_memory and problem.matrix.sparse)
        return [False] if in_rows else [False, True]

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        size = _size(problem, strategy)
        width = min(_width(problem, strategy, problem.k), size)
        block = width * size
        basis = min(basis_blocks(width, size) * width, size) * size
        passes_for_loadings = 0
        per_task: float = 2 * block
        if strategy.by_feature:
            passes_for_loadings = 1
            per_task += problem.k * problem.p / strategy.machine.threads
        return Cost(
            passes=6 + passes_for_loadings,
            least_passes=2 + passes_for_loadings,
            flops=products_flops(problem, 5 + passes_for_loadings / 2, width, size),
            per_task=per_task,
            held=basis + block,
            solving=basis + 3 * block + problem.result_values,
            assumptions=assumptions(problem),
            traffic=2 * (6 + _STEPS_ON_SHARE) * block * problem.precision,
        )

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Solution:
        request = problem.request
        width = functools.partial(_width, problem, strategy)
        capped = request.max_passes < math.inf
        share = None if capped else reader.sampled(strategy.by_feature, _STRIDE)
        count = _SPARE_VECTORS if share else width(problem.k)
        probes = _probes(_size(problem, strategy), count, request.seed)
        survey_pass = _survey_by_feature if strategy.by_feature else _survey_by_sample
        operator, directions, start = survey_pass(reader, problem, probes)
        if share:
            on_share = dataclasses.replace(operator, reader=share)
            start = _with_leading(start, on_share, directions, width(problem.k))

        centring = operator.centring
        iteration = Iteration(
            Lanczos, width, operator, directions, request, strategy, centring.scaling
        )
        state = iteration.run(iteration.start(start, problem.k))
        found = iteration.spectrum(state)
        coordinates = None
        if isinstance(operator, ImplicitGram):
            found, coordinates = operator.with_loadings(
                found, wants_coordinates(problem), state.float32
            )
        return Solution(centring.moments, found, None, state.converged, coordinates)


class LeanKrylov(Solver):
    """Krylov for wide data that can be neither kept nor iterated on over its features.

    It reads whole rows and iterates over the samples, at two passes for each product.
    """

    name = Krylov.name
    iterative = True
    in_cache = True

    def suits(self, problem: Problem) -> bool:
        is_wide = not (problem.is_tall or problem.sides)
        return super().suits(problem) and problem.is_plain and is_wide

    def finds_coordinates(self, by_feature: bool) -> bool:
        return True

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        width = min(narrow_width(problem.k), problem.n)
        loadings = width * problem.p
        basis = min((basis_blocks(width, problem.n) + 3) * width, problem.n) * problem.n
        multiplying = multiplying_flops(problem, _LEAN_PRODUCTS + 0.5, width, problem.p)
        other_passes = 3 if wants_coordinates(problem) else 2  # moments, loadings and coordinates
        merged = loadings if strategy.machine.threads > 1 else 0
        return Cost(
            passes=2 * _LEAN_PRODUCTS + other_passes,
            least_passes=2 + other_passes,
            flops=multiplying + orthogonalising_flops(_LEAN_PRODUCTS, width, problem.n),
            per_task=loadings + width * problem.n,
            held=basis + merged,
            solving=basis + max(loadings, problem.result_values),
            assumptions=assumptions(problem),
            traffic=(2 * _LEAN_PRODUCTS + 1) * loadings * problem.precision,
        )

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Solution:
        request = problem.request
        no_probes = np.empty((0, problem.p), reader.matrix.dtype)
        centring = Centring(reader.matrix, request, survey(reader, request, no_probes).moments)
        operator = GramByRows(reader, centring, wants_coordinates(problem))
        directions = Directions(np.ones(problem.n, dtype=bool), request.seed)
        iteration = Iteration(
            Lanczos, narrow_width, operator, directions, request, strategy, centring.scaling
        )
        state = iteration.run(iteration.start(directions.random(1), problem.k))
        found, coordinates = operator.with_loadings(iteration.spectrum(state))
        return Solution(centring.moments, found, None, state.converged, coordinates)


def _size(problem: Problem, strategy: Strategy) -> int:
    """Return the length of the vectors that are iterated on."""
    return problem.n if strategy.by_feature else problem.p


def _width(problem: Problem, strategy: Strategy, k: int) -> int:
    """Return how many vectors to iterate on, to find k components.

    A wider block tends to save a pass, which pays only where a pass reads the source.
    """
    usual = block_width(k)
    matrix = problem.matrix
    if matrix.sparse:
        return usual
    if strategy.keeps == "all" or matrix.in_memory or matrix.is_kept:
        return narrow_width(k)
    return max(usual, min(2 * usual, _VECTORS_PER_READ, _SMALL_BLOCK // _size(problem, strategy)))


def _probes(size: int, count: int, seed: int) -> np.ndarray:
    """Return random float32 rows of about unit length, for the first pass to multiply."""
    # Another seed than the iteration's, whose random vectors must be new ones.
    random = np.random.default_rng([seed, 1])
    probes = random.standard_normal((min(count, size), size), dtype=np.float32)
    return probes / np.float32(size**0.5)


def _in_range(product: np.ndarray) -> np.ndarray:
    """Return the first product scaled to at most 1, with 0 for what is not finite.

    That product only has to point the right way, so nothing is lost.
    """
    product = np.nan_to_num(product, posinf=0, neginf=0)
    product /= max(product.max(), -product.min()) or 1
    return product


def _add_noise(start: np.ndarray, directions: Directions) -> None:
    """Add to each starting vector, in place, a random one of the same length.

    The error bound needs a start that favours nothing. But the probes were drawn before the scales
    were known, so features in small units count for little in their products.
    """
    for row in start:
        (noise,) = directions.random(1)
        row += noise * (np.linalg.norm(row) / np.linalg.norm(noise))


def _survey_by_sample(
    reader: Reader, problem: Problem, probes: np.ndarray
) -> tuple[Operator, Directions, np.ndarray]:
    """Make the first pass by rows. Return the operator, its space, and the starting vectors."""
    request = problem.request
    probes *= np.nan_to_num(request.weights) / np.nanmax(request.weights)
    if not float32_pays(reader.matrix, request):
        probes = probes.astype(np.float64)
    moments, product = survey(reader, request, probes)
    centring = Centring(reader.matrix, request, moments)
    scaling = centring.scaling
    start = _in_range(_in_range(product) * scaling.to_covariance)
    directions = Directions(scaling.active, request.seed)
    if np.ptp(np.log10(scaling.scale[scaling.active])) > _FAIR_DECADES:
        _add_noise(start, directions)
    return ImplicitCovariance(reader, centring), directions, start


def _survey_by_feature(
    reader: Reader, problem: Problem, probes: np.ndarray
) -> tuple[Operator, Directions, np.ndarray]:
    """Make the first pass by columns. Return the operator, its space, and the starting vectors."""
    request = problem.request
    moments, samples, product = first_pass(reader, request, GramProductFold, probes.astype(float))
    operator = ImplicitGram(reader, Centring(reader.matrix, request, moments), samples)
    directions = Directions(np.ones(moments.n, dtype=bool), request.seed)
    return operator, directions, _in_range(product[:, : moments.n])


def _with_leading(
    spare: np.ndarray, on_share: Operator, directions: Directions, width: int
) -> np.ndarray:
    """Return the leading eigenvectors of a share of the data, and what the spare vectors add."""
    block = directions.orthonormalise(directions.padded(spare.copy(), min(width, directions.size)))
    state = Lanczos.start(block, directions.size)
    product = functools.partial(on_share, float32=on_share.float32_pays)
    none_locked = block[:0]
    for _ in range(_STEPS_ON_SHARE):
        if state.ritz.exact:
            break
        state = state.step(product, directions, none_locked)
    leading = state.vectors()[: width - len(spare)]
    return np.concatenate([leading, directions.orthonormalise(spare, leading)])
