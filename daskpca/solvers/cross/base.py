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
    """Of the scores."""
    total: float
    """The sum of all the squared singular values."""
    error: float
    """A bound on the relative error of the values."""
    total_error: float = 0.0
    """The standard error of the total, if that is an estimate."""
    converged: bool = True


def scaling_of(side: Side, both: Moments | None) -> Scaling:
    """Of one field, from the moments of both."""
    if both is None or not (own := (both.columns >= side.start) & (both.columns < side.stop)).any():
        return side.request.checked(None)
    parts = {name: getattr(both, name)[own] for name in ("columns", "origin", "offset", "squares")}
    return side.request.checked(both._replace(**parts))


def unit_rows(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows := rows.astype(np.float64, copy=False), axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
