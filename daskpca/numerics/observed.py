"""Count, mean and spread of each feature's observed values, in data with gaps."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskpca.numerics.arrays import EPS, all_finite, namespace, to_host
from daskpca.numerics.fold import Fold
from daskpca.numerics.tiles import Tile, dense_tiles


class Observed(NamedTuple):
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
        return self.squares > self.counts * (4 * EPS * self.means) ** 2

    @property
    def scale(self) -> np.ndarray:
        """The standard deviations, and 1 for constants."""
        return np.where(self.varies, np.sqrt(self.squares / np.maximum(self.counts - 1, 1)), 1)


class ObservedFold(Fold[Observed]):
    name = "gaps"

    def add(self, tile: Tile) -> None:
        for part in dense_tiles(tile):
            xp, values = namespace(part.values), part.values
            if (infinite := xp.isinf(values)).any():
                raise part.first_bad_value(infinite)
            present = ~xp.isnan(values)
            counts = present.sum(axis=0)
            means = xp.nansum(values, axis=0, dtype=np.float64) / xp.maximum(counts, 1)
            squares = xp.nansum((values - means) ** 2, axis=0)
            self.absorb(
                Observed(int(present.any(axis=1).sum()), *map(to_host, (counts, means, squares)))
            )

    def merge(self, first: Observed, second: Observed) -> Observed:
        counts, step = first.counts + second.counts, second.means - first.means
        share = second.counts / np.maximum(counts, 1)
        squares = first.squares + second.squares + first.counts * share * step**2
        return Observed(first.n + second.n, counts, first.means + share * step, squares)


class Counts(NamedTuple):
    n: int
    """How many rows have any data."""
    counts: np.ndarray

    @property
    def gappy(self) -> np.ndarray:
        return (self.counts > 0) & (self.counts < self.n)


class CountFold(Fold[Counts]):
    name = "gaps"

    def add(self, tile: Tile) -> None:
        if sparse.issparse(tile.values) and all_finite(tile.values):
            return self.absorb(Counts(len(tile.rows), np.full(len(tile.columns), len(tile.rows))))
        for part in dense_tiles(tile):
            present = ~namespace(part.values).isnan(part.values)
            self.absorb(Counts(int(present.any(axis=1).sum()), to_host(present.sum(axis=0))))
        return None

    def merge(self, first: Counts, second: Counts) -> Counts:
        return Counts(first.n + second.n, first.counts + second.counts)
