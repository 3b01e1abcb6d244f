"""Recognises a container, refuses what is not numbers, and finds its matrix."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from array_api_compat import is_pydata_sparse_array
from sklearn.utils import check_array

from daskpca.arrays import Array, as_matrix, namespace
from daskpca.blocks import Matrix
from daskpca.labels import fields, stored, tables
from daskpca.labels.coords import Labelled
from daskpca.labels.fields import SampleDims
from daskpca.labels.inputs import ArrayInput, Input, Order
from daskpca.labels.layout import Layout
from daskpca.labels.matching import feature_order
from daskpca.labels.wording import Places, number_type

# scikit-learn's own words, for the filters that users have for them.
_LACKS_NAMES = "X does not have valid feature names, but PCA was fitted with feature names"
_HAS_NAMES = "X has feature names, but PCA was fitted without feature names"


def read(data: Any, sample_dims: SampleDims = None, *, is_batch: bool = False) -> Input:
    """Data to fit: all of it, or the first batch of a stream."""
    if isinstance(data, Labelled):
        return fields.read(data, sample_dims, is_batch)
    if sample_dims is not None:
        raise ValueError(
            "sample_dims names dimensions of xarray input. Other input has its samples in rows: "
            "leave sample_dims out."
        )
    if isinstance(data, tables.MovedFrame):
        return tables.read(*data)
    data = tables.from_arrow(data)
    return tables.read(data) if tables.is_table(data) else _read_array(data)


def match(data: Any, layout: Layout) -> tuple[Input, Order]:
    """New data for a model with this layout.

    The data stays as it lies, as reordering its chunks would cost a shuffle: the model follows.
    """
    if not layout.is_xarray:
        return _match_matrix(data, layout)
    if not isinstance(data, Labelled):
        raise TypeError(
            "This model was fitted on xarray data, and matches new data by its labels, which a "
            f"{type(data).__name__} does not have. Pass a DataArray or a Dataset."
        )
    new = fields.read_like(data, layout)
    return new, feature_order(layout, new.layout)


def _match_matrix(data: Any, layout: Layout) -> tuple[Input, Order]:
    """By the names of the columns if both sides have them, and otherwise by their number."""
    new, columns = _read_matrix(tables.from_arrow(tables.unmoved(data)), layout)
    if columns is not None and layout.columns is not None:
        return new, tables.column_order(columns, layout.columns)
    if new.matrix.p != layout.size:
        raise ValueError(
            f"X has {new.matrix.p} features, but PCA is expecting {layout.size} features as input."
        )
    if layout.has_feature_names or new.layout.has_feature_names:
        warnings.warn(_LACKS_NAMES if layout.has_feature_names else _HAS_NAMES, stacklevel=2)
    return new, None


def _read_matrix(data: Any, layout: Layout) -> tuple[Input, pd.Index | None]:
    if tables.is_table(data):
        table = tables.select(data, layout.columns)
        return tables.read(table), table.columns
    if not isinstance(data, Labelled):
        return _read_array(data), None
    if isinstance(data, xr.Dataset) or data.ndim != 2:
        raise TypeError(
            "This model was fitted on a matrix of samples by features, so it has no labels to "
            "match a Dataset or a grid by. Pass a matrix, or fit on the xarray data."
        )
    return fields.read(data, data.dims[0]), data.indexes.get(data.dims[1])


def _read_array(data: Any) -> Input:
    array = _as_array(data)
    number_type(array.dtype, "The array")
    if len(array.shape) != 2 or array.shape[1] == 0:
        raise ValueError(
            f"Expected a 2D array of samples by features, got shape {array.shape}. Reshape your "
            "data, or wrap it in an xarray.DataArray and give sample_dims. Open a file with xarray."
        )
    if np.isnan(array.shape[1]):
        raise ValueError(
            "The number of features is unknown. Call compute_chunk_sizes() on the array."
        )
    layout = Layout.of_array(array.shape[1])
    places = Places(None, layout.fields, {})
    lazy = isinstance(array, da.Array | zarr.Array)
    if stored.is_stored(array):
        array = stored.bare_values(array)
    return ArrayInput(layout, Matrix.of([array], 1, places, lazy))


def _as_array(data: Any) -> Array:
    if isinstance(data, str | os.PathLike | zarr.Group | Mapping) and not hasattr(data, "shape"):
        raise TypeError(
            f"PCA takes an array, a DataFrame, a DataArray or a Dataset, and not a "
            f"{type(data).__name__}. Open or convert it first, as with xarray.open_zarr."
        )
    if hasattr(data, "to_dask_array"):  # a Dask Series, which is refused unread
        return data.to_dask_array()
    if isinstance(data, da.Array | np.ma.MaskedArray) or namespace(data) is not np:
        return data
    if is_pydata_sparse_array(data):
        return as_matrix(data, data.shape) if data.ndim == 2 else data
    return data if stored.is_stored(data) else _in_memory(data)


def _in_memory(data: Any) -> Array:
    """Through scikit-learn's check, whose errors its users and tools know, where that helps."""
    if isinstance(data, np.ndarray | list | tuple):
        # Rows that are masked arrays, as netCDF4 yields them, must not lose their masks.
        has_masks = not isinstance(data, np.ndarray) and any(map(np.ma.isMaskedArray, data))
        data = np.ma.array(data) if has_masks else np.asarray(data)
        if has_masks or data.ndim > 2 or data.dtype.kind not in "biufO":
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
