"""Puts names, types and places into the user's words, for errors."""

import itertools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskpca.engine.reading.chunk_positions import ROWS_PER_UNKNOWN_CHUNK
from daskpca.inputs.layout import FEATURE, SAMPLE, Field
from daskpca.numerics.arrays import Array, float_type

_NOT_REAL = {"c": "complex numbers", "M": "dates", "m": "durations"}


def listing(names: Iterable[Hashable], most: int = 12) -> str:
    """Return at most ``most`` names, quoted and joined by commas; "none" if there are none."""
    shown = [repr(name) for name in itertools.islice(names, most + 1)]
    if not shown:
        return "none"
    if len(shown) > most:
        shown[most] = "..."
    return ", ".join(shown)


def title(array: Any) -> str:
    """Return what to call a DataArray at the start of a message."""
    return "The array" if array.name is None else f"Variable {array.name!r}"


def number_type(dtype: Any, what: str) -> np.dtype:
    """Return the NumPy type behind a NumPy or pandas type. Anything but real numbers is refused."""
    if dtype.kind in "biuf":
        return getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    preface = "Complex data not supported. " if dtype.kind == "c" else ""  # scikit-learn's words
    raise ValueError(
        f"{preface}{what} holds {_NOT_REAL.get(dtype.kind, 'text or other objects')} ({dtype}), "
        "and only real numbers can be used. Leave it out, or convert it."
    )


def as_floats(scores: Array) -> Array:
    """Return the user's scores as floats. Anything but real numbers is refused."""
    return scores.astype(float_type(number_type(scores.dtype, "The array of scores")), copy=False)


@dataclass(frozen=True)
class Places:
    """Names a row and a column of the matrix by their labels."""

    samples: Field | None
    """The sample dimensions and their sizes; None where rows have only numbers."""
    fields: tuple[Field, ...]
    indexes: Mapping[Hashable, pd.Index]
    map_dims: frozenset[Hashable] = frozenset()
    """The dimensions along which latitude and longitude run."""
    rows_by_chunk: bool = False
    """Whether the lengths of the chunks are unknown, so that rows are counted within each."""

    def __call__(self, row: int, column: int) -> str:
        """Return the place of one value of the matrix in words: its sample, then its feature."""
        if self.rows_by_chunk:
            chunk, row_in_chunk = divmod(row, ROWS_PER_UNKNOWN_CHUNK)
            sample = f"row {row_in_chunk} of chunk {chunk}"
        elif self.samples is None:
            sample = f"row {row}"
        else:
            sample = self._place(self.samples, row)
        return _joined(sample, self.feature(column))

    def feature(self, column: Any) -> str:
        """Return a column's labels and its variable's name, in words."""
        field, start = self._field_at(column)
        name = "" if field.name is None else f"variable {field.name!r}"
        return _joined(self._place(field, column - start), name)

    def _place(self, field: Field, flat: int) -> str:
        """Return the label along each of the field's dimensions at a flat position."""
        places = zip(field.dims, np.unravel_index(flat, field.shape or (1,)), strict=False)
        return ", ".join(self._label(dim, int(i)) for dim, i in places)

    def _label(self, dim: Hashable, i: int) -> str:
        word = {SAMPLE: "row", FEATURE: "column"}.get(str(dim))
        if dim not in self.indexes:
            return f"{word} {i}" if word else f"{dim} number {i}"
        label = self.indexes[dim][i]
        text = repr(label) if isinstance(label, str) else str(label)
        return f"{word} {text}" if word else f"{dim}={text}"

    def emptied(self, column: int, missing: np.ndarray) -> str | None:
        """Return advice if a gap is part of a wholly empty variable or slice, and otherwise None.

        ``missing`` marks all the gaps of the sample that has this one.
        """
        field, start = self._field_at(column)
        missing = missing[start : start + field.size].reshape(field.shape)
        if missing.all() and field.size > 1:
            return (
                f"That sample has no {field.name!r} at all. Select the samples that all the "
                "variables have, as dropna(dim, how='all') on each and an inner join do."
            )
        if len(field.shape) < 2:
            return None
        place = np.unravel_index(column - start, field.shape)
        # A lost row of a map is an ordinary gap. An empty version or level is not.
        for axis in np.argsort(field.shape):
            dim = field.dims[axis]
            if dim == "lag" and missing.take(place[axis], axis).all():
                return "A time has no data. Before the lags, use dropna('time', how='all')."
            if dim not in self.map_dims and missing.take(place[axis], axis).all():
                return (
                    f"That sample has nothing at {self._label(dim, place[axis])}: the gaps fill "
                    f"whole slices of {dim!r}. Select one with data.sel, or merge them with "
                    f"data.mean({dim!r}) if they hold different times, as in ERA5's expver."
                )
        return None

    def _field_at(self, column: int) -> tuple[Field, int]:
        """Return the field that holds a column, and the field's first column."""
        start = 0
        for field in self.fields:
            if column < start + field.size:
                break
            start += field.size
        return field, start


def _joined(*phrases: str) -> str:
    """Join the phrases that are not empty with commas."""
    return ", ".join(phrase for phrase in phrases if phrase)
