"""One pass: R of the centred rows' QR decomposition, then its SVD (Demmel and others, 2012).

Small variances are as good as those of an SVD of all the data, because a tile is squared only
if it is shown to have no small variance to lose. The others go through Householder's QR.
"""

import math

import numpy as np

from daskpca.engine import Reader
from daskpca.errors import Message, Option, ToleranceError
from daskpca.model.decomposition import Spectrum
from daskpca.model.request import Request
from daskpca.model.summary import Summary
from daskpca.numerics import moments as running
from daskpca.numerics.arrays import EPS, Array, gram, to_device_of, to_host
from daskpca.numerics.eigen import are_few, by_lanczos
from daskpca.numerics.fold import Fold
from daskpca.numerics.linalg import compact, singular_pairs, top_eigenpairs
from daskpca.numerics.moments import measure
from daskpca.numerics.shifts import Scratch
from daskpca.numerics.tiles import Tile, complete_tiles
from daskpca.solvers.base import Cost, Solution, Strategy, StreamingSolver
from daskpca.solvers.problem import Problem
from daskpca.thresholds import thresholds

_CONDITIONING = 1e-4
"""The least eigenvalue of a tile's correlation matrix for which the tile is squared."""
_RESIDUAL = 1e-8  # of an eigenpair. The error of its value is about the square of that.
_COPYING = 800  # what its several float64 copies cost for each value, in flops


class TSQR(StreamingSolver):
    """A solver that keeps a triangular factor of the data, and so its smallest variances."""

    name = "tsqr"

    def preferred(self, problem: Problem) -> str | None:
        if problem.is_tall and problem.request.n_components is None:
            return "all components are wanted, and it keeps the smallest accurate"
        if not problem.is_tall and problem.n * problem.p <= thresholds.small_factor_values:
            return "there are fewer samples than features, and all of them fit in its factor"
        return None

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        n, p = problem.n, problem.p
        rank = min(n, p)
        rows = min(n / strategy.machine.threads, 2.5 * p)
        # Where few components are wanted of a wide factor, it is squared and not decomposed.
        squares = not problem.is_tall and 4 * problem.k < rank
        flops = n * p * (rank * (1 if squares else 12) + _COPYING) + problem.eigen_flops(rank)
        solving = problem.eigen_copies * rank * p + 2 * rank**2 + problem.result_values
        return Cost(
            passes=1,
            least_passes=1,
            flops=flops,
            per_task=2.5 * rows * p,
            held=0,
            solving=solving,
            traffic=rows * p,
        )

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Solution:
        summary = self.extend(reader, problem.request, None)
        problem.request.checked_scaling(summary.moments if summary else None)
        assert summary is not None
        summary = summary._replace(matrix=compact([summary.matrix]))
        return Solution(summary.moments, self.spectrum(summary, problem.request), summary)

    def extend(self, reader: Reader, request: Request, previous: Summary | None) -> Summary | None:
        summary = reader.read(FactorFold, request.tol, previous=previous)
        return summary.on_host() if summary else None

    def spectrum(self, summary: Summary, request: Request) -> Spectrum:
        scaling = request.scaling(summary.moments)
        rows = summary.matrix
        if not request.center:
            rows = np.concatenate(
                [rows, math.sqrt(scaling.mass.total) * summary.moments.mean[None]]
            )
        rows = rows.compress(scaling.active, axis=1)
        rows *= scaling.to_unit_trace[scaling.active]
        values, axes = _few_singular_pairs(rows, request) or singular_pairs(rows)
        found = Spectrum.of_svd(values * math.sqrt(scaling.total), scaling.with_inactive(axes))
        found = summary.with_rounding(found, scaling)
        if summary.may_miss(request.tol) and not found.meets(request, scaling):
            template = (
                "The summary of this model's earlier samples has rounded too much for {} at {}. "
                "Keep fewer components, or fit all of the data anew with {}."
            )
            asked = Option("n_components", request.n_components), Option("tol", request.tol)
            raise ToleranceError(Message.filled(template, *asked, Option("solver", self.name)))
        return found

    def as_factor(self, summary: Summary) -> Summary:
        return summary

    def take_over(self, summary: Summary, maker: StreamingSolver) -> Summary | None:
        return maker.as_factor(summary)

    def without_samples(self, summary: Summary) -> Summary:
        """Return the summary with its rows mixed, so that no sample can be read from it.

        Rows that wait to be factored are the samples themselves, and QR can leave some so. They are
        mixed by the eigenvectors of their Gram matrix, which are then forgotten.
        """
        rows = compact([summary.matrix])
        squares = summary.moments.squares
        unit = rows / np.where(squares > 0, np.sqrt(squares), 1)
        return summary.about_mean()._replace(
            matrix=np.linalg.eigh(unit @ unit.T).eigenvectors.T @ rows
        )


