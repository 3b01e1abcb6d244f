"""Means, spreads and cross products of each feature with a few series, over its own samples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskpca.numerics.arrays import (
    Array,
    all_finite,
    column_squares,
    column_sums,
    namespace,
    to_device_of,
    to_host,
)
from daskpca.numerics.shifts import Scratch, approximate_mean
from daskpca.numerics.tiles import Tile


class CoMoments(NamedTuple):
    """The joint moments of each feature and each series, over the samples that the feature has.

    All the arrays broadcast to series × features.
    """

    n: np.ndarray
    feature_mean: np.ndarray
    series_mean: np.ndarray
    feature_squares: np.ndarray
    series_squares: np.ndarray
    products: np.ndarray
    """The sums of cross products. They are about the means, as the sums of squares are."""

    @classmethod
    def of(cls, tile: Tile, series: Array, scratch: Scratch, dtype: DTypeLike) -> "CoMoments":
        """Return the moments of one tile. The mean of a constant feature is exact.

        ``series`` has the tile's rows, and a column for each series.
        """
        series_shift = series.mean(axis=0, dtype=np.float64)
        series = series - series_shift
        present, shift, shifted = _shifted(tile, scratch, dtype)
        n = to_host(present.sum(axis=0))
        feature_offset = column_sums(shifted) / np.maximum(n, 1)
        series_offset = to_host(series.T @ present) / np.maximum(n, 1)
        products = to_host(series.T.astype(shifted.dtype) @ shifted)
        return cls(
            n,
            shift + feature_offset,
            to_host(series_shift)[:, None] + series_offset,
            np.maximum(column_squares(shifted, shifted.dtype) - n * feature_offset**2, 0),
            np.maximum(to_host(series.T**2 @ present) - n * series_offset**2, 0),
            products - n * series_offset * feature_offset,
        )

    def merge(self, other: "CoMoments") -> "CoMoments":
        """Return the moments of both sets of samples (Chan, Golub and LeVeque, 1979)."""
        n = self.n + other.n
        share = other.n / nonzero(n)
        features = other.feature_mean - self.feature_mean
        series = other.series_mean - self.series_mean
        weight = self.n * share
        return CoMoments(
            n,
            self.feature_mean + share * features,
            self.series_mean + share * series,
            self.feature_squares + other.feature_squares + weight * features**2,
            self.series_squares + other.series_squares + weight * series**2,
            self.products + other.products + weight * series * features,
        )


def nonzero(counts: np.ndarray) -> np.ndarray:
    """Return the counts with 1 in place of 0, so that sums can be divided by them."""
    return np.where(counts > 0, counts, 1)


def _shifted(tile: Tile, scratch: Scratch, dtype: DTypeLike) -> tuple[Array, np.ndarray, Array]:
    """Return 1 where a value is present, a typical row, and the values less that row.

    Gaps are 0 in the shifted values.
    """
    values = tile.values
    xp = namespace(tile.values)
    if tile.complete or all_finite(values):
        shift = approximate_mean(values).astype(dtype)
        return xp.ones((values.shape[0], 1)), shift, scratch.subtract(values, shift)
    infinite = xp.isinf(values)
    if infinite.any():
        raise tile.first_bad_value(infinite)
    seen = xp.isfinite(values)
    first = values[seen.argmax(axis=0), xp.arange(values.shape[1])]
    shift = to_host(xp.where(seen.any(axis=0), first, 0)).astype(np.float64)
    return seen.astype(np.float64), shift, xp.where(seen, values - to_device_of(seen, shift), 0)
