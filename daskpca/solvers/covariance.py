"""One pass: the centred scatter matrix of each tile, merged pairwise, then its eigenvectors."""

import math

import numpy as np
from scipy import sparse

from daskpca.engine import Reader
from daskpca.errors import Message, Option, ToleranceError
from daskpca.model import precision
from daskpca.model.decomposition import Spectrum
from daskpca.model.preprocessing import Scaling
from daskpca.model.request import Request
from daskpca.model.summary import Summary
from daskpca.numerics import moments as running
from daskpca.numerics.arrays import (
    EPS32,
    Array,
    column_squares,
    column_sums,
    gram,
    namespace,
    to_device_of,
    to_host,
)
from daskpca.numerics.eigen import EIGEN_ROUNDING, leading_eigenpairs
from daskpca.numerics.fold import Fold
from daskpca.numerics.linalg import Directions, top_eigenpairs
from daskpca.numerics.moments import Moments, moments_about
from daskpca.numerics.shifts import Scratch, approximate_mean
from daskpca.numerics.sparse import products
from daskpca.numerics.tiles import Tile, complete_tiles, dense_tiles, tile_height
from daskpca.solvers.base import Cost, Solution, Strategy, StreamingSolver
from daskpca.solvers.problem import Problem
from daskpca.thresholds import thresholds

# A bound on the relative error of one tile's float32 product. It holds for data with few
# distinct values too, whose roundings all lean one way; most data does twenty times better.
_FLOAT32_ROUNDING = 6e-6
_TRIAL_ROWS = 1000
_FEW_FEATURES = 512
_QUICK_FLOPS = 2e10
_SYMMETRIC = 0.65  # what BLAS's kernel for AᵀA takes for each pair of features and each sample
_SHIFTING = 60  # flops to shift each dense value
_LISTING = 1000  # flops for each stored sparse value: its moments, and its place by column


class Covariance(StreamingSolver):
    """A solver for tall data, which forms the whole covariance of the features."""

    name = "covariance"

    def preferred(self, problem: Problem) -> str | None:
        if problem.is_tall and problem.request.n_components is not None and _is_cheap(problem):
            return "the features are few, so one pass gives their whole covariance"
        return None

    def suits(self, problem: Problem) -> bool:
        return problem.is_tall

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        square = problem.p**2
        note = "no kept variance is lost in the rounding of the largest; otherwise one more pass"
        flops = _scatter_flops(problem) + problem.eigen_flops(problem.p)
        solving = problem.eigen_copies * square + problem.result_values
        return Cost(
            passes=1,
            least_passes=1,
            flops=flops,
            per_task=3.5 * square,
            held=0,
            solving=solving,
            assumptions=(note,),
            traffic=square,
        )

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Solution:
        request, matrix = problem.request, reader.matrix
        # Only rows that are known to be many give enough tiles for the errors to average out.
        tries_float32 = precision.is_worth_trying(
            matrix.dtype, (matrix.n or 0) * matrix.p, request.tol
        )
        if tries_float32 and request.k and not matrix.on_gpu:
            n_tiles = matrix.nominal_n / tile_height(matrix.p)
            summary, scaling = _read(reader, request, Float32ScatterFold, n_tiles)
            found = _spectrum(summary, request, scaling)
            # A miss in float32 means that the first rows were no guide to the rest.
            if found.meets(request, scaling) or not summary.rounding.any():
                return Solution(
                    summary.moments, _within_tolerance(found, request, scaling), summary
                )
        summary, scaling = _read(reader, request, ScatterFold)
        found = _spectrum(summary, request, scaling)
        return Solution(summary.moments, _within_tolerance(found, request, scaling), summary)

    def extend(self, reader: Reader, request: Request, previous: Summary | None) -> Summary | None:
        summary = reader.read(ScatterFold, request, previous=previous)
        return summary.on_host() if summary else None

    def spectrum(self, summary: Summary, request: Request) -> Spectrum:
        scaling = request.scaling(summary.moments)
        return _within_tolerance(_spectrum(summary, request, scaling), request, scaling)

    def as_factor(self, summary: Summary) -> Summary:
        """Return a square root of the scatter, with a record of what squaring has rounded."""
        lengths = np.sqrt(summary.moments.squares)
        unit = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        values, vectors = top_eigenpairs(summary.matrix * unit * unit[:, None], summary.moments.n)
        rows = np.sqrt(np.maximum(values, 0))[:, None] * vectors * lengths
        rounding = np.hypot(summary.rounding, EIGEN_ROUNDING * values[0] * summary.moments.squares)
        return summary._replace(matrix=rows, rounding=rounding)


