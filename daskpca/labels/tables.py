"""pandas and Dask DataFrames as a matrix, with their columns matched by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd

from daskpca.arrays import float_type
from daskpca.blocks import Matrix
from daskpca.blocks.containers import frame_values
from daskpca.labels.inputs import ArrayInput, DatedFrameInput, Input, Order, TableInput
from daskpca.labels.layout import FEATURE, SAMPLE, Field, Layout
from daskpca.labels.wording import Places, listing, number_type


class MovedFrame(NamedTuple):
    """A Dask DataFrame whose values go elsewhere, such as to a GPU, on their way into a fit."""

    frame: Any
    move: Callable[[da.Array], da.Array]


def unmoved(data: Any) -> Any:
    return data.frame if isinstance(data, MovedFrame) else data


def is_dask_frame(data: Any) -> bool:
    """Asked without importing dask.dataframe, which needs pyarrow."""
    return hasattr(type(data), "map_partitions") and data.ndim == 2


def is_table(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) or is_dask_frame(data)


def from_arrow(data: Any) -> Any:
    """An Arrow or Polars table goes through pandas, as NumPy would lose its column names."""
    is_arrow = hasattr(type(data), "__arrow_c_stream__") and hasattr(type(data), "to_pandas")
    return data.to_pandas() if is_arrow else data


def read(table: Any, move: Callable[[da.Array], da.Array] = lambda values: values) -> Input:
    columns = table.columns
    if columns.empty:
        raise ValueError("The table has no columns. Check the selection.")
    layout = Layout.of_table(columns)
    if is_dask_frame(table):
        places = Places(None, layout.fields, {FEATURE: columns})
        lazy = move(frame_values(with_fixed_columns(table), _float_type(table)))
        kind = DatedFrameInput if table.index.dtype.kind == "M" else ArrayInput
        return kind(layout, Matrix.of([lazy], 1, places, lazy=True))
    rows = Field(None, (SAMPLE,), (len(table),))
    places = Places(rows, layout.fields, {FEATURE: columns, SAMPLE: table.index})
    matrix = Matrix.of([values_of(table)], 1, places, lazy=False)
    return TableInput(layout, matrix, table.index, columns)


def with_fixed_columns(frame: Any) -> Any:
    """Each partition in the frame's order of columns: those of ``read_csv`` keep their file's."""
    return frame.map_partitions(_in_order, list(frame.columns), meta=frame, enforce_metadata=False)


def _in_order(partition: pd.DataFrame, names: list) -> pd.DataFrame:
    columns = pd.Index(names)
    if partition.columns.equals(columns):
        return partition
    return partition.iloc[:, _found(partition.columns, columns, "A partition of the data")]


def values_of(table: pd.DataFrame) -> np.ndarray:
    """Floats, with NaN for every kind of missing value."""
    table = table.infer_objects()
    dtype = _float_type(table)
    return table.astype(dtype).to_numpy(dtype)


def _float_type(table: Any) -> np.dtype:
    return float_type(*{number_type(t, f"Column {name!r}") for name, t in table.dtypes.items()})


def select(table: Any, columns: pd.Index | None) -> Any:
    """The table's own among these columns, in its own order; all of them for None."""
    if columns is None or table.columns.equals(columns):
        return table
    return table.iloc[:, sorted(_found(table.columns, columns, "The data").tolist())]


def column_order(given: pd.Index, columns: pd.Index) -> Order:
    if given.equals(columns):
        return None
    found = _found(given, columns, "The data")
    if len(given) > len(columns):
        raise ValueError(
            f"The data has {listing(given.delete(found))} beyond the model's columns. "
            "Leave them out."
        )
    return np.argsort(found)


def by_column(values: pd.Series, columns: pd.Index, who: str) -> np.ndarray:
    """The value for each of the columns."""
    flat = values_of(values.to_frame())[:, 0]
    return flat if values.index.equals(columns) else flat[_found(values.index, columns, who)]


def _found(given: pd.Index, columns: pd.Index, who: str) -> np.ndarray:
    """Where each of the columns lies among the given labels."""
    given, columns = given.to_flat_index(), columns.to_flat_index()
    if lacking := [name for name in columns if name not in given]:
        raise ValueError(
            f"{who} lacks the column(s) {listing(lacking)} that the model is fitted on. "
            f"It has {listing(given)}."
        )
    found = given.get_indexer_for(columns)
    if len(found) > len(columns) or not columns.is_unique:
        repeated = columns[columns.duplicated()].append(given[given.duplicated()]).unique()
        raise ValueError(
            f"The column name(s) {listing(repeated)} repeat, so they cannot say which is which. "
            "Make them distinct, or give just the model's columns in its order."
        )
    return found
