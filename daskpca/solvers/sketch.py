"""Mini-batch gradient ascent on the projected variance, in one pass and O(pk) memory.

The sketch is about 3k rows whose Gram matrix stands for the scatter of all earlier samples.
For each batch, the gradient is taken at the sketch's directions, and the step along it is the
exact best one, so there is no learning rate and the scale of the data does not matter.
"""

import math
from typing import NamedTuple

import numpy as np

from daskpca.model.request import Request, count_for
from daskpca.model.summary import Summary
from daskpca.numerics import moments as running
from daskpca.numerics.arrays import Array, densify, to_device_of, to_host
from daskpca.numerics.fold import Fold
from daskpca.numerics.linalg import Directions, top_eigenpairs
from daskpca.numerics.moments import Moments, measure
from daskpca.numerics.shifts import Scratch
from daskpca.numerics.tiles import Tile, complete_tiles
from daskpca.solvers.problem import FIRST_GUESS

_STEPS_FROM_RANDOM = 4


def sketch_width(k: int) -> int:
    """Return how many rows a sketch keeps for k components."""
    return max(3 * k, k + 16)


class _Rows(NamedTuple):
    """The rows ``earlier`` on top of ``batch - offset``, which may be sparse or on a GPU."""

    earlier: np.ndarray
    batch: Array
    offset: np.ndarray

    @property
    def height(self) -> int:
        return len(self.earlier) + self.batch.shape[0]

    def dense(self) -> np.ndarray:
        return np.concatenate([self.earlier, to_host(densify(self.batch)) - self.offset])

    def along(self, vectors: np.ndarray) -> np.ndarray:
        """Return each row's products with the vectors."""
        batch = to_host(self.batch @ to_device_of(self.batch, vectors).T) - vectors @ self.offset
        return np.concatenate([self.earlier @ vectors.T, batch])

    def combined(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sums of the rows, one for each column of weights."""
        of_earlier, of_batch = np.split(weights.T, [len(self.earlier)], axis=1)
        of_offset = -of_batch.sum(axis=1, keepdims=True)
        rows = np.hstack([of_earlier, of_offset]) @ np.concatenate(
            [self.earlier, self.offset[None]]
        )
        rows += to_host(to_device_of(self.batch, of_batch) @ self.batch)
        return rows


class SketchFold(Fold[Summary]):
    """A fold that updates the sketch with each tile.

    The sketch is in the data's own units, because the scale changes as samples arrive.
    """

    name = "gradient"

    def __init__(self, previous: Summary | None, request: Request) -> None:
        self.summary = previous
        self._request = request
        self._scratch = Scratch()

    def add(self, tile: Tile) -> None:
        for part in complete_tiles(tile):
            own, shifted = measure(part, self._scratch)
            before = self.summary or Summary(own, np.empty((0, len(own.origin))))
            seen = self.summary.moments if self.summary else None
            moments, between = running.extend(seen, own)
            if self._request.center:
                rows = _Rows(np.concatenate([before.matrix, between]), shifted, own.offset)
            else:
                # About 0, the mean counts by the weight of the rows and not by their number.
                mean = own.mean * math.sqrt(own.weight / own.n)
                rows = _Rows(before.matrix, shifted, own.offset - mean)
            self.summary = self._step(rows, before, moments)

    def merge(self, first: Summary, second: Summary) -> Summary:
        """Return the best sketch of both. Directions count by their variance, never equally."""
        moments, between = first.moments.merge(second.moments)
        earlier = first.matrix
        if self._request.center:
            earlier = np.concatenate([earlier, between[None]])
        rows = _Rows(earlier, second.matrix, np.zeros_like(between))
        return self._step(rows, first, moments, exactly=True)

    def _step(
        self, rows: _Rows, before: Summary, moments: Moments, exactly: bool = False
    ) -> Summary:
        """Return the sketch of ``rows``, by a step of ascent or, if they are few, exactly."""
        scaling = self._request.scaling(moments)
        if not 0 < scaling.total < math.inf:  # nothing to keep yet; the end explains an overflow
            return Summary(moments, before.matrix, history=(*before.history, 0.0))
        unit = scaling.to_unit_trace
        width = self._width(len(before.matrix))
        while True:
            complete = exactly or rows.height <= 2 * width + 1
            if complete:
                shares, weights = _solve(rows, unit)
            else:
                directions = Directions(scaling.active, self._request.seed)
                shares, weights = _ascend(rows, before.matrix, unit, width, directions)
            k = self._count(shares)
            if complete or min(sketch_width(k), scaling.max_rank) <= len(shares):
                break
            # A fraction needs more. What the step dropped would be gone, so it is taken again.
            width = max(width + 1, sketch_width(k) // 2)
        kept = min(max(sketch_width(k), width), len(unit))
        captured = float(shares[:k].sum()) * scaling.total
        return Summary(
            moments, rows.combined(weights[:, :kept]), history=(*before.history, captured)
        )

    def _width(self, rows_so_far: int) -> int:
        """Return how many directions the next step works with."""
        if self._request.whole_spectrum:
            return 2**31
        return max(sketch_width(self._request.k or FIRST_GUESS), rows_so_far)

    def _count(self, shares: np.ndarray) -> int:
        """Return how many components the request takes, given their shares of the variance."""
        if self._request.fraction is None:
            return self._request.k or len(shares)
        return count_for(self._request.fraction, shares, 1)


def _solve(rows: _Rows, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what ``_ascend`` does, exactly, for rows so few that they can be decomposed."""
    scaled = rows.dense() * unit
    shares, weights = top_eigenpairs(scaled @ scaled.T)
    return shares, weights.T


def _ascend(
    rows: _Rows, sketch: np.ndarray, unit: np.ndarray, width: int, directions: Directions
) -> tuple[np.ndarray, np.ndarray]:
    """Ascend from the sketch's directions along the gradient.

    Return the shares of the variance after that, and the weights of the rows that give them.
    """
    basis = directions.padded(sketch * unit, width)
    steps = 1 if len(sketch) >= min(width, directions.size) else _STEPS_FROM_RANDOM
    while True:
        basis = directions.orthonormalise(basis)
        along = rows.along(basis * unit)
        gradient = directions.orthonormalise(rows.combined(along) * unit, basis)
        along = np.hstack([along, rows.along(gradient * unit)])
        weights, values, _ = np.linalg.svd(along, full_matrices=False)
        steps -= 1
        if steps == 0:
            return values**2, weights
        basis = rows.combined(weights[:, :width]) * unit
