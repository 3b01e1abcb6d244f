"""The weights of a fit's samples, and the two stages that they ask for."""

from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.numerics.sample_weights import OnlyRows, Weighing


class Samples(NamedTuple):
    """The weights of the samples, relative to a unit that keeps them near 1."""

    weights: np.ndarray | None
    """Each row's weight in multiples of ``unit``, or None if all count alike."""
    unit: float

    @classmethod
    def of(cls, weights: np.ndarray, unit: float = 0.0) -> "Samples":
        """Return the weights in the ``unit`` of earlier batches or else in their own mean."""
        if not unit:
            largest = weights.max(initial=0)
            if largest:  # dividing by the largest keeps the sum from overflowing
                unit = float(largest * (weights[weights > 0] / largest).mean())
        return cls(weights / (unit or 1), unit)

    @property
    def n_absent(self) -> int:
        """The number of samples of weight 0."""
        return 0 if self.weights is None else int((self.weights == 0).sum())

    def present(self, reader: Reader) -> Reader:
        """Return a reader that leaves out samples of weight 0. Call it before adding any stage."""
        if self.weights is None or not self.n_absent:
            return reader
        return reader.with_stage(OnlyRows(self.weights > 0))

    def weighed(self, reader: Reader, by_feature: bool = False) -> Reader:
        """Return a reader that applies the weights. Call it after adding all other stages."""
        if self.weights is None:
            return reader
        return reader.with_stage(Weighing(self.weights, by_feature))


EQUAL = Samples(None, 1.0)
