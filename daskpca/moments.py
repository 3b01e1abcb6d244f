"""Count, mean and spread of each feature, in a form that merges without losing digits."""

import math
from typing import NamedTuple

import numpy as np

from daskpca.arrays import Array, column_squares, column_sums
from daskpca.errors import BadValueError
from daskpca.shifting import Scratch, rough_centre
from daskpca.tiles import CompleteTile


class Moments(NamedTuple):
    """Moments of the live features of some rows.

    The mean is kept as ``origin + offset``, with ``origin`` among the data. Differences of
    means are then good to the last digit of the spread, however far from zero the data lie.
    """

    n: int
    live: np.ndarray
    origin: np.ndarray
    offset: np.ndarray
    squares: np.ndarray
    """Sum of squared distances from the mean."""
    row: int = 0
    """One of the rows, to point at when another set of rows has other live features."""

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    def merge(self, other: "Moments") -> tuple["Moments", np.ndarray]:
        """The moments of both, and the row whose outer product their joint scatter gains.

        This is the pairwise update of Chan, Golub and LeVeque.
        """
        self._require_same_features(other)
        n = self.n + other.n
        step = (other.origin - self.origin) + (other.offset - self.offset)
        between = math.sqrt(self.n * other.n / n) * step
        merged = self._replace(
            n=n,
            offset=self.offset + step * (other.n / n),
            squares=self.squares + other.squares + between**2,
        )
        return merged, between

    def _require_same_features(self, other: "Moments") -> None:
        differs = self.live != other.live
        if differs.any():
            column = int(differs.argmax())
            raise BadValueError(False, other.row if self.live[column] else self.row, column)


def extend(moments: Moments | None, other: Moments) -> tuple[Moments, np.ndarray]:
    """``merge``, for a running total that starts as None; it gains no rows or one."""
    if moments is None:
        return other, np.empty((0, len(other.origin)))
    merged, between = moments.merge(other)
    return merged, between[None]


def moments_about(
    tile: CompleteTile, shift: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> Moments:
    """Moments of a tile, given the sums and the sums of squares of its values less ``shift``."""
    n = len(tile.rows)
    offset = sums / n
    squares = np.maximum(squares - n * offset**2, 0)
    return Moments(n, tile.live, shift.astype(np.float64), offset, squares, int(tile.rows[0]))


def measure(tile: CompleteTile, scratch: Scratch) -> tuple[Moments, Array]:
    """Moments of a tile, and its values less their ``origin``, in float64."""
    shift = rough_centre(tile.values)
    shifted = scratch.subtract(tile.values, shift)
    return moments_about(tile, shift, column_sums(shifted), column_squares(shifted)), shifted
