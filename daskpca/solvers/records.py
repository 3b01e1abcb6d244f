"""What solvers hand back."""

from typing import NamedTuple

import numpy as np

from daskpca.arrays import Array, to_host
from daskpca.moments import Moments
from daskpca.result import Spectrum


class Summary(NamedTuple):
    """All that a solver remembers of the samples, in their own units, over the live features."""

    moments: Moments
    matrix: Array
    """The centred scatter matrix, or rows whose Gram matrix is that, or approaches it."""
    rounding: np.ndarray = np.zeros(1)
    """Of a scatter matrix: each diagonal entry's squared error from products in float32."""
    history: tuple[float, ...] = ()

    def on_host(self) -> "Summary":
        return self._replace(matrix=to_host(self.matrix))


class Solution(NamedTuple):
    moments: Moments
    spectrum: Spectrum
    summary: Summary | None = None
    converged: bool = True