def _few_singular_pairs(rows: np.ndarray, request: Request) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the leading singular pairs of a large factor without its full SVD, or None.

    This short cut squares the factor, so it holds only if the few wanted values are all large.
    """
    if request.k is None or min(rows.shape) < max(256, 4 * request.k):
        return None
    is_wide = len(rows) < rows.shape[1]
    tall = rows.T if is_wide else rows
    count = request.k + 1
    found = None
    if are_few(count, tall.shape[1]):
        residual = min(request.tol / 100, _RESIDUAL)
        found = by_lanczos(lambda block: block @ tall.T @ tall, tall.shape[1], count, residual)
    values, vectors = found or top_eigenpairs(gram(tall), count)
    if values[-1] <= 1e-6 * values[0]:
        return None
    # A product with the rows themselves gives back the digits that squaring lost.
    left = vectors if is_wide else np.linalg.qr(rows @ vectors.T).Q.T
    return singular_pairs(left @ rows)


class FactorFold(Fold[Summary]):
    """A fold that keeps rows whose Gram matrix is the centred scatter, fewer than the samples."""

    name = "tsqr"

    def __init__(self, previous: Summary | None, tol: float) -> None:
        self._previous = previous
        self._tol = tol
        self._scratch = Scratch()
        self._moments = previous.moments if previous else None
        self._parts = [previous.matrix] if previous else []
        self._squared: np.ndarray | None = None
        self._squaring = True

    def add(self, tile: Tile) -> None:
        for part in complete_tiles(tile, dense=True):
            moments, shifted = measure(part, self._scratch)
            self._moments, between = running.extend(self._moments, moments)
            # Centred rows sum to zero. A Householder reflection turns that into a row of zeros,
            # which is left out, and moves the others by a multiple of the first.
            offset = to_device_of(shifted, moments.offset)
            rows = shifted[1:]
            rows -= offset + (shifted[0] - offset) / (1 + math.sqrt(moments.n))
            self._parts = [to_device_of(rows, part) for part in [*self._parts, between]]
            if not self._square(rows):
                self._parts.append(rows.copy())
            # Factoring costs p³ at the least, so it waits until that is a small part.
            if sum(map(len, self._parts)) > 3 * rows.shape[1]:
                self._parts = [compact(self._parts)]

    def _square(self, rows: Array) -> bool:
        """Take in the rows by Cholesky QR, which is faster, if that is safe. Return whether so."""
        height, width = rows.shape
        if not self._squaring or height < 2 * width or 10 * _squaring_error(width) > self._tol:
            return False
        scatter = to_host(gram(rows))
        self._squaring = _is_well_conditioned(scatter, rows)
        if self._squaring:
            self._squared = scatter if self._squared is None else self._squared + scatter
        return self._squaring

    def result(self) -> Summary | None:
        if self._moments is None:
            return None
        parts = self._parts
        error = 0.0
        if self._squared is not None:
            parts = [*parts, to_device_of(parts[0], _cholesky_rows(self._squared))]
            error = _squaring_error(len(self._squared))
        summary = Summary(self._moments, compact(parts, slack=2), relative_rounding=error)
        return summary.with_errors_of(self._previous) if self._previous else summary

    def merge(self, first: Summary, second: Summary) -> Summary:
        moments, between = first.moments.merge(second.moments)
        parts = [first.matrix, second.matrix, between[None]]
        rows = compact([to_device_of(second.matrix, part) for part in parts])
        return Summary(moments, rows).with_errors_of(first).with_errors_of(second)


def _squaring_error(width: int) -> float:
    """Return a bound on the relative error that squaring tiles leaves in every variance.

    It holds whatever scaling or other rows come later. Narrow tiles are tall, so their long sums
    round as much as a wider tile's do.
    """
    return 4 * EPS * max(width, 64) / _CONDITIONING


def _is_well_conditioned(scatter: np.ndarray, rows: Array) -> bool:
    """Return whether the rows' scatter is well conditioned, leaving constant features aside.

    A sum of such matrices is well conditioned too.
    """
    squares = scatter.diagonal()
    out_of_range = ~((squares > 1e-250) & (squares < 1e250))
    if out_of_range.any() and rows[:, to_device_of(rows, out_of_range)].any():
        return False
    try:
        np.linalg.cholesky(scatter + np.diag(out_of_range - _CONDITIONING * squares))
    except np.linalg.LinAlgError:
        return False
    return True


def _cholesky_rows(scatter: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor of a scatter matrix, without the rows of constant features."""
    constant = scatter.diagonal() == 0
    return np.linalg.cholesky(scatter + np.diag(constant)).T[~constant]
