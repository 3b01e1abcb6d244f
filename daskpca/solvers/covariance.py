"""One pass: the centred scatter matrix of each tile, merged pairwise, then its eigenvectors."""

import math

import numpy as np
from scipy import sparse

from daskpca import moments as running
from daskpca.arrays import (
    EPS,
    EPS_SINGLE,
    Array,
    beside,
    column_squares,
    column_sums,
    gram,
    namespace,
    to_host,
)
from daskpca.blocks import Fold, Reader
from daskpca.errors import ToleranceError
from daskpca.linalg import Directions, top_eigenpairs
from daskpca.moments import Moments, moments_about
from daskpca.request import Request
from daskpca.result import Spectrum, widen
from daskpca.shifting import Scratch, rough_centre
from daskpca.solvers.dense import leading_eigenpairs
from daskpca.solvers.records import Solution, Summary
from daskpca.tiles import CompleteTile, Tile, complete_tiles, tile_height

EIGEN_ROUNDING = 32 * EPS
"""Error of an eigenvalue of a matrix of float64 products, relative to the largest one."""

# A bound on the relative error of one tile's float32 product. It holds for data with few
# distinct values too, whose roundings all lean one way; most data does twenty times better.
_SINGLE_ROUNDING = 6e-6
_SINGLE_FROM_FLOPS = 1e10


def solve(reader: Reader, request: Request) -> Solution:
    summary = request.checked(extend(reader, request, None, _tiles_to_average(reader, request)))
    try:
        return Solution(summary.moments, spectrum(summary, request), summary)
    except ToleranceError:
        if not summary.rounding.any():
            raise
    # The first rows were no guide to the rest, and float32 was not enough after all.
    summary = request.checked(extend(reader, request, None))
    return Solution(summary.moments, spectrum(summary, request), summary)


def extend(
    reader: Reader, request: Request, previous: Summary | None, tiles: float = 0
) -> Summary | None:
    summary = reader.read(ScatterFold, request, tiles, previous=previous, verify=False)
    return summary.on_host() if summary else None


def _tiles_to_average(reader: Reader, request: Request) -> float:
    """How many tiles the errors of float32 products would average over; 0 rules them out."""
    matrix = reader.matrix
    if matrix.n is None or matrix.dtype != np.float32 or request.k is None or matrix.on_gpu:
        return 0
    return matrix.n / tile_height(matrix.p) if matrix.n * matrix.p**2 > _SINGLE_FROM_FLOPS else 0


def as_factor(summary: Summary) -> Summary:
    """The summary that TSQR would go on from, with the rounding that squaring has left in it."""
    lengths = np.sqrt(summary.moments.squares)
    unit = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    values, vectors = top_eigenpairs(summary.matrix * unit * unit[:, None], summary.moments.n)
    rows = np.sqrt(np.maximum(values, 0))[:, None] * vectors * lengths
    rounding = np.hypot(summary.rounding, EIGEN_ROUNDING * values[0] * summary.moments.squares)
    return summary._replace(matrix=rows, rounding=rounding)


def spectrum(summary: Summary, request: Request) -> Spectrum:
    scaling = request.scaling(summary.moments)
    count = None if request.k is None else request.k + 1
    variances, axes = leading_eigenpairs(_covariance(summary, request), count)
    variances, axes = variances * scaling.total, widen(axes, scaling.active)
    errors = np.full(len(variances), EIGEN_ROUNDING * variances[0])
    found = summary.with_rounding(Spectrum(variances, axes, errors), scaling)
    found.require_tolerance(request, scaling, "covariance")
    return found


def _covariance(summary: Summary, request: Request) -> np.ndarray:
    """Of the active features in the space of the decomposition, scaled to trace 1."""
    scaling = request.scaling(summary.moments)
    active = np.flatnonzero(scaling.active)
    unit = scaling.gain[active] / math.sqrt(scaling.total) / math.sqrt(scaling.n - 1)
    everything = len(active) == len(summary.matrix)
    matrix = (summary.matrix if everything else summary.matrix[np.ix_(active, active)]) * unit
    matrix *= unit[:, None]
    if not request.center:
        mean = summary.moments.mean[active] * unit
        matrix += np.outer(mean, scaling.n * mean)
    return matrix


