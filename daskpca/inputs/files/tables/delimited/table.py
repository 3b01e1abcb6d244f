"""The rows of CSV files, batch by batch, as numbers with their labels."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskpca.errors import Message, Option, require
from daskpca.inputs.files.location import FileOrigin, Location
from daskpca.inputs.files.tables.column_choice import Columns, not_numbers
from daskpca.inputs.files.tables.delimited import labels, numbers
from daskpca.inputs.files.tables.delimited.form import Content, Form, find_form, row_length_error
from daskpca.inputs.files.tables.delimited.numbers import Notation
from daskpca.inputs.files.tables.delimited.options import CsvOptions, csv_option
from daskpca.inputs.files.tables.delimited.records import Record
from daskpca.inputs.tables import arrow
from daskpca.inputs.tables.batches import Batches, batch_rows

_CHARACTERS_PER_VALUE = 8
_CHARACTERS_PER_BATCH = 2**24
_SAMPLE_ROWS = 20_000
_SAMPLE_CHARACTERS = 2**20


def open_delimited(
    sources: Sequence[Location], columns: Columns, csv_options: Mapping[str, Any]
) -> Batches:
    """Return the files as one lazy table. Whatever is wrong in their first rows is refused here."""
    require("pyarrow.csv", "csv")
    options = CsvOptions.of(csv_options)
    for source in sources:
        if source.url is not None:
            raise ValueError(
                f"{source} is CSV, which is read from a file system only. Download it."
            )
    forms = [find_form(source, options, columns.stored) for source in sources]
    columns = _with_row_names(columns, forms[0])
    columns = columns.named(sources, [_choosable_names(form, columns) for form in forms])
    notations = []
    kept_cells = []
    for form in forms:
        sample = _first_batch(form, columns)
        notations.append(sample.checked_notation())
        kept_cells.append(sample.cells.select(columns.keep))
    types = _label_types(arrow.library().concat_tables(kept_cells), options)
    parts = [
        functools.partial(_read_batches, form, columns, notation, types)
        for form, notation in zip(forms, notations, strict=True)
    ]
    size = sum(source.fs.size(source.root) for source in sources)
    likely_rows = math.ceil(size / _CHARACTERS_PER_VALUE / len(forms[0].columns))
    example = _Batch(forms[0], columns, []).frame(notations[0], types)
    return Batches(
        parts, [math.nan] * len(parts), example, likely_rows, list(map(FileOrigin, sources))
    )


def _with_row_names(columns: Columns, form: Form) -> Columns:
    """Return the choice with the first column kept if it has no name.

    That is how pandas and R write the labels of the rows.
    """
    first = form.columns[0]
    is_index = form.has_header and not first.has_name and first.content is not Content.NOTHING
    if is_index and first.name not in columns.stored:
        return columns._replace(keep=[first.name, *columns.keep])
    return columns


def _choosable_names(form: Form, columns: Columns) -> list[str]:
    """Return the names of the file's columns, without blank ones that the user has not named."""
    blank = set(_blank_names(form)).difference(columns.stored)
    return [name for name in form.names if name not in blank]


def _blank_names(form: Form) -> list[str]:
    """Return the columns with no name and no cell, as a separator at each line's end makes one."""
    return [c.name for c in form.columns if not c.has_name and c.content is Content.NOTHING]


def _first_batch(form: Form, columns: Columns) -> "_Batch":
    """Return the first rows of a file, which show its notation and the types of its labels."""
    batches = _batched(form.rows(), _SAMPLE_ROWS, _SAMPLE_CHARACTERS)
    return _Batch(form, columns, next(batches, []))


def _label_types(cells: Any, options: CsvOptions) -> dict[str, str]:
    """Return the name of the Arrow type for each column in a table of kept cells."""
    return {
        name: labels.TEXT if options.wants_text(name) else labels.label_type(cells[name])
        for name in cells.column_names
    }


def _read_batches(
    form: Form, columns: Columns, notation: Notation, types: Mapping[str, str]
) -> Iterator[pd.DataFrame]:
    """Yield the rows of one file, batch by batch."""
    FileOrigin(form.file).will_read()
    summaries = labels.SummaryRows(form.file)
    first_row = 0
    rows_per_batch = batch_rows(4 * len(form.columns))  # a cell of text takes more than a number
    for records in _batched(form.rows(), rows_per_batch, _CHARACTERS_PER_BATCH):
        batch = _Batch(form, columns, records)
        summaries.add(batch.labels, [line for line, _ in records])
        notation = batch.with_decimal_mark(notation)
        yield from arrow.numbered([batch.frame(notation, types)], first_row)
        first_row += len(records)
    summaries.finish()


def _batched(records: Iterator[Record], rows: int, characters: int) -> Iterator[list[Record]]:
    """Yield the records in lists of at most so many rows, and of about so many characters."""
    for first in records:
        batch = [first]
        size = len(first[1])
        for record in itertools.islice(records, rows - 1):
            batch.append(record)
            size += len(record[1])
            if size >= characters:
                break
        yield batch


