"""What solvers hand back."""

from typing import NamedTuple

import numpy as np

from daskpca.arrays import Array, to_host
from daskpca.moments import Moments
from daskpca.request import Scaling
from daskpca.result import Spectrum


class Summary(NamedTuple):
    """All that a solver remembers of the samples, in their own units, over the live features."""

    moments: Moments
    matrix: Array
    """The centred scatter matrix, or rows whose Gram matrix is that, or approaches it."""
    rounding: np.ndarray = np.zeros(1)
    """The error of each feature's sum of squares, from float32 products or an earlier solver."""
    relative_rounding: float = 0.0
    """The error that scales with each variance, from values that were shifted in float32."""
    history: tuple[float, ...] = ()

    def on_host(self) -> "Summary":
        return self._replace(matrix=to_host(self.matrix))

    def with_rounding(self, found: Spectrum, scaling: Scaling) -> Spectrum:
        """The spectrum of this summary, with errors that include its ``rounding``."""
        if not self.rounding.any():
            return found
        of_features = self.rounding * scaling.gain * scaling.gain / (scaling.n - 1)
        errors = found.axes**2 @ of_features + self.relative_rounding * found.variances
        return found._replace(errors=found.errors + errors)


class Solution(NamedTuple):
    moments: Moments
    spectrum: Spectrum
    summary: Summary | None = None
    converged: bool = True
