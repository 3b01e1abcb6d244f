"""Recognises a container, refuses what is not numbers, and finds its matrix."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from array_api_compat import is_pydata_sparse_array
from sklearn.utils import check_array

from daskpca.arrays import Array, as_matrix, float_type, namespace
from daskpca.blocks import Matrix
from daskpca.blocks.containers import frame_values, zarr_values
from daskpca.labels import fields
from daskpca.labels.inputs import ArrayInput, Input, TableInput, is_dask_frame
from daskpca.labels.layout import FEATURE, SAMPLE, Field, Layout, Places
from daskpca.labels.matching import feature_order, listing

Order = np.ndarray | None
"""For each feature of some data, which of the model's it is; None if they are in its order."""


def read(data: Any, sample_dims: Hashable | Sequence[Hashable] | None = None) -> Input:
    """Data to fit."""
    if isinstance(data, xr.DataArray | xr.Dataset):
        return fields.read(data, sample_dims)
    if sample_dims is not None:
        raise ValueError(
            "sample_dims names dimensions of xarray input. Other input has its samples in rows: "
            "leave sample_dims out."
        )
    return _read_table(data) if _is_table(data) else _read_array(data)


def match(data: Any, layout: Layout) -> tuple[Input, Order]:
    """New data for a model with this layout. The model is fitted to its order, not it to the model's."""
    is_xarray = isinstance(data, xr.DataArray | xr.Dataset)
    if layout.is_xarray and not is_xarray:
        raise TypeError(
            f"This model was fitted on xarray data, and matches new data by its labels, which a "
            f"{type(data).__name__} does not have. Pass a DataArray or a Dataset."
        )
    if is_xarray:
        new = fields.read_like(data, layout)
    elif _is_table(data):
        new = _read_table(data if layout.columns is None else _select(data, layout.columns))
    else:
        new = _read_array(data)
    if layout.is_xarray or (layout.kind == "table" and new.layout.coords.indexes):
        return new, feature_order(layout, new.layout)
    if new.matrix.p != layout.size:
        raise ValueError(
            f"X has {new.matrix.p} features, but PCA is expecting {layout.size} features as input."
        )
    if layout.columns is not None and all(isinstance(name, str) for name in layout.columns):
        message = "X does not have valid feature names, but PCA was fitted with feature names"
        warnings.warn(message, UserWarning, stacklevel=4)
    return new, None


def _is_table(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) or is_dask_frame(data)


def _select(table: Any, columns: pd.Index) -> Any:
    if table.columns.equals(columns):
        return table
    if lacking := [name for name in columns if name not in table.columns]:
        raise ValueError(
            f"The data lacks the column(s) {listing(lacking)} that the model was fitted on. "
            f"It has {listing(table.columns)}."
        )
    wanted = table.columns.isin(columns)
    return table if wanted.all() else table[list(table.columns[wanted])]


def _read_table(table: Any) -> Input:
    lazy = is_dask_frame(table)
    table = table if lazy else table.infer_objects()
    types = []
    for name, dtype in table.dtypes.items():
        types.append(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
        if isinstance(dtype, pd.IntervalDtype) or not isinstance(types[-1], np.dtype):
            types[-1] = np.dtype(object)
        fields.require_numbers(types[-1], f"Column {name!r}", shown=dtype)
    if not types:
        raise ValueError("The table has no columns. Check the selection.")
    layout, dtype = Layout.of_columns(len(types), table.columns), float_type(*types)
    if lazy:
        places = Places(None, layout.fields, {FEATURE: table.columns})
        return ArrayInput(layout, Matrix.of([frame_values(table, dtype)], 1, places, lazy=True))
    samples = Field(None, (SAMPLE,), (len(table),))
    places = Places(samples, layout.fields, {FEATURE: table.columns, SAMPLE: table.index})
    values = table.to_numpy(dtype, na_value=np.nan)
    return TableInput(layout, Matrix.of([values], 1, places, lazy=False), table.index)


def _read_array(data: Any) -> Input:
    array = _as_array(data)
    fields.require_numbers(array.dtype, "The array")
    if array.ndim != 2 or array.shape[1] == 0:
        raise ValueError(
            f"Expected a 2D array of samples by features, got shape {array.shape}. Reshape your "
            "data, or wrap it in an xarray.DataArray and give sample_dims."
        )
    if np.isnan(array.shape[1]):
        raise ValueError(
            "The number of features is unknown. Call compute_chunk_sizes() on the array."
        )
    layout = Layout.of_columns(array.shape[1])
    places = Places(None, layout.fields, {})
    return ArrayInput(layout, Matrix.of([array], 1, places, lazy=isinstance(array, da.Array)))


def _as_array(data: Any) -> Array:
    if isinstance(data, zarr.Array):
        return zarr_values(data)
    if isinstance(data, da.Array | np.ma.MaskedArray) or namespace(data) is not np:
        return data
    if is_pydata_sparse_array(data):
        return as_matrix(data, data.shape) if data.ndim == 2 else data
    if isinstance(data, np.ndarray) and data.dtype.kind in "mMSUV":
        return data
    return check_array(
        data, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=0, input_name="X"
    )
