"""Any container that a model returns, as xarray."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from daskpca.blocks.containers import frame_with_index, with_lengths
from daskpca.labels.inputs import is_dask_frame
from daskpca.labels.layout import COMPONENT, FEATURE, SAMPLE, component_coords, index_coords


def to_xarray(data: Any, name: str) -> xr.Dataset:
    """Scores, if ``name`` is "scores", or values of features; lazy data stays lazy.

    xarray needs every length, so data of unknown length is read once here to count its rows.
    """
    if isinstance(data, xr.Dataset):
        return data
    if isinstance(data, xr.DataArray):
        return data.to_dataset(name=name if data.name is None else data.name)
    values, index = _values_and_index(data)
    rows = index.name if index is not None and _can_name_rows(index.name, name) else SAMPLE
    across = COMPONENT if name == "scores" else FEATURE
    dataset = xr.Dataset({name: ((rows, across), values)})
    if index is not None:
        dataset = dataset.assign_coords(index_coords(index, rows))
    if name == "scores":
        return dataset.assign_coords(component_coords(values.shape[1]).coords)
    if hasattr(data, "columns"):
        return dataset.assign_coords(index_coords(data.columns, FEATURE))
    return dataset


def _can_name_rows(index_name: Any, name: str) -> bool:
    return isinstance(index_name, str) and index_name not in (name, COMPONENT, FEATURE)


def _values_and_index(data: Any) -> tuple[np.ndarray | da.Array, pd.Index | None]:
    if isinstance(data, pd.DataFrame):
        return data.to_numpy(), data.index
    if not is_dask_frame(data):
        return with_lengths(data) if isinstance(data, da.Array) else data, None
    values, (first, *others) = frame_with_index(data)
    only_count_rows = all(
        isinstance(index, pd.RangeIndex) and index.name is None and index.start == 0
        for index in (first, *others)
    )
    return values, None if only_count_rows else first.append(others)
