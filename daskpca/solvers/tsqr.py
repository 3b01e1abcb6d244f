"""One pass: R of the QR decomposition of the centred rows, then its SVD.

Small variances are as good as those of an SVD of all the data, because a tile is squared only
if it is shown to have no small variance to lose. The others go through Householder's QR.
"""

import math

import numpy as np

from daskpca import moments as running
from daskpca.arrays import EPS, Array, beside, gram, stack_rows, to_host
from daskpca.blocks import Fold, Reader
from daskpca.errors import ToleranceError
from daskpca.linalg import singular_pairs, triangular_factor
from daskpca.moments import measure
from daskpca.request import Request
from daskpca.result import Spectrum, widen
from daskpca.shifting import Scratch
from daskpca.solvers.dense import leading_eigenpairs
from daskpca.solvers.records import Solution, Summary
from daskpca.tiles import Tile, complete_tiles

_CONDITIONING = 1e-4
"""The least eigenvalue of a tile's correlation matrix for which the tile is squared."""


def solve(reader: Reader, request: Request) -> Solution:
    summary = request.checked(extend(reader, request, None))
    summary = summary._replace(matrix=compact([summary.matrix]))
    return Solution(summary.moments, spectrum(summary, request), summary)


def extend(reader: Reader, request: Request, previous: Summary | None) -> Summary | None:
    summary = reader.read(FactorFold, request.tol, previous=previous, verify=False)
    return summary.on_host() if summary else None


def spectrum(summary: Summary, request: Request) -> Spectrum:
    scaling = request.scaling(summary.moments)
    rows = summary.matrix
    if not request.center:
        rows = np.concatenate([rows, math.sqrt(scaling.n) * summary.moments.mean[None]])
    unit = scaling.gain[scaling.active] / math.sqrt(scaling.total) / math.sqrt(scaling.n - 1)
    rows = rows.compress(scaling.active, axis=1)
    rows *= unit
    values, axes = _few_singular_pairs(rows, request) or singular_pairs(rows)
    found = singular_spectrum(values * math.sqrt(scaling.total), widen(axes, scaling.active))
    found = summary.with_rounding(found, scaling)
    if summary.may_miss(request.tol) and not found.meets(request, scaling):
        raise ToleranceError(
            f"The summary of this model's earlier samples is too rough for "
            f"n_components={request.n_components} at tol={request.tol:g}. Keep fewer components, "
            'or fit all of the data anew with solver="tsqr".'
        )
    return found


def singular_spectrum(deviations: np.ndarray, axes: np.ndarray) -> Spectrum:
    """From the standard deviations along the axes, as a backward stable SVD gives them."""
    return Spectrum(deviations**2, axes, 64 * EPS * deviations[0] * deviations)


def _few_singular_pairs(rows: np.ndarray, request: Request) -> tuple[np.ndarray, np.ndarray] | None:
    """A short cut past the SVD of a large factor, when the few wanted values are all large."""
    if request.k is None or min(rows.shape) < max(256, 4 * request.k):
        return None
    values, left = leading_eigenpairs(rows @ rows.T, request.k + 1)
    return singular_pairs(left @ rows) if values[-1] > 1e-6 * values[0] else None


def compact(blocks: list[Array], slack: int = 1) -> Array:
    """Rows with the same Gram matrix as the blocks: at most ``slack`` times as many as columns."""
    if sum(map(len, blocks)) > slack * blocks[0].shape[1]:
        return triangular_factor(blocks)
    return blocks[0] if len(blocks) == 1 else stack_rows(blocks)


class FactorFold(Fold[Summary]):
    """Keeps rows whose Gram matrix is the centred scatter, fewer than the samples seen."""

    name = "tsqr"

    def __init__(self, previous: Summary | None, tol: float) -> None:
        self._previous, self._tol, self._scratch = previous, tol, Scratch()
        self._moments = previous.moments if previous else None
        self._blocks = [previous.matrix] if previous else []
        self._squared: np.ndarray | None = None
        self._squaring = True

    def add(self, tile: Tile) -> None:
        for part in complete_tiles(tile, dense=True):
            moments, shifted = measure(part, self._scratch)
            self._moments, between = running.extend(self._moments, moments)
            # Centred rows sum to zero. A Householder reflection turns that into a row of zeros,
            # which is left out, and moves the others by a multiple of the first.
            offset = beside(shifted, moments.offset)
            rows = shifted[1:]
            rows -= offset + (shifted[0] - offset) / (1 + math.sqrt(moments.n))
            self._blocks = [beside(rows, block) for block in [*self._blocks, between]]
            if not self._square(rows):
                self._blocks.append(rows.copy())
            # Factoring costs p³ at the least, so it waits until that is a small part.
            if sum(map(len, self._blocks)) > 3 * rows.shape[1]:
                self._blocks = [compact(self._blocks)]

    def _square(self, rows: Array) -> bool:
        """Take the rows by Cholesky QR, which is several times faster, if that is safe."""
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
        blocks, error = self._blocks, 0.0
        if self._squared is not None:
            blocks = [*blocks, beside(blocks[0], _cholesky_rows(self._squared))]
            error = _squaring_error(len(self._squared))
        summary = Summary(self._moments, compact(blocks, slack=2), relative_rounding=error)
        return summary.with_errors_of(self._previous) if self._previous else summary

    def merge(self, first: Summary, second: Summary) -> Summary:
        moments, between = first.moments.merge(second.moments)
        blocks = [first.matrix, second.matrix, between[None]]
        rows = compact([beside(second.matrix, block) for block in blocks])
        return Summary(moments, rows).with_errors_of(first).with_errors_of(second)


def _squaring_error(width: int) -> float:
    """Of every variance, relative to itself, whatever scaling or other rows come later.

    Narrow tiles are tall, so their long sums lose what their few columns gain.
    """
    return 4 * EPS * max(width, 64) / _CONDITIONING


def _is_well_conditioned(scatter: np.ndarray, rows: Array) -> bool:
    """Constant features aside. A sum of such matrices is well conditioned too."""
    squares = scatter.diagonal()
    out_of_range = ~((squares > 1e-250) & (squares < 1e250))
    if out_of_range.any() and rows[:, beside(rows, out_of_range)].any():
        return False
    try:
        np.linalg.cholesky(scatter + np.diag(out_of_range - _CONDITIONING * squares))
    except np.linalg.LinAlgError:
        return False
    return True


def _cholesky_rows(scatter: np.ndarray) -> np.ndarray:
    constant = scatter.diagonal() == 0
    return np.linalg.cholesky(scatter + np.diag(constant)).T[~constant]
