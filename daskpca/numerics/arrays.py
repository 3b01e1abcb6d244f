"""The few operations whose spelling differs between NumPy, CuPy and SciPy's CSR."""

from types import ModuleType
from typing import Any, TypeAlias

import array_api_compat
import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from daskpca.numerics import buffers

Array: TypeAlias = Any
"""A NumPy or CuPy array and, where the values of the input are meant, also a CSR array."""

EPS = float(np.finfo(np.float64).eps)
EPS32 = float(np.finfo(np.float32).eps)
NETCDF_FILL = 9.969209968386869e36
"""What netCDF leaves in floats that were never written. It is exact in float32, and never data."""

_UNTHREADED_PRODUCT = 2**18  # multiplications, up to which OpenBLAS starts no threads


def namespace(values: Array) -> ModuleType:
    """Return the array library for these values: CuPy for a CuPy array, or else NumPy."""
    if array_api_compat.is_cupy_array(values):
        return array_api_compat.array_namespace(values, use_compat=False)
    return np


def to_device_of(values: Array, host: np.ndarray, dtype: DTypeLike | None = None) -> Array:
    """Return the NumPy array ``host`` on the device where ``values`` lie."""
    return namespace(values).asarray(host, dtype=dtype)


def empty_like(values: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an uninitialised array on the device where ``values`` lie."""
    xp = namespace(values)
    return buffers.empty(shape, dtype) if xp is np else xp.empty(shape, dtype)


def empty_in_order_of(values: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an uninitialised matrix on the device, and in the memory order, of a dense one."""
    if values.strides[0] < values.strides[1]:
        return empty_like(values, shape[::-1], dtype).T
    return empty_like(values, shape, dtype)


def converted(values: Array, dtype: DTypeLike) -> Array:
    """Return a copy of a dense matrix in this type, in the same memory order."""
    copy = empty_in_order_of(values, values.shape, dtype)
    copy[...] = values
    return copy


def to_host(values: Array) -> Array:
    """Return a CuPy array as a NumPy array, and anything else unchanged."""
    return values.get() if array_api_compat.is_cupy_array(values) else values


class OnWorkersGpu(np.ndarray):
    """The empty array by which Dask knows the type of CuPy chunks, on a client without a GPU."""


def is_for_gpu(meta: Array) -> bool:
    """Return whether a Dask array with this ``meta`` has its chunks on a GPU."""
    return isinstance(meta, OnWorkersGpu) or namespace(meta) is not np


def is_sparse(values: Array) -> bool:
    """Return whether this is a sparse array of SciPy or of the ``sparse`` package."""
    return sparse.issparse(values) or array_api_compat.is_pydata_sparse_array(values)


def float_type(*dtypes: DTypeLike) -> np.dtype:
    """Return float32 if it holds all of these types exactly, or else float64."""
    exact = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    return np.dtype(np.float32 if exact else np.float64)


def as_matrix(chunk: Array, shape: tuple[int, int]) -> Array:
    """Return a chunk of any kind as a 2-D dense or CSR array, with NaN for masked values."""
    if is_sparse(chunk):
        return _as_csr(chunk, shape)
    if isinstance(chunk, np.ma.MaskedArray):
        chunk = np.ma.filled(chunk.astype(float_type(chunk.dtype)), np.nan)
    if chunk.dtype.kind == "f":  # BLAS takes neither float16 nor the other byte order
        chunk = chunk.astype(float_type(chunk.dtype), copy=False)
    return _without_netcdf_fill(namespace(chunk).asarray(chunk).reshape(shape))


def _without_netcdf_fill(values: Array) -> Array:
    """Return the values with netCDF's default fill value replaced by NaN.

    The fill value outlives the attributes that describe it, so any array may hold it.
    """
    floats = isinstance(values, np.ndarray) and values.dtype.kind == "f"
    if floats and np.fmax.reduce(values, axis=None, initial=0) >= NETCDF_FILL:
        return np.where(values == NETCDF_FILL, np.nan, values)
    return values


def _as_csr(chunk: Array, shape: tuple[int, int]) -> Array:
    if not sparse.issparse(chunk):
        if chunk.fill_value != 0:  # the entries that are not stored are not zeros
            return as_matrix(chunk.todense(), shape)
        chunk = chunk.reshape(shape).asformat("coo").tocsr()
    matrix = sparse.csr_array(chunk).astype(float_type(chunk.dtype), copy=False)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # the caller's arrays are never changed
        matrix.sum_duplicates()
    return matrix


def densify(values: Array) -> Array:
    """Return SciPy's sparse values as a dense array, and dense values unchanged."""
    if not sparse.issparse(values):
        return values
    return values.toarray(out=buffers.empty(values.shape, values.dtype))  # which it zeroes first


def stack_rows(parts: list[Array]) -> Array:
    """Return the matrices on top of each other. The result is sparse if any of them is."""
    if any(sparse.issparse(part) for part in parts):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    shape = (sum(map(len, parts)), parts[0].shape[1])
    dtype = np.result_type(*{part.dtype for part in parts})
    return namespace(parts[0]).concatenate(parts, out=empty_in_order_of(parts[0], shape, dtype))


def as_slice(places: np.ndarray) -> np.ndarray | slice:
    """Return consecutive indices as a slice, which indexes without a copy; others unchanged."""
    if len(places) and places[-1] - places[0] == len(places) - 1 and (np.diff(places) == 1).all():
        return slice(int(places[0]), int(places[-1]) + 1)
    return places


def take_columns(values: Array, columns: np.ndarray | slice) -> Array:
    """Return ``values[:, columns]``, in reused memory where a copy is needed."""
    if sparse.issparse(values) or isinstance(columns, slice):
        return values[:, columns]
    if not isinstance(values, np.ndarray):
        return values.take(to_device_of(values, columns), axis=1)
    # In its default mode, NumPy would fill a buffer of its own first.
    if values.T.flags.c_contiguous:  # each column is copied in one piece
        out = buffers.empty((len(columns), len(values)), values.dtype)
        return values.T.take(columns, axis=0, out=out, mode="clip").T
    out = buffers.empty((len(values), len(columns)), values.dtype)
    return values.take(columns, axis=1, out=out, mode="clip")


def spread_columns(
    values: np.ndarray, columns: np.ndarray, width: int, fill: float = 0.0
) -> np.ndarray:
    """Return the values with their last axis widened to ``width``, and ``fill`` in the rest.

    ``columns`` says where the values go, as ascending indices or as a mask.
    """
    if values.shape[-1] == width:
        return values
    wide = np.full((*values.shape[:-1], width), fill)
    wide[..., columns] = values
    return wide


def all_finite(values: Array) -> bool:
    """Return whether the matrix has no NaN or infinity.

    Finite row sums prove that, and BLAS finds them faster than each value can be tested.
    """
    if values.dtype.kind != "f":
        return True
    xp = namespace(values)
    if sparse.issparse(values):
        return bool(np.isfinite(values.data).all())
    with np.errstate(all="ignore"):
        sums = values @ xp.ones(values.shape[1], dtype=values.dtype)
    return bool(xp.isfinite(sums).all() or xp.isfinite(values).all())


def column_sums(values: Array) -> np.ndarray:
    """Return each column's sum as float64 on the host. It is summed in the values' own type."""
    ones = namespace(values).ones(values.shape[0], dtype=values.dtype)
    return to_host(ones @ values).astype(np.float64)


def column_squares(values: Array, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return each column's sum of squares. Dense values are summed in ``dtype``."""
    if sparse.issparse(values):
        squares = np.square(values.data, dtype=np.float64)
        return np.bincount(values.indices, squares, minlength=values.shape[1])
    return to_host(namespace(values).einsum("ij,ij->j", values, values, dtype=dtype))


def row_squares(values: Array) -> Array:
    """Return each row's sum of squares."""
    if sparse.issparse(values):
        return values.multiply(values).sum(axis=1)
    return namespace(values).einsum("ij,ij->i", values, values, dtype=np.float64)


def thin_product(left: Array, right: Array) -> Array:
    """Return ``left @ right``, from products so small that BLAS starts no threads.

    This is for lazy results. The user computes those, so BLAS cannot be limited around them,
    and its threads would fight Dask's.
    """
    step = _UNTHREADED_PRODUCT // max(right.size, 1)
    if not isinstance(left, np.ndarray) or not 8 <= step < len(left):
        return left @ right
    right = np.ascontiguousarray(right)
    out = np.empty((len(left), right.shape[1]), np.result_type(left, right))
    even = len(left) - len(left) % step
    stacked = left[:even].reshape(even // step, step, left.shape[1])
    np.matmul(stacked, right, out=out[:even].reshape(even // step, step, right.shape[1]))
    out[even:] = left[even:] @ right
    return out


def gram(values: Array) -> Array:
    """Return ``values.T @ values``, for which NumPy takes BLAS's symmetric kernel."""
    return values.T @ values
