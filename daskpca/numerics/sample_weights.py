"""Weights on the samples, as one step on tiles that every solver gets.

A solver needs only each tile's mean and its scatter about that, and how much the tile weighs
beside the others. So the rows are exchanged for as many others, whose plain mean and scatter are
the weighted ones, and the tile carries its weight.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskpca.numerics.arrays import Array, to_device_of
from daskpca.numerics.tiles import Mass, Tile, complete_tiles


class OnlyRows(NamedTuple):
    """A stage that leaves out the samples of weight 0, whatever they hold."""

    present: np.ndarray

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        present = self.present[tile.rows]
        if present.any():
            yield tile if present.all() else tile.take(present)


class Weighing(NamedTuple):
    """A stage, always the last, that applies the samples' weights.

    The weights are about 1 on average, so that the rows keep their digits.
    """

    weights: np.ndarray
    by_feature: bool = False

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in complete_tiles(tile, dense=True, by_feature=self.by_feature):
            weights = self.weights[part.rows]
            if self.by_feature:  # the tile has all the rows, so its weight can equal their number
                weights = weights / weights.mean()
            mass = Mass(float(weights.sum()), float(weights @ weights))
            yield part._replace(values=_equivalent_rows(part.values, weights), mass=mass)


def _equivalent_rows(values: Array, weights: np.ndarray) -> Array:
    """Return rows whose plain mean and scatter are the weighted ones: m + H √w (x - m).

    The rows √w (x - m) have the weighted scatter, and are orthogonal to the unit vector u along
    √w. The reflection H takes u to -e, where e is the unit vector along the ones. So it keeps the
    scatter, and makes the rows sum to 0.
    """
    n = len(weights)
    first = values[int(weights.argmax())].astype(np.float64)
    rows = values - first  # exact in a constant column
    offset = to_device_of(rows, weights / weights.sum()) @ rows
    rows -= offset
    rows *= to_device_of(rows, np.sqrt(weights))[:, None]
    normal = np.sqrt(weights / weights.sum()) + 1 / math.sqrt(n)
    along = to_device_of(rows, 2 * normal / (normal @ normal)) @ rows
    rows -= to_device_of(rows, normal)[:, None] * along
    rows += first + offset
    return rows
