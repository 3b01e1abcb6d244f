"""Any container that a model returns, as xarray."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from daskpca.blocks.containers import frame_with_index, with_lengths
from daskpca.labels.coords import COMPONENT, component_coords, index_coords, make_way, storable
from daskpca.labels.layout import FEATURE, SAMPLE
from daskpca.labels.tables import is_dask_frame, is_table


def to_xarray(data: Any, name: str) -> xr.Dataset:
    """Scores, if ``name`` is "scores", or values of features; lazy data stays lazy.

    xarray needs every length, so data of unknown length is read once here to count its rows.
    """
    if isinstance(data, xr.Dataset):
        return data
    array = data if isinstance(data, xr.DataArray) else _matrix(data, name)
    called = name if array.name is None else array.name
    return make_way(array, [called]).to_dataset(name=called)


def to_table(scores: Any) -> pd.DataFrame:
    """Scores in memory, indexed by the labels of their samples."""
    if is_table(scores):
        return scores.compute() if is_dask_frame(scores) else scores
    if not isinstance(scores, xr.DataArray):
        return pd.DataFrame(np.asarray(scores))
    first = scores.isel({COMPONENT: 0}, drop=True)
    index = first.coords.to_index() if first.ndim else None
    return pd.DataFrame(scores.to_numpy().reshape(-1, scores.shape[-1]), index)


def _matrix(data: Any, name: str) -> xr.DataArray:
    values, index = _values_and_index(data)
    if name == "scores":
        across, coords = COMPONENT, component_coords(values.shape[1])
    else:
        across = FEATURE
        coords = index_coords(data.columns, FEATURE) if is_table(data) else xr.Coordinates()
    taken = {name, COMPONENT, FEATURE, *coords}
    is_named = index is not None and isinstance(index.name, str) and index.name not in taken
    rows = index.name if index is not None and is_named else SAMPLE
    array = storable(xr.DataArray(values, coords, (rows, across), name))
    return array if index is None else array.assign_coords(index_coords(index, rows, taken))


def _values_and_index(data: Any) -> tuple[np.ndarray | da.Array, pd.Index | None]:
    if isinstance(data, pd.DataFrame):
        return data.to_numpy(copy=True), data.index
    if not is_dask_frame(data):
        return with_lengths(data) if isinstance(data, da.Array) else data, None
    values, (first, *others) = frame_with_index(data)
    only_count_rows = all(
        isinstance(index, pd.RangeIndex)
        and index.name is None
        and index.equals(pd.RangeIndex(len(index)))
        for index in (first, *others)
    )
    return values, None if only_count_rows else first.append(others)
