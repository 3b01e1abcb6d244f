"""Products of a sparse tile: by SciPy if they are small, and otherwise by compiled loops."""

from types import ModuleType

import numpy as np
from scipy import sparse

from daskpca.thresholds import thresholds

SLOWNESS_OF_GRAM = 22
"""What a multiplication in ``add_upper_gram`` costs, beside one in a dense float64 product."""

_MIRRORED_ROWS = 256
_BLOCK_VALUES = 100_000  # these stay in the second-level cache
_BLOCK_ROWS = 512, 2048  # with fewer, the trips through the total cost too much


def times(values: sparse.sparray, right: np.ndarray) -> np.ndarray:
    """Return ``values @ right``, for a CSR or CSC matrix and a dense one."""
    if values.nnz * right.shape[1] < thresholds.compiled_multiplications:
        return values @ right
    dtype = np.result_type(values.dtype, right.dtype)
    total = np.zeros((values.shape[0], right.shape[1]), dtype)
    kernels = _kernels()
    # The arrays of a CSC matrix are those of its transpose in CSR.
    add = kernels.add_product if values.format == "csr" else kernels.add_transposed_product
    add(*_arrays(values), np.ascontiguousarray(right, dtype), total)
    return total


def pairs_in_rows(values: sparse.csr_array) -> float:
    """Return how many multiplications the Gram matrix takes: one for each pair in a row."""
    lengths = np.diff(values.indptr).astype(np.float64)
    return float(lengths @ lengths) / 2


def is_quicker_than_dense(values: sparse.csr_array, precision: float = 1.0) -> bool:
    """Return whether the Gram matrix is found faster from the sparse values than from dense.

    ``precision`` is the relative cost of a dense product: a half in float32.
    """
    height, width = values.shape
    return SLOWNESS_OF_GRAM * pairs_in_rows(values) < precision * height * width**2 / 2


def add_upper_gram(total: np.ndarray, values: sparse.csr_array) -> None:
    """Add ``values.T @ values`` in float64. Only the total's upper triangle is then right."""
    if pairs_in_rows(values) < thresholds.compiled_multiplications / 10:
        precise = values.astype(np.float64, copy=False)
        total += (precise.T @ precise).toarray()
        return
    if not values.has_canonical_format:
        values = values.copy()  # the caller's arrays are never changed
        values.sum_duplicates()
    data, indices, indptr = _arrays(values)
    short_indices = indices.astype(np.min_scalar_type(max(len(total), 2**8)))
    block_rows = np.clip(_BLOCK_VALUES * values.shape[0] // max(values.nnz, 1), *_BLOCK_ROWS)
    _kernels().add_upper_gram(data, short_indices, indptr, block_rows, total)


def mirror_upper(matrix: np.ndarray) -> None:
    """Make a matrix symmetric in place, from its upper triangle."""
    for top in range(0, len(matrix), _MIRRORED_ROWS):
        rows = slice(top, top + _MIRRORED_ROWS)
        matrix[rows, :top] = matrix[:top, rows].T
        corner = matrix[rows, rows]
        corner[...] = np.triu(corner) + np.triu(corner, 1).T


def _arrays(values: sparse.sparray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a matrix's data, indices and index pointers, the last two viewed as unsigned."""
    indices, indptr = (own.view(f"u{own.itemsize}") for own in (values.indices, values.indptr))
    return values.data, indices, indptr


def _kernels() -> ModuleType:
    """Return the compiled loops. They are imported only now, because numba is slow to load."""
    from daskpca.numerics.sparse import kernels

    return kernels
