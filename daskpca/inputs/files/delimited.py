"""CSV and TSV files as one lazy table. DuckDB finds their dialect, and reads them."""

import functools
import glob
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskpca.errors import Message, Option, require
from daskpca.inputs import arrow
from daskpca.inputs.batches import Batches, batch_rows
from daskpca.inputs.columns import values_of
from daskpca.inputs.files.location import Location
from daskpca.inputs.files.tables import Columns, not_numbers

OPTIONS = (
    "delim",
    "header",
    "skip",
    "decimal_separator",
    "thousands",
    "encoding",
    "nullstr",
    "comment",
)
"""Those of DuckDB's that a user may set."""

_DEFAULTS = {"nullstr": "", "comment": "", "hive_partitioning": False}
_MARKS = {"nullstr": ["", "NA", "N/A", "#N/A", "NULL", "null"]}
_NUMBERS = ("BIGINT", "DOUBLE", "BOOLEAN")
_EXACT = ("BIGINT", "DATE", "TIMESTAMP")  # any other label stays text, as it was written
_SAMPLE_ROWS = 20_480  # as many as DuckDB looks at
_CHARACTERS_PER_VALUE = 8


class _File(NamedTuple):
    location: Location
    options: Mapping[str, Any]
    types: dict[str, str]
    """Of each column, as found."""
    has_header: bool
    skipped: int

    def query(self, select: str = "*", **more: Any) -> str:
        return (
            f"SELECT {select} FROM read_csv({_arguments(self.location, {**self.options, **more})})"
        )


def open_delimited(
    sources: Sequence[Location], columns: Columns, options: Mapping[str, Any]
) -> Batches:
    if unknown := sorted(set(options) - set(OPTIONS)):
        raise ValueError(
            Message(
                Option("csv_options"), f" has no {unknown[0]!r}. It takes {', '.join(OPTIONS)}."
            )
        )
    files = [_sniffed(source, _DEFAULTS | _MARKS | dict(options)) for source in sources]
    first, *_ = files[0].types
    # pandas and R leave the column of the rows' labels without a name.
    if (
        files[0].has_header
        and re.fullmatch("column0+", first)
        and first not in (*columns.fitted, *columns.keep)
    ):
        columns = columns._replace(keep=[first, *columns.keep])
    columns = columns.named(sources, [list(file.types) for file in files])
    for file in files:
        _check_first_rows(file, columns)
    files = [_for_labels(file, columns, options) for file in files]
    parts = [functools.partial(_read, file, columns) for file in files]
    size = sum(source.fs.size(source.root) for source in sources)
    likely_rows = math.ceil(size / _CHARACTERS_PER_VALUE / len(files[0].types))
    return Batches(parts, [math.nan] * len(parts), _example(files[0], columns), likely_rows)


def _arguments(file: Location, options: Mapping[str, Any]) -> str:
    """As SQL: a query with parameters would be run to its end. DuckDB takes a path as a pattern."""
    named = (f"{name} = {_literal(value)}" for name, value in options.items())
    return ", ".join([_literal(glob.escape(file.root)), *named])


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return str(value) if isinstance(value, int) else "'" + str(value).replace("'", "''") + "'"


@contextmanager
def _connected(file: Location) -> Iterator[Any]:
    duckdb = require("duckdb", "csv")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except (duckdb.Error, OSError) as error:  # Arrow hands on those of later batches as OSError
        # Its advice names options that are not passed on, such as one to skip the rows.
        cause = re.split(
            r"\n\s*(?:Possible|Column \S+ is being|This type was|The search space|\* |file =)",
            str(error),
        )[0]
        cause = " ".join(
            line if len(line) < 200 else f"{line[:200]}..." for line in cause.splitlines() if line
        )
        advice = ". Correct the file. Or, if its form was not found, give that with "
        raise ValueError(
            Message(
                f"{file} cannot be read. {cause.rstrip('.')}",
                advice,
                _example_option("delim", ";"),
                ".",
            )
        ) from None


def _example_option(name: str, value: Any) -> Option:
    return Option("csv_options", {name: value})


def _sniffed(source: Location, options: dict[str, Any]) -> _File:
    if source.url is not None:
        raise ValueError(f"{source} is CSV, which is read from a file system only. Download it.")
    query = f"SELECT Columns, HasHeader, SkipRows FROM sniff_csv({_arguments(source, options)})"
    with _connected(source) as connection:
        ((found, has_header, skipped),) = connection.sql(query).fetchall()
    return _File(
        source, options, {column["name"]: column["type"] for column in found}, has_header, skipped
    )


def _for_labels(file: _File, columns: Columns, options: Mapping[str, Any]) -> _File:
    """NA is a name, such as Namibia's, unless the file's numbers use it for a missing value."""
    if all(file.types[name] != "VARCHAR" for name in columns.keep):
        return file
    literal = _sniffed(file.location, _DEFAULTS | dict(options))
    return literal if literal.types == file.types else file


def _check_first_rows(file: _File, columns: Columns) -> None:
    text = [str(name) for name in columns.fitted if file.types[str(name)] not in _NUMBERS]
    doubtful = not file.has_header and "header" not in file.options
    if not (text or doubtful):
        return
    with _connected(file.location) as connection:
        query = file.query(all_varchar=True, header=file.has_header, skip=file.skipped)
        cells = connection.sql(query).limit(_SAMPLE_ROWS if text else 3).df()
    if doubtful:
        _check_no_header(file, cells)
    _check_cells(file, cells[text].dropna(axis=1, how="all"))


