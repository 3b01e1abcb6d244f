"""The options by which a user says what a CSV file itself does not show."""

import codecs
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from daskpca.errors import Message, Option

WHITESPACE = r"\s+"
"""The ``delim`` that stands for any run of spaces and tabs."""


@dataclass(frozen=True)
class CsvOptions:
    """The user's ``csv_options``, with a field for each key. None leaves the matter to the file."""

    delim: str | None = None
    header: bool | None = None
    skip: int | None = None
    decimal_separator: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    nullstr: str | Sequence[str] = ()
    comment: str = ""
    quote: str = '"'
    types: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Check a user's mapping, and return the options in it."""
        for name, value in given.items():
            if name not in _RULES:
                why = f" has no {name!r}. It takes {', '.join(_RULES)}."
                raise ValueError(Message(Option("csv_options"), why))
            is_valid, wanted = _RULES[name]
            if not is_valid(value):
                raise ValueError(Message("In ", csv_option(name, value), f", give {wanted}."))
        if given.get("delim") == r"\t":  # as it is typed in a shell
            return cls(**{**given, "delim": "\t"})
        return cls(**given)

    @property
    def missing_marks(self) -> list[str]:
        """The user's own marks of missing values."""
        return [self.nullstr] if isinstance(self.nullstr, str) else list(self.nullstr)

    def wants_text(self, column: str) -> bool:
        """Return whether the user has asked to keep this column's labels as text."""
        return self.types.get(column, "").upper() in ("VARCHAR", "TEXT", "STRING")


def csv_option(name: str, value: Any) -> Option:
    """Return one of the options in the form for a message that advises it."""
    return Option("csv_options", {name: value})


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _are_texts(values: Any) -> bool:
    return isinstance(values, Sequence) and all(map(_is_text, values))


def _is_character_or_empty(value: Any) -> bool:
    return _is_text(value) and len(value) <= 1


def _is_encoding(value: Any) -> bool:
    try:
        codecs.lookup(value)
    except (LookupError, TypeError):
        return False
    return True


# For each option: the test of a value, and what an error says that it must be.
_RULES: dict[str, tuple[Any, str]] = {
    "delim": (lambda value: _is_text(value) and value, "the text between two cells"),
    "header": (lambda value: value in (True, False), "true or false"),
    "skip": (lambda value: isinstance(value, int) and value >= 0, "a number of lines"),
    "decimal_separator": (lambda value: value in (".", ","), "a point or a comma"),
    "thousands": (_is_character_or_empty, "one character"),
    "encoding": (_is_encoding, "an encoding that Python knows, such as cp1252"),
    "nullstr": (_are_texts, "text, or a list of texts"),
    "comment": (_is_character_or_empty, "one character"),
    "quote": (_is_character_or_empty, "one character, or none"),
    "types": (
        lambda value: isinstance(value, Mapping) and _are_texts(list(value.values())),
        "a type for each name of a column",
    ),
}
