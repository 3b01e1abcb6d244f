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
    """Makes a batch of any of the files into a DataFrame of the same columns and types."""

    columns: Columns
    titles: pd.Index
    """The names of the fitted columns as pandas had them, which may be numbers."""
    index_columns: Sequence[str]
    """The columns in which pandas has stored its index. They are kept without being asked for."""
    index_metadata: Mapping[bytes, bytes] | None
    types: Mapping[str, Any]

    @classmethod
    def of(cls, shards: Sequence[Shard], columns: Columns, range_name: Any) -> "Schema":
        """The schema for a choice of columns. ``range_name`` is that of the rows' numbers."""
        indexed = next((shard for shard in shards if _index_columns(shard)), shards[0])
        index_columns = _index_columns(indexed)
        labels = {str(range_name), *index_columns} if range_name is not None else {*index_columns}
        columns = columns._replace(keep=[name for name in columns.keep if name not in labels])
        present = [_offered(shard, columns, index_columns) for shard in shards]
        columns = columns.named([shard.file for shard in shards], present)
        kinds = [dict(zip(shard.schema.names, shard.schema.types, strict=True)) for shard in shards]
        types = {
            name: _common_type(name, shards, [own.get(name) for own in kinds])
            for name in (*columns.stored, *index_columns)
        }
        types |= {name: arrow.plain_type(types[name]) for name in columns.fitted}
        types |= {name: _decoded(types[name]) for name in columns.keep}
        _require_numbers_and_labels(shards[0], columns, types)
        titles = _titles(shards[0], columns.fitted)
        return cls(columns, titles, index_columns, indexed.schema.metadata, types)

    def frame(
        self, batch: Any, partitions: Mapping[str, str | None], numbers: pd.RangeIndex
    ) -> pd.DataFrame:
        """A batch's fitted columns. The index has the kept ones, and pandas' or the ``numbers``."""
        library = arrow.library()
        found = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in self.columns.keep:
            if name in partitions:
                found[name] = library.repeat(library.scalar(partitions[name], "string"), len(batch))
        found = {
            name: _cast(found[name], kind) for name, kind in self.types.items() if name in found
        }
        index = numbers
        if self.index_columns and all(name in found for name in self.index_columns):
            levels = {name: found[name] for name in self.index_columns}
            index = library.table(levels, metadata=self.index_metadata).to_pandas().index
        if self.columns.keep:
            index = arrow.index_of({name: found[name] for name in self.columns.keep}, index)
        frame = arrow.to_pandas(library.table({name: found[name] for name in self.columns.fitted}))
        frame.index = index
        frame.columns = self.titles
        return frame


def _index_columns(shard: Shard) -> list[str]:
    return [str(level) for level in shard.pandas_indexes if level in shard.schema.names]


def _offered(shard: Shard, columns: Columns, index_columns: Sequence[str]) -> list[str]:
    """The names that can be chosen. Those in the names of folders can only be kept."""
    in_index = {*index_columns, *_index_columns(shard)}
    names = [name for name in shard.schema.names if name not in in_index]
    return [*names, *(name for name in shard.partitions if name in columns.keep)]


def _titles(shard: Shard, fitted: Sequence[str]) -> pd.Index:
    in_index = _index_columns(shard)
    stored = pd.Index([name for name in shard.schema.names if name not in in_index])
    if not stored.is_unique:
        repeated = stored[stored.duplicated()][0]
        raise ValueError(f"{shard.file} has two columns named {repeated!r}. Rename one.")
    return arrow.to_pandas(arrow.empty_table(shard.schema)).columns[stored.get_indexer(fitted)]


def _common_type(name: str, shards: Sequence[Shard], kinds: Sequence[Any]) -> Any:
    """The type that holds this column of every file. ``kinds`` has None where a file lacks it."""
    library = arrow.library()
    held = [
        (shard, library.string() if name in shard.partitions else kind)
        for shard, kind in zip(shards, kinds, strict=True)
        if kind is not None or name in shard.partitions
    ]
    if len({kind for _, kind in held}) == 1:
        return held[0][1]
    # A writer that sees no value must guess the type: pandas takes floats or nulls for text.
    held = [(shard, kind) for shard, kind in held if shard.has_values(name)] or held[:1]
    first, common = held[0]
    for shard, kind in held[1:]:
        try:
            common = _wider(common, kind)
        except (library.ArrowTypeError, library.ArrowInvalid):
            raise ValueError(
                f"Column {name!r} holds {held[0][1]} in {first.file}, and {kind} in {shard.file}. "
                "Write it in one type."
            ) from None
    return common


def _wider(first: Any, second: Any) -> Any:
    if first == second:
        return first
    library = arrow.library()
    schemas = [library.schema({"column": _undressed(kind)}) for kind in (first, second)]
    return library.unify_schemas(schemas, promote_options="permissive").field(0).type


def _undressed(kind: Any) -> Any:
    """The type without what Arrow cannot join to other types of the same values."""
    library = arrow.library()
    if library.types.is_boolean(kind):
        return library.uint8()
    return kind if library.types.is_null(kind) else arrow.plain_type(_decoded(kind))


def _decoded(kind: Any) -> Any:
    """The type of the values themselves, where Arrow keeps categories or views of them."""
    library = arrow.library()
    if library.types.is_dictionary(kind):
        kind = kind.value_type
    return library.large_string() if library.types.is_string_view(kind) else kind


def _cast(column: Any, kind: Any) -> Any:
    library = arrow.library()
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return library.nulls(len(column), kind)
    return column.cast(kind)


def _require_numbers_and_labels(shard: Shard, columns: Columns, types: Mapping[str, Any]) -> None:
    others = [name for name in columns.fitted if not _holds_numbers(types[name])]
    if others:
        numeric = [field.name for field in shard.schema if _holds_numbers(field.type)]
        raise not_numbers(shard.file, others, numeric)
    is_nested = arrow.library().types.is_nested
    nested = [name for name in columns.keep if is_nested(arrow.plain_type(types[name]))]
    if nested:
        raise ValueError(Message(Option("keep", nested), " holds lists, which cannot label rows."))


def _holds_numbers(kind: Any) -> bool:
    """Whether each row has a number, or a list of numbers."""
    types = arrow.library().types
    kind = arrow.plain_type(kind)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        kind = arrow.plain_type(kind.value_type)
    return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
