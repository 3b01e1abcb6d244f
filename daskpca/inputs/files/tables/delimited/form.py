"""The form of a CSV file, as its first lines show it: separator, title, header and columns."""

import enum
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskpca.errors import Message
from daskpca.inputs.files.location import Location
from daskpca.inputs.files.tables.delimited.numbers import FALSE, MISSING, TRUE, Notation
from daskpca.inputs.files.tables.delimited.options import WHITESPACE, CsvOptions, csv_option
from daskpca.inputs.files.tables.delimited.records import Dialect, Record, lines_of

# The second group is tried only if the first finds no number, since labels hold spaces too.
_DELIMITERS = (("\t", ";", ",", "|"), (WHITESPACE, " "))
_LEAST_LINES = 12
_MOST_LINES = 500
_ENOUGH_CHARACTERS = 2**15


class Content(enum.Enum):
    """What a cell holds, or most cells of a column."""

    NOTHING = enum.auto()
    NUMBER = enum.auto()
    BOOLEAN = enum.auto()
    TEXT = enum.auto()


class Column(NamedTuple):
    """One column of a file: its name, and what it mostly holds."""

    name: str
    """The name in the header, or else one made from the position, such as "column0"."""
    has_name: bool
    content: Content


@dataclass(frozen=True)
class Form:
    """The layout of one CSV file: all that is needed to read its rows."""

    file: Location
    options: CsvOptions
    dialect: Dialect
    columns: Sequence[Column]
    has_header: bool
    first_line: int
    """The number of the first line that may hold data."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def rows(self) -> Iterator[Record]:
        """Return the records below the title and the header, which are read as they are used."""
        records = self.dialect.records(lines_of(self.file, self.options), self.file)
        return itertools.dropwhile(lambda record: record[0] < self.first_line, records)


class _Row(NamedTuple):
    """One of a file's first records, split into cells, with what each cell holds."""

    line: int
    cells: list[str]
    contents: list[Content]

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def n_numbers(self) -> int:
        return self.contents.count(Content.NUMBER)


def find_form(file: Location, options: CsvOptions, asked_for: Collection[str]) -> Form:
    """Return the form of a file, given the names of the columns that the user has ``asked_for``."""
    dialect = _find_dialect(_leading(lines_of(file, options)), options)
    records = _leading(dialect.records(lines_of(file, options), file))
    rows = _split_rows(records, dialect, options)
    if not rows:
        raise ValueError(f"{file} holds no rows. Leave it out.")
    width, _ = _commonest_width(rows)
    titles = _count_titles(rows, width, options)
    first, *others = rows[titles:]
    others = [row for row in others if len(row.cells) == width]
    contents = _column_contents(others, width)
    has_header = options.header
    if has_header is None:
        has_header = _is_header(first, others, contents, asked_for)
        # A title right above data may be a header that does not fit. A comment is no header.
        if not has_header and titles and not rows[titles - 1].cells[0].startswith("#"):
            raise _unclear_title_error(file, rows[titles - 1], first)
        if has_header is None:
            raise _unclear_header_error(file, first)
    if not has_header:
        columns = _named_columns([""] * width, _column_contents([first, *others], width))
        return Form(file, options, dialect, columns, has_header=False, first_line=first.line)
    columns = _named_columns(_header_names(file, first, others, contents), contents)
    return Form(file, options, dialect, columns, has_header=True, first_line=first.line + 1)


def row_length_error(file: Location, line: int, text: str, length: int, width: int) -> ValueError:
    """Return the error for a line that has more or fewer cells than the rows."""
    shown = text.strip()[:40]
    found = f"In {file}, line {line} ({shown!r}) has {length} cell(s), and the rows have {width}. "
    if shown.startswith("#"):
        return ValueError(Message(found, "For comments, give ", csv_option("comment", "#"), "."))
    template = (
        "Correct or remove it. If the file was misread, give its form, as with {}, or with {} "
        "for two lines above the names."
    )
    ways = Message.filled(template, csv_option("delim", ";"), csv_option("skip", 2))
    return ValueError(Message(found, ways))


def _leading(records: Iterator[Record]) -> list[Record]:
    """Return enough of the first records to tell a file's form."""
    found = []
    characters = 0
    for record in itertools.islice(records, _MOST_LINES):
        found.append(record)
        characters += len(record[1])
        if len(found) >= _LEAST_LINES and characters >= _ENOUGH_CHARACTERS:
            break
    return found


