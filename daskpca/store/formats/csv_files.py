"""Scores as a CSV file. Text is quoted, and numbers are not.

CSV has no place for a comment that every reader skips. So the seal is written as further digits of
the first score that is not 0, beyond those that a float64 can tell apart.
"""

import csv
import io
import itertools
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from daskpca.inputs.files.location import Location
from daskpca.store.formats.seals import DECIMAL, Slot
from daskpca.store.refusals import other_columns

_FORMULA = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")  # what a spreadsheet would run
_HEADER = re.compile(rb'(?:".*",)?"pca0"(?:,"pca\d+")*\n', re.DOTALL)
_SEALED_NUMBER = re.compile(rb"(?:^|,)-?\d\.\d{19}(\d{20})e[+-]\d+(?=[,\n])")
_CELL = re.compile(r'"(?:[^"]|"")*"|[^,\n]+')
_DATE_LENGTH = len("2000-01-01")
# Relative to the largest score in a row. Two versions of daskpca round differently.
_SCORE_TOLERANCE = 1e-5


def write(path: Path, tables: Iterable[pd.DataFrame], k: int, earlier: Location | None) -> None:
    """Write rows that end in `k` scores, after those of an `earlier` file if one is given."""
    header = None
    first_row: list[str] = []
    if earlier is not None:
        with earlier.fs.open(earlier.root) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)
        header, first_row = itertools.islice(_rows(earlier), 2)
    has_slot = earlier is not None
    date_lengths: dict[int, set[int]] = {}  # of the texts in each column of dates
    with path.open("a", encoding="utf-8", newline="") as file:
        for table in tables:
            names = [_FORMULA.sub("'", str(name)) for name in table.columns]
            if header is None:
                header = names
                file.write(_as_text(pd.DataFrame([names])))
            elif names != header:
                raise other_columns(earlier, header, names)
            cells = pd.concat([_as_cells(column) for _, column in table.items()], axis=1)
            for column, dtype in enumerate(table.dtypes):
                if dtype.kind == "M":
                    dates = [*first_row[column : column + 1], *cells.iloc[:, column].dropna()]
                    lengths = date_lengths.setdefault(column, set())
                    lengths.update(len(date) for date in dates if date)
            text = None
            if not has_slot:
                text = _as_text_with_slot(cells, k)
                has_slot = text is not None
            file.write(text or _as_text(cells))
    mixed = [
        column
        for column, lengths in date_lengths.items()
        if _DATE_LENGTH in lengths and len(lengths) > 1
    ]
    if mixed:
        _add_midnight(path, mixed)


def labels(location: Location, name: str) -> pd.Index | None:
    """Return the column of this name as text, or None if there is none."""
    rows = _rows(location)
    header = list(map(_without_apostrophe, next(rows)))
    if name not in header:
        return None
    place = header.index(name)
    return pd.Index([_without_apostrophe(row[place]) for row in rows])


def find_slot(file: BinaryIO) -> Slot | None:
    """Return where the seal is, in the first number that has its extra digits, or None."""
    offset = _header_length(file)
    if offset is None:
        return None
    for line in file:
        if match := _SEALED_NUMBER.search(line):
            return Slot(offset + match.start(1))
        offset += len(line)
    return None


def is_dispensable(location: Location, replacement: Path | None) -> bool:
    """Return whether the file has daskpca's header, and the replacement begins with its rows."""
    with location.fs.open(location.root) as file:
        if _header_length(file) is None:
            return False
    if replacement is None:
        return True
    with replacement.open(encoding="utf-8", newline="") as file:
        new_rows = csv.reader(file)
        k = None
        for row in _rows(location):
            new_row = next(new_rows, [])
            if k is None:  # this row is the header
                k = len(row) - row.index("pca0")
            if row != new_row and not _is_same_row(row, new_row, k):
                return False
    return True


def _is_same_row(row: list[str], other: list[str], k: int) -> bool:
    """Return whether two rows have the same labels, and the same `k` scores up to rounding."""
    if len(row) != len(other) or row[:-k] != other[:-k]:
        return False
    try:
        scores = np.array([cell or "nan" for cell in row[-k:]], float)
        others = np.array([cell or "nan" for cell in other[-k:]], float)
    except ValueError:
        return False
    tolerance = _SCORE_TOLERANCE * np.abs(np.nan_to_num(others)).max()
    return np.allclose(scores, others, rtol=0, atol=tolerance, equal_nan=True)


def _header_length(file: BinaryIO) -> int | None:
    """Read the header, and return its length in bytes, or None if it is not daskpca's."""
    header = file.readline()
    while header.count(b'"') % 2:  # a name holds a line break
        line = file.readline()
        if not line:
            break
        header += line
    return len(header) if _HEADER.fullmatch(header) else None


def _rows(location: Location) -> Iterator[list[str]]:
    with location.fs.open(location.root) as file:
        yield from csv.reader(io.TextIOWrapper(file, "utf-8", "replace", newline=""))


def _as_cells(column: pd.Series) -> pd.Series:
    """Return a column ready to write. An apostrophe marks text that looks like a formula."""
    if column.dtype.kind in "biufm":
        return column
    if column.dtype.kind == "M":
        return column.astype(str).where(column.notna())
    return column.astype("string").str.replace(_FORMULA, "'", regex=True)


def _without_apostrophe(cell: str) -> str:
    """Return a cell without the apostrophe that `_as_cells` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _as_text(cells: pd.DataFrame) -> str:
    options: dict[str, Any] = {"lineterminator": "\n", "quoting": csv.QUOTE_NONNUMERIC}
    return cells.to_csv(header=False, index=False, **options)


def _as_text_with_slot(cells: pd.DataFrame, k: int) -> str | None:
    """Return the rows as text with room for a seal, or None if no score has digits to spare."""
    scores = cells.iloc[:, -k:].to_numpy()
    usable = np.argwhere(np.isfinite(scores) & (scores != 0))
    if not len(usable):
        return None
    row, component = usable[0]
    fields = _as_text(cells.iloc[row : row + 1]).removesuffix("\n").rsplit(",", k)
    # Twenty digits hold any float64 exactly enough that no further digit changes how it is read.
    digits, exponent = f"{float(fields[component - k]):.19e}".split("e")
    fields[component - k] = f"{digits}{DECIMAL.blank.decode()}e{exponent}"
    return _as_text(cells.iloc[:row]) + ",".join(fields) + "\n" + _as_text(cells.iloc[row + 1 :])


def _add_midnight(path: Path, columns: list[int]) -> None:
    """Give a time of day to the dates in these columns that lack one.

    pandas leaves it out of a batch that is all at midnight, and reads no column of both forms.
    """
    corrected = path.with_name(f".{path.name}")
    try:
        with (
            path.open(encoding="utf-8", newline="\n") as source,
            corrected.open("w", encoding="utf-8", newline="") as target,
        ):
            for number, row in enumerate(source):
                while row.count('"') % 2:  # a label holds a line break
                    row += next(source)
                cells = _CELL.findall(row)
                is_header = number == 0
                for column in columns:
                    if not is_header and len(cells[column]) == _DATE_LENGTH + len('""'):
                        cells[column] = f'{cells[column][:-1]} 00:00:00"'
                target.write(",".join(cells) + "\n")
        shutil.copyfile(corrected, path)
    finally:
        corrected.unlink(missing_ok=True)
