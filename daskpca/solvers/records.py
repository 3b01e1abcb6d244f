"""What solvers hand back."""

from typing import NamedTuple

import numpy as np

from daskpca.arrays import Array, to_host
from daskpca.linalg import triangular_factor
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
    """The error that scales with each variance, from float32 shifts or from Cholesky QR."""
    history: tuple[float, ...] = ()

    def on_host(self) -> "Summary":
        return self._replace(matrix=to_host(self.matrix))

    def without_samples(self, has_rows: bool) -> "Summary":
        """The same summary in a form that depends only on the mean and the scatter.

        While it grows, its origin and a factor's rows may be the samples themselves. Those rows
        are mixed by the eigenvectors of their Gram matrix, which are then forgotten.
        """
        moments, matrix = self.moments, self.matrix
        offset = (moments.origin - moments.mean) + moments.offset
        if has_rows and len(matrix):
            matrix = triangular_factor([matrix]) if len(matrix) > matrix.shape[1] else matrix
            unit = matrix / np.where(moments.squares > 0, np.sqrt(moments.squares), 1)
            matrix = np.linalg.eigh(unit @ unit.T).eigenvectors.T @ matrix
        return self._replace(
            moments=moments._replace(origin=moments.mean, offset=offset), matrix=matrix
        )

    def with_errors_of(self, part: "Summary") -> "Summary":
        """For a summary that has taken in ``part``."""
        return self._replace(
            rounding=np.hypot(self.rounding, part.rounding),
            relative_rounding=max(self.relative_rounding, part.relative_rounding),
        )

    def may_miss(self, tol: float) -> bool:
        """Whether the rounding so far can matter at this tolerance."""
        return bool(self.rounding.any()) or self.relative_rounding > tol / 4

    def with_rounding(self, found: Spectrum, scaling: Scaling) -> Spectrum:
        """The spectrum of this summary, with errors that include its ``rounding``."""
        errors = found.errors + self.relative_rounding * found.variances
        if self.rounding.any():
            errors += found.axes**2 @ (
                self.rounding * scaling.gain * scaling.gain / (scaling.n - 1)
            )
        return found._replace(errors=errors)


class Solution(NamedTuple):
    moments: Moments
    spectrum: Spectrum
    summary: Summary | None = None
    converged: bool = True
