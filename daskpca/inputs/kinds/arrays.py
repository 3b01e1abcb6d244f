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
from daskpca.engine.collections import with_lengths
from daskpca.engine.sources import MemorySource, Source, source_of
from daskpca.errors import Message, Option
from daskpca.inputs.export import labelled_matrix
from daskpca.inputs.kinds.base import Input, SampleDims, Scores, all_components, require_matrix
from daskpca.inputs.layout import Field, Layout
from daskpca.inputs.storage import stored
from daskpca.inputs.wording import Places, as_floats, number_type
from daskpca.numerics.arrays import Array, as_matrix, densify, is_sparse, namespace


class ArrayInput(Input):
    @staticmethod
    def accepts(data: Any) -> bool:
        """NumPy would go through any sequence, however long that takes, so rows are looked at."""
        if isinstance(data, list | tuple):
            return (
                not data or np.isscalar(data[0]) or data[0] is None or ArrayInput.accepts(data[0])
            )
        is_lazy = hasattr(data, "chunks") and hasattr(data, "dask")
        return (
            is_lazy
            or hasattr(type(data), "__array__")
            or is_sparse(data)
            or namespace(data) is not np
        )

    @classmethod
    def source(cls, data: Any) -> tuple[Source, bool]:
        """And whether it counts as lazy."""
        array = _as_array(data)
        lazy = isinstance(array, da.Array)
        return source_of(array) if lazy else MemorySource(array), lazy

    @classmethod
    def of(cls, data: Any, like: Layout | None = None) -> Input:
        if like and like.sample_axes:
            return cls._along(*cls.source(data), like.sample_axes, like.fields[0].shape)
        return cls._of_source(*cls.source(data))

    @classmethod
    def read(cls, data: Any, sample_dims: SampleDims = None, is_batch: bool = False) -> Input:
        if sample_dims is None:
            return cls.of(data)
        (source, lazy), axes = cls.source(data), np.ravel(np.array(sample_dims, dtype=object))
        are_axes = all(
            isinstance(a, Integral) and -source.ndim <= int(a) < source.ndim for a in axes
        )
        own = tuple(dict.fromkeys(int(axis) % source.ndim for axis in axes)) if are_axes else ()
        if not 0 < len(own) < source.ndim:
            why = f" must number some axes of {source.shape}. Names are for xarray input."
            raise ValueError(Message(Option("sample_dims", sample_dims), why))
        return (
            cls._of_source(source, lazy)
            if source.ndim == 2 and own == (0,)
            else cls._along(source, lazy, own)
        )

    @classmethod
    def _of_source(cls, source: Source, lazy: bool) -> Input:
        number_type(source.dtype, "The array")
        require_matrix(source.shape)
        if np.isnan(source.shape[1]):
            raise ValueError(
                "The number of features is unknown. Call compute_chunk_sizes() on the array."
            )
        layout, matrix = Layout.of_array(source.shape[1]), Matrix.of([source], lazy=lazy)
        return cls(layout, matrix, Places(None, layout.fields, {}, rows_by_chunk=matrix.n is None))

    @classmethod
    def _along(cls, source: Source, lazy: bool, axes: tuple, fitted: tuple | None = None) -> Input:
        """With these axes as the samples. The others must have the shape that was ``fitted``."""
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
        field, samples = (
            Field(None, tuple(f"axis_{a}" for a in own), tuple(source.shape[a] for a in own))
            for own in (others, axes)
        )
        layout = dataclasses.replace(Layout.of_array(0), fields=(field,), sample_dims=axes)
        matrix = Matrix.of([source.arranged([*axes, *others])], len(axes), lazy)
        return cls(layout, matrix, Places(samples, layout.fields, {}))

    def like(self, parts: Sequence[Array]) -> Array:
        return _in_place(parts[0], self.layout)

    @classmethod
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores:
        if np.ma.isMaskedArray(scores) or is_sparse(scores):
            scores = densify(as_matrix(scores, scores.shape))
        values = scores if isinstance(scores, da.Array) else namespace(scores).asarray(scores)
        if values.ndim not in (1, 1 + max(1, len(layout.sample_axes))):
            raise ValueError(
                f"Scores must be samples by components, and have shape {values.shape}."
            )
        return Scores(
            as_floats(values),
            all_components(values.shape[-1], k),
            [layout.fields[0].shape if layout.sample_axes else (layout.size,)],
            lambda parts: parts[0] if values.ndim == 1 else _in_place(parts[0], layout),
        )

    @classmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        """xarray needs every length, so data of unknown length is read once here."""
        return labelled_matrix(
            with_lengths(result) if isinstance(result, da.Array) else np.asarray(result), name
        )


class StoredInput(ArrayInput):
    """It is read slice by slice. Only a Zarr array counts as lazy, and gives lazy results."""

    accepts = staticmethod(stored.is_stored)

    @classmethod
    def source(cls, data: Any) -> tuple[Source, bool]:
        return stored.bare_source(data), isinstance(data, zarr.Array)

    @classmethod
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores:
        return super().read_scores(cls._values(scores), layout, k)

    @classmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        return super().to_xarray(cls._values(result), name)

    @staticmethod
    def _values(array: Any) -> Array:
        source = stored.bare_source(array)
        return (
            source.lazy(source.chunks([0]))
            if isinstance(array, zarr.Array)
            else source[(slice(None),) * source.ndim]
        )


def _in_place(values: Array, layout: Layout) -> Array:
    """With the sample axes, which come first, back where the fitted array had them."""
    axes = layout.sample_axes
    order = [*axes, *(axis for axis in range(values.ndim) if axis not in axes)]
    return values.transpose(np.argsort(order).tolist()) if axes else values


def _as_array(data: Any) -> Array:
    if isinstance(data, da.Array | np.ma.MaskedArray) or namespace(data) is not np:
        return data
    if is_pydata_sparse_array(data):
        return as_matrix(data, data.shape) if data.ndim == 2 else data
    return _in_memory(data)


def _in_memory(data: Any) -> Array:
    """Through scikit-learn's check, whose errors its users and tools know, where that helps."""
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
    """Objects may be numbers, as in ``DataFrame.values`` of mixed types."""
    for j, column in enumerate(objects.T):
        held = pd.Series(column).infer_objects()
        if held.dtype != object or any(isinstance(value, str) for value in held):
            number_type(held.dtype, f"Column {j}")