def _split_rows(records: Sequence[Record], dialect: Dialect, options: CsvOptions) -> list[_Row]:
    """Split records into cells, and find what each cell holds."""
    number = Notation.of(options).number_pattern()
    missing = {*MISSING, *map(str.lower, options.missing_marks)}

    def content(cell: str) -> Content:
        if cell.lower() in missing:
            return Content.NOTHING
        if number.fullmatch(cell):
            return Content.NUMBER
        return Content.BOOLEAN if cell.lower() in (*TRUE, *FALSE) else Content.TEXT

    split = [(line, dialect.cells(text)) for line, text in records]
    return [_Row(line, cells, list(map(content, cells))) for line, cells in split]


def _find_dialect(lines: Sequence[Record], options: CsvOptions) -> Dialect:
    """Return the dialect that the options give, or the one that finds the most numbers."""
    if options.delim is not None:
        return Dialect(options.delim, options.quote, options.comment)

    def score(dialect: Dialect) -> tuple[int, int]:
        """Return how many numbers the dialect finds and, if it finds none, how many columns."""
        tidy = [(number, dialect.tidied(line)) for number, line in lines]
        width, numbers = _commonest_width(_split_rows(tidy, dialect, options))
        return (numbers, 0) if numbers and width > 1 else (0, width)

    scores: dict[Dialect, tuple[int, int]] = {}
    for group in _DELIMITERS:
        for delim in group:
            dialect = Dialect(delim, options.quote, options.comment)
            scores[dialect] = score(dialect)
        if any(numbers for numbers, _ in scores.values()):
            break
    return max(scores, key=scores.__getitem__)


def _commonest_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """Return the length of the rows that hold the most numbers, and how many they hold."""
    numbers: Counter[int] = Counter()
    for row in reversed(rows):  # a tie goes to the later rows, since titles come first
        if row.n_filled:
            numbers[len(row.cells)] += row.n_numbers
    return numbers.most_common(1)[0] if numbers else (0, 0)


def _column_contents(rows: Sequence[_Row], width: int) -> list[Content]:
    """Return what each column mostly holds. Text loses a tie, since a stray cell is text."""
    found = []
    for position in range(width):
        counts = Counter(row.contents[position] for row in rows if len(row.cells) == width)
        kinds = (Content.NUMBER, Content.BOOLEAN, Content.TEXT)
        commonest = max(kinds, key=counts.__getitem__)
        found.append(commonest if counts[commonest] else Content.NOTHING)
    return found


def _count_titles(rows: Sequence[_Row], width: int, options: CsvOptions) -> int:
    """Return how many rows at the top are a title or notes."""
    if options.skip is not None:
        return 0
    most_filled = max(row.n_filled for row in rows if len(row.cells) == width)
    for count, (row, below) in enumerate(itertools.pairwise(rows)):
        may_be_data = len(row.cells) == width and (
            options.header is False or Content.TEXT not in row.contents
        )
        if may_be_data or not _is_title(row, below, width, most_filled):
            return count
    return len(rows) - 1


def _is_title(row: _Row, below: _Row, width: int, most_filled: int) -> bool:
    """Return whether a row is a title or a note, and so neither the header nor data.

    ``width`` is the usual length of a row, and ``most_filled`` the most cells that one has filled.
    """
    is_above_names = below.n_numbers == 0
    if row.cells[0].startswith("#") and (is_above_names or below.cells[0].startswith("# ")):
        return True
    if row.n_numbers > 1 and 2 * row.n_numbers > row.n_filled:
        return False
    if len(row.cells) == width:  # a spreadsheet pads its titles with separators
        is_one_cell = row.n_filled == 1 and most_filled > 1 and bool(row.cells[0])
        return is_one_cell or 2 * row.n_filled < most_filled
    # A header may have a cell more or fewer than the rows.
    return is_above_names or row.n_filled == 1 or abs(len(row.cells) - width) > 1


def _is_header(
    first: _Row, others: Sequence[_Row], contents: Sequence[Content], asked_for: Collection[str]
) -> bool | None:
    """Return whether the first row holds names, or None if it may hold either names or data."""
    if len(first.cells) != len(contents):
        return True
    if not first.n_numbers and Content.TEXT in first.contents:
        return True
    numeric = [position for position, content in enumerate(contents) if content is Content.NUMBER]
    words = [position for position in numeric if first.contents[position] is Content.TEXT]
    like_names = _numbers_look_like_names([first, *others], numeric)
    if words:  # as in "age,2019,2020", unless this is a row of data with a stray cell
        are_whole = sum(map(str.isdigit, first.cells)) == first.n_numbers
        follow_words = are_whole and words[0] == numeric[0]
        if like_names or follow_words or len(words) >= first.n_numbers:
            return True
        return None
    if not first.cells[0] and (contents[0] is Content.TEXT or _counts_rows(others)):
        return True  # pandas leaves the corner above its index empty
    if like_names:
        return None
    # "sample,400,410" is just like the rows below it. To ask for "column0" is to expect no names.
    expects_no_names = any(name.startswith("column") for name in asked_for)
    if Content.TEXT in contents and not expects_no_names:
        return None
    return False


