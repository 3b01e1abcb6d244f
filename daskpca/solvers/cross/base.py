"""What the solvers of two fields share. Each field is scaled to a total variance of 1."""

from typing import NamedTuple

import numpy as np

from daskpca.model.preprocessing import Scaling
from daskpca.numerics.moments import Moments
from daskpca.solvers.problem import Side

Pair = tuple[np.ndarray, np.ndarray]


class Coupling(NamedTuple):
    """The leading modes. Vectors are rows, over a field's columns that have data."""

    scalings: list[Scaling]
    values: np.ndarray
    axes: Pair
    variances: Pair
    """The variances of each field's scores."""
    total: float
    """The sum of all the squared singular values."""
    error: float
    """A bound on the relative error of the values."""
    total_error: float = 0.0
    """The standard error of the total, if that is an estimate."""
    converged: bool = True


def scaling_of(side: Side, both: Moments | None) -> Scaling:
    """Return the scaling of one field, from the moments of both; refuse a field with no data."""
    if both is None:
        return side.request.checked_scaling(None)
    own = (both.columns >= side.start) & (both.columns < side.stop)
    if not own.any():
        return side.request.checked_scaling(None)
    moments = both._replace(
        columns=both.columns[own],
        origin=both.origin[own],
        offset=both.offset[own],
        squares=both.squares[own],
    )
    return side.request.checked_scaling(moments)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Return the rows in float64, scaled to length 1. Rows of zeros stay so."""
    rows = rows.astype(np.float64, copy=False)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