def _is_cheap(problem: Problem) -> bool:
    """Return whether to prefer the covariance: an iteration gains little, or is unpredictable."""
    if problem.matrix.on_gpu:
        return problem.p <= thresholds.few_features_on_gpu
    if problem.p > thresholds.few_features:
        return False
    is_quick = problem.p <= _FEW_FEATURES or _scatter_flops(problem) < _QUICK_FLOPS
    return is_quick or problem.request.k is None or problem.matrix.n is None


def _scatter_flops(problem: Problem) -> float:
    """Return the cost of the scatter matrix; for sparse data, by the cheaper of two routes."""
    n, p = problem.n, problem.p
    dense = n * p * (_SYMMETRIC * p * problem.precision + _SHIFTING)
    if not problem.matrix.sparse:
        return dense
    in_a_row = problem.values / n
    as_sparse = problem.values * (products.SLOWNESS_OF_GRAM * in_a_row * _SYMMETRIC + _LISTING)
    return min(dense, as_sparse)


def _read(
    reader: Reader, request: Request, fold: type["ScatterFold"], *more: float
) -> tuple[Summary, Scaling]:
    """Return one pass's summary and its scaling, and refuse data that cannot be fitted."""
    summary = reader.read(fold, request, *more)
    scaling = request.checked_scaling(summary.moments if summary else None)
    assert summary is not None
    return summary.on_host(), scaling


def _spectrum(summary: Summary, request: Request, scaling: Scaling) -> Spectrum:
    """Return the leading eigenpairs of a summary's covariance, with bounds on their errors."""
    count = None if request.k is None else request.k + 1
    shares, axes = leading_eigenpairs(_covariance(summary, scaling), count)
    variances = shares * scaling.total
    errors = np.full(len(variances), EIGEN_ROUNDING * variances[0])
    return summary.with_rounding(Spectrum(variances, scaling.with_inactive(axes), errors), scaling)


def _within_tolerance(found: Spectrum, request: Request, scaling: Scaling) -> Spectrum:
    """Return the spectrum if it meets ``tol``, or else raise ``ToleranceError``."""
    if found.meets(request, scaling):
        return found
    template = (
        "{} cannot meet {}: the smallest variance asked for is lost in the rounding of the "
        "largest. Fit with {}, which {} does by itself, or keep fewer components, or use {}."
    )
    options = (
        Option("solver", Covariance.name),
        Option("tol", request.tol),
        Option("solver", "tsqr"),
        Option("solver", "auto"),
        Option("standardize", True),
    )
    raise ToleranceError(Message.filled(template, *options))


def _covariance(summary: Summary, scaling: Scaling) -> np.ndarray:
    """Return the covariance of the preprocessed data's active columns, scaled to trace 1."""
    active = np.flatnonzero(scaling.active)
    unit = scaling.to_unit_trace[active]
    if len(active) == len(summary.matrix):
        matrix = summary.matrix * unit
    else:
        matrix = summary.matrix[np.ix_(active, active)] * unit
    matrix *= unit[:, None]
    if not scaling.centred:
        mean = summary.moments.mean[active] * unit
        matrix += np.outer(mean, scaling.mass.total * mean)
    return matrix