def _check_no_header(file: _File, cells: pd.DataFrame) -> None:
    """Names that are numbers, such as 0, 1, 2, or years or wavelengths, look like a row of data."""
    rises = (
        (cells.apply(pd.to_numeric, errors="coerce").dropna(axis=1).diff(axis=1).iloc[:, 1:] > 0)
        .all(axis=1)
        .tolist()
    )
    if (file.skipped and "skip" not in file.options) or (
        cells.shape[1] > 2 and rises[:1] == [True] and not all(rises)
    ):
        found = f"In {file.location}, line {file.skipped + 1} is the first like the rest, "
        found += "and it holds numbers. "
        template = "Give {} if those are the names of the columns, or {} if they are data."
        ways = (_example_option("header", value) for value in (True, False))
        raise ValueError(Message(found, Message.filled(template, *ways)))


def _check_cells(file: _File, cells: pd.DataFrame) -> None:
    """These columns are not all numbers. Some may be labels, and some may have a stray cell."""
    stray = cells.notna() & ~np.isfinite(cells.apply(pd.to_numeric, errors="coerce").astype(float))
    for name, column in cells.items():
        has_commas = column.dropna().str.fullmatch(r"[-+]?[\d.,' ]+([eE][-+]?\d+)?").all()
        if stray[name].any() and (has_commas or stray[name].sum() <= column.count() / 2):
            raise _stray_cell(
                file, str(name), int(stray[name].argmax()), column[stray[name]].iloc[0], has_commas
            )
    if len(cells.columns):
        numeric = [name for name, kind in file.types.items() if kind in _NUMBERS]
        raise not_numbers(file.location, list(cells.columns), numeric)


def _stray_cell(file: _File, column: str, row: int, text: str, has_commas: bool) -> ValueError:
    line = row + 1 + file.skipped + file.has_header
    found = f"{file.location} has {text!r}, which is not a number, "
    found += f"in row {row + 1} (line {line}) of column {column!r}. "
    if has_commas:
        ways = _example_option("decimal_separator", ","), _example_option("thousands", ",")
        return ValueError(
            Message(
                found,
                Message.filled(
                    "For decimal commas give {}, and for commas between thousands {}.", *ways
                ),
            )
        )
    template = (
        "Correct that cell, or remove the row if it holds units, totals or a note. For a title "
        "above the names, give {}; for a mark of missing values, {}."
    )
    return ValueError(
        Message(
            found,
            Message.filled(
                template, _example_option("skip", line - 1), _example_option("nullstr", ["", text])
            ),
        )
    )


def _typed(file: _File, columns: Columns) -> str:
    """Numbers are read as floats: a column that starts with whole ones would round the rest."""
    fitted = {
        str(n): "BOOLEAN" if file.types[str(n)] == "BOOLEAN" else "DOUBLE" for n in columns.fitted
    }
    kept = {
        name: file.types[name] if file.types[name] in _EXACT else "VARCHAR" for name in columns.keep
    }
    select = ", ".join('"{}"'.format(name.replace('"', '""')) for name in columns.stored)
    return file.query(select, header=file.has_header, skip=file.skipped, types=fitted | kept)


def _example(file: _File, columns: Columns) -> pd.DataFrame:
    with _connected(file.location) as connection:
        return columns.taken(connection.sql(_typed(file, columns)).limit(0).to_arrow_table())


def _read(file: _File, columns: Columns) -> Iterator[pd.DataFrame]:
    sums, last, count = np.zeros(len(columns.fitted)), np.empty(0), 0
    for batch in _batches(file, columns):
        values = values_of(batch)
        if np.isnan(own := values.sum(axis=0)).any():
            own, batch = np.nansum(values, axis=0), batch[~_is_empty(batch, file, columns)]
        if len(batch):
            sums, last, count = sums + own, values_of(batch[-1:])[0], count + len(batch)
            yield next(
                arrow.numbered(
                    [batch if columns.keep else batch.reset_index(drop=True)], count - len(batch)
                )
            )
    if count > 3 and _are_totals(last, sums - np.nan_to_num(last)):
        raise ValueError(
            f"The last row of {file.location} holds the totals of the others. Remove it."
        )


def _batches(file: _File, columns: Columns) -> Iterator[pd.DataFrame]:
    with _connected(file.location) as connection:
        result = connection.sql(_typed(file, columns))
        yield from map(columns.taken, result.to_arrow_reader(batch_rows(2 * len(columns.stored))))


def _is_empty(batch: pd.DataFrame, file: _File, columns: Columns) -> np.ndarray:
    """Which rows have nothing but separators, as a spreadsheet saves its empty ones."""
    labels = batch.index.to_frame(index=False)[list(columns.keep)].astype("string").fillna("")
    all_read = len(columns.stored) == len(file.types)
    return (
        batch.isna().all(axis=1).to_numpy() & (labels == "").all(axis=1).to_numpy(bool) & all_read
    )


def _are_totals(last: np.ndarray, sums: np.ndarray) -> bool:
    """In most columns, and as closely as a spreadsheet may round them."""
    stated = np.isfinite(last) & (last != 0)
    return bool(2 * np.isclose(last, sums, rtol=1e-3, atol=0)[stated].sum() > max(stated.sum(), 2))
