"""Scores taken back to the data's units."""

from typing import NamedTuple

import numpy as np

from daskpca.model.decomposition import Decomposition
from daskpca.numerics.arrays import Array, thin_product, to_device_of


class Patterns(NamedTuple):
    """The map ``scores @ matrix + mean``, over all the features. Masked ones come out NaN."""

    matrix: np.ndarray
    mean: np.ndarray

    @classmethod
    def of(
        cls,
        model: Decomposition,
        coordinates: np.ndarray | None = None,
        origin: np.ndarray | None = None,
    ) -> "Patterns":
        """Return the map for scores whose coordinates are ``scores @ coordinates + origin``."""
        preprocessing = model.preprocessing
        rows = preprocessing.back(model.axes if coordinates is None else coordinates @ model.axes)
        mean = preprocessing.mean
        if origin is not None:
            mean = mean + preprocessing.back(origin @ model.axes)
        return cls(preprocessing.full_width(rows, 0.0), preprocessing.full_width(mean))

    def select(self, columns: np.ndarray) -> "Patterns":
        """Return the map to only these features."""
        return Patterns(self.matrix.take(columns, axis=1), self.mean[columns])

    def __call__(self, scores: Array) -> Array:
        """Return the rebuilt rows, in the type of the scores."""
        out = thin_product(scores, to_device_of(scores, self.matrix, scores.dtype))
        out += to_device_of(scores, self.mean, out.dtype)
        return out
