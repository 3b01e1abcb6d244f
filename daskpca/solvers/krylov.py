"""Randomized block Krylov: one read for each product, until the residuals are small."""

import functools

import numpy as np

from daskpca.blocks import Matrix, Reader
from daskpca.linalg import Directions
from daskpca.request import Request
from daskpca.solvers import gradient
from daskpca.solvers.implicit import ImplicitCovariance, single_pays, survey
from daskpca.solvers.iteration import FIRST_GUESS, Iteration
from daskpca.solvers.records import Solution
from daskpca.solvers.ritz import lanczos
from daskpca.solvers.slabs import GramProductFold, ImplicitGram, first_pass, with_loadings

_FAIR_DECADES = 1
_VECTORS_PER_READ = 96  # products with fewer cost less than decompressing the values
_SMALL_BLOCK = 2**22  # values


def block_width(k: int) -> int:
    """Spare vectors widen the gap that sets the rate of convergence, and so save passes."""
    return max(2 * k + 8, k + 16)


def width_for(matrix: Matrix, size: int, k: int) -> int:
    """Up to twice the usual block, where that is cheap beside the pass that it tends to save."""
    usual = block_width(k)
    if matrix.resident or matrix.sparse:
        return usual
    return max(usual, min(2 * usual, _VECTORS_PER_READ, _SMALL_BLOCK // size))


def solve(reader: Reader, request: Request) -> Solution:
    if request.max_passes == 1:  # all that one pass can give is the streaming estimate
        return gradient.solve(reader, request)._replace(summary=None)
    return (_by_feature if reader.by_feature else _by_sample)(reader, request)


def _probes(request: Request, matrix: Matrix, size: int) -> np.ndarray:
    width = min(width_for(matrix, size, request.k or FIRST_GUESS), size)
    # Another seed than the iteration's, whose random vectors must be new ones.
    random = np.random.default_rng([request.seed, 1])
    return random.standard_normal((width, size), dtype=np.float32) / np.float32(size**0.5)


def _start(product: np.ndarray) -> np.ndarray:
    """The first product has only to point the right way, so rows out of range are dropped."""
    product = np.nan_to_num(product, posinf=0, neginf=0)
    product /= max(product.max(), -product.min()) or 1
    return product


def _scatter(start: np.ndarray, directions: Directions) -> None:
    """Add as much again at random, because the error bound needs a start that favours nothing.

    The probes were drawn before the scales were known, so features in small units had no say.
    """
    for row in start:
        (noise,) = directions.random(1)
        row += noise * (np.linalg.norm(row) / np.linalg.norm(noise))


def _by_sample(reader: Reader, request: Request) -> Solution:
    probes = _probes(request, reader.matrix, reader.matrix.p)
    if request.weights is not None:
        probes *= np.nan_to_num(request.weights) / np.nanmax(request.weights)
    single = single_pays(reader.matrix, request)
    moments, product = survey(reader, request, probes if single else probes.astype(np.float64))
    scaling = request.scaling(moments)
    start = [_start(_start(product) * scaling.gain)]
    del probes, product
    directions = Directions(scaling.active, request.seed)
    if np.ptp(np.log10(scaling.scale[scaling.active])) > _FAIR_DECADES:
        _scatter(start[0], directions)
    operator = ImplicitCovariance(reader, request, moments)
    width = functools.partial(width_for, reader.matrix, reader.matrix.p)
    iteration = Iteration(lanczos, width, operator, directions, reader, request, scaling)
    return Solution(moments, iteration.run(start), converged=iteration.converged)


def _by_feature(reader: Reader, request: Request) -> Solution:
    probes = _probes(request, reader.matrix, reader.matrix.nominal_n).astype(np.float64)
    moments, samples, product = first_pass(reader, request, GramProductFold, probes)
    scaling = request.scaling(moments)
    operator = ImplicitGram(reader, request, samples, scaling.total)
    directions = Directions(np.ones(moments.n, dtype=bool), request.seed)
    sparing_one = request._replace(max_passes=request.max_passes and request.max_passes - 1)
    width = functools.partial(width_for, reader.matrix, reader.matrix.nominal_n)
    iteration = Iteration(lanczos, width, operator, directions, reader, sparing_one, scaling)
    found = iteration.run([_start(product[:, : moments.n])])
    spectrum = with_loadings(reader, request, moments, samples, found)
    return Solution(moments, spectrum, converged=iteration.converged)
