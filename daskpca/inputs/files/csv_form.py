"""The form of a CSV file as DuckDB finds it, and the SQL that reads it in that form."""

import glob
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pandas as pd

from daskpca.errors import Message, Option, require
from daskpca.inputs.files.location import Location

NUMBERS = ("BIGINT", "DOUBLE", "BOOLEAN")
_EXACT = {  # a label of any other form stays text, as it was written
    "BIGINT": r"0|-?[1-9]\d{0,17}",
    "DATE": r"\d{4}-\d\d-\d\d",
    "TIMESTAMP": r"\d{4}-\d\d-\d\d([ T][\d:.]+)?",
}
_LINES_OF_A_TITLE = 4
SAMPLE_ROWS = 20_480  # as many as DuckDB looks at


class CsvFile(NamedTuple):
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
        with connected(self.location) as connection:
            return connection.sql(self.query(**more)).limit(rows).df()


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
def connected(file: Location) -> Iterator[Any]:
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
        ways = Message.filled(template, example_option("delim", ";"), example_option("skip", 2))
        raise ValueError(Message(f"{file} cannot be read. {cause.rstrip('.')}", ways)) from None


def _odd_label(file: Location, column: str, label: str) -> ValueError:
    found = f"In {file}, the label {label!r} is unlike those above it in column {column!r}. "
    return ValueError(
        Message(found, "Keep them as text with ", example_option("types", {column: "VARCHAR"}), ".")
    )


def example_option(name: str, value: Any) -> Option:
    return Option("csv_options", {name: value})


def sniffed(source: Location, options: dict[str, Any]) -> CsvFile:
    if source.url is not None:
        raise ValueError(f"{source} is CSV, which is read from a file system only. Download it.")
    file = _sniff(source, options)
    if len(file.types) > 1 and (not file.skipped or "skip" in options):
        return file
    # To get rows of one length, DuckDB skips any number of lines, or takes each for one cell.
    other = _sniff(source, options, ignore_errors=True)
    has_data = any(kind in NUMBERS for kind in other.types.values())
    is_no_title = has_data and (other.has_header or file.skipped > _LINES_OF_A_TITLE)
    is_better = is_no_title or other.has_header > file.has_header or len(file.types) == 1
    return other if is_better and len(other.types) > 1 else file


def _sniff(source: Location, options: dict[str, Any], **more: Any) -> CsvFile:
    wanted = "Columns, HasHeader, SkipRows, Delimiter, Escape"
    query = f"SELECT {wanted} FROM sniff_csv({_arguments(source, options | more)})"
    with connected(source) as connection:
        ((found, has_header, skipped, delimiter, escape),) = connection.sql(query).fetchall()
    dialect = {"delim": delimiter, "escape": escape if len(escape) == 1 else options["quote"]}
    types = {column["name"]: column["type"] for column in found}
    return CsvFile(source, options, types, has_header, skipped, dialect)


def label_types(files: Sequence[CsvFile], names: Sequence[str]) -> dict[str, str]:
    """A type that gives back the labels as they are written, in the first rows of every file."""
    types = {name: files[0].types[name] for name in names}
    for file in files:
        typed = [name for name in names if types[name] in _EXACT]
        for name, cells in file.cells(SAMPLE_ROWS, select=listed(typed)).items() if typed else ():
            if not cells.dropna().str.fullmatch(_EXACT[types[str(name)]]).all():
                types[str(name)] = "VARCHAR"
    return {name: kind if kind in _EXACT else "VARCHAR" for name, kind in types.items()}


def listed(names: Sequence[str]) -> str:
    return ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)


def exact_label(name: str, kind: str) -> str:
    """As SQL. DuckDB's own conversion would make 8 of 7.6, and 7 of 007."""
    column = listed([name])
    if kind not in _EXACT:
        return column
    odd = f"error('daskpca label: ' || to_json([{_literal(name)}, {column}])::VARCHAR)"
    is_odd = f"NOT regexp_full_match({column}, {_literal(_EXACT[kind])})"
    return f"CASE WHEN {is_odd} THEN {odd} ELSE {column}::{kind} END AS {column}"
