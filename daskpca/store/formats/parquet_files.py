"""Scores as a Parquet file. The seal is in the metadata of its footer."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from daskpca.errors import require
from daskpca.inputs.files.location import Location
from daskpca.inputs.tables import arrow, vectors
from daskpca.store.formats.seals import DECIMAL, LABEL, Slot
from daskpca.store.refusals import other_columns

_MARK = {b"daskpca": b"scores"}
_SEAL = re.compile(LABEL + rb"(\d{20})")


def library() -> ModuleType:
    """Return the module pyarrow.parquet, or say which extra installs it."""
    return require("pyarrow.parquet", "parquet")


def as_arrow(table: pd.DataFrame, k: int, vector: str | None) -> Any:
    """Return an Arrow table, with the `k` scores in one column named `vector` if that is given."""
    if vector is not None:
        packed = vectors.as_column(np.ascontiguousarray(table.iloc[:, -k:]))
        table = table.iloc[:, :-k].assign(**{vector: packed})
    return arrow.from_pandas(table)


def write(path: Path, tables: Iterable[Any], like: Location | None = None) -> int:
    """Write Arrow tables, and return the number of rows.

    The columns are those of the file `like`, if one is given.
    """
    tables = iter(tables)
    first = next(tables)
    schema = (first.schema if like is None else _schema(like)).with_metadata(_MARK)
    # Only labels gain from a dictionary or from compression.
    labels = [field.name for field in schema if not _holds_scores(field)]
    compression = dict.fromkeys(labels, "snappy") or "none"
    rows = 0
    with library().ParquetWriter(
        path, schema, use_dictionary=labels, compression=compression
    ) as writer:
        for table in itertools.chain([first], tables):
            if table.schema.names != schema.names:
                raise other_columns(like, schema.names, table.schema.names)
            if len(table):
                writer.write_table(table.cast(schema))
            rows += len(table)
        writer.add_key_value_metadata({b"daskpca_seal": LABEL + DECIMAL.blank})
    return rows


def row_groups(location: Location) -> Iterator[Any]:
    """Yield each row group of the file as an Arrow table."""
    with location.fs.open(location.root) as file:
        reader = library().ParquetFile(file)
        yield from map(reader.read_row_group, range(reader.num_row_groups))


def labels(location: Location, name: str) -> pd.Index | None:
    """Return the column of this name, or None if there is none."""
    if name not in _schema(location).names:
        return None
    with location.fs.open(location.root) as file:
        column = library().ParquetFile(file).read([name])[name]
    return pd.Index(column.to_pandas())


def find_slot(file: BinaryIO) -> Slot | None:
    """Return where the seal is in the footer, or None if the footer has none."""
    # The last eight bytes are the length of the footer, and the format's magic number.
    size = file.seek(0, io.SEEK_END)
    file.seek(max(size - 8, 0))
    ending = file.read()
    start = size - 8 - int.from_bytes(ending[:4], "little")
    if ending[4:] != b"PAR1" or start < 0:
        return None
    file.seek(start)
    matches = list(_SEAL.finditer(file.read()))
    return Slot(start + matches[-1].start(1)) if matches else None


def is_dispensable(location: Location, replacement: Path | None) -> bool:
    """Return whether the file has daskpca's mark, and its scores are as daskpca stores them.

    A program that rewrites it may keep the mark, but compresses the scores or builds a dictionary.
    """
    try:
        with location.fs.open(location.root) as file:
            reader = library().ParquetFile(file)
    except ValueError:
        return False
    if reader.schema_arrow.metadata != _MARK or not reader.num_row_groups:
        return False
    last = reader.metadata.row_group(0).column(reader.metadata.num_columns - 1)
    is_plain = last.compression == "UNCOMPRESSED" and not last.has_dictionary_page
    return is_plain and _holds_scores(reader.schema_arrow[-1])


def _holds_scores(field: Any) -> bool:
    return bool(re.fullmatch(r"pca\d+", field.name)) or arrow.library().types.is_nested(field.type)


def _schema(location: Location) -> Any:
    with location.fs.open(location.root) as file:
        return library().read_schema(file)
