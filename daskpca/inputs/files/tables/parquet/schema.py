"""The columns that are read from Parquet files, each in one type that serves for all the files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from daskpca.errors import Message, Option
from daskpca.inputs.files.tables.column_choice import Columns, not_numbers
from daskpca.inputs.files.tables.parquet.shards import Shard
from daskpca.inputs.tables import arrow


@dataclass(frozen=True)
class Schema:
    """The columns and types of a table, which make a batch of any of its files a DataFrame."""

    columns: Columns
    pandas_names: pd.Index
    """The names of the fitted columns as pandas had them, which may be numbers."""
    index_columns: Sequence[str]
    """The columns in which pandas has stored its index. They are kept without being asked for."""
    index_metadata: Mapping[bytes, bytes] | None
    """The metadata by which Arrow makes those columns into pandas' index."""
    types: Mapping[str, Any]
    """The Arrow type of each column that is read."""

    @classmethod
    def of(cls, shards: Sequence[Shard], columns: Columns, range_name: Any) -> "Schema":
        """Return the schema for a choice of columns. ``range_name`` names the row numbers."""
        indexed = next((shard for shard in shards if _index_columns(shard)), shards[0])
        index_columns = _index_columns(indexed)
        in_index = set(index_columns)
        if range_name is not None:
            in_index.add(str(range_name))
        columns = columns._replace(keep=[name for name in columns.keep if name not in in_index])
        present = [_choosable_names(shard, columns, index_columns) for shard in shards]
        columns = columns.named([shard.file for shard in shards], present)
        kinds = [dict(zip(shard.schema.names, shard.schema.types, strict=True)) for shard in shards]
        types = {
            name: _common_type(name, shards, [own.get(name) for own in kinds])
            for name in (*columns.stored, *index_columns)
        }
        types |= {name: arrow.plain_type(types[name]) for name in columns.fitted}
        types |= {name: _value_type(types[name]) for name in columns.keep}
        _require_numbers_and_labels(shards[0], columns, types)
        pandas_names = _pandas_names(shards[0], columns.fitted)
        return cls(columns, pandas_names, index_columns, indexed.schema.metadata, types)

    def frame(
        self, batch: Any, partitions: Mapping[str, str | None], numbers: pd.RangeIndex
    ) -> pd.DataFrame:
        """Return a batch's fitted columns as a DataFrame.

        Its index has the kept columns, and pandas' stored index or else the row ``numbers``.
        """
        library = arrow.library()
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in self.columns.keep:
            if name in partitions:
                arrays[name] = library.repeat(
                    library.scalar(partitions[name], "string"), len(batch)
                )
        arrays = {
            name: _cast(arrays[name], kind) for name, kind in self.types.items() if name in arrays
        }
        index = numbers
        if self.index_columns and all(name in arrays for name in self.index_columns):
            levels = {name: arrays[name] for name in self.index_columns}
            index = library.table(levels, metadata=self.index_metadata).to_pandas().index
        if self.columns.keep:
            index = arrow.index_of({name: arrays[name] for name in self.columns.keep}, index)
        frame = arrow.to_pandas(library.table({name: arrays[name] for name in self.columns.fitted}))
        frame.index = index
        frame.columns = self.pandas_names
        return frame


def _index_columns(shard: Shard) -> list[str]:
    """Return the columns in which pandas has stored its index."""
    return [str(level) for level in shard.pandas_indexes if level in shard.schema.names]


def _choosable_names(shard: Shard, columns: Columns, index_columns: Sequence[str]) -> list[str]:
    """Return the columns that can be chosen. Those in the names of folders can only be kept."""
    in_index = {*index_columns, *_index_columns(shard)}
    names = [name for name in shard.schema.names if name not in in_index]
    return [*names, *(name for name in shard.partitions if name in columns.keep)]


def _pandas_names(shard: Shard, fitted: Sequence[str]) -> pd.Index:
    """Return the names that pandas had for the fitted columns. Refuse a name that repeats."""
    in_index = _index_columns(shard)
    stored = pd.Index([name for name in shard.schema.names if name not in in_index])
    if not stored.is_unique:
        repeated = stored[stored.duplicated()][0]
        raise ValueError(f"{shard.file} has two columns named {repeated!r}. Rename one.")
    return arrow.to_pandas(arrow.empty_table(shard.schema)).columns[stored.get_indexer(fitted)]


def _common_type(name: str, shards: Sequence[Shard], kinds: Sequence[Any]) -> Any:
    """Return the type that holds this column of every file.

    ``kinds`` has its type in each file, or None where a file lacks it.
    """
    library = arrow.library()
    held = []
    for shard, kind in zip(shards, kinds, strict=True):
        if name in shard.partitions:
            held.append((shard, library.string()))
        elif kind is not None:
            held.append((shard, kind))
    if len({kind for _, kind in held}) == 1:
        return held[0][1]
    # A writer that sees no value must guess the type: pandas takes floats or nulls for text.
    held = [(shard, kind) for shard, kind in held if shard.has_values(name)] or held[:1]
    first, first_kind = held[0]
    common = first_kind
    for shard, kind in held[1:]:
        try:
            common = _wider_type(common, kind)
        except (library.ArrowTypeError, library.ArrowInvalid):
            raise ValueError(
                f"Column {name!r} holds {first_kind} in {first.file}, and {kind} in {shard.file}. "
                "Write it in one type."
            ) from None
    return common


def _wider_type(first: Any, second: Any) -> Any:
    """Return the Arrow type that holds the values of both types."""
    if first == second:
        return first
    library = arrow.library()
    schemas = [library.schema({"column": _unifiable(kind)}) for kind in (first, second)]
    return library.unify_schemas(schemas, promote_options="permissive").field(0).type


def _unifiable(kind: Any) -> Any:
    """Return the type in a plain form, which Arrow can unify with others of the same values."""
    library = arrow.library()
    if library.types.is_boolean(kind):
        return library.uint8()
    return kind if library.types.is_null(kind) else arrow.plain_type(_value_type(kind))


def _value_type(kind: Any) -> Any:
    """Return the type of the values themselves, where Arrow keeps categories or views of them."""
    library = arrow.library()
    if library.types.is_dictionary(kind):
        kind = kind.value_type
    return library.large_string() if library.types.is_string_view(kind) else kind


def _cast(column: Any, kind: Any) -> Any:
    """Return the column in this type. A column of only nulls takes any type."""
    library = arrow.library()
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return library.nulls(len(column), kind)
    return column.cast(kind)


def _require_numbers_and_labels(shard: Shard, columns: Columns, types: Mapping[str, Any]) -> None:
    """Refuse a fitted column that holds no numbers, and a kept column that holds lists."""
    others = [name for name in columns.fitted if not _holds_numbers(types[name])]
    if others:
        numeric = [field.name for field in shard.schema if _holds_numbers(field.type)]
        raise not_numbers(shard.file, others, numeric)
    is_nested = arrow.library().types.is_nested
    nested = [name for name in columns.keep if is_nested(arrow.plain_type(types[name]))]
    if nested:
        raise ValueError(Message(Option("keep", nested), " holds lists, which cannot label rows."))


def _holds_numbers(kind: Any) -> bool:
    """Return whether each row of this type has a number, or a list of numbers."""
    types = arrow.library().types
    kind = arrow.plain_type(kind)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        kind = arrow.plain_type(kind.value_type)
    return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
