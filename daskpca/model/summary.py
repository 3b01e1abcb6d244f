"""All that a streaming solver remembers of the samples."""

from typing import NamedTuple

import numpy as np

from daskpca.model.decomposition import Spectrum
from daskpca.model.preprocessing import Scaling
from daskpca.numerics.arrays import Array, to_host
from daskpca.numerics.moments import Moments


class Summary(NamedTuple):
    """The moments and the scatter of the samples, in their own units, over columns with data."""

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

    def about_mean(self) -> "Summary":
        """Return the summary with the mean as its moments' origin.

        The origin from a short first batch is one of the samples, which should not be saved.
        """
        moments = self.moments
        offset = (moments.origin - moments.mean) + moments.offset
        return self._replace(moments=moments._replace(origin=moments.mean, offset=offset))

    def with_errors_of(self, part: "Summary") -> "Summary":
        """Return this summary with the rounding added of ``part``, which it has taken in."""
        return self._replace(
            rounding=np.hypot(self.rounding, part.rounding),
            relative_rounding=max(self.relative_rounding, part.relative_rounding),
        )

    def may_miss(self, tol: float) -> bool:
        """Return whether the rounding so far can matter at this tolerance."""
        return bool(self.rounding.any()) or self.relative_rounding > tol / 4

    def with_rounding(self, found: Spectrum, scaling: Scaling) -> Spectrum:
        """Return this summary's spectrum with the summary's rounding added to its errors."""
        errors = found.errors + self.relative_rounding * found.variances
        if self.rounding.any():
            errors += found.axes**2 @ (
                self.rounding * scaling.to_covariance * scaling.to_covariance
            )
        return found._replace(errors=errors)