class ScatterFold(Fold[Summary]):
    """A fold that sums each tile's scatter about a point near its mean, and centres at the end.

    About a point a, n rows with mean μ have the scatter S + n (μ - a)ᵀ(μ - a). Those terms are
    taken off, and the terms between the tiles' means are added, in one product.
    """

    name = "covariance"
    _precision = 1.0
    """The cost of its dense products, beside those in float64."""

    def __init__(self, previous: Summary | None, request: Request) -> None:
        self._request = request
        self._scratch = Scratch()
        self._moments = previous.moments if previous else None
        self._scatter: Array = previous.matrix.copy() if previous else None
        self._rounding = previous.rounding if previous else np.zeros(1)
        # Rows whose outer products are added to the scatter, and taken off it, at the end.
        self._gained: list[np.ndarray] = []
        self._lost: list[np.ndarray] = []
        self._had_gaps = False
        self._lacks_lower_triangle = False

    def add(self, tile: Tile) -> None:
        values = tile.values
        if sparse.issparse(values) and products.is_quicker_than_dense(values, self._precision):
            self._add(tile)
        else:
            for part in dense_tiles(tile):
                self._add(part)

    def _add(self, tile: Tile) -> None:
        if self._moments and not self._had_gaps and len(self._moments.columns) == len(tile.columns):
            # A gap would show in the sums, so the values are scanned only once there has been one.
            moments, scatter = self._best_products(tile)
            self._had_gaps = not np.isfinite(moments.squares).all()
            if not self._had_gaps:
                self._add_scatter(moments, scatter)
                return
        for part in complete_tiles(tile):
            self._add_scatter(*self._best_products(part))

    def _add_scatter(self, moments: Moments, scatter: Array) -> None:
        """Add a tile's scatter or, if the tile is sparse, that of its shifted rows."""
        self._moments, between = running.extend(self._moments, moments)
        self._gained.append(between)
        self._lost.append(math.sqrt(moments.n) * moments.offset[None])
        if sparse.issparse(scatter):
            if self._scatter is None:
                self._scatter = np.zeros((scatter.shape[1],) * 2)
            products.add_upper_gram(self._scatter, scatter)
            self._lacks_lower_triangle = True
        elif self._scatter is None:
            self._scatter = scatter.astype(np.float64, copy=False)
        else:
            self._scatter = to_device_of(scatter, self._scatter)
            self._scatter += scatter

    def _best_products(self, tile: Tile) -> tuple[Moments, Array]:
        """Return ``_products`` in the quickest precision that is safe. Here that is float64."""
        return self._products(tile, approximate_mean(tile.values))

    def _products(self, tile: Tile, shift: np.ndarray) -> tuple[Moments, Array]:
        """Return a tile's moments, and its scatter about ``shift`` in the type of the shift.

        For a sparse tile the shifted rows stand in for the scatter. ``_add_scatter`` multiplies
        them.
        """
        shifted = self._scratch.subtract(tile.values, shift)
        if sparse.issparse(shifted):
            sums = column_sums(shifted)
            squares = column_squares(shifted)
            return moments_about(tile, shift, sums, squares), shifted
        scatter = gram(shifted)
        squares = to_host(scatter.diagonal()).astype(np.float64)
        sums = column_sums(shifted)
        # An error in the scales would pass to every variance.
        if shift.dtype == np.float32 and self._request.distribution:
            sums = shifted.sum(axis=0, dtype=np.float64)
        elif shift.dtype == np.float32 and self._request.standardize:
            squares = column_squares(shifted)
        return moments_about(tile, shift, sums, squares), scatter

    def result(self) -> Summary | None:
        if self._moments is None:
            return None
        if self._lacks_lower_triangle:
            products.mirror_upper(self._scatter)
            self._lacks_lower_triangle = False
        if self._lost:
            gained, lost = np.concatenate(self._gained), np.concatenate(self._lost)
            left = to_device_of(self._scatter, np.concatenate([gained, -lost]))
            self._scatter += left.T @ to_device_of(self._scatter, np.concatenate([gained, lost]))
            self._gained, self._lost = [], []
        return Summary(
            self._moments, self._scatter, self._rounding, EPS32 * bool(self._rounding.any())
        )

    def merge(self, first: Summary, second: Summary) -> Summary:
        moments, between = first.moments.merge(second.moments)
        row = to_device_of(second.matrix, between)
        scatter = namespace(row).outer(row, row)
        scatter += to_device_of(row, first.matrix)
        scatter += second.matrix
        return Summary(moments, scatter).with_errors_of(first).with_errors_of(second)


