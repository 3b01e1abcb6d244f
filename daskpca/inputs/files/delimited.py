"""CSV and TSV files as one lazy table. DuckDB finds their dialect, and reads them."""

import functools
import glob
import json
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
    "quote",
    "types",
)
"""Those of DuckDB's that a user may set."""

# Left to guess, DuckDB takes apostrophes for quotes, and finds none that come late.
_DEFAULTS = {"nullstr": "", "comment": "", "quote": '"', "hive_partitioning": False}
_MARKS = {"nullstr": ["", "NA", "N/A", "#N/A", "NULL", "null"]}
_NUMBERS = ("BIGINT", "DOUBLE", "BOOLEAN")
_EXACT = {  # a label of any other form stays text, as it was written
    "BIGINT": r"0|-?[1-9]\d{0,17}",
    "DATE": r"\d{4}-\d\d-\d\d",
    "TIMESTAMP": r"\d{4}-\d\d-\d\d([ T][\d:.]+)?",
}
_LINES_OF_A_TITLE = 4
_SAMPLE_ROWS = 20_480  # as many as DuckDB looks at
_CHARACTERS_PER_VALUE = 8


class _File(NamedTuple):
    location: Location
    options: Mapping[str, Any]
    types: dict[str, str]
    """Of each column, as found."""
    has_header: bool
    skipped: int
    dialect: Mapping[str, str]

    def query(self, select: str = "*", types: Mapping[str, str] = {}, **more: Any) -> str:
        """In the form that was found, so that an error names its line. Other columns are text."""
        form = {"header": self.has_header, "skip": self.skipped, "auto_detect": False}
        columns = {name: types.get(name, "VARCHAR") for name in self.types}
        options = {**self.options, **self.dialect, **form, "columns": columns, **more}
        options.pop("types", None)
        return f"SELECT {select} FROM read_csv({_arguments(self.location, options)})"

    def cells(self, rows: int, **more: Any) -> pd.DataFrame:
        """The first rows, as text."""
        with _connected(self.location) as connection:
            return connection.sql(self.query(**more)).limit(rows).df()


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
        and files[0].cells(1, header=False).iat[0, 0] != first
    ):
        columns = columns._replace(keep=[first, *columns.keep])
    columns = columns.named(sources, [list(file.types) for file in files])
    for file in files:
        _check_first_rows(file, columns)
    files = [_for_labels(file, columns, options) for file in files]
    labels = _label_types(files, columns.keep)
    files = [file._replace(types=file.types | labels) for file in files]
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
        if odd := re.search(r"daskpca label: (.*)", cause):
            raise _odd_label(file, *json.loads(odd[1])) from None
        template = (
            ". Correct the file, whose lines must all end alike. Or give its form, as with {}, or "
            "with {} for two lines above the names."
        )
        ways = Message.filled(template, _example_option("delim", ";"), _example_option("skip", 2))
        raise ValueError(Message(f"{file} cannot be read. {cause.rstrip('.')}", ways)) from None


def _odd_label(file: Location, column: str, label: str) -> ValueError:
    found = f"In {file}, the label {label!r} is unlike those above it in column {column!r}. "
    return ValueError(
        Message(
            found, "Keep them as text with ", _example_option("types", {column: "VARCHAR"}), "."
        )
    )


def _example_option(name: str, value: Any) -> Option:
    return Option("csv_options", {name: value})


def _sniffed(source: Location, options: dict[str, Any]) -> _File:
    if source.url is not None:
        raise ValueError(f"{source} is CSV, which is read from a file system only. Download it.")
    file = _sniff(source, options)
    if len(file.types) > 1 and (not file.skipped or "skip" in options):
        return file
    # To get rows of one length, DuckDB skips any number of lines, or takes each for one cell.
    other = _sniff(source, options, ignore_errors=True)
    has_data = any(kind in _NUMBERS for kind in other.types.values())
    is_no_title = has_data and (other.has_header or file.skipped > _LINES_OF_A_TITLE)
    is_better = is_no_title or other.has_header > file.has_header or len(file.types) == 1
    return other if is_better and len(other.types) > 1 else file


