"""Puts names, types and places into the user's words, for errors."""

import itertools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskpca.blocks.matrix import describe_row
from daskpca.labels.layout import FEATURE, SAMPLE, Field

_NOT_REAL = {"c": "complex numbers", "M": "dates", "m": "durations"}


def listing(names: Iterable[Hashable], most: int = 12) -> str:
    shown = [repr(name) for name in itertools.islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "") or "none"


def number_type(dtype: Any, what: str) -> np.dtype:
    """The NumPy type behind a NumPy or pandas one. Anything but real numbers is refused."""
    if dtype.kind in "biuf":
        return getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    preface = "Complex data not supported. " if dtype.kind == "c" else ""  # scikit-learn's words
    raise ValueError(
        f"{preface}{what} holds {_NOT_REAL.get(dtype.kind, 'text or other objects')} ({dtype}), "
        "and only real numbers can be used. Leave it out, or convert it."
    )


@dataclass(frozen=True)
class Places:
    """Names a row and a column of the matrix by their labels."""

    samples: Field | None
    """None where rows have only numbers."""
    fields: tuple[Field, ...]
    indexes: Mapping[Hashable, pd.Index]

    def __call__(self, row: int, column: int) -> str:
        sample = describe_row(row) if self.samples is None else self._place(self.samples, row)
        for field in self.fields:
            if column < field.size:
                break
            column -= field.size
        name = "" if field.name is None else f"variable {field.name!r}"
        return ", ".join(filter(None, [sample, self._place(field, column), name]))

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
