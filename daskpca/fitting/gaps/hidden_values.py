"""Hides observed values in the shapes of real gaps, for cross-validation to predict.

Values that are hidden one by one have their neighbours left, and so favour too many components
(Beckers, Barth and Alvera-Azcárate, 2006).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.numerics.arrays import Array, namespace, to_device_of, to_host
from daskpca.numerics.fold import Collect
from daskpca.numerics.observed import Observed
from daskpca.numerics.tiles import Tile, dense_tiles

_GOLDEN = (5**0.5 - 1) / 2
_SHAPE_BYTES = 2**24
_FEWEST_SHAPES = 16
_MOST_SHAPES = 512
_SHARE_OF_ROWS = 0.8
_MOST_HIDDEN = 0.25  # of a sample's features: with little left, few components would do best
_HIDDEN_WITHOUT_GAPS = 0.1


class Hiding(NamedTuple):
    """A stage that lays other samples' gaps over some of the samples that have fewest."""

    shapes: np.ndarray
    """Masks of gaps over the ``columns``, a row for each."""
    columns: np.ndarray
    """The features that have data."""
    most_gaps: float
    """The most gaps that a sample may have, and still get values hidden."""

    @classmethod
    def of(cls, reader: Reader, seen: Observed, seed: int) -> "Hiding":
        """Return a hiding whose shapes are copied from the data's gaps, which takes a pass.

        Data without gaps gets random shapes.
        """
        columns = np.flatnonzero(seen.counts)
        random = np.random.default_rng([seed, 4])
        count = n_shapes(len(seen.counts))
        p = len(columns)
        shapes = []
        if seen.filled:
            found = reader.read(Collect, _GapsOfSome(columns, count / seen.n)) or ()
            shapes = [shape for _, shape in sorted(found, key=lambda pair: pair[0])]
        if not shapes:
            share = max(_HIDDEN_WITHOUT_GAPS, 1 / p)
            shapes = [random.random(p, np.float32) < share for _ in range(count)]
        shapes = [_trimmed(shape, max(int(_MOST_HIDDEN * p), 1), random) for shape in shapes]
        return cls(random.permutation(shapes), columns, max(1.25 * seen.filled * p, 1))

    def hidden(self, live: Tile) -> Array:
        """Return a mask of the hidden values in a dense tile of whole rows over the ``columns``."""
        turn = _scattered(live.rows) / _SHARE_OF_ROWS
        shapes = self.shapes[(turn * 7919).astype(int) % len(self.shapes)]
        present = ~namespace(live.values).isnan(live.values)
        hidden = present & to_device_of(present, shapes)
        counts = _row_counts(present)
        has_few_gaps = len(self.columns) - counts <= self.most_gaps
        keeps_a_value = _row_counts(hidden) < counts
        hidden[to_device_of(hidden, ~((turn < 1) & has_few_gaps & keeps_a_value))] = False
        return hidden

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in dense_tiles(tile):
            xp = namespace(part.values)
            hidden = xp.zeros(part.values.shape, dtype=bool)
            columns = to_device_of(hidden, self.columns)
            hidden[:, columns] = self.hidden(part.take_columns(self.columns))
            yield part.with_values(xp.where(hidden, np.nan, part.values))


def n_shapes(p: int) -> int:
    """Return about how many shapes are copied from data of p features."""
    return int(np.clip(_SHAPE_BYTES // p, _FEWEST_SHAPES, _MOST_SHAPES))


def _scattered(rows: np.ndarray) -> np.ndarray:
    """Return for each row a number between 0 and 1, which keeps step with no cycle."""
    return rows * _GOLDEN % 1


def _row_counts(marks: Array) -> np.ndarray:
    return to_host(marks.view(np.uint8).sum(axis=1, dtype=np.uint32)).astype(int)


def _trimmed(shape: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """Return the shape with at most ``most`` of its gaps, consecutive from a random start."""
    gaps = np.flatnonzero(shape)
    start = random.integers(max(len(gaps) - most, 0) + 1)
    trimmed = np.zeros_like(shape)
    trimmed[gaps[start : start + most]] = True
    return trimmed


class _GapsOfSome(NamedTuple):
    """A function that yields the index and the mask of gaps of a share of a tile's samples."""

    columns: np.ndarray
    share: float

    def __call__(self, tile: Tile) -> Iterator:
        for part in dense_tiles(tile.take(_scattered(tile.rows + 1) < self.share)):
            gaps = to_host(namespace(part.values).isnan(part.values))[:, self.columns]
            for row, shape in zip(part.rows, gaps, strict=True):
                if shape.any() and not shape.all():
                    yield row, shape
