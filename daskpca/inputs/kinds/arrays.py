"""Arrays without labels: NumPy, masked, sparse, CuPy and Dask, and those that lie in a file."""

import dataclasses
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from array_api_compat import is_pydata_sparse_array
from sklearn.utils import check_array

from daskpca.engine import Matrix
from daskpca.engine.dask_arrays import with_lengths
from daskpca.engine.sources import MemorySource, Source
from daskpca.errors import Message, Option
from daskpca.inputs.kinds.base import Input, SampleDims, Scores, all_components, require_matrix
from daskpca.inputs.layout import Field, Layout
from daskpca.inputs.phrases import Places, as_floats, number_type
from daskpca.inputs.result_labels import labelled_matrix
from daskpca.inputs.storage import stored_arrays
from daskpca.numerics.arrays import Array, as_matrix, densify, is_sparse, namespace


class ArrayInput(Input):
    """An unlabelled array in memory or in Dask, or nested lists of numbers."""

    @staticmethod
    def accepts(data: Any) -> bool:
        if isinstance(data, list | tuple):
            # NumPy would go through any sequence, however long that takes. The first row tells.
            if not data or data[0] is None or np.isscalar(data[0]):
                return True
            return ArrayInput.accepts(data[0])
        is_lazy = hasattr(data, "chunks") and hasattr(data, "dask")
        return (
            is_lazy
            or hasattr(type(data), "__array__")
            or is_sparse(data)
            or namespace(data) is not np
        )

    @classmethod
    def source(cls, data: Any) -> tuple[Source, bool]:
        """Return the array as a source, and whether it is lazy and so gives lazy results."""
        array = _as_array(data)
        if isinstance(array, da.Array):
            return stored_arrays.dask_source(array), True
        return MemorySource(array), False

    @classmethod
    def of(cls, data: Any, like: Layout | None = None) -> Input:
        source, lazy = cls.source(data)
        if like and like.sample_axes:
            return cls._along(source, lazy, like.sample_axes, like.fields[0].shape)
        return cls._of_source(source, lazy)

    @classmethod
    def read(cls, data: Any, sample_dims: SampleDims = None, is_batch: bool = False) -> Input:
        if sample_dims is None:
            return cls.of(data)
        source, lazy = cls.source(data)
        axes = _sample_axes(sample_dims, source.shape)
        if source.ndim == 2 and axes == (0,):
            return cls._of_source(source, lazy)
        return cls._along(source, lazy, axes)

    @classmethod
    def _of_source(cls, source: Source, lazy: bool) -> Input:
        """Return the input for a matrix whose rows are the samples."""
        number_type(source.dtype, "The array")
        require_matrix(source.shape)
        if np.isnan(source.shape[1]):
            raise ValueError(
                "The number of features is unknown. Call compute_chunk_sizes() on the array."
            )
        layout = Layout.of_array(source.shape[1])
        matrix = Matrix.of([source], lazy=lazy)
        return cls(layout, matrix, Places(None, layout.fields, {}, rows_by_chunk=matrix.n is None))

    @classmethod
    def _along(cls, source: Source, lazy: bool, axes: tuple, fitted: tuple | None = None) -> Input:
        """Return the input with ``axes`` as samples. The rest must have the ``fitted`` shape."""
        number_type(source.dtype, "The array")
        others = [axis for axis in range(source.ndim) if axis not in axes]
        shape = tuple(source.shape[axis] for axis in others)
        if fitted and (shape != fitted or source.ndim != len(axes) + len(fitted)):
            raise ValueError(
                f"The array has shape {source.shape}. The model has its samples along the axes "
                f"{axes}, and each has shape {fitted}."
            )
        if np.isnan(source.shape).any():
            raise ValueError("The shape is unknown. Call compute_chunk_sizes() on the array.")
        field = _field_over(others, source.shape)
        samples = _field_over(axes, source.shape)
        layout = dataclasses.replace(Layout.of_array(0), fields=(field,), sample_dims=axes)
        matrix = Matrix.of([source.arranged([*axes, *others])], len(axes), lazy)
        return cls(layout, matrix, Places(samples, layout.fields, {}))

    def like(self, parts: Sequence[Array]) -> Array:
        return _in_fitted_axis_order(parts[0], self.layout)

    @classmethod
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores:
        if np.ma.isMaskedArray(scores) or is_sparse(scores):
            scores = densify(as_matrix(scores, scores.shape))
        values = scores if isinstance(scores, da.Array) else namespace(scores).asarray(scores)
        if values.ndim not in (1, 1 + max(1, len(layout.sample_axes))):
            raise ValueError(
                f"Scores must be samples by components, and have shape {values.shape}."
            )

        def wrap(parts: Sequence[Array]) -> Array:
            return parts[0] if values.ndim == 1 else _in_fitted_axis_order(parts[0], layout)

        shape = layout.fields[0].shape if layout.sample_axes else (layout.size,)
        return Scores(as_floats(values), all_components(values.shape[-1], k), [shape], wrap)

    @classmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        """Return the result as a Dataset.

        xarray needs every length, so unknown ones cost a read.
        """
        values = with_lengths(result) if isinstance(result, da.Array) else np.asarray(result)
        return labelled_matrix(values, name)


