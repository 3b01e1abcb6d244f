"""A few leading eigenpairs of a symmetric matrix in memory."""

from collections.abc import Callable

import numpy as np

from daskpca.numerics.arrays import EPS
from daskpca.numerics.linalg import Directions, top_eigenpairs
from daskpca.numerics.subspace import Lanczos, Rounding

EIGEN_ROUNDING = 32 * EPS
"""Error of an eigenvalue of a matrix of float64 products, relative to the largest one."""

Pairs = tuple[np.ndarray, np.ndarray]
"""Eigenvalues in descending order, and their vectors as rows."""

_LAPACK_RESIDUAL = 16 * EPS  # relative to the largest value
_ITERATE_FROM = 512
_STEPS_TO_JUDGE = 3
_MAX_STEPS = 32


def are_few(count: int, size: int) -> bool:
    """Return whether Lanczos is likely to find this many pairs of a matrix sooner than LAPACK."""
    return size >= max(_ITERATE_FROM, 40 * count)


def leading_eigenpairs(matrix: np.ndarray, count: int | None) -> Pairs:
    """Return the ``count`` largest eigenvalues, and their vectors as rows.

    If they are few and stand out, Lanczos finds them without LAPACK's O(p³) reduction.
    """
    found = None
    if count is not None and are_few(count, len(matrix)):
        found = by_lanczos(lambda rows: rows @ matrix, len(matrix), count)
    return found or top_eigenpairs(matrix, count)


def by_lanczos(
    times: Callable[[np.ndarray], np.ndarray], size: int, count: int, residual: float = 0.0
) -> Pairs | None:
    """Return the leading pairs of the matrix that ``times`` multiplies rows by; None if too slow.

    Each pair may have this ``residual``, relative to its own value, or else LAPACK's.
    """
    directions = Directions(np.ones(size, dtype=bool), seed=0)
    start = directions.orthonormalise(directions.random(count + count // 4 + 3))
    state = Lanczos.start(start, size)
    none_locked = start[:0]
    for step in range(_MAX_STEPS):
        state = state.step(lambda rows: (times(rows), Rounding()), directions, none_locked)
        values = state.ritz.values[:count]
        allowed = np.maximum(residual * values, _LAPACK_RESIDUAL * values[0])
        residuals = state.ritz.residuals[:count]
        if step and (residuals <= allowed).all():
            return values, state.vectors()[:count]
        if step >= _STEPS_TO_JUDGE and state.ritz.steps_to_gain(1 / EPS, count) > _MAX_STEPS:
            break  # the spectrum is flat
    return None
