"""Rows of a CSV file that are no data: names, units, totals and stray cells."""

from typing import Any

import numpy as np
import pandas as pd

from daskpca.errors import Message
from daskpca.inputs.files.csv_form import (
    NUMBERS,
    SAMPLE_ROWS,
    CsvFile,
    example_option,
)
from daskpca.inputs.files.tables import Columns, not_numbers


def check_first_rows(file: CsvFile, columns: Columns) -> None:
    text = [str(name) for name in columns.fitted if file.types[str(name)] not in NUMBERS]
    doubtful = not file.has_header and "header" not in file.options
    if not (text or doubtful):
        return
    cells = file.cells(SAMPLE_ROWS if text else 8)
    if doubtful:
        _check_no_header(file, cells)
    _check_cells(file, cells[text].dropna(axis=1, how="all"))


def _check_no_header(file: CsvFile, cells: pd.DataFrame) -> None:
    """Names that are numbers, such as 0, 1, 2, or years or wavelengths, look like a row of data."""
    numbers = cells.apply(pd.to_numeric, errors="coerce").dropna(axis=1).to_numpy(float)
    if (file.skipped and "skip" not in file.options) or _looks_like_names(numbers):
        found = f"In {file.location}, line {file.skipped + 1} is the first like the rest, "
        found += "and it holds numbers. "
        template = "Give {} if those are the names of the columns, or {} if they are data."
        ways = (example_option("header", value) for value in (True, False))
        raise ValueError(Message(found, Message.filled(template, *ways)))


def _looks_like_names(numbers: np.ndarray) -> bool:
    """Whether the first row is in order, unlike the others, and in a way that chance is not."""
    if len(numbers) < 2 or (width := numbers.shape[1]) < 2:
        return False
    steps = np.diff(numbers, axis=1)
    in_order: Any = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    is_whole, is_even = (numbers % 1 == 0).all(axis=1), np.ptp(steps, axis=1) == 0
    marks: list[Any] = [is_whole, numbers[:, 0] ** 2 + (numbers[:, 1] - 1) ** 2 == 0]
    marks += [is_even, in_order if width > 4 else (steps > 0).all(axis=1)] * (width > 2)
    return bool(in_order[0]) and any(mark[0] and not mark.all() for mark in marks)


def _check_cells(file: CsvFile, cells: pd.DataFrame) -> None:
    """These columns are not all numbers. Some may be labels, and some may have a stray cell."""
    stray = cells.notna() & ~np.isfinite(cells.apply(pd.to_numeric, errors="coerce").astype(float))
    for name, column in cells.items():
        has_commas = column.dropna().str.fullmatch(r"[-+]?[\d.,' ]+([eE][-+]?\d+)?").all()
        if stray[name].any() and (has_commas or stray[name].sum() <= column.count() / 2):
            raise _stray_cell(
                file, str(name), int(stray[name].argmax()), column[stray[name]].iloc[0], has_commas
            )
    if len(cells.columns):
        numeric = [name for name, kind in file.types.items() if kind in NUMBERS]
        raise not_numbers(file.location, list(cells.columns), numeric)


def _stray_cell(file: CsvFile, column: str, row: int, text: str, has_commas: bool) -> ValueError:
    line = row + 1 + file.skipped + file.has_header
    found = f"{file.location} has {text!r}, which is not a number, "
    found += f"in row {row + 1} (line {line}) of column {column!r}. "
    if has_commas:
        ways = example_option("decimal_separator", ","), example_option("thousands", ",")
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
                template, example_option("skip", line - 1), example_option("nullstr", ["", text])
            ),
        )
    )


def are_totals(last: np.ndarray, sums: np.ndarray) -> bool:
    """In most columns, and as closely as a spreadsheet may round them."""
    stated = np.isfinite(last) & (last != 0)
    return bool(2 * np.isclose(last, sums, rtol=1e-3, atol=0)[stated].sum() > max(stated.sum(), 2))
