"""Count, mean and spread of each feature's observed values, in data with gaps."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskpca.numerics.arrays import EPS, all_finite, namespace, to_host
from daskpca.numerics.fold import Fold
from daskpca.numerics.tiles import Tile, dense_tiles


class Observed(NamedTuple):
    """Each feature's number of observed values, their mean, and their squares about the mean."""

    n: int
    """How many rows have any data."""
    counts: np.ndarray
    means: np.ndarray
    squares: np.ndarray

    @property
    def filled(self) -> float:
        """The share of gaps among the values of the features and samples that have any."""
        live = self.counts[self.counts > 0]
        return float(1 - live.sum() / (self.n * len(live))) if self.n else 0.0

    @property
    def varies(self) -> np.ndarray:
        """A mask of the features whose spread is more than the rounding of their mean."""
        return self.squares > self.counts * (4 * EPS * self.means) ** 2

    @property
    def scale(self) -> np.ndarray:
        """The standard deviations, and 1 for constants."""
        return np.where(self.varies, np.sqrt(self.squares / np.maximum(self.counts - 1, 1)), 1)


class ObservedFold(Fold[Observed]):
    """A fold that finds the moments of each feature's observed values."""

    name = "gaps"

    def add(self, tile: Tile) -> None:
        for part in dense_tiles(tile):
            xp = namespace(part.values)
            values = part.values
            part.require_no_infinity()
            present = ~xp.isnan(values)
            counts = present.sum(axis=0)
            means = xp.nansum(values, axis=0, dtype=np.float64) / xp.maximum(counts, 1)
            squares = xp.nansum((values - means) ** 2, axis=0)
            n = int(present.any(axis=1).sum())
            self.absorb(Observed(n, to_host(counts), to_host(means), to_host(squares)))

    def merge(self, first: Observed, second: Observed) -> Observed:
        counts = first.counts + second.counts
        step = second.means - first.means
        share = second.counts / np.maximum(counts, 1)
        squares = first.squares + second.squares + first.counts * share * step**2
        return Observed(first.n + second.n, counts, first.means + share * step, squares)


class Counts(NamedTuple):
    """How many values each feature has, and how many the fullest rows have."""

    n: int
    """How many rows have any data."""
    counts: np.ndarray
    most: int = 0
    """The most values that any row has, if they were counted by rows."""
    n_with_most: int = 0

    @property
    def gappy(self) -> np.ndarray:
        """A mask of the features that have values in some of the rows with data, but not in all."""
        return (self.counts > 0) & (self.counts < self.n)

    @property
    def n_whole(self) -> int:
        """How many rows have a value in every column that has any."""
        return self.n_with_most if self.most == np.count_nonzero(self.counts) else 0


class CountFold(Fold[Counts]):
    """A fold that counts the values that are not gaps."""

    name = "gaps"

    def add(self, tile: Tile) -> None:
        if sparse.issparse(tile.values) and all_finite(tile.values):
            n, p = tile.values.shape
            self.absorb(Counts(n, np.full(p, n), p, n))
            return
        for part in dense_tiles(tile):
            present = ~namespace(part.values).isnan(part.values)
            in_rows, in_columns = to_host(present.sum(axis=1)), to_host(present.sum(axis=0))
            n = int(np.count_nonzero(in_rows))
            most = int(in_rows.max())
            self.absorb(Counts(n, in_columns, most, int(np.count_nonzero(in_rows == most))))

    def merge(self, first: Counts, second: Counts) -> Counts:
        most = max(first.most, second.most)
        n_with_most = sum(one.n_with_most for one in (first, second) if one.most == most)
        return Counts(first.n + second.n, first.counts + second.counts, most, n_with_most)
