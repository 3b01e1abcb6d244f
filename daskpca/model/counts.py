"""Scales for counts, whose variance follows from their mean, and the values that those allow."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from daskpca.errors import Message, Option
from daskpca.numerics.arrays import namespace
from daskpca.numerics.tiles import Tile

Distribution = Literal["binomial", "poisson"]

_LARGEST = {"binomial": 2, "poisson": math.inf}
_MEANT_FOR = {"binomial": "diploid dosages, from 0 to 2", "poisson": "counts, from 0 up"}


def variance_of(distribution: Distribution, mean: np.ndarray) -> np.ndarray:
    """Return the variance of counts with this mean.

    The binomial's is 2p(1 - p), where p is half the mean.
    """
    variance = mean * (1 - mean / 2) if distribution == "binomial" else mean
    return np.maximum(variance, 0)


class OnlyCounts(NamedTuple):
    """A stage that refuses values which the distribution cannot have, in some columns or in all."""

    distribution: Distribution
    columns: range | None = None
    mark: int | None = None
    """The value that stands for a gap, if the tiles have one."""

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        self.check(tile)
        yield tile

    def check(self, tile: Tile) -> None:
        """Raise ``ValueError`` if the tile holds a value that the distribution cannot have."""
        if self.columns is not None:
            tile = tile.within(self.columns)
        values = tile.values.data if sparse.issparse(tile.values) else tile.values
        if not values.size:
            return
        if self.mark not in (None, -1):  # -1 is next to 0, so no other value can hide behind it
            values = values * (values != self.mark)  # gaps become 0, which is always allowed
        least, most = _extremes(values)
        if least < 0 and least != self.mark:
            raise self._refusal(least)
        if most > _LARGEST[self.distribution]:
            raise self._refusal(most)

    def _refusal(self, value: float) -> ValueError:
        template = (
            "The input holds {}, and {} is for {}. If that value marks a gap, mask it and use {}. "
            "Otherwise use {}."
        )
        asked = Option("standardize", self.distribution), _MEANT_FOR[self.distribution]
        ways = Option("missing", "mean"), Option("standardize", True)
        return ValueError(Message.filled(template, f"{value:.9g}", *asked, *ways))


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """Return the least and the largest value that is not NaN."""
    if isinstance(values, np.ndarray):
        return float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
    xp = namespace(values)
    values = xp.where(xp.isnan(values), 0, values)
    return float(values.min()), float(values.max())
