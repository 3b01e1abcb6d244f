"""Gives the labels of a CSV file's rows their types, and refuses rows that hold totals."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskpca.errors import Message
from daskpca.inputs.files.location import Location
from daskpca.inputs.files.tables.delimited.numbers import MISSING
from daskpca.inputs.files.tables.delimited.options import csv_option
from daskpca.inputs.tables import arrow

TEXT = "string"
# The form of a label of each Arrow type. A label of any other form, such as 007, stays text.
_PATTERNS = {
    "int64": r"0|-?[1-9]\d{0,17}",
    "date32": r"\d{4}-\d\d-\d\d",
    "timestamp[us]": r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?",
}

_TOTAL = (
    r"(grand |sub[- ]?|column )?totals?( général| general)?|totale|gesamt\w*|(ins)?gesamt|summe"
)
_STATISTIC = (
    r"(overall |grand )?(sums?|averages?|avg|means?|medians?)|.+ (total|average)"
    r"|std|st(an)?d(ard)?\.? ?dev(iation)?|mittelwert|durchschnitt|moyenne|promedio"
)
_TRAILER = r"[ .:*]*(\(.*\))?[ .:*]*"  # as in "Total (n=40):"
_LAST_ROWS = 5


def label_type(cells: Any) -> str:
    """Return the name of the first Arrow type that takes all of these cells unchanged."""
    present = _with_nulls(cells).drop_null()
    for kind in _PATTERNS:
        if len(present) and _first_mismatch(present, kind) is None:
            return kind
    return TEXT


def typed_labels(cells: Any, kind: str, file: Location, column: str) -> Any:
    """Return the cells in the type ``kind``. Text stays as it is written, so NA may be Namibia."""
    if kind == TEXT:
        return cells
    cells = _with_nulls(cells)
    odd = _first_mismatch(cells, kind)
    if odd is not None:
        found = f"In {file}, the label {odd!r} is unlike those above it in column {column!r}. "
        cure = csv_option("types", {column: "VARCHAR"})
        raise ValueError(Message(found, "Keep them as text with ", cure, "."))
    return cells.cast(kind)


def _with_nulls(cells: Any) -> Any:
    """Return the cells without spaces around them, and null where they mark a missing value."""
    library, compute = arrow.library(), arrow.compute()
    cells = compute.utf8_trim_whitespace(cells)
    is_missing = compute.is_in(compute.utf8_lower(cells), library.array(MISSING))
    return compute.if_else(is_missing, None, cells)


def _first_mismatch(cells: Any, kind: str) -> str | None:
    """Return the first cell that is no value of this type, or None if all are."""
    compute = arrow.compute()
    is_like = compute.match_substring_regex(cells, f"^({_PATTERNS[kind]})$")
    if kind != "int64":  # the calendar has no 30 February, which strptime takes for a day in March
        day = compute.utf8_slice_codeunits(cells, 0, 10)
        parsed = compute.strptime(day, "%Y-%m-%d", "s", error_is_null=True)
        exists = compute.equal(parsed.cast("date32").cast(TEXT), day).fill_null(False)
        is_like = compute.and_(is_like, exists)
    unlike = cells.filter(compute.invert(is_like))
    return unlike[0].as_py() if len(unlike) else None


class SummaryRows:
    """Watches a file's labels for a row that sums up the others, and would be fitted with them.

    "Total" is refused anywhere. A word such as "Average" may also be a rating, so it is refused
    only where a single row has it, at the top or among the last.
    """

    def __init__(self, file: Location) -> None:
        self._file = file
        self._rows = 0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._last_seen: dict[tuple[str, str], tuple[int, int]] = {}  # the row, and its line

    def add(self, labels: Any, lines: Sequence[int]) -> None:
        """Check the next rows, given an Arrow table of their labels and the line of each."""
        pattern = rf"(?i)^\s*({_TOTAL}|{_STATISTIC}){_TRAILER}$"
        for column, cells in zip(labels.column_names, labels.columns, strict=True):
            matches = arrow.compute().match_substring_regex(cells, pattern).fill_null(False)
            rows = np.flatnonzero(matches).tolist()
            for row, label in zip(rows, cells.filter(matches).to_pylist(), strict=True):
                if re.fullmatch(rf"(?i)\s*({_TOTAL}){_TRAILER}", label):
                    raise self._summary_row_error(label, lines[row])
                self._counts[column, label] += 1
                self._last_seen[column, label] = (self._rows + row, lines[row])
        self._rows += len(lines)

    def finish(self) -> None:
        """Refuse a lone label such as "Average" at either end, now that the file's end is known."""
        for (column, label), (row, line) in self._last_seen.items():
            is_at_an_end = row == 0 or row >= self._rows - _LAST_ROWS
            if is_at_an_end and self._counts[column, label] == 1:
                raise self._summary_row_error(label, line)

    def _summary_row_error(self, label: str, line: int) -> ValueError:
        return ValueError(
            f"Line {line} of {self._file} is labelled {label!r}, so it seems to hold totals or "
            "averages of the other rows. Remove it, or rename it if it is a sample."
        )
