"""A few leading eigenpairs of a symmetric matrix in memory."""

import numpy as np

from daskpca.numerics.arrays import EPS
from daskpca.numerics.linalg import Directions, top_eigenpairs
from daskpca.numerics.subspace import Lanczos, Rounding

EIGEN_ROUNDING = 32 * EPS
"""Error of an eigenvalue of a matrix of float64 products, relative to the largest one."""

_ITERATE_FROM = 512
_MAX_STEPS = 32


def leading_eigenpairs(
    matrix: np.ndarray, count: int | None, residual: float = 16 * EPS
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``count`` largest eigenvalues, and their vectors as rows.

    If they are few and stand out, Lanczos finds them without LAPACK's O(p³) reduction. Each may
    have this ``residual``, relative to the largest value. The default matches LAPACK's.
    """
    if count is None or len(matrix) < max(_ITERATE_FROM, 40 * count):
        return top_eigenpairs(matrix, count)
    directions = Directions(np.ones(len(matrix), dtype=bool), seed=0)
    start = directions.orthonormalise(directions.random(count + count // 4 + 4))
    state = Lanczos.start(start, len(matrix))
    none_locked = start[:0]
    for step in range(_MAX_STEPS):
        state = state.step(lambda rows: (rows @ matrix, Rounding()), directions, none_locked)
        if step and state.ritz.residuals[:count].max() <= residual * state.ritz.values[0]:
            return state.ritz.values[:count], state.vectors()[:count]
    return top_eigenpairs(matrix, count)
