"""Splits a CSV file into records. A record is one line, or more if a quoted cell spans them."""

import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath

from daskpca.errors import Message
from daskpca.inputs.files.location import Location
from daskpca.inputs.files.tables.delimited.options import WHITESPACE, CsvOptions, csv_option
from daskpca.inputs.tables import arrow

Record = tuple[int, str]
"""The number of a line, counted from 1, and the text that starts there."""

_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_BUFFER_BYTES = 2**20
_LONGEST_CELL = 2**21


def lines_of(file: Location, options: CsvOptions) -> Iterator[Record]:
    """Yield the numbered lines below those to ``skip``, whatever their line endings are."""
    compression = _COMPRESSIONS.get(PurePath(file.root).suffix.lower())
    stream = arrow.library().input_stream(file.root, compression, _BUFFER_BYTES)
    try:
        with io.TextIOWrapper(stream, options.encoding) as text:
            first = text.readline().removeprefix("\ufeff")
            if "\0" in first:  # UTF-16 without a byte-order mark is valid UTF-8
                likely = "utf-16-be" if first[0] == "\0" else "utf-16-le"
                raise _encoding_error(file, options, likely)
            lines = enumerate(itertools.chain([first], text), 1)
            yield from itertools.islice(lines, options.skip, None)
    except UnicodeDecodeError as error:
        likely = "utf-16" if error.object.startswith(_UTF16_MARKS) else "cp1252"
        raise _encoding_error(file, options, likely) from None
    except OSError as error:
        if compression is None or error.errno is not None:  # the disk's fault, which may pass
            raise
        raise ValueError(
            f"{file} is damaged, or is not compressed with {compression}: {error}. "
            "Copy or download it again."
        ) from None


def _encoding_error(file: Location, options: CsvOptions, likely: str) -> ValueError:
    found = f"{file} is not text in {options.encoding}. Give its encoding, as with "
    return ValueError(Message(found, csv_option("encoding", likely), " for a file from Excel."))


@dataclass(frozen=True)
class Dialect:
    """How a file separates its cells, quotes them and marks comments."""

    delim: str
    quote: str
    comment: str

    @property
    def separator(self) -> str:
        """The one byte between the cells of a record: ``delim``, or a tab that stands for it."""
        return self.delim if len(self.delim.encode()) == 1 else "\t"

    def records(self, lines: Iterable[Record], file: Location) -> Iterator[Record]:
        """Yield the records that are not blank. A spreadsheet's empty row is only separators."""
        lines = iter(lines)
        needs_tidying = self.comment or self.separator != self.delim
        blank = f"{self.separator} \t\n\xa0\x1a"
        for number, text in lines:
            if needs_tidying:
                text = self.tidied(text)
            if self.quote and self.quote in text and not self._has_closed_quotes(text):
                text = self._completed((number, text), lines, file)
            if text.lstrip(blank):
                yield number, text

    def tidied(self, line: str) -> str:
        """Return the line without its comment, and with ``separator`` between its cells."""
        if self.comment:
            line = self._replaced(line, re.escape(self.comment) + ".*", "")
        if self.separator == self.delim:
            return line
        if self.delim != WHITESPACE:
            return self._replaced(line, re.escape(self.delim), self.separator)
        if self.quote and self.quote in line:
            return self._replaced(line.strip(), WHITESPACE, self.separator) + "\n"
        return self.separator.join(line.split()) + "\n"  # ten times as fast

    def cells(self, text: str) -> list[str]:
        """Return the cells of one record, without their quotes and the spaces around them."""
        text = text.removesuffix("\n")
        if not self.quote or self.quote not in text:
            return [cell.strip() for cell in text.split(self.separator)]
        cells = []
        for quoted, bare in self._cell_pattern.findall(self.separator + text):
            cell = quoted[1:-1].replace(2 * self.quote, self.quote) if quoted else bare
            cells.append(cell.strip())
        return cells

    def _replaced(self, line: str, pattern: str, replacement: str) -> str:
        """Return the line with each match replaced, except between quotes."""
        if not self.quote or self.quote not in line:
            return re.sub(pattern, replacement, line)
        quote = re.escape(self.quote)
        quoted = rf"{quote}(?:\\.|[^{quote}])*{quote}"
        return re.sub(f"({quoted})|{pattern}", lambda match: match[1] or replacement, line)

    def _has_closed_quotes(self, text: str) -> bool:
        return self._closed_quotes_pattern.fullmatch(text) is not None

    def _completed(self, start: Record, lines: Iterator[Record], file: Location) -> str:
        """Return the record that starts with an open quote, taking as many lines as it needs."""
        number, text = start
        doubled = text.replace("\\" + self.quote, 2 * self.quote)  # R's write.table gives \"
        if self._has_closed_quotes(doubled):
            return doubled
        for _, line in lines:
            text += line
            if self.quote in line and self._has_closed_quotes(text):
                return text
            if len(text) > _LONGEST_CELL:
                break
        raise ValueError(
            Message(
                f"In {file}, a quote on line {number} is not closed at the end of its cell. ",
                "Correct it, or read quotes as plain text with ",
                csv_option("quote", ""),
                ".",
            )
        )

    @functools.cached_property
    def _cell_pattern(self) -> re.Pattern:
        """The pattern of a separator, and then a quoted cell or else a bare one."""
        separator = re.escape(self.separator)
        return re.compile(f"{separator}(?:({self._quoted_cell_pattern})|([^{separator}]*))")

    @functools.cached_property
    def _closed_quotes_pattern(self) -> re.Pattern:
        """The pattern of text in which each cell that starts with a quote ends with one."""
        separator, quote = re.escape(self.separator), re.escape(self.quote)
        quote_within_a_cell = f"(?<=[^{separator}]){quote}"
        return re.compile(f"(?:[^{quote}]++|{quote_within_a_cell}|{self._quoted_cell_pattern})*+")

    @property
    def _quoted_cell_pattern(self) -> str:
        separator, quote = re.escape(self.separator), re.escape(self.quote)
        return f"{quote}(?:[^{quote}]++|{quote}{quote})*+{quote}(?= *(?:{separator}|$))"
