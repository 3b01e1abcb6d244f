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
    shown = [repr(name) for name in itertools.islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "") or "none"


def title(array: Any) -> str:
    return "The array" if array.name is None else f"Variable {array.name!r}"


def number_type(dtype: Any, what: str) -> np.dtype:
    """The NumPy type behind a NumPy or pandas one. Anything but real numbers is refused."""
    if dtype.kind in "biuf":
        return getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    preface = "Complex data not supported. " if dtype.kind == "c" else ""  # scikit-learn's words
    raise ValueError(
        f"{preface}{what} holds {_NOT_REAL.get(dtype.kind, 'text or other objects')} ({dtype}), "
        "and only real numbers can be used. Leave it out, or convert it."
    )


def as_floats(scores: Array) -> Array:
    return scores.astype(float_type(number_type(scores.dtype, "The array of scores")), copy=False)


@dataclass(frozen=True)
class Places:
    """Names a row and a column of the matrix by their labels."""

    samples: Field | None
    """None where rows have only numbers."""
    fields: tuple[Field, ...]
    indexes: Mapping[Hashable, pd.Index]
    map_dims: frozenset[Hashable] = frozenset()
    rows_by_chunk: bool = False
    """Whether the lengths of the chunks are unknown, so that rows are counted within each."""

    def __call__(self, row: int, column: int) -> str:
        sample = f"row {row}" if self.samples is None else self._place(self.samples, row)
        if self.rows_by_chunk:
            sample = "row {1} of chunk {0}".format(*divmod(row, ROWS_PER_UNKNOWN_CHUNK))
        return ", ".join(filter(None, [sample, self.feature(column)]))

    def feature(self, column: Any) -> str:
        field, start = self._field_at(column)
        name = "" if field.name is None else f"variable {field.name!r}"
        return ", ".join(filter(None, [self._place(field, column - start), name]))

    def _place(self, field: Field, flat: int) -> str:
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
        """Advice on a gap that is part of an empty variable or slice, given the sample's gaps."""
        field, start = self._field_at(column)
        missing = missing[start : start + field.size].reshape(field.shape)
        if missing.all() and field.size > 1:
            return (
                f"That sample has no {field.name!r} at all. Select the samples that all the "
                "variables have, as dropna(dim, how='all') on each and an inner join do."
            )
        place = np.unravel_index(column - start, field.shape or (1,))
        # A lost row of a map is an ordinary gap. An empty version or level is not.
        for axis in np.argsort(field.shape) if len(field.shape) > 1 else ():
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
        """The field that holds a column, and its first column."""
        start = 0
        for field in self.fields:
            if column < start + field.size:
                break
            start += field.size
        return field, start
