"""Correlation and regression of each feature with each score, in one pass."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from daskpca.errors import explaining
from daskpca.model.decomposition import Decomposition
from daskpca.model.projection import Projector
from daskpca.numerics.arrays import (
    all_finite,
    namespace,
    to_host,
)
from daskpca.numerics.comoments import CoMoments
from daskpca.numerics.fold import Fold
from daskpca.numerics.shifting import Scratch
from daskpca.numerics.tiles import Tile, dense_tiles

Statistic = Literal["correlation", "regression"]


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
            own = scores[top : top + len(part.rows)]
            self.absorb(CoMoments.of(part.values, own, self._scratch))
            top += len(part.rows)

    def merge(self, first: CoMoments, second: CoMoments) -> CoMoments:
        return first.merge(second)


def finish(
    statistic: Statistic, undefined: np.ndarray, order: np.ndarray | None, sums: CoMoments | None
) -> np.ndarray:
    """The maps in the model's order of features: NaN where undefined, or where nothing varies."""
    if sums is None or sums.n.max() < 2:
        raise ValueError(f"A {statistic} needs at least 2 samples with data.")
    divisor = sums.series_squares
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
