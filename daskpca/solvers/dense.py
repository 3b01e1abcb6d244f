"""A few leading eigenpairs of a symmetric matrix in memory."""

import itertools

import numpy as np

from daskpca.arrays import EPS
from daskpca.linalg import Directions, top_eigenpairs
from daskpca.solvers.ritz import lanczos

_ITERATE_FROM = 768
_MOST_STEPS = 24


def leading_eigenpairs(matrix: np.ndarray, count: int | None) -> tuple[np.ndarray, np.ndarray]:
    """As accurate as LAPACK, without its O(p³) reduction when few are wanted and they stand out."""
    if count is None or len(matrix) < max(_ITERATE_FROM, 40 * count):
        return top_eigenpairs(matrix, count)
    directions = Directions(np.ones(len(matrix), dtype=bool), seed=0)
    start = directions.orthonormalise(directions.random(2 * count + 8))
    steps = lanczos(lambda rows: (rows @ matrix, 0.0), start, directions, start[:0])
    for ritz in itertools.islice(steps, 1, _MOST_STEPS):
        if ritz.residuals[:count].max() <= 16 * EPS * ritz.values[0]:
            return ritz.values[:count], ritz.vectors()[:count]
    return top_eigenpairs(matrix, count)