def _counts_rows(rows: Sequence[_Row]) -> bool:
    """Return whether the first column counts 0, 1, 2 and so on, as pandas' default index does."""
    return [row.cells[0] for row in rows] == list(map(str, range(len(rows))))


def _numbers_look_like_names(rows: Sequence[_Row], positions: Sequence[int]) -> bool:
    """Return whether the first row differs from the others as years, wavelengths or ids would."""
    positions = [position for position in positions if rows[0].contents[position] is Content.NUMBER]
    cells = np.array([[row.cells[position] for position in positions] for row in rows], dtype=str)
    if len(rows) < 2 or len(positions) < 2 or len(set(cells[0])) < len(positions):
        return False
    if any("e" in cell for cell in cells[0]):  # as numpy.savetxt writes data
        return False
    is_whole: Any = np.char.isdigit(cells).all(axis=1)
    if is_whole[0] and not is_whole[1:].any():
        return True
    with_points = np.char.replace(cells, ",", ".").ravel()
    numbers = pd.to_numeric(with_points, errors="coerce").astype(float).reshape(cells.shape)
    steps = np.diff(numbers, axis=1)
    rises: Any = (steps > 0).all(axis=1)
    in_order = rises | (steps < 0).all(axis=1)
    # Each sign of names is true or false for each row.
    counts_from_zero = (numbers[:, :2] == (0, 1)).all(axis=1)
    signs = [is_whole, counts_from_zero]
    if len(positions) > 2:
        is_evenly_spaced = np.isclose(steps, steps[:, :1]).all(axis=1)
        signs += [is_evenly_spaced, is_whole & rises]
    if len(positions) > 4:  # fewer numbers are often in order by chance
        signs.append(in_order)
    return bool(in_order[0]) and any(sign[0] and not sign.all() for sign in signs)


def _header_names(
    file: Location, header: _Row, rows: Sequence[_Row], contents: Sequence[Content]
) -> list[str]:
    """Return a name for each column, which is empty where the header has none."""
    names = list(header.cells)
    width = len(contents)
    # numpy.savetxt puts "# " before its header.
    if names[0] == "#" and len(names) == width + 1:
        names.pop(0)
    elif not names[0].startswith("# of "):
        names[0] = names[0].removeprefix("# ")
    if len(names) >= width and not any(names[width:]):
        return names[:width]
    if len(names) == width - 1:
        if contents[-1] is Content.NOTHING:  # each row ends with a separator
            return [*names, ""]
        if len(names) > 1 and _are_row_names([row.cells[0] for row in rows], contents[0]):
            return ["", *names]  # R's write.table has no cell above the rows' names
    raise row_length_error(file, header.line, ", ".join(header.cells), len(header.cells), width)


def _are_row_names(cells: Sequence[str], content: Content) -> bool:
    is_label = content is Content.TEXT or all(map(str.isdigit, cells))
    return is_label and len(set(cells)) == len(cells)


def _named_columns(names: Sequence[str], contents: Sequence[Content]) -> list[Column]:
    """Return the columns with distinct names: "column0" for no name, and "a_1" for a second "a"."""
    digits = len(str(len(names) - 1))
    columns: dict[str, Column] = {}
    for position, (given, content) in enumerate(zip(names, contents, strict=True)):
        name = stem = given or f"column{position:0{digits}}"
        repeats = itertools.count(1)
        while name in columns:
            name = f"{stem}_{next(repeats)}"
        columns[name] = Column(name, bool(given), content)
    return list(columns.values())


def _unclear_header_error(file: Location, first: _Row) -> ValueError:
    found = f"In {file}, line {first.line} is the first like the rest, and it holds numbers. "
    template = "Give {} if those are the names of the columns, or {} if they are data."
    ways = Message.filled(template, csv_option("header", True), csv_option("header", False))
    return ValueError(Message(found, ways))


def _unclear_title_error(file: Location, title: _Row, first: _Row) -> ValueError:
    """Return the error for a first row of numbers below a line too short or long for a header."""
    if title.n_filled == 1 or len(title.cells) == len(first.cells):
        return _unclear_header_error(file, first)
    found = (
        f"In {file}, line {title.line} has {len(title.cells)} cells, and the rows have "
        f"{len(first.cells)}. Correct it if it holds the names, or else leave it out with "
    )
    return ValueError(Message(found, csv_option("skip", first.line - 1), "."))
