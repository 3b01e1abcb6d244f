"""Correlation and regression of each feature with each score, in one pass."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from daskpca.errors import explaining
from daskpca.model.decomposition import Decomposition
from daskpca.model.projection import Projector
from daskpca.numerics.arrays import (
    Array,
    all_finite,
    column_squares,
    column_sums,
    namespace,
    to_device_of,
    to_host,
)
from daskpca.numerics.fold import Fold
from daskpca.numerics.shifting import Scratch, approximate_mean
from daskpca.numerics.tiles import Tile, dense_tiles

Statistic = Literal["correlation", "regression"]


class CoMoments(NamedTuple):
    """Over the samples in which each feature is present. All broadcast to k × p."""

    n: np.ndarray
    feature_mean: np.ndarray
    score_mean: np.ndarray
    feature_squares: np.ndarray
    score_squares: np.ndarray
    products: np.ndarray

    def merge(self, other: "CoMoments") -> "CoMoments":
        n = self.n + other.n
        share = other.n / np.maximum(n, 1)
        features = other.feature_mean - self.feature_mean
        scores = other.score_mean - self.score_mean
        weight = self.n * share
        return CoMoments(
            n,
            self.feature_mean + share * features,
            self.score_mean + share * scores,
            self.feature_squares + other.feature_squares + weight * features**2,
            self.score_squares + other.score_squares + weight * scores**2,
            self.products + other.products + weight * features * scores,
        )


class CoMomentsFold(Fold[CoMoments]):
    name = "maps"

    def __init__(
        self, previous: CoMoments | None, projector: Projector, describe: Callable[[int, int], str]
    ) -> None:
        self.summary, self._projector, self._describe = previous, projector, describe
        self._scratch = Scratch()

    def add(self, tile: Tile) -> None:
        with explaining(self._describe):  # a lazy map has no caller left to do it
            scores = self._projector.whole(tile)
        present = to_host(namespace(scores).isfinite(scores[:, 0]))
        tile, scores = (tile, scores) if present.all() else (tile.take(present), scores[present])
        if not len(scores):
            return
        top = 0
        for part in [tile] if all_finite(tile.values) else dense_tiles(tile):
            self.absorb(self._of(part.values, scores[top : top + len(part.rows)]))
            top += len(part.rows)

    def _of(self, values: Array, scores: Array) -> CoMoments:
        score_shift = scores.mean(axis=0)
        scores = scores - score_shift
        present, shift, shifted = self._shifted(values)
        n = to_host(present.sum(axis=0))
        feature_offset = column_sums(shifted) / np.maximum(n, 1)
        score_offset = to_host(scores.T @ present) / np.maximum(n, 1)
        return CoMoments(
            n,
            shift + feature_offset,
            to_host(score_shift)[:, None] + score_offset,
            np.maximum(column_squares(shifted) - n * feature_offset**2, 0),
            np.maximum(to_host(scores.T**2 @ present) - n * score_offset**2, 0),
            to_host(scores.T @ shifted) - n * feature_offset * score_offset,
        )

    def _shifted(self, values: Array) -> tuple[Array, np.ndarray, Array]:
        """1 where a value is present, a typical row, and the values less that, with gaps as 0."""
        xp = namespace(values)
        if all_finite(values):
            shift = approximate_mean(values)
            return xp.ones((values.shape[0], 1)), shift, self._scratch.subtract(values, shift)
        seen = xp.isfinite(values)
        first = values[seen.argmax(axis=0), xp.arange(values.shape[1])]
        shift = to_host(xp.where(seen.any(axis=0), first, 0)).astype(np.float64)
        return seen.astype(np.float64), shift, xp.where(seen, values - to_device_of(seen, shift), 0)

    def merge(self, first: CoMoments, second: CoMoments) -> CoMoments:
        return first.merge(second)


def finish(
    statistic: Statistic, undefined: np.ndarray, order: np.ndarray | None, sums: CoMoments | None
) -> np.ndarray:
    """The maps in the model's order of features: NaN where undefined, or where nothing varies."""
    if sums is None or sums.n.max() < 2:
        raise ValueError(f"A {statistic} needs at least 2 samples with data.")
    divisor = sums.score_squares
    if statistic == "correlation":
        divisor = np.sqrt(divisor) * np.sqrt(sums.feature_squares)
    maps = sums.products / np.where(divisor > 0, divisor, np.nan)
    maps = maps.clip(-1, 1) if statistic == "correlation" else maps
    maps = maps if order is None else maps[:, np.argsort(order)]
    return np.where(undefined, np.nan, maps)


def undefined_in(model: Decomposition) -> np.ndarray:
    """Where a map has no meaning: at masked features, and for components that hold nothing."""
    masked = np.isnan(model.preprocessing.full_width(model.preprocessing.mean))
    return model.empty[:, None] | masked if model.empty.any() else masked
