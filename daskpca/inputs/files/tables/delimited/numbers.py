"""Converts cells of text to numbers, with a point or a comma before the decimals."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskpca.inputs.files.tables.delimited.options import CsvOptions
from daskpca.inputs.tables import arrow

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "<na>")
"""The usual marks of a missing value, in lower case."""
TRUE = ("true", "yes")
FALSE = ("false", "no")

_OTHER_MARK = {".": ",", ",": "."}
_ONLY_BETWEEN_THOUSANDS = "'’ \xa0\u202f\u2009"


class CellError(Exception):
    """A cell gives no number. ``position`` is its index among the cells that were converted."""

    def __init__(self, position: int) -> None:
        super().__init__(position)
        self.position = position


class NotANumberError(CellError):
    """The cell is no number at all, or none with the file's decimal mark."""


class AmbiguousNumberError(CellError):
    """The cell is one number with a decimal point, and another with a decimal comma."""


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers.

    The ``cells`` that its methods take are one Arrow array of text, with one column after another.
    """

    decimal: str | None
    """The decimal mark. It is None until the file shows a number with a point or a comma."""
    thousands: str
    """What may stand between thousands, besides whichever of point and comma is not decimal."""
    missing: Sequence[str]
    """The user's own marks of a missing value."""

    @classmethod
    def of(cls, options: CsvOptions) -> Self:
        """Return the notation as far as the options tell it."""
        thousands = options.thousands or ""
        decimal = options.decimal_separator or _OTHER_MARK.get(thousands)
        others = _ONLY_BETWEEN_THOUSANDS + thousands.strip(".,")
        return cls(decimal, others, [mark for mark in options.missing_marks if mark])

    def number_pattern(self) -> re.Pattern:
        """Return the pattern that matches a number with either decimal mark."""
        return re.compile(f"{self._pattern('.')}|{self._pattern(',')}")

    def with_decimal_mark(self, cells: Any, columns: int, separator: str) -> Self:
        """Return the notation with the decimal mark that these cells show, if it has none yet.

        0.5 shows the mark, and 1.500 does not. Raises `AmbiguousNumberError` where the cells leave
        a real doubt.
        """
        if self.decimal is not None:
            return self
        compute = arrow.compute()
        has_point = _as_mask(compute.match_substring(cells, "."))
        has_comma = _as_mask(compute.match_substring(cells, ","))
        if not (has_point.any() or has_comma.any()):
            return self
        cells = self._with_nulls(cells)
        valid_with_point = self._are_numbers(cells, ".")
        valid_with_comma = self._are_numbers(cells, ",")
        if (valid_with_point != valid_with_comma).any():
            return replace(
                self, decimal="." if valid_with_point.sum() >= valid_with_comma.sum() else ","
            )
        ambiguous = valid_with_point & (has_point | has_comma)
        if not ambiguous.any():
            return self
        has_plain = (valid_with_point & ~ambiguous).reshape(columns, -1).any(axis=1)
        is_mixed = has_plain & ambiguous.reshape(columns, -1).any(axis=1)
        # Programs put semicolons between cells where the comma is the decimal mark. With tabs,
        # only a column such as 42.000 and 950 raises the doubt.
        if has_comma[ambiguous].any() or separator == ";" or (separator != "," and is_mixed.any()):
            raise AmbiguousNumberError(int(ambiguous.argmax()))
        return replace(self, decimal=".")

    def values(self, cells: Any) -> np.ndarray:
        """Return the cells as floats, with NaN for those that are missing."""
        library, compute = arrow.library(), arrow.compute()
        decimal = self.decimal or "."
        # Most files need none of the later steps, each of which takes longer than the conversion.
        if decimal == "." and not self.missing:
            with contextlib.suppress(library.ArrowInvalid):
                return _as_floats(cells)
        cells = self._with_nulls(cells)
        if decimal == ".":
            with contextlib.suppress(library.ArrowInvalid):
                return _as_floats(cells)
        is_stray = ~self._are_numbers(cells, decimal) & _as_mask(cells.is_valid())
        if is_stray.any():
            raise NotANumberError(int(is_stray.argmax()))
        cells = compute.replace_substring_regex(cells, self._between_thousands(decimal), "")
        cells = compute.replace_substring(cells, "−", "-")
        return _as_floats(compute.replace_substring(cells, decimal, "."))

    def _with_nulls(self, cells: Any) -> Any:
        """Return the cells without spaces around them, and null where they mark a missing value."""
        library, compute = arrow.library(), arrow.compute()
        cells = compute.utf8_trim_whitespace(cells)
        marks = library.array([*MISSING, *(mark.strip().lower() for mark in self.missing)])
        return compute.if_else(compute.is_in(compute.utf8_lower(cells), marks), None, cells)

    def _are_numbers(self, cells: Any, decimal: str) -> np.ndarray:
        pattern = f"^{self._pattern(decimal)}$"
        return _as_mask(arrow.compute().match_substring_regex(cells, pattern))

    def _between_thousands(self, decimal: str) -> str:
        """Return the pattern of one character that may separate thousands."""
        return f"[{_OTHER_MARK[decimal]}{re.escape(self.thousands)}]"

    def _pattern(self, decimal: str) -> str:
        """Return the pattern of a number with this decimal mark, for both Python and Arrow."""
        gap = self._between_thousands(decimal)
        grouped = f"[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{2,3}})*{gap}[0-9]{{3}}"  # India has pairs
        digits = f"(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
        return f"[-+−]?(?:(?:{digits})(?:[eE][-+−]?[0-9]+)?|(?i:nan|inf|infinity))"


def booleans_as_digits(cells: Any) -> Any:
    """Return a column with "1" for true and "0" for false. Its other cells stay as they are."""
    library, compute = arrow.library(), arrow.compute()
    words = compute.utf8_lower(compute.utf8_trim_whitespace(cells))
    cells = compute.if_else(compute.is_in(words, library.array(TRUE)), "1", cells)
    return compute.if_else(compute.is_in(words, library.array(FALSE)), "0", cells)


def _as_mask(booleans: Any) -> np.ndarray:
    return np.asarray(booleans.fill_null(False))


def _as_floats(cells: Any) -> np.ndarray:
    return np.asarray(cells.cast("float64"))
