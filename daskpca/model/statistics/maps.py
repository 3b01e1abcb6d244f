"""Regression and correlation of each feature with a few series, and how significant those are."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from daskpca.errors import explaining
from daskpca.model.decomposition import Decomposition
from daskpca.model.statistics.serial_correlation import lag_one
from daskpca.numerics.arrays import (
    Array,
    all_finite,
    namespace,
    spread_columns,
    to_device_of,
    to_host,
)
from daskpca.numerics.comoments import CoMoments
from daskpca.numerics.fold import Fold
from daskpca.numerics.shifts import Scratch
from daskpca.numerics.tiles import Tile, dense_tiles, without_empty_columns

Statistic = Literal["regression", "correlation", "significance"]
Series = Callable[[Tile], Array]
"""A function that returns a column for each series, at the rows of a tile.

A row of NaN leaves its sample out.
"""


def at_rows(values: np.ndarray, tile: Tile) -> Array:
    """Return a tile's rows of series that are known at every row of the matrix."""
    return to_device_of(tile.values, values[tile.rows], np.float64)


class MapSums(NamedTuple):
    """The joint moments of some features with the series."""

    columns: np.ndarray
    """The features that have any data."""
    moments: CoMoments

    def over(self, columns: np.ndarray) -> CoMoments:
        """Return the moments over more columns, with a count of 0 in the new ones."""
        if len(columns) == len(self.columns):
            return self.moments
        places = np.searchsorted(columns, self.columns)
        width = len(self.columns)
        parts = (np.broadcast_to(part, (*part.shape[:-1], width)) for part in self.moments)
        return CoMoments(*(spread_columns(part, places, len(columns)) for part in parts))


class MapFold(Fold[MapSums]):
    """A fold that finds the joint moments of each feature with the series.

    ``describe`` puts a row and a column into words, for the error about a bad value there.
    """

    name = "maps"

    def __init__(
        self,
        previous: MapSums | None,
        series: Series,
        describe: Callable[[int, int], str],
        float32: bool = False,
    ) -> None:
        self.summary = previous
        self._series = series
        self._describe = describe
        self._dtype = np.float32 if float32 else np.float64
        self._scratch = Scratch()

    def add(self, tile: Tile) -> None:
        with explaining(self._describe):  # a lazy map has no caller left to do it
            is_finite = tile.complete or all_finite(tile.values)
            parts = [tile] if is_finite else dense_tiles(tile)
            for part in parts:
                self._add(part)

    def _add(self, tile: Tile) -> None:
        series = self._series(tile)
        present = to_host(namespace(series).isfinite(series[:, 0]))
        if not present.all():
            tile, series = tile.take(present), series[present]
        if not len(tile.rows):
            return
        tile = without_empty_columns(tile)
        if len(tile.columns):
            moments = CoMoments.of(tile, series, self._scratch, self._dtype)
            self.absorb(MapSums(tile.columns, moments))

    def merge(self, first: MapSums, second: MapSums) -> MapSums:
        alike = np.array_equal(first.columns, second.columns)
        columns = first.columns if alike else np.union1d(first.columns, second.columns)
        return MapSums(columns, first.over(columns).merge(second.over(columns)))


def over_all(sums: MapSums | None, width: int) -> CoMoments:
    """Return the sums of a pass over all ``width`` features; refuse fewer than 2 samples."""
    if sums is None or sums.moments.n.max() < 2:
        raise ValueError("A map needs at least 2 samples with data.")
    return sums.over(np.arange(width))


def regression(sums: CoMoments) -> np.ndarray:
    """Return the slope of each feature on each series, as series × features."""
    return _quotient(sums.products, sums.series_squares)


def correlation(sums: CoMoments) -> np.ndarray:
    """Return each feature's correlation with each series; NaN where either is constant."""
    lengths = np.sqrt(sums.series_squares) * np.sqrt(sums.feature_squares)
    return _quotient(sums.products, lengths).clip(-1, 1)


def _quotient(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Return ``top / bottom``, with NaN where ``bottom`` is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


def redundancy(sums: CoMoments, runs: np.ndarray, sampled: Tile, series: Series) -> np.ndarray:
    """Return how many samples are worth one independent sample, judged from consecutive ones.

    For two red noises with lag-1 correlations a and b, that is 1 + 2 ab / (1 - ab) (Bartlett,
    1935). Gaps take their share of the neighbours, and so of the second term.
    """
    steps = np.searchsorted(sampled.rows, runs)
    degrees = np.maximum(sums.n - 1, 1)
    variances = np.take(sums.feature_squares / degrees, sampled.columns)
    of_series = lag_one(series(sampled), steps, (sums.series_squares / degrees).max(axis=1))
    product = (of_series[:, None] * lag_one(sampled.values, steps, variances)).clip(0, 1 - 1e-9)
    seen = np.isfinite(sampled.values)[steps]
    pairs_seen = (seen[:, 1:] & seen[:, :-1]).sum(axis=(0, 1))
    followed = pairs_seen / np.maximum(seen[:, :-1].sum(axis=(0, 1)), 1)
    found = 1 + 2 * followed * np.nan_to_num(product / (1 - product), nan=1.0)
    return spread_columns(found, sampled.columns, len(sums.feature_squares), 1.0)


def significance(sums: CoMoments, redundancy: np.ndarray | float, spent: int) -> np.ndarray:
    """Return two-sided p-values of the correlations, by Student's t.

    ``spent`` is the number of degrees of freedom that a baseline has used.
    """
    degrees = (sums.n - spent) / redundancy - 2
    r = correlation(sums)
    p = special.betainc(np.maximum(degrees, 1e-9) / 2, 0.5, 1 - r**2)
    return np.where((degrees <= 0) & ~np.isnan(r), 1.0, p)


def variance_shares(sums: CoMoments, factor: np.ndarray) -> np.ndarray:
    """Return each series' variance over the total of the features, multiplied by ``factor``."""
    degrees = np.maximum(sums.n - 1, 1)
    total = (sums.feature_squares / degrees * factor**2).sum()
    fullest = int(np.argmax(sums.n))
    return _quotient(sums.series_squares[:, fullest] / degrees[fullest], total)


def undefined_in(model: Decomposition) -> np.ndarray:
    """Return a mask of where a map has no meaning: masked features, and empty components."""
    masked = np.isnan(model.preprocessing.full_width(model.preprocessing.mean))
    return model.empty[:, None] | masked if model.empty.any() else masked