@dataclass
class _Batch:
    """Some consecutive rows of a file. Its errors name a cell by its line and its column."""

    form: Form
    columns: Columns
    records: Sequence[Record]

    @functools.cached_property
    def cells(self) -> Any:
        """The columns that are needed, as an Arrow table of text with null for an empty cell."""
        library, csv = arrow.library(), require("pyarrow.csv", "csv")
        dialect = self.form.dialect
        names = self.form.names
        wanted = list(
            dict.fromkeys([*self.columns.stored, *self._label_names, *_blank_names(self.form)])
        )
        if not self.records:
            return library.schema(dict.fromkeys(wanted, labels.TEXT)).empty_table()
        text = "".join([text for _, text in self.records]).encode()
        try:
            return csv.read_csv(
                library.BufferReader(text),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
                csv.ParseOptions(
                    delimiter=dialect.separator,
                    quote_char=dialect.quote or False,
                    newlines_in_values=True,
                ),
                csv.ConvertOptions(
                    include_columns=wanted,
                    column_types=dict.fromkeys(wanted, library.string()),
                    null_values=["", *self.form.options.missing_marks],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except library.ArrowInvalid:
            self._require_one_length()
            raise

    @property
    def labels(self) -> Any:
        """The columns that may say what a row is, whether or not they are kept."""
        return self.cells.select(self._label_names)

    def checked_notation(self) -> Notation:
        """Return the notation that these rows show, and refuse a fitted cell that is no number."""
        fitted = set(self.columns.fitted)
        text = [c.name for c in self.form.columns if c.name in fitted and c.content is Content.TEXT]
        if text:
            kinds = (Content.NUMBER, Content.BOOLEAN)
            numeric = [column.name for column in self.form.columns if column.content in kinds]
            examples = self.cells[text[0]].drop_null()[:1].to_pylist()
            raise not_numbers(self.form.file, text, numeric, *examples)
        notation = self.with_decimal_mark(Notation.of(self.form.options))
        self._values(notation)
        return notation

    def with_decimal_mark(self, notation: Notation) -> Notation:
        """Return the notation with its decimal mark, if it lacks one and these rows show it."""
        try:
            return notation.with_decimal_mark(
                self._fitted_cells, len(self.columns.fitted), self.form.dialect.separator
            )
        except numbers.AmbiguousNumberError as error:
            raise self._ambiguous_number_error(error.position) from None

    def frame(self, notation: Notation, types: Mapping[str, str]) -> pd.DataFrame:
        """Return the fitted columns as floats, with the kept columns as the index."""
        self._require_blank_columns_empty()
        frame = pd.DataFrame(self._values(notation), columns=self.columns.fitted, copy=False)
        if types:
            frame.index = arrow.index_of(
                {
                    name: labels.typed_labels(self.cells[name], kind, self.form.file, name)
                    for name, kind in types.items()
                }
            )
        return frame

    @property
    def _label_names(self) -> list[str]:
        fitted = set(self.columns.fitted)
        names = []
        for position, column in enumerate(self.form.columns):
            if column.name in fitted:
                continue
            if position == 0 or column.content is Content.TEXT or column.name in self.columns.keep:
                names.append(column.name)
        return names

    @functools.cached_property
    def _fitted_cells(self) -> Any:
        """The fitted columns end to end in one array, so that a wide file takes no more calls."""
        booleans = {
            column.name for column in self.form.columns if column.content is Content.BOOLEAN
        }
        chunks = []
        for name in self.columns.fitted:
            cells = self.cells[name]
            if name in booleans:
                cells = numbers.booleans_as_digits(cells)
            chunks += cells.chunks
        return arrow.library().concat_arrays(chunks or [arrow.library().array([], labels.TEXT)])

    def _values(self, notation: Notation) -> np.ndarray:
        """Return the fitted cells as a writable matrix of floats."""
        try:
            values = notation.values(self._fitted_cells)
        except numbers.NotANumberError as error:
            raise self._stray_cell_error(error.position, notation) from None
        by_column = values.reshape(len(self.columns.fitted), len(self.records))
        return np.require(by_column, requirements="W").T

    def _require_one_length(self) -> None:
        width = len(self.form.columns)
        for line, text in self.records:
            length = len(self.form.dialect.cells(text))
            if length != width:
                raise row_length_error(self.form.file, line, text, length, width) from None

    def _require_blank_columns_empty(self) -> None:
        for name in set(_blank_names(self.form)).difference(self.columns.stored):
            cells = self.cells[name].drop_null().to_pylist()
            filled = [cell for cell in cells if cell.strip().lower() not in numbers.MISSING]
            if filled:
                found = f"{self.form.file} has {filled[0]!r} in a column without a name. "
                cure = "Give the column a name, or set it aside with "
                raise ValueError(Message(found, cure, Option("keep", name), "."))

    def _cell_at(self, position: int) -> tuple[str, int, str]:
        """Return a fitted cell's text, its line, and the start of a message that names it."""
        column, row = divmod(position, len(self.records))
        text = self._fitted_cells[position].as_py().strip()
        line, _ = self.records[row]
        name = self.columns.fitted[column]
        return text, line, f"{self.form.file} has {text!r} in line {line}, column {name!r}"

    def _stray_cell_error(self, position: int, notation: Notation) -> ValueError:
        text, line, found = self._cell_at(position)
        is_number = notation.number_pattern().fullmatch
        if is_number(text):
            return ValueError(
                f"{found}, where other numbers have {notation.decimal!r} before their decimals. "
                "Write them all in one way."
            )
        found += ", which is not a number. "
        correct = "Correct that cell, or remove the row if it holds units, totals or a note. "
        first_cells = self.form.dialect.cells(self.records[0][1])
        if line == self.form.first_line and not any(map(is_number, first_cells)):
            template = "If the names are in this line, give {}."
            cure = csv_option("skip", line - 1)
        else:
            template = "For a mark of missing values, give {}."
            cure = csv_option("nullstr", [*notation.missing, text])
        return ValueError(Message(found, correct, Message.filled(template, cure)))

    def _ambiguous_number_error(self, position: int) -> ValueError:
        text, _, found = self._cell_at(position)
        mark = "," if "," in text else "."
        template = "Give {} if it stands between thousands, or {} if decimals follow it."
        ways = csv_option("thousands", mark), csv_option("decimal_separator", mark)
        return ValueError(
            Message(
                f"{found}, and no number in the file shows what {mark!r} means there. ",
                Message.filled(template, *ways),
            )
        )
