"""The columns of a table, matched by name."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from daskpca.inputs.layout import Order
from daskpca.inputs.phrases import listing, number_type
from daskpca.inputs.tables import vectors
from daskpca.inputs.tables.vectors import NO_VECTORS, Widths
from daskpca.numerics.arrays import float_type

_NUMBERS = ("decimal", "boolean", "integer", "floating", "mixed-integer-float")


def values_of(table: pd.DataFrame, widths: Widths = NO_VECTORS) -> np.ndarray:
    """Return the table as floats, with NaN for missing values and a column for each feature."""
    if not widths:
        table = _as_numbers(table)
        dtype = table_float_type(table)
        return table.astype(dtype).to_numpy(dtype)
    dtype = table_float_type(table, widths)
    blocks = []
    for is_vector, names in itertools.groupby(table.columns, widths.__contains__):
        if is_vector:
            blocks += [vectors.as_rows(table[name], widths[name]) for name in names]
        else:
            blocks.append(values_of(table[list(names)]))
    return (
        blocks[0].astype(dtype, copy=False) if len(blocks) == 1 else np.hstack(blocks, dtype=dtype)
    )


def table_float_type(table: pd.DataFrame, widths: Widths = NO_VECTORS) -> np.dtype:
    """Return the float type that holds all the columns. A column of other things is refused."""
    types = {name: vectors.element_type(table[name]) for name in widths}
    scalars = _as_numbers(table.drop(columns=list(widths)) if widths else table).dtypes
    named = [*types.items(), *scalars.drop_duplicates().items()]
    return float_type(*(number_type(dtype, f"Column {name!r}") for name, dtype in named))


def _as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with decimals, and objects that are numbers or booleans, as numbers."""
    if all(dtype.kind != "O" for dtype in set(table.dtypes)):
        return table
    table = table.infer_objects()
    for place in np.flatnonzero([dtype.kind == "O" for dtype in table.dtypes]):
        column = table.iloc[:, place]
        is_object = column.dtype == np.dtype(object)
        held = pd.api.types.infer_dtype(column) if is_object else column.dtype.type.__name__.lower()
        if held in _NUMBERS or (is_object and column.isna().all()):
            table.isetitem(place, column.astype(object).fillna(np.nan).astype(np.float64))
    return table


def table_like(
    table: pd.DataFrame, values: np.ndarray, widths: Widths, index: pd.Index | None = None
) -> pd.DataFrame:
    """Return a table of the same columns with other values. It has the same index by default."""
    index = (table.index if index is None else index).copy()
    if not widths:
        return pd.DataFrame(values, index, table.columns.copy(), copy=False)
    ends = np.cumsum([widths.get(name, 1) for name in table.columns])
    blocks = np.hsplit(values, ends[:-1])
    columns = {}
    for (name, dtype), block in zip(table.dtypes.items(), blocks, strict=True):
        columns[name] = vectors.as_column(block, dtype) if name in widths else block[:, 0]
    return pd.DataFrame(columns, index)


def select_columns(table: Any, columns: pd.Index | None, may_lack: bool = False) -> Any:
    """Return the table with only these columns, in its own order. None takes them all."""
    if columns is None or table.columns.equals(columns):
        return table
    wanted = columns[wanted_places(table.columns, columns, may_lack)]
    return table.iloc[:, sorted(find_columns(table.columns, wanted, "The data").tolist())]


def wanted_places(given: pd.Index, columns: pd.Index, may_lack: bool) -> np.ndarray:
    """Return the positions in ``columns`` to look for: all or, with ``may_lack``, those given."""
    if may_lack:
        present = np.flatnonzero(columns.to_flat_index().isin(given.to_flat_index()))
        if len(present):
            return present
    return np.arange(len(columns))


def column_order(given: pd.Index, columns: pd.Index, may_lack: bool = False) -> Order:
    """Return each given column's position in ``columns``; None if all are there, in order."""
    if given.equals(columns):
        return None
    wanted = wanted_places(given, columns, may_lack)
    found = find_columns(given, columns[wanted], "The data")
    if len(given) > len(wanted):
        raise ValueError(
            f"The data has {listing(given.delete(found))} beyond the model's columns. "
            "Leave them out."
        )
    return wanted[np.argsort(found)]


def by_column(values: pd.Series, columns: pd.Index, who: str) -> np.ndarray:
    """Return the value for each of the columns, from a Series that is indexed by their names."""
    flat = values_of(values.to_frame())[:, 0]
    return flat if values.index.equals(columns) else flat[find_columns(values.index, columns, who)]


def find_columns(given: pd.Index, columns: pd.Index, who: str) -> np.ndarray:
    """Return the position of each of the columns among the given labels.

    Absent and repeated names are refused, in a message whose subject is ``who``.
    """
    given, columns = given.to_flat_index(), columns.to_flat_index()
    lacking = columns[~columns.isin(given)]
    if len(lacking):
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