@dataclasses.dataclass(frozen=True, eq=False)
class StoredInput(ArrayInput):
    """An array in a file, which is read slice by slice. Only a Zarr array gives lazy results."""

    note_on_fill: str | None = dataclasses.field(default=None, kw_only=True)

    accepts = staticmethod(stored_arrays.is_stored)

    @classmethod
    def of(cls, data: Any, like: Layout | None = None) -> Input:
        return _with_note_on_fill(super().of(data, like), data)

    @classmethod
    def read(cls, data: Any, sample_dims: SampleDims = None, is_batch: bool = False) -> Input:
        return _with_note_on_fill(super().read(data, sample_dims, is_batch), data)

    def fill_note(self, column: int) -> str | None:
        return self.note_on_fill

    @classmethod
    def source(cls, data: Any) -> tuple[Source, bool]:
        return stored_arrays.bare_source(data), isinstance(data, zarr.Array)

    @classmethod
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores:
        return super().read_scores(cls._values(scores), layout, k)

    @classmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        return super().to_xarray(cls._values(result), name)

    @staticmethod
    def _values(array: Any) -> Array:
        """Return the decoded values: a Dask array of a Zarr array, and NumPy's of any other."""
        source = stored_arrays.bare_source(array)
        if isinstance(array, zarr.Array):
            return source.lazy(source.chunks([0]))
        return source[(slice(None),) * source.ndim]


def _with_note_on_fill(read: Any, array: Any) -> Input:
    return dataclasses.replace(read, note_on_fill=stored_arrays.fill_note(array))


def _sample_axes(sample_dims: SampleDims, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the axes that ``sample_dims`` numbers, each once and counted from the front."""
    given = np.ravel(np.array(sample_dims, dtype=object))
    ndim = len(shape)
    if all(isinstance(axis, Integral) and -ndim <= int(axis) < ndim for axis in given):
        axes = tuple(dict.fromkeys(int(axis) % ndim for axis in given))
        if 0 < len(axes) < ndim:
            return axes
    why = f" must number some axes of {shape}. Names are for xarray input."
    raise ValueError(Message(Option("sample_dims", sample_dims), why))


def _field_over(axes: Sequence[int], shape: tuple[int, ...]) -> Field:
    return Field(None, tuple(f"axis_{axis}" for axis in axes), tuple(shape[axis] for axis in axes))


def _in_fitted_axis_order(values: Array, layout: Layout) -> Array:
    """Move the sample axes, which come first, back to where the fitted array had them."""
    axes = layout.sample_axes
    if not axes:
        return values
    order = [*axes, *(axis for axis in range(values.ndim) if axis not in axes)]
    return values.transpose(np.argsort(order).tolist())


def _as_array(data: Any) -> Array:
    """Return the data as an array that a source can slice, converted only if it must be."""
    if isinstance(data, da.Array | np.ma.MaskedArray) or namespace(data) is not np:
        return data
    if is_pydata_sparse_array(data):
        return as_matrix(data, data.shape) if data.ndim == 2 else data
    return _in_memory(data)


def _in_memory(data: Any) -> Array:
    """Return a NumPy or CSR array. Faulty data gets scikit-learn's errors, which tools know."""
    if isinstance(data, np.ndarray | list | tuple):
        # Rows that are masked arrays, as netCDF4 yields them, must not lose their masks.
        has_masks = not isinstance(data, np.ndarray) and any(map(np.ma.isMaskedArray, data))
        data = np.ma.array(data) if has_masks else np.asarray(data)
        if has_masks or data.ndim > 2 or data.dtype.kind not in "biufO":
            return data
        if data.ndim == 2 and data.shape[1] and data.dtype != object:
            return data
        if data.dtype == object and data.ndim == 2:
            _refuse_text(data)
            data = np.where(pd.isna(data), np.nan, data)
    return check_array(
        data, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=0, input_name="X"
    )


def _refuse_text(objects: np.ndarray) -> None:
    """Refuse columns of objects that are not numbers. Those of ``DataFrame.values`` may be."""
    for j, column in enumerate(objects.T):
        held = pd.Series(column).infer_objects()
        if held.dtype != object or any(isinstance(value, str) for value in held):
            number_type(held.dtype, f"Column {j}")
