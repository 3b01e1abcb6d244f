"""Scores taken back to the data's units, and gaps filled that way."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskpca.model.decomposition import Decomposition
from daskpca.model.projection import Projector
from daskpca.numerics.arrays import (
    Array,
    all_finite,
    namespace,
    thin_product,
    to_device_of,
    to_host,
)
from daskpca.numerics.tiles import Tile, dense_tiles


class Patterns(NamedTuple):
    """``scores @ matrix + mean``, over all the features: NaN at masked ones."""

    matrix: np.ndarray
    mean: np.ndarray

    @classmethod
    def of(
        cls,
        model: Decomposition,
        coordinates: np.ndarray | None = None,
        origin: np.ndarray | None = None,
    ) -> "Patterns":
        """For scores whose coordinates along the axes are ``scores @ coordinates + origin``."""
        preprocessing = model.preprocessing
        rows = preprocessing.back(model.axes if coordinates is None else coordinates @ model.axes)
        mean = preprocessing.mean
        if origin is not None:
            mean = mean + preprocessing.back(origin @ model.axes)
        return cls(preprocessing.full_width(rows, 0.0), preprocessing.full_width(mean))

    def select(self, columns: np.ndarray) -> "Patterns":
        return Patterns(self.matrix.take(columns, axis=1), self.mean[columns])

    def __call__(self, scores: Array) -> Array:
        """In the type of the scores."""
        out = thin_product(scores, to_device_of(scores, self.matrix, scores.dtype))
        out += to_device_of(scores, self.mean, out.dtype)
        return out


class RowFiller:
    """A stage that fills the gaps in whole rows with what a model expects there."""

    def __init__(self, model: Decomposition) -> None:
        self._projector, self.patterns = Projector(model, impute=True), Patterns.of(model)

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in [tile] if all_finite(tile.values) else _present_rows(tile):
            yield (
                part
                if all_finite(part.values)
                else _filled(part, self.patterns(self._projector.expected_coordinates(part)))
            )

    def coordinates(self, tile: Tile) -> Iterator[Tile]:
        """For each sample with data, the coordinates from which its gaps are filled."""
        for part in _present_rows(tile):
            expected = to_host(self._projector.expected_coordinates(part))
            yield Tile(expected, part.rows, np.arange(expected.shape[1]))


class ColumnFiller(NamedTuple):
    """The same stage for whole columns, which do not tell the samples' coordinates."""

    coordinates: np.ndarray
    patterns: Patterns

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in dense_tiles(tile, by_feature=True):
            coordinates = to_device_of(part.values, self.coordinates[part.rows])
            yield _filled(part, self.patterns.select(part.columns)(coordinates))


class MeanFiller(NamedTuple):
    """A stage that fills the gaps in whole rows with each feature's mean."""

    mean: np.ndarray

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in [tile] if all_finite(tile.values) else _present_rows(tile):
            yield (
                part
                if all_finite(part.values)
                else _filled(part, to_device_of(part.values, self.mean))
            )


def _filled(tile: Tile, estimates: Array) -> Tile:
    xp = namespace(tile.values)
    return tile.with_values(xp.where(xp.isnan(tile.values), estimates, tile.values))


def _present_rows(tile: Tile) -> Iterator[Tile]:
    """Dense tiles without the rows that are all NaN."""
    for part in dense_tiles(tile):
        present = ~to_host(namespace(part.values).isnan(part.values).all(axis=1))
        if present.any():
            yield part if present.all() else part.take(present)
