"""The columns of a table, matched by name."""

from typing import Any

import numpy as np
import pandas as pd

from daskpca.inputs.layout import Order
from daskpca.inputs.wording import listing, number_type
from daskpca.numerics.arrays import float_type


def values_of(table: pd.DataFrame) -> np.ndarray:
    """Floats, with NaN for every kind of missing value."""
    table = table.infer_objects()
    dtype = table_float_type(table)
    return table.astype(dtype).to_numpy(dtype)


def table_float_type(table: Any) -> np.dtype:
    return float_type(*{number_type(t, f"Column {name!r}") for name, t in table.dtypes.items()})


def select_columns(table: Any, columns: pd.Index | None) -> Any:
    """The table's own among these columns, in its own order; all of them for None."""
    if columns is None or table.columns.equals(columns):
        return table
    return table.iloc[:, sorted(find_columns(table.columns, columns, "The data").tolist())]


def column_order(given: pd.Index, columns: pd.Index) -> Order:
    if given.equals(columns):
        return None
    found = find_columns(given, columns, "The data")
    if len(given) > len(columns):
        raise ValueError(
            f"The data has {listing(given.delete(found))} beyond the model's columns. "
            "Leave them out."
        )
    return np.argsort(found)


def by_column(values: pd.Series, columns: pd.Index, who: str) -> np.ndarray:
    """The value for each of the columns."""
    flat = values_of(values.to_frame())[:, 0]
    return flat if values.index.equals(columns) else flat[find_columns(values.index, columns, who)]


def find_columns(given: pd.Index, columns: pd.Index, who: str) -> np.ndarray:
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