class ScatterFold(Fold[Summary]):
    """Sums each tile's scatter about a point near its own mean, and centres all at the end."""

    name = "covariance"

    def __init__(self, previous: Summary | None, request: Request, tiles: float) -> None:
        self._request, self._tiles = request, tiles
        self._scratch = Scratch()
        self._moments = previous.moments if previous else None
        self._scatter: Array = previous.matrix.copy() if previous else None
        self._rounding = previous.rounding if previous else np.zeros(1)
        self._gained: list[np.ndarray] = []
        self._lost: list[np.ndarray] = []
        # The least wanted variance, if float32 suffices for it; 0 if not; None until that is known.
        self._least: float | None = None if tiles else 0.0
        self._complete = not previous or bool(previous.moments.live.all())

    def add(self, tile: Tile) -> None:
        if self._moments and self._complete:
            # A gap would show in the sums, so the values are scanned only once there has been one.
            moments, scatter = self._best_products(CompleteTile(*tile, self._moments.live))
            if np.isfinite(moments.squares).all():
                self._take(moments, scatter)
                return
            self._complete = False
        for part in complete_tiles(tile):
            self._complete &= bool(part.live.all())
            self._take(*self._best_products(part))

    def _take(self, moments: Moments, scatter: Array) -> None:
        self._moments, between = running.extend(self._moments, moments)
        self._gained.append(between)
        self._lost.append(math.sqrt(moments.n) * moments.offset[None])
        if self._scatter is None:
            self._scatter = scatter.astype(np.float64, copy=False)
        else:
            self._scatter = beside(scatter, self._scatter)
            self._scatter += scatter

    def _best_products(self, tile: CompleteTile) -> tuple[Moments, Array]:
        return self._single_products(tile) or self._products(tile, np.float64)

    def _products(
        self, tile: CompleteTile, dtype: type[np.floating], jitter: np.ndarray | float = 0.0
    ) -> tuple[Moments, Array]:
        shift = (rough_centre(tile.values) + jitter).astype(dtype)
        shifted = self._scratch.subtract(tile.values, shift)
        scatter = gram(shifted)
        squares = to_host(scatter.diagonal()).astype(np.float64)
        if dtype is np.float32 and self._request.standardize:
            squares = column_squares(shifted)  # an error in the scales would pass to every variance
        return moments_about(tile, shift, column_sums(shifted), squares), scatter

    def _single_products(self, tile: CompleteTile) -> tuple[Moments, Array] | None:
        """The products in float32, at nearly twice the speed, where that is accurate enough."""
        seen = self._moments
        if seen is None or sparse.issparse(tile.values) or (seen.live != tile.live).any():
            return None
        if self._least is None and seen.n >= 1000:
            self._least = _least_in_single(self._summary(), self._request, self._tiles)
        if not self._least:
            return None
        # A random shift makes the roundings of tiles independent, even if the tiles are alike.
        random = np.random.default_rng(abs(int(tile.rows[0])))
        jitter = np.sqrt(seen.squares / seen.n) * random.uniform(-0.05, 0.05, len(seen.squares))
        moments, scatter = self._products(tile, np.float32, jitter)
        squares = scatter.diagonal().astype(np.float64)
        constant = (squares == 0) & (moments.offset == 0)
        in_range = (constant | ((squares > 1e-20) & (squares < 1e30))).all()
        if not in_range or _stands_out(moments, seen, self._request, self._least):
            return None
        self._rounding = np.hypot(self._rounding, _SINGLE_ROUNDING * squares)
        return moments, scatter

    def _summary(self) -> Summary:
        assert self._moments is not None
        if self._lost:
            gained, lost = np.concatenate(self._gained), np.concatenate(self._lost)
            left = beside(self._scatter, np.concatenate([gained, -lost]))
            self._scatter += left.T @ beside(self._scatter, np.concatenate([gained, lost]))
            self._gained, self._lost = [], []
        relative = EPS_SINGLE if self._rounding.any() else 0.0
        return Summary(self._moments, self._scatter, self._rounding, relative)

    def result(self) -> Summary | None:
        return self._summary() if self._moments else None

    def merge(self, first: Summary, second: Summary) -> Summary:
        moments, between = first.moments.merge(second.moments)
        row = beside(second.matrix, between)
        scatter = namespace(row).outer(row, row)
        scatter += beside(row, first.matrix)
        scatter += second.matrix
        return Summary(moments, scatter).with_errors_of(first).with_errors_of(second)


def _stands_out(tile: Moments, seen: Moments, request: Request, least: float) -> bool:
    """Whether features that matter vary far more in this tile than they did before it.

    Beside an outlier, the other rows round the same way in every product. Those errors add up
    across the features, where the error estimate takes them to be independent. They are
    negligible only in features that hold next to nothing beside the ``least`` wanted variance.
    """
    surprising = tile.squares / tile.n > 8 * seen.squares / seen.n
    if not surprising.any():
        return False
    weighted = tile.squares * request.scaling(seen.merge(tile)[0]).gain ** 2
    return bool(weighted[surprising].sum() >= 0.01 * least * seen.n)


def _least_in_single(seen: Summary, request: Request, tiles: float) -> float:
    """The least wanted variance, from a rough look at the rows so far; 0 if float32 would miss."""
    scaling = request.scaling(seen.moments)
    assert request.k is not None
    if not (request.k <= scaling.max_rank and 0 < scaling.total < math.inf):
        return 0.0
    matrix = _covariance(seen, request)
    directions = Directions(np.ones(len(matrix), dtype=bool), seed=0)
    basis = directions.random(request.k + 10)
    for _ in range(3):
        basis = directions.orthonormalise(basis @ matrix)
    variances, mixing = np.linalg.eigh(basis @ matrix @ basis.T)
    axes = mixing.T[-request.k :] @ basis
    centred = request._replace(center=True).scaling(seen.moments).variances[scaling.active]
    errors = _SINGLE_ROUNDING / math.sqrt(tiles) * (axes**2 @ centred) / scaling.total
    wanted = variances[-request.k :]
    suffices = (errors <= (request.tol / 2 - EPS_SINGLE) * wanted).all()
    return float(wanted[0]) * scaling.total if suffices else 0.0
