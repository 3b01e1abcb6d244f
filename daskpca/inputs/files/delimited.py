"""CSV and TSV files as one lazy table, read by DuckDB."""

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from daskpca.errors import Message, Option
from daskpca.inputs.files.csv_checks import are_totals, check_first_rows
from daskpca.inputs.files.csv_form import (
    CsvFile,
    connected,
    exact_label,
    label_types,
    listed,
    sniffed,
)
from daskpca.inputs.files.location import Location
from daskpca.inputs.files.tables import Columns
from daskpca.inputs.tables import arrow
from daskpca.inputs.tables.batches import Batches, batch_rows
from daskpca.inputs.tables.columns import values_of

OPTIONS = (
    "delim",
    "header",
    "skip",
    "decimal_separator",
    "thousands",
    "encoding",
    "nullstr",
    "comment",
    "quote",
    "types",
)
"""Those of DuckDB's that a user may set."""

# Left to guess, DuckDB takes apostrophes for quotes, and finds none that come late.
_DEFAULTS = {"nullstr": "", "comment": "", "quote": '"', "hive_partitioning": False}
_MARKS = {"nullstr": ["", "NA", "N/A", "#N/A", "NULL", "null"]}
_CHARACTERS_PER_VALUE = 8


def open_delimited(
    sources: Sequence[Location], columns: Columns, options: Mapping[str, Any]
) -> Batches:
    if unknown := sorted(set(options) - set(OPTIONS)):
        raise ValueError(
            Message(
                Option("csv_options"), f" has no {unknown[0]!r}. It takes {', '.join(OPTIONS)}."
            )
        )
    files = [sniffed(source, _DEFAULTS | _MARKS | dict(options)) for source in sources]
    first, *_ = files[0].types
    # pandas and R leave the column of the rows' labels without a name.
    if (
        files[0].has_header
        and re.fullmatch("column0+", first)
        and first not in (*columns.fitted, *columns.keep)
        and files[0].cells(1, header=False).iat[0, 0] != first
    ):
        columns = columns._replace(keep=[first, *columns.keep])
    columns = columns.named(sources, [list(file.types) for file in files])
    for file in files:
        check_first_rows(file, columns)
    files = [_for_labels(file, columns, options) for file in files]
    labels = label_types(files, columns.keep)
    files = [file._replace(types=file.types | labels) for file in files]
    parts = [functools.partial(_read, file, columns) for file in files]
    size = sum(source.fs.size(source.root) for source in sources)
    likely_rows = math.ceil(size / _CHARACTERS_PER_VALUE / len(files[0].types))
    return Batches(parts, [math.nan] * len(parts), _example(files[0], columns), likely_rows)


def _for_labels(file: CsvFile, columns: Columns, options: Mapping[str, Any]) -> CsvFile:
    """NA is a name, such as Namibia's, unless the file's numbers use it for a missing value."""
    if all(file.types[name] != "VARCHAR" for name in columns.keep):
        return file
    literal = sniffed(file.location, _DEFAULTS | dict(options))
    return literal if literal.types == file.types else file


def _typed(file: CsvFile, columns: Columns) -> str:
    """Numbers are read as floats: a column that starts with whole ones would round the rest."""
    fitted = {
        str(n): "BOOLEAN" if file.types[str(n)] == "BOOLEAN" else "DOUBLE" for n in columns.fitted
    }
    labels = [exact_label(name, file.types[name]) for name in columns.keep]
    return file.query(", ".join([listed(list(fitted)), *labels]), fitted)


def _example(file: CsvFile, columns: Columns) -> pd.DataFrame:
    with connected(file.location) as connection:
        return columns.taken(connection.sql(_typed(file, columns)).limit(0).to_arrow_table())


def _read(file: CsvFile, columns: Columns) -> Iterator[pd.DataFrame]:
    sums, count = np.zeros(len(columns.fitted)), 0
    first = last = np.empty((0, len(sums)))
    for batch in _batches(file, columns):
        values = values_of(batch)
        if np.isnan(own := values.sum(axis=0)).any():
            own, batch = np.nansum(values, axis=0), batch[~_is_empty(batch, file, columns)]
        if len(batch):
            first, last = (
                first if count else values_of(batch[:1]),
                np.vstack([last, values_of(batch[-3:])])[-3:],
            )
            sums, count = sums + own, count + len(batch)
            yield next(
                arrow.numbered(
                    [batch if columns.keep else batch.reset_index(drop=True)], count - len(batch)
                )
            )
    # Means and the like may follow the totals.
    below = np.cumsum(np.nan_to_num(last)[::-1], axis=0)
    suspects = [
        (1, first, np.nan_to_num(first)),
        *zip(range(count, 0, -1), last[::-1], below, strict=False),
    ]
    for number, row, not_summed in suspects if count > 3 else ():
        if (number == 1 or number > 3) and are_totals(row.ravel(), sums - not_summed.ravel()):
            raise ValueError(
                f"Row {number} of {file.location} holds the totals of the others. Remove it."
            )


def _batches(file: CsvFile, columns: Columns) -> Iterator[pd.DataFrame]:
    with connected(file.location) as connection:
        result = connection.sql(_typed(file, columns))
        yield from map(columns.taken, result.to_arrow_reader(batch_rows(2 * len(columns.stored))))


def _is_empty(batch: pd.DataFrame, file: CsvFile, columns: Columns) -> np.ndarray:
    """Which rows have nothing but separators, as a spreadsheet saves its empty ones."""
    labels = batch.index.to_frame(index=False)[list(columns.keep)].astype("string").fillna("")
    all_read = len(columns.stored) == len(file.types)
    return (
        batch.isna().all(axis=1).to_numpy() & (labels == "").all(axis=1).to_numpy(bool) & all_read
    )
