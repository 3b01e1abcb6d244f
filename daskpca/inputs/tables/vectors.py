"""Columns that hold a vector in each row, such as embeddings: Arrow's lists, or arrays."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from daskpca.inputs.tables import arrow

Widths = Mapping[Hashable, int]
"""A mapping from each column of vectors to the length of its vectors."""
NO_VECTORS: Widths = {}


def widths_of(table: pd.DataFrame, known: Widths) -> dict[Hashable, int]:
    """Return the length of the vectors in each column that holds any, or 0 if no row tells it.

    The length comes from the column's type, else from ``known``, else from the first vector.
    """
    widths = {}
    for place in np.flatnonzero([may_hold_vectors(dtype) for dtype in table.dtypes]):
        name = table.columns[place]
        column = table.iloc[:, place]
        first = next(iter(column[:100].dropna()[:1]), None)
        if (
            is_list(column.dtype)
            or isinstance(first, np.ndarray | list | tuple)
            or (first is None and name in known)
        ):
            fixed = getattr(getattr(column.dtype, "pyarrow_dtype", None), "list_size", None)
            stated = fixed or known.get(name)
            if stated:
                widths[name] = stated
            else:
                widths[name] = 0 if first is None else len(first)
    return widths


def is_list(dtype: Any) -> bool:
    """Return whether a pandas type is one of Arrow's types of lists."""
    return (
        isinstance(dtype, pd.ArrowDtype)
        and dtype.type is list
        and hasattr(dtype.pyarrow_dtype, "value_type")
    )


def may_hold_vectors(dtype: Any) -> bool:
    """Return whether a column of this type may hold vectors: Python objects, or Arrow's lists."""
    return dtype == np.dtype(object) or is_list(dtype)


def feature_names(columns: pd.Index, widths: Widths) -> pd.Index:
    """Return the names of the columns, with one for each value of a vector, such as emb[0]."""
    if not widths:
        return columns
    names = []
    for column in columns:
        if column in widths:
            names += [f"{column}[{i}]" for i in range(widths[column])]
        else:
            names.append(column)
    return pd.Index(names, tupleize_cols=False)


def element_type(column: pd.Series) -> np.dtype:
    """Return the NumPy type of the values in a column's vectors."""
    if is_list(column.dtype):
        return pd.ArrowDtype(column.dtype.pyarrow_dtype.value_type).numpy_dtype
    return np.asarray(next(iter(column.dropna()[:1]), [])).dtype


def as_rows(column: pd.Series, width: int) -> np.ndarray:
    """Return the vectors as a matrix. An Arrow column needs no Python object for any row."""
    if not is_list(column.dtype):
        lengths = [len(vector) if np.ndim(vector) == 1 else -1 for vector in column]
        _require_alike(column, np.array(lengths), width)
        return np.array(column.tolist(), dtype=element_type(column)).reshape(len(column), width)
    compute = arrow.compute()
    lists = arrow.library().array(column.array)
    _require_alike(column, np.asarray(compute.list_value_length(lists).fill_null(-1)), width)
    return np.asarray(compute.list_flatten(lists)).reshape(len(column), width)


def _require_alike(column: pd.Series, lengths: np.ndarray, width: int) -> None:
    """Refuse the first row whose vector is missing, or is not ``width`` long."""
    odd = (lengths != width) | (lengths < 1)
    if odd.any():
        (row,) = column.index[[odd.argmax()]].tolist()
        length = lengths[odd.argmax()]
        found = "no vector" if length < 1 else f"a vector of {length} values, and not of {width},"
        raise ValueError(
            f"Column {column.name!r} has {found} in row {row!r}. Leave out that row, or embed "
            "it anew."
        )


def as_column(values: np.ndarray, like: Any = None) -> Any:
    """Return the rows as vectors: Arrow's fixed-size lists, or arrays if ``like`` is ``object``."""
    if like == np.dtype(object):
        return np.fromiter(values, dtype=object, count=len(values))
    return pd.arrays.ArrowExtensionArray(
        arrow.library().FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    )