class Float32ScatterFold(ScatterFold):
    """A scatter fold that turns to float32, nearly twice as fast, if the first rows allow it.

    The errors of the tiles' products average out over ``n_tiles`` of them.
    """

    _precision = 0.5

    def __init__(self, previous: Summary | None, request: Request, n_tiles: float) -> None:
        super().__init__(previous, request)
        self._n_tiles = n_tiles
        self._on_trial = True
        self._suffices = False
        self._least_variance = 0.0

    def _best_products(self, tile: Tile) -> tuple[Moments, Array]:
        seen = self._moments
        if seen is None or sparse.issparse(tile.values) or len(seen.columns) != len(tile.columns):
            return super()._best_products(tile)
        if self._on_trial and seen.n >= _TRIAL_ROWS:
            summary = self.result()
            assert summary is not None
            self._on_trial = False
            self._suffices, self._least_variance = _trial(summary, self._request, self._n_tiles)
        if self._suffices:
            in_float32 = self._in_float32(tile, seen)
            if in_float32 is not None:
                return in_float32
        return super()._best_products(tile)

    def _in_float32(self, tile: Tile, seen: Moments) -> tuple[Moments, Array] | None:
        """Return a tile's moments and scatter from float32, or None if this tile needs float64."""
        # A random shift makes the roundings of tiles independent, even if the tiles are alike.
        random = np.random.default_rng(int(tile.rows[0]))
        jitter = np.sqrt(seen.squares / seen.weight) * random.uniform(
            -0.05, 0.05, len(seen.squares)
        )
        moments, scatter = self._products(
            tile, (approximate_mean(tile.values) + jitter).astype(np.float32)
        )
        squares = scatter.diagonal().astype(np.float64)
        constant = (squares == 0) & (moments.offset == 0)
        in_range = (constant | ((squares > 1e-20) & (squares < 1e30))).all()
        if not in_range or _stands_out(moments, seen, self._request, self._least_variance):
            return None
        self._rounding = np.hypot(self._rounding, _FLOAT32_ROUNDING * squares)
        return moments, scatter


def _stands_out(tile: Moments, seen: Moments, request: Request, least: float) -> bool:
    """Return whether features that matter vary far more in this tile than they did before it.

    Beside an outlier, the other rows round the same way in every product. Those errors add up
    across the features, where the error estimate takes them to be independent. They are
    negligible only in features that hold next to nothing beside the ``least`` wanted variance.
    """
    surprising = tile.squares / tile.weight > 8 * seen.squares / seen.weight
    if not surprising.any():
        return False
    weighted = tile.squares * request.scaling(seen.merge(tile)[0]).factor ** 2
    return bool(weighted[surprising].sum() >= 0.01 * least * seen.weight)


def _trial(seen: Summary, request: Request, tiles: float) -> tuple[bool, float]:
    """Judge from the rows so far whether float32 would meet ``tol``.

    Return the verdict, and an estimate of the smallest variance that is wanted.
    """
    scaling = request.scaling(seen.moments)
    assert request.k is not None
    if not (request.k <= scaling.max_rank and 0 < scaling.total < math.inf):
        return False, 0.0
    matrix = _covariance(seen, scaling)
    directions = Directions(np.ones(len(matrix), dtype=bool), seed=0)
    basis = directions.random(request.k + 10)
    for _ in range(3):
        basis = directions.orthonormalise(basis @ matrix)
    variances, mixing = np.linalg.eigh(basis @ matrix @ basis.T)
    axes = mixing.T[-request.k :] @ basis
    centred = request._replace(center=True).scaling(seen.moments).variances[scaling.active]
    errors = _FLOAT32_ROUNDING / math.sqrt(tiles) * (axes**2 @ centred) / scaling.total
    wanted = variances[-request.k :]
    suffices = (errors <= (request.tol / 2 - EPS32) * wanted).all()
    return bool(suffices), float(wanted[0]) * scaling.total
