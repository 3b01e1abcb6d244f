"""Count, mean and spread of each feature, in a form that merges without losing digits."""

import math
import operator
from typing import NamedTuple

import numpy as np

from daskpca.numerics.arrays import Array, column_squares, column_sums
from daskpca.numerics.shifts import Scratch, approximate_mean
from daskpca.numerics.tiles import Mass, Tile, require_same


class Moments(NamedTuple):
    """Moments of some rows, over the columns that have data.

    The mean is kept as ``origin + offset``, with ``origin`` among the data. Differences of
    means are then good to the last digit of the spread, however far from zero the data lie.
    """

    n: int
    columns: np.ndarray
    origin: np.ndarray
    offset: np.ndarray
    squares: np.ndarray
    """Sum of squared distances from the mean."""
    row: int = 0
    """The index of one of the rows, for an error to name if other rows have other columns."""
    weighed: Mass | None = None
    """The sums of the rows' weights, or None if the rows have no weights."""

    @property
    def mass(self) -> Mass:
        """The sums of the rows' weights and of their squares. Without weights, both are n."""
        return self.weighed or Mass(self.n, self.n)

    @property
    def weight(self) -> float:
        """The sum of the rows' weights, which without weights is their number."""
        return self.mass.total

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    def merge(self, other: "Moments") -> tuple["Moments", np.ndarray]:
        """Return the moments of both sets of rows, and the row b = √(n₁n₂/n) (μ₂ - μ₁).

        Their joint scatter is S₁ + S₂ + bᵀb (Chan, Golub and LeVeque, 1979).
        """
        require_same(self.columns, other.columns, (self.row, other.row))
        mass = Mass(*map(operator.add, self.mass, other.mass))
        step = (other.origin - self.origin) + (other.offset - self.offset)
        between = math.sqrt(self.weight * other.weight / mass.total) * step
        offset = self.offset + step * (other.weight / mass.total)
        squares = self.squares + other.squares + between**2
        both = self._replace(n=self.n + other.n, offset=offset, squares=squares)
        if self.weighed or other.weighed:
            both = both._replace(weighed=mass)
        return both, between


def extend(moments: Moments | None, other: Moments) -> tuple[Moments, np.ndarray]:
    """Merge ``other`` into running moments that start as None.

    Return the new moments, and the row b of ``Moments.merge`` in a matrix, which has no rows the
    first time.
    """
    if moments is None:
        return other, np.empty((0, len(other.origin)))
    merged, between = moments.merge(other)
    return merged, between[None]


def moments_about(tile: Tile, shift: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> Moments:
    """Return a tile's moments, from the sums and sums of squares of its values less ``shift``."""
    n = len(tile.rows)
    offset = sums / n
    squares = np.maximum(squares - n * offset**2, 0)
    return Moments(
        n, tile.columns, shift.astype(np.float64), offset, squares, int(tile.rows[0]), tile.mass
    )


def measure(tile: Tile, scratch: Scratch, shift: np.ndarray | None = None) -> tuple[Moments, Array]:
    """Return the moments of a complete tile, and its values less their ``origin``, in float64."""
    if shift is None:
        shift = approximate_mean(tile.values)
    shifted = scratch.subtract(tile.values, shift)
    return moments_about(tile, shift, column_sums(shifted), column_squares(shifted)), shifted
