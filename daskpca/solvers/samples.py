"""The weights of a fit's samples, and the two stages that they ask for."""

from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.numerics.sample_weights import OnlyRows, Weighing


class Samples(NamedTuple):
    weights: np.ndarray | None
    """For each row, in multiples of the ``unit``."""
    unit: float

    @classmethod
    def of(cls, weights: np.ndarray, unit: float = 0.0) -> "Samples":
        """In the ``unit`` of earlier batches or, without one, in their own mean."""
        if not unit and (largest := weights.max(initial=0)):
            unit = float(largest * (weights[weights > 0] / largest).mean())
        return cls(weights / (unit or 1), unit)

    @property
    def n_absent(self) -> int:
        return 0 if self.weights is None else int((self.weights == 0).sum())

    def present(self, reader: Reader) -> Reader:
        """Before all other stages."""
        if self.weights is None or not self.n_absent:
            return reader
        return reader.with_stage(OnlyRows(self.weights > 0))

    def weighed(self, reader: Reader, by_feature: bool = False) -> Reader:
        """After all other stages."""
        if self.weights is None:
            return reader
        return reader.with_stage(Weighing(self.weights, by_feature))


EQUAL = Samples(None, 1.0)
