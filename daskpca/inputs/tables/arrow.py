"""Arrow tables as pandas tables and back, with no Python object for any row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import pandas as pd

from daskpca.errors import require


def library() -> ModuleType:
    """Return the module ``pyarrow``, which is optional."""
    return require("pyarrow", "parquet")


def compute() -> ModuleType:
    """Return the module ``pyarrow.compute``."""
    return require("pyarrow.compute", "parquet")


def empty_table(schema: Any) -> Any:
    """Return a table without rows. Arrow's ``empty_table`` cannot make some types of tensors."""
    arrow = library()
    return arrow.table([arrow.nulls(0, kind) for kind in schema.types], schema=schema)


def to_pandas(table: Any) -> pd.DataFrame:
    """Return a table or a batch as a DataFrame. Lists stay Arrow's, and decimals become floats."""
    for place, field in enumerate(table.schema):
        kind = plain_type(field.type)
        if kind != field.type:
            table = table.set_column(place, field.name, table[place].cast(kind))
    return table.to_pandas(types_mapper=_pandas_type, use_threads=False)


def plain_type(kind: Any) -> Any:
    """Return the type in which to fit values: floats for decimals and nulls, lists for tensors."""
    arrow = library()
    if arrow.types.is_decimal(kind) or arrow.types.is_null(kind):
        return arrow.float64()
    if isinstance(kind, arrow.FixedShapeTensorType):
        return kind.storage_type
    return kind


def _pandas_type(kind: Any) -> Any:
    types = library().types
    if types.is_nested(kind):
        return pd.ArrowDtype(kind)
    return pd.BooleanDtype() if types.is_boolean(kind) else None


def index_of(columns: Mapping[str, Any], beside: pd.Index | None = None) -> pd.Index:
    """Return an index of Arrow's columns, in their own types, and then the levels of ``beside``."""
    levels: Sequence[pd.Index] = [
        pd.Index(pd.arrays.ArrowExtensionArray(column), name=name)
        for name, column in columns.items()
    ]
    if beside is not None and not counts_rows(beside):
        levels = [*levels, *map(beside.get_level_values, range(beside.nlevels))]
    return pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]


def counts_rows(index: pd.Index) -> bool:
    """Return whether the index only numbers the rows, and so labels nothing."""
    return isinstance(index, pd.RangeIndex) and index.name is None


def from_pandas(frame: pd.DataFrame, as_index: bool = False) -> Any:
    """Return a DataFrame as an Arrow table, with its labels as columns.

    With ``as_index`` those columns are marked, so that pandas makes them an index again.
    """
    if not counts_rows(frame.index):
        if as_index:
            return library().Table.from_pandas(frame)
        frame = frame.reset_index()
    columns = [frame.iloc[:, place] for place in range(frame.shape[1])]
    arrays = [library().array(column, from_pandas=column.dtype.kind != "f") for column in columns]
    return library().table(arrays, names=list(map(str, frame.columns)))


def numbered(frames: Iterable[pd.DataFrame], first: int = 0) -> Iterator[pd.DataFrame]:
    """Yield the batches, with unlabelled rows numbered on from one batch to the next."""
    for frame in frames:
        if isinstance(frame.index, pd.RangeIndex):
            frame = frame.set_axis(pd.RangeIndex(first, first + len(frame)))
        first += len(frame)
        yield frame
