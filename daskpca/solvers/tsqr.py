"""One pass: R of the QR decomposition of the centred rows, then its SVD.

Nothing is squared, so small variances are as good as those of an SVD of all the data.
"""

import math

import numpy as np

from daskpca import moments as running
from daskpca.arrays import EPS, Array, beside, stack_rows, to_host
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


def solve(reader: Reader, request: Request) -> Solution:
    summary = request.checked(extend(reader, request, None))
    summary = summary._replace(matrix=compact([summary.matrix]))
    return Solution(summary.moments, spectrum(summary, request), summary)


def extend(reader: Reader, request: Request, previous: Summary | None) -> Summary | None:
    summary = reader.read(FactorFold, previous=previous, verify=False)
    if summary is None:
        return None
    return (previous or summary)._replace(moments=summary.moments, matrix=to_host(summary.matrix))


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
    if summary.rounding.any() and not found.meets(request, scaling):
        raise ToleranceError(
            f"This model began with a covariance fit, whose summary is too rough for "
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

    def __init__(self, previous: Summary | None) -> None:
        self._scratch = Scratch()
        self._moments = previous.moments if previous else None
        self._blocks = [previous.matrix] if previous else []

    def add(self, tile: Tile) -> None:
        for part in complete_tiles(tile, dense=True):
            moments, shifted = measure(part, self._scratch)
            self._moments, between = running.extend(self._moments, moments)
            # Centred rows sum to zero. A Householder reflection turns that into a row of zeros,
            # which is left out, and moves the others by a multiple of the first.
            offset = beside(shifted, moments.offset)
            centre = offset + (shifted[0] - offset) / (1 + math.sqrt(moments.n))
            earlier = [beside(shifted, block) for block in [*self._blocks, between]]
            self._blocks = [*earlier, shifted[1:] - centre]
            # Factoring costs p³ at the least, so it waits until that is a small part.
            if sum(map(len, self._blocks)) > 3 * shifted.shape[1]:
                self._blocks = [compact(self._blocks)]

    def result(self) -> Summary | None:
        return Summary(self._moments, compact(self._blocks, slack=2)) if self._moments else None

    def merge(self, first: Summary, second: Summary) -> Summary:
        moments, between = first.moments.merge(second.moments)
        blocks = [first.matrix, second.matrix, between[None]]
        return Summary(moments, compact([beside(second.matrix, block) for block in blocks]))
