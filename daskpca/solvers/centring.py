"""How the passes after the first centre their tiles, and in which precision they may multiply."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskpca.engine import Matrix
from daskpca.model import precision
from daskpca.model.preprocessing import Scaling
from daskpca.model.request import Request
from daskpca.numerics.moments import Moments


def float32_pays(matrix: Matrix, request: Request) -> bool:
    """Return whether products in float32, at twice the speed, are worth a try."""
    return precision.is_worth_trying(matrix.dtype, matrix.nominal_n * matrix.p, request.tol)


@dataclass(frozen=True, eq=False)
class Centring:
    """The moments from a first pass, and what follows from them for the later passes."""

    matrix: Matrix
    request: Request
    moments: Moments

    @cached_property
    def scaling(self) -> Scaling:
        return self.request.scaling(self.moments)

    @cached_property
    def float32_pays(self) -> bool:
        """Whether float32 is worth a try, and the data's scales lie within its range."""
        scaling = self.scaling
        factors = scaling.to_unit_trace * math.sqrt(scaling.mass.degrees_of_freedom)
        sizes = np.stack([factors, np.sqrt(self.moments.squares)])[:, scaling.active]
        return float32_pays(self.matrix, self.request) and precision.is_in_range(sizes)

    def shift_and_offset(self, float32: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the row that tiles subtract, and the rest of the mean.

        That rest, the offset, is taken off the products.
        """
        moments = self.moments
        dtype = np.float32 if float32 else np.float64
        if not self.request.center:
            return np.zeros(len(moments.origin), dtype), np.zeros(len(moments.origin))
        shift = moments.mean.astype(dtype)
        spread = np.sqrt(moments.squares / moments.weight)
        if self.matrix.sparse:
            # Only a column that is mostly filled can have a mean above its spread.
            shift[np.abs(moments.mean) <= spread] = 0
        elif self._mean_is_small(spread):
            shift[:] = 0  # which saves the subtraction, and costs no digit
        return shift, (moments.origin - shift) + moments.offset

    def _mean_is_small(self, spread: np.ndarray) -> bool:
        """Return whether the mean is small beside the spread as a whole, and nowhere far above it.

        Among very many features, some are always left off centre by an approximate shift.
        """
        active = self.scaling.active
        mean = np.abs(self.moments.mean[active])
        if (mean > 2 * spread[active]).any():
            return False
        scaled = mean * self.scaling.to_unit_trace[active]
        return bool(self.moments.weight * (scaled @ scaled) <= 1 / 4)
