"""Shifts that move tiles near to zero before any product, so that means cancel no digits."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from daskpca.numerics.arrays import (
    Array,
    column_squares,
    column_sums,
    densify,
    empty_like,
    namespace,
    to_device_of,
    to_host,
)
from daskpca.numerics.sparse import products

_SHIFT_SAMPLE = 32
_PANEL_VALUES = 2**18
_WHOLE_VALUES = 6 * 2**20  # a larger tile is shifted a panel at a time


def approximate_mean(values: Array) -> np.ndarray:
    """Return a point near the mean, from a few of the rows. It is exact in a constant column.

    Of a sparse tile only the columns that are mostly filled are centred: in the others the
    mean is below the spread, so it cancels no digits and subtracting it would fill them.
    """
    if sparse.issparse(values):
        centre = np.zeros(values.shape[1])
        filled = np.flatnonzero(mostly_filled(values))
        centre[filled] = approximate_mean(densify(_some_rows(values)[:, filled]))
        return centre
    sample = _some_rows(values)
    first = sample[0].astype(np.float64)
    return to_host(first + (sample - first).mean(axis=0))


def needed_shift(values: Array) -> np.ndarray:
    """Return ``approximate_mean``, or 0 if the range of every column includes 0.

    The mean of such a column is within its range, so leaving it in cancels next to nothing.
    """
    if isinstance(values, np.ndarray):
        sample = _some_rows(values)
        if ((sample.min(axis=0) <= 0) & (sample.max(axis=0) >= 0)).all():
            return np.zeros(values.shape[1])
    return approximate_mean(values)


def _some_rows(values: Array) -> Array:
    """Return an evenly spaced sample of the rows."""
    height = values.shape[0]
    return values[:: max(1, height // _SHIFT_SAMPLE, min(height // 4, 8))]


def mostly_filled(values: sparse.csr_array) -> np.ndarray:
    """Return a mask of the columns in which more than half of the entries are stored."""
    return 2 * np.bincount(values.indices, minlength=values.shape[1]) > values.shape[0]


class Scratch:
    """Buffers that serve tile after tile, which saves the page faults of new arrays."""

    def __init__(self) -> None:
        self._buffer: Array = None
        self._product: Array = None

    def subtract(self, values: Array, shift: np.ndarray) -> Array:
        """Return ``values - shift`` in the type of ``shift``, valid until the next call."""
        if sparse.issparse(values):
            return _subtract_sparse(values, shift)
        out = self._like(values, shift.dtype)
        if values.dtype.itemsize < shift.dtype.itemsize:  # quicker than converting on the way
            out[...] = values
            if not shift.any():
                return out
            values = out
        namespace(values).subtract(values, to_device_of(values, shift), out=out)
        return out

    def shifted(self, values: Array, shift: np.ndarray) -> Array:
        """Return ``values - shift`` for reading only: the result may be ``values`` itself."""
        is_needless = values.dtype == shift.dtype and not shift.any()
        return values if is_needless else self.subtract(values, shift)

    def product(self, left: Array, right: Array) -> Array:
        """Return ``left @ right``, valid until the next product.

        A Dask worker gives freed memory back to the system at once, so there a new array for each
        product would cost a third as much as the product.
        """
        shape = left.shape[0], right.shape[1]
        dtype = np.result_type(left.dtype, right.dtype)
        size = shape[0] * shape[1] * dtype.itemsize
        if self._product is None or self._product.size < size:
            self._product = None  # freed before its successor is made
            self._product = empty_like(right, (size,), np.uint8)
        out = self._product[:size].view(dtype).reshape(shape)
        return namespace(right).matmul(left, right, out=out)

    def _like(self, values: Array, dtype: DTypeLike) -> Array:
        """Return a view of the buffer with the shape and the memory order of the values."""
        size = values.size * np.dtype(dtype).itemsize
        if self._buffer is None or self._buffer.size < size:
            self._buffer = None  # freed before its successor is made
            self._buffer = empty_like(values, (size,), np.uint8)
        order = "F" if values.strides[0] < values.strides[1] else "C"
        return self._buffer[:size].view(dtype).reshape(values.shape, order=order)


def _subtract_sparse(values: sparse.csr_array, shift: np.ndarray) -> sparse.csr_array:
    values = values.astype(shift.dtype, copy=False)
    if not shift.any():
        return values
    ones = sparse.csr_array(np.ones((values.shape[0], 1), dtype=shift.dtype))
    return values - ones @ sparse.csr_array(shift[None])


def sums_and_squares(values: Array, shift: np.ndarray, scratch: Scratch) -> np.ndarray:
    """Return two rows: the column sums of ``values - shift``, and the sums of its squares.

    Dense values are taken a few rows at a time, which stay in cache.
    """
    height = values.shape[0]
    step = max(8, _PANEL_VALUES // values.shape[1]) if isinstance(values, np.ndarray) else height
    totals = np.zeros((2, values.shape[1]))
    for top in range(0, height, step):
        part = scratch.subtract(values if step >= height else values[top : top + step], shift)
        totals[0] += column_sums(part)
        totals[1] += column_squares(part)
    return totals


class Shifted:
    """A tile's values less a row, valid until ``scratch`` is used again.

    A wide tile is shifted anew for each use, a panel of columns at a time: that is quicker than
    a copy that leaves the cache, and needs no memory. Its products are summed by panels too.
    """

    def __init__(self, values: Array, shift: np.ndarray, scratch: Scratch) -> None:
        self._values = values
        self._shift = shift
        self._scratch = scratch
        self._step = max(512, _PANEL_VALUES // values.shape[0])
        wide = isinstance(values, np.ndarray) and values.size > _WHOLE_VALUES
        self._whole = None if wide else scratch.shifted(values, shift)

    def along(self, vectors: Array) -> Array:
        """Return each row's products with the vectors, ``self @ vectors.T``."""
        if sparse.issparse(self._whole):
            return products.times(self._whole, vectors.T)
        return sum(panel @ vectors[:, columns].T for columns, panel in self._panels())

    def add_combined(self, total: Array, weights: Array) -> None:
        """Do ``total += weights.T @ self``."""
        if self._whole is not None and sparse.issparse(self._whole):
            total += products.times(self._whole.T, weights).T
            return
        for columns, panel in self._panels():
            total[:, columns] += self._scratch.product(weights.T, panel)

    def _panels(self) -> Iterator[tuple[slice, Array]]:
        """Yield the columns of each panel, and its shifted values."""
        if self._whole is not None:
            yield slice(None), self._whole
            return
        for left in range(0, len(self._shift), self._step):
            columns = slice(left, left + self._step)
            yield columns, self._scratch.shifted(self._values[:, columns], self._shift[columns])
