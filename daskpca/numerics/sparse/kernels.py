"""Loops over the three arrays of a CSR matrix, compiled by numba. Importing this loads numba.

Each runs on the calling thread without Python's lock, as numba's own threads would fight Dask's.
Indexes are unsigned, which spares numba the check for a negative one.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

_ONE, _TWO, _THREE, _FOUR = np.arange(1, 5, dtype=np.uint64)


def _compiled(function: Callable[..., None]) -> Any:
    """Return the function compiled by numba, with a cache on disk where one can be written."""
    options: dict[str, Any] = {"nogil": True, "fastmath": {"contract"}}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # no folder can be written, so every process compiles it
        return numba.njit(function, **options)


@_compiled
def add_upper_gram(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, block_rows: int, total: np.ndarray
) -> None:
    """Add AᵀA to the upper triangle of ``total``. Each row's indices must ascend.

    It lists a block's values by column. Then it adds each value times the rest of its row to that
    column's row of the total, which meanwhile stays in the first-level cache.
    """
    height, width = len(indptr) - 1, len(total)
    for top in range(0, height, block_rows):
        bottom = min(top + block_rows, height)
        starts = np.zeros(width + 1, np.int64)
        for place in range(indptr[top], indptr[bottom]):
            starts[indices[place] + 1] += 1
        starts = np.cumsum(starts)

        # For each value, in the order of the columns: its place, and the end of its row.
        listed = np.empty((starts[-1], 2), indptr.dtype)
        free = starts[:-1].copy()
        for row in range(top, bottom):
            for place in range(indptr[row], indptr[row + 1]):
                slot = free[indices[place]]
                listed[slot, 0], listed[slot, 1] = place, indptr[row + 1]
                free[indices[place]] = slot + 1

        for column in range(width):
            sums = total[column]
            for slot in range(starts[column], starts[column + 1]):
                first, end = listed[slot, 0], listed[slot, 1]
                value = np.float64(data[first])
                for place in range(first, end):
                    sums[indices[place]] += value * data[place]


@_compiled
def add_product(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, right: np.ndarray, total: np.ndarray
) -> None:
    """Do ``total += A @ right``. Four values at a time save three in four trips to the total."""
    for row in range(len(indptr) - 1):
        sums, place, end = total[row], np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        while place + _FOUR <= end:
            a, b = data[place], data[place + _ONE]
            c, d = data[place + _TWO], data[place + _THREE]
            of_a, of_b = right[indices[place]], right[indices[place + _ONE]]
            of_c, of_d = right[indices[place + _TWO]], right[indices[place + _THREE]]
            for i in range(len(sums)):
                sums[i] += a * of_a[i] + b * of_b[i] + c * of_c[i] + d * of_d[i]
            place += _FOUR
        for rest in range(place, end):
            value, of_value = data[rest], right[indices[rest]]
            for i in range(len(sums)):
                sums[i] += value * of_value[i]


@_compiled
def add_transposed_product(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, right: np.ndarray, total: np.ndarray
) -> None:
    """Do ``total += A.T @ right``."""
    for row in range(len(indptr) - 1):
        own = right[row]
        for place in range(indptr[row], indptr[row + 1]):
            value, sums = data[place], total[indices[place]]
            for i in range(len(own)):
                sums[i] += value * own[i]