def _sniff(source: Location, options: dict[str, Any], **more: Any) -> _File:
    wanted = "Columns, HasHeader, SkipRows, Delimiter, Escape"
    query = f"SELECT {wanted} FROM sniff_csv({_arguments(source, options | more)})"
    with _connected(source) as connection:
        ((found, has_header, skipped, delimiter, escape),) = connection.sql(query).fetchall()
    dialect = {"delim": delimiter, "escape": escape if len(escape) == 1 else options["quote"]}
    types = {column["name"]: column["type"] for column in found}
    return _File(source, options, types, has_header, skipped, dialect)


def _label_types(files: Sequence[_File], names: Sequence[str]) -> dict[str, str]:
    """A type that gives back the labels as they are written, in the first rows of every file."""
    types = {name: files[0].types[name] for name in names}
    for file in files:
        typed = [name for name in names if types[name] in _EXACT]
        for name, cells in file.cells(_SAMPLE_ROWS, select=_listed(typed)).items() if typed else ():
            if not cells.dropna().str.fullmatch(_EXACT[types[str(name)]]).all():
                types[str(name)] = "VARCHAR"
    return {name: kind if kind in _EXACT else "VARCHAR" for name, kind in types.items()}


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
    cells = file.cells(_SAMPLE_ROWS if text else 8)
    if doubtful:
        _check_no_header(file, cells)
    _check_cells(file, cells[text].dropna(axis=1, how="all"))


def _check_no_header(file: _File, cells: pd.DataFrame) -> None:
    """Names that are numbers, such as 0, 1, 2, or years or wavelengths, look like a row of data."""
    numbers = cells.apply(pd.to_numeric, errors="coerce").dropna(axis=1).to_numpy(float)
    if (file.skipped and "skip" not in file.options) or _looks_like_names(numbers):
        found = f"In {file.location}, line {file.skipped + 1} is the first like the rest, "
        found += "and it holds numbers. "
        template = "Give {} if those are the names of the columns, or {} if they are data."
        ways = (_example_option("header", value) for value in (True, False))
        raise ValueError(Message(found, Message.filled(template, *ways)))


def _looks_like_names(numbers: np.ndarray) -> bool:
    """Whether the first row is in order, unlike the others, and in a way that chance is not."""
    if len(numbers) < 2 or (width := numbers.shape[1]) < 2:
        return False
    steps = np.diff(numbers, axis=1)
    in_order = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    is_whole, is_even = (numbers % 1 == 0).all(axis=1), np.ptp(steps, axis=1) == 0
    marks = [is_whole, numbers[:, 0] ** 2 + (numbers[:, 1] - 1) ** 2 == 0]
    marks += [is_even, in_order if width > 4 else (steps > 0).all(axis=1)] * (width > 2)
    return bool(in_order[0]) and any(mark[0] and not mark.all() for mark in marks)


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
    labels = [_label(name, file.types[name]) for name in columns.keep]
    return file.query(", ".join([_listed(list(fitted)), *labels]), fitted)


def _listed(names: Sequence[str]) -> str:
    return ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)


def _label(name: str, kind: str) -> str:
    """As SQL. DuckDB's own conversion would make 8 of 7.6, and 7 of 007."""
    column = _listed([name])
    if kind not in _EXACT:
        return column
    odd = f"error('daskpca label: ' || to_json([{_literal(name)}, {column}])::VARCHAR)"
    is_odd = f"NOT regexp_full_match({column}, {_literal(_EXACT[kind])})"
    return f"CASE WHEN {is_odd} THEN {odd} ELSE {column}::{kind} END AS {column}"


def _example(file: _File, columns: Columns) -> pd.DataFrame:
    with _connected(file.location) as connection:
        return columns.taken(connection.sql(_typed(file, columns)).limit(0).to_arrow_table())


def _read(file: _File, columns: Columns) -> Iterator[pd.DataFrame]:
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
        if (number == 1 or number > 3) and _are_totals(row.ravel(), sums - not_summed.ravel()):
            raise ValueError(
                f"Row {number} of {file.location} holds the totals of the others. Remove it."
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
