"""Correlation and regression of each feature with each score, in one pass."""

from typing import Literal, NamedTuple

import numpy as np

from daskpca.arrays import (
    Array,
    all_finite,
    beside,
    column_squares,
    column_sums,
    namespace,
    to_host,
)
from daskpca.blocks import Fold
from daskpca.projection import Projector
from daskpca.tiles import Scratch, Tile, dense_tiles, rough_centre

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
        features, scores = (
            other.feature_mean - self.feature_mean,
            other.score_mean - self.score_mean,
        )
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

    def __init__(self, previous: CoMoments | None, projector: Projector) -> None:
        self._sums, self._projector, self._scratch = previous, projector, Scratch()

    def add(self, tile: Tile) -> None:
        scores = self._projector.whole(tile, np.dtype(np.float64))
        present = to_host(namespace(scores).isfinite(scores[:, 0]))
        tile, scores = (tile, scores) if present.all() else (tile.take(present), scores[present])
        if not len(scores):
            return
        top = 0
        for part in [tile] if all_finite(tile.values) else dense_tiles(tile):
            own = self._of(part.values, scores[top : (top := top + len(part.rows))])
            self._sums = self._sums.merge(own) if self._sums else own

    def _of(self, values: Array, scores: Array) -> CoMoments:
        xp, score_shift = namespace(scores), scores.mean(axis=0)
        scores = scores - score_shift
        if all_finite(values):
            present, shift = xp.ones((len(scores), 1)), rough_centre(values)
            shifted = self._scratch.subtract(values, shift)
        else:
            seen = xp.isfinite(values)
            first = values[seen.argmax(axis=0), xp.arange(values.shape[1])]
            shift = to_host(xp.where(seen.any(axis=0), first, 0)).astype(np.float64)
            present, shifted = (
                seen.astype(np.float64),
                xp.where(seen, values - beside(seen, shift), 0),
            )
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

    def result(self) -> CoMoments | None:
        return self._sums

    def merge(self, first: CoMoments, second: CoMoments) -> CoMoments:
        return first.merge(second)


def finish(
    statistic: Statistic, undefined: np.ndarray, order: np.ndarray | None, sums: CoMoments | None
) -> np.ndarray:
    """The maps in the model's order of features: NaN where ``undefined``, or nothing varies."""
    if sums is None or sums.n.max() < 2:
        raise ValueError(f"A {statistic} needs at least 2 samples with data.")
    divisor = sums.score_squares
    if statistic == "correlation":
        divisor = np.sqrt(divisor) * np.sqrt(sums.feature_squares)
    maps = sums.products / np.where(divisor > 0, divisor, np.nan)
    maps = maps.clip(-1, 1) if statistic == "correlation" else maps
    maps = maps if order is None else maps[:, np.argsort(order)]
    return np.where(undefined, np.nan, maps)
