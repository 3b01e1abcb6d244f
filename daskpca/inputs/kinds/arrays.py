"""Arrays without labels: NumPy, masked, sparse, CuPy and Dask, and those that lie in a file."""

import os
from collections.abc import Mapping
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
from daskpca.inputs import stored
from daskpca.inputs.export import labelled_matrix
from daskpca.inputs.kinds.base import Input, Scores, all_components, require_matrix
from daskpca.inputs.layout import Layout
from daskpca.inputs.wording import Places, as_floats, number_type
from daskpca.numerics.arrays import Array, as_matrix, densify, is_sparse, namespace


class ArrayInput(Input):
    @staticmethod
    def accepts(data: Any) -> bool:
        """Whatever is not plainly something else: NumPy makes arrays of much."""
        return hasattr(data, "shape") or not isinstance(
            data, str | os.PathLike | zarr.Group | Mapping
        )

    @classmethod
    def of(cls, data: Any, columns: pd.Index | None = None) -> Input:
        array = _as_array(data)
        lazy = isinstance(array, da.Array)
        return cls._of_source(source_of(array) if lazy else MemorySource(array), lazy)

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
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores:
        if np.ma.isMaskedArray(scores) or is_sparse(scores):
            scores = densify(as_matrix(scores, scores.shape))
        values = scores if isinstance(scores, da.Array) else namespace(scores).asarray(scores)
        if values.ndim not in (1, 2):
            raise ValueError(
                f"Scores must be samples by components, and have shape {values.shape}."
            )
        return Scores(
            as_floats(values),
            all_components(values.shape[-1], k),
            [(layout.size,)],
            lambda parts: parts[0],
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
    def of(cls, data: Any, columns: pd.Index | None = None) -> Input:
        return cls._of_source(stored.bare_source(data), lazy=isinstance(data, zarr.Array))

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
