"""Integers of one byte in which one value marks the gaps. They take a quarter of float32's room."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskpca.numerics.arrays import Array, converted, namespace
from daskpca.numerics.tiles import Tile


def gaps_in(values: Array, mark: int | None) -> Array:
    """Return a mask of the gaps in dense values: at the mark or, if there is none, at NaN."""
    return namespace(values).isnan(values) if mark is None else values == mark


class MarksAsNan(NamedTuple):
    """A stage that turns marked gaps into NaN in float32, which all other stages expect."""

    mark: int

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        gaps = gaps_in(tile.values, self.mark)
        if not gaps.any():
            yield tile
            return
        values = converted(tile.values, np.float32)
        np.copyto(values, np.nan, where=gaps)
        yield tile.with_values(values)
