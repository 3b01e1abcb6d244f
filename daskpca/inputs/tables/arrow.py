"""Arrow tables as pandas tables and back, with no Python object for any row."""

from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

import pandas as pd

from daskpca.errors import require


def library() -> ModuleType:
    return require("pyarrow", "parquet")


def to_pandas(table: Any, keep: Sequence[str] = ()) -> pd.DataFrame:
    """Of a table or a batch. The columns to ``keep`` become the index, in their own types."""
    arrow, types = library(), library().types
    ids = [pd.Index(pd.arrays.ArrowExtensionArray(table[name]), name=name) for name in keep]
    table = table.drop_columns(list(keep))
    for place, field in enumerate(table.schema):
        if types.is_decimal(field.type) or types.is_null(field.type):
            table = table.set_column(place, field.name, table[place].cast(arrow.float64()))
    frame = table.to_pandas(types_mapper=_pandas_type, use_threads=False)
    if not ids:
        return frame
    own = (
        []
        if counts_rows(frame.index)
        else map(frame.index.get_level_values, range(frame.index.nlevels))
    )
    levels = [*ids, *own]
    return frame.set_axis(pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0])


def counts_rows(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.name is None


def _pandas_type(kind: Any) -> Any:
    types = library().types
    if types.is_nested(kind):
        return pd.ArrowDtype(kind)
    return pd.BooleanDtype() if types.is_boolean(kind) else None


def from_pandas(frame: pd.DataFrame, as_index: bool = False) -> Any:
    """Labels of rows become columns, which are marked ``as_index`` if they came as pandas' own."""
    if as_index and not counts_rows(frame.index):
        return library().Table.from_pandas(frame)
    frame = frame if counts_rows(frame.index) else frame.reset_index()
    columns = [frame.iloc[:, place] for place in range(frame.shape[1])]
    arrays = [library().array(column, from_pandas=column.dtype.kind != "f") for column in columns]
    return library().table(arrays, names=list(map(str, frame.columns)))


def numbered(
    frames: Iterable[pd.DataFrame], first: int = 0, step: int = 1, name: Any = None
) -> Iterator[pd.DataFrame]:
    """Rows that have no labels are counted on from batch to batch, for errors to point at."""
    for frame in frames:
        counted = pd.RangeIndex(first, first := first + step * len(frame), step, name=name)
        yield frame.set_axis(counted) if isinstance(frame.index, pd.RangeIndex) else frame
