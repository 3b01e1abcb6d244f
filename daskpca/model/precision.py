"""The one policy for float32: when it is worth trying, and when its rounding does no harm.

Products in float32 are twice as fast. They are tried on large input that float32 holds exactly.
Whoever uses them measures or bounds their rounding, and turns to float64 if ``tol`` needs that.
"""

import math

import numpy as np

from daskpca.model.decomposition import Decomposition, Spectrum
from daskpca.model.preprocessing import Scaling
from daskpca.numerics.arrays import EPS32
from daskpca.thresholds import thresholds

_LEAST, _MOST = 1e-15, 1e15  # numbers whose squares, and sums of those, float32 still holds
_WIDEST_RATIO = 30  # of the spreads of the first and the last score
_LEAST_RESIDUAL = 1e-4  # of the total variance, for rounding to stay far below it

ROUNDING_OF_VALUES = 1.5 * EPS32
"""The share of ``tol`` that is set aside where anomalies are kept in float32."""


def is_worth_trying(dtype: np.dtype, values: float, tol: float = math.inf) -> bool:
    """Return whether to try float32 on this many values, whose own floating type is ``dtype``."""
    return dtype == np.float32 and values > thresholds.float32_values and tol > 4 * EPS32


def is_in_range(sizes: np.ndarray) -> bool:
    """Return whether float32 holds the squares of these positive numbers, and sums of those."""
    return bool(((sizes > _LEAST) & (sizes < _MOST)).all())


def suffices_for_scores(model: Decomposition) -> bool:
    """Return whether scores computed in float32 are about as good as float32 can hold them."""
    spreads = np.sqrt(model.variances)
    factor = model.preprocessing.factor
    in_range = is_in_range(spreads) and is_in_range(np.abs(factor[factor != 0]))
    return in_range and bool(spreads[0] < _WIDEST_RATIO * spreads[-1])


def suffices_for_filling(model: Decomposition, values: float) -> bool:
    """Return whether to estimate gaps among this many values in float32, whatever their type.

    Those estimates are only as good as the model's residual, which rounding must stay far below.
    """
    is_noisy = model.residual_variance > _LEAST_RESIDUAL * model.total_variance
    return is_noisy and values > thresholds.filled_in_float32_values


def with_rounded_values(found: Spectrum, scaling: Scaling) -> Spectrum:
    """Return the spectrum, with the errors added that come of centred values in float32.

    With errors E, a singular value moves by at most |Ev| for its axis v, and by second order.
    Different features round independently.
    """
    count = len(found.axes)
    along = np.einsum("ij,ij,j->i", found.axes, found.axes, scaling.variances)[: len(found.errors)]
    errors = found.errors + EPS32**2 / 4 * scaling.total
    errors[:count] += EPS32 * np.sqrt(found.variances[:count].clip(0) * along)
    return found._replace(errors=errors)
