"""Hides observed values in the shapes of real gaps, and measures how well a model predicts them.

Values that are hidden one by one have their neighbours left, and so favour too many components
(Beckers, Barth and Alvera-Azcárate, 2006).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.model.decomposition import Decomposition
from daskpca.model.reconstruction import RowFiller
from daskpca.numerics.arrays import Array, namespace, to_device_of, to_host
from daskpca.numerics.fold import Collect, Fold
from daskpca.numerics.observed import Observed
from daskpca.numerics.tiles import Tile, dense_tiles

_GOLDEN = (5**0.5 - 1) / 2
_SHAPE_BYTES, _MOST_SHAPES = 2**24, 512
_SHARE_OF_ROWS = 0.8
_MOST_HIDDEN = 0.25  # of a sample's features: with little left, few components would do best
_HIDDEN_WITHOUT_GAPS = 0.1


def _spread(rows: np.ndarray) -> np.ndarray:
    """For each row a number between 0 and 1, which keeps step with no cycle."""
    return rows * _GOLDEN % 1


class Hiding(NamedTuple):
    """A stage that lays other samples' gaps over some of the samples that have fewest."""

    shapes: np.ndarray
    live: np.ndarray
    most_gaps: float
    """Of a sample that gets more."""

    @classmethod
    def of(cls, reader: Reader, seen: Observed, seed: int) -> "Hiding":
        """This takes a pass, to copy some gaps."""
        live, random = seen.counts > 0, np.random.default_rng([seed, 4])
        count = int(np.clip(_SHAPE_BYTES // len(live), 16, _MOST_SHAPES))
        found = reader.read(Collect, _Shapes(live, count / seen.n)) if seen.filled else None
        shapes = [shape for _, shape in sorted(found or (), key=lambda pair: pair[0])]
        if not shapes:
            shapes = list(
                random.random((count, len(live)), np.float32)
                < max(_HIDDEN_WITHOUT_GAPS, 1 / live.sum())
            )
        most = int(_MOST_HIDDEN * live.sum())
        shapes = [_cut(shape & live, most, random) for shape in shapes]
        return cls(random.permutation(shapes), live, max(1.25 * seen.filled * live.sum(), 1))

    def hidden(self, tile: Tile) -> Array:
        """Where the values of a dense tile of whole rows are hidden."""
        xp, turn = namespace(tile.values), _spread(tile.rows) / _SHARE_OF_ROWS
        shapes = self.shapes[(turn * 7919).astype(int) % len(self.shapes)] & (turn < 1)[:, None]
        present = ~xp.isnan(tile.values)
        hidden, counts = present & to_device_of(present, shapes), present.sum(axis=1)
        is_clear = int(self.live.sum()) - counts <= self.most_gaps
        return hidden & (is_clear & (hidden.sum(axis=1) < counts))[:, None]

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in dense_tiles(tile):
            yield part.with_values(
                namespace(part.values).where(self.hidden(part), np.nan, part.values)
            )


def _cut(shape: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """A run of at most so many of its gaps."""
    gaps = np.flatnonzero(shape)
    start = random.integers(max(len(gaps) - most, 0) + 1)
    return np.bincount(gaps[start : start + max(most, 1)], minlength=len(shape)) > 0


class _Shapes(NamedTuple):
    """Gives the gaps of a share of the samples."""

    live: np.ndarray
    share: float

    def __call__(self, tile: Tile) -> Iterator:
        for part in dense_tiles(tile.take(_spread(tile.rows + 1) < self.share)):
            gaps = to_host(namespace(part.values).isnan(part.values)) & self.live
            for row, shape in zip(part.rows, gaps, strict=True):
                if 0 < shape.sum() < self.live.sum():
                    yield row, shape


def error_of(reader: Reader, hiding: Hiding, model: Decomposition, unit: np.ndarray) -> float:
    """The RMS error at the hidden values, each multiplied by its feature's ``unit``."""
    sums = reader.read(ErrorFold, hiding, RowFiller(model), unit)
    if sums is None or not sums[1]:
        raise ValueError("There are too few values to hide any. Give a number of components.")
    return math.sqrt(sums[0] / sums[1])


class ErrorFold(Fold[np.ndarray]):
    name = "validation"

    def __init__(
        self, previous: np.ndarray | None, hiding: Hiding, filler: RowFiller, unit: np.ndarray
    ) -> None:
        self.summary, self._hiding, self._filler, self._unit = previous, hiding, filler, unit

    def add(self, tile: Tile) -> None:
        for part in dense_tiles(tile):
            xp, hidden = namespace(part.values), self._hiding.hidden(part)
            if not (rows := to_host(hidden.any(axis=1))).any():
                continue
            part, hidden = part.take(rows), hidden[rows]
            (filled,) = self._filler(part.with_values(xp.where(hidden, np.nan, part.values)))
            errors = ((filled.values - part.values) * to_device_of(hidden, self._unit))[hidden]
            self.absorb(np.array([float(xp.nansum(errors**2)), len(errors)]))

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second
