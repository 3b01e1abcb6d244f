"""A lazy table whose rows come batch by batch: Parquet or CSV files, or another library's query."""

import dataclasses
import functools
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd

from daskpca.engine.dask_internals import mapped_function
from daskpca.engine.fetching.lookahead import lookahead_for, served
from daskpca.engine.sources import BatchSource
from daskpca.engine.sources.batches import RemotePart
from daskpca.engine.sources.origins import Origin
from daskpca.errors import require
from daskpca.inputs.tables.columns import select_columns, table_float_type, values_of
from daskpca.inputs.tables.vectors import Widths
from daskpca.thresholds import thresholds

Part = Callable[[], Iterator[pd.DataFrame]]
"""A function that reads some of a table's rows, such as one file's, and yields them in batches."""


def batch_rows(values_per_row: float) -> int:
    """Return how many rows a batch should have, so that it is about as large as a strip."""
    return max(1, int(thresholds.strip_bytes / 4 / max(values_per_row, 16)))


@dataclass(frozen=True, eq=False)
class Batches:
    """A lazy table as a sequence of parts, each of which yields batches of rows."""

    parts: Sequence[Part]
    """Each part can be read by itself, and any number of times."""
    lengths: Sequence[float]
    """The number of rows in each part; NaN where that is unknown."""
    example: pd.DataFrame
    """A table of the same columns: empty, or the first rows if they tell its vectors' lengths."""
    likely_rows: int = 0
    origins: Sequence[Origin] = ()
    token: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex, init=False)

    @staticmethod
    def behind(frame: Any) -> "Batches | None":
        """Return the batches behind an unchanged Dask DataFrame from ``to_dask``; else None."""
        found = mapped_function(frame)
        return found if isinstance(found, Batches) else None

    def to_dask(self) -> Any:
        """Return a Dask DataFrame with a partition for each part."""
        from_map = require("dask.dataframe", "parquet").from_map
        with dask.config.set({"dataframe.convert-string": False}):  # vectors must stay vectors
            return from_map(
                self, range(len(self.parts)), meta=self.example[:0], enforce_metadata=False
            )

    def __call__(self, number: int) -> pd.DataFrame:
        """Read the part with this number as one DataFrame."""
        return pd.concat(list(self.parts[number]()) or [self.example[:0]])

    def __dask_tokenize__(self) -> str:
        return self.token

    def __iter__(self) -> Iterator[pd.DataFrame]:
        remote = (part for part in self.parts if isinstance(part, RemotePart))
        with lookahead_for(request for part in remote for request in part.requests()) as lookahead:
            for part in self.parts:
                yield from served(lookahead, part())

    def mapped(self, function: Callable[[pd.DataFrame], Any]) -> "Batches":
        """Return a lazy table of the function's result for each batch."""
        parts = [_mapped(function, part) for part in self.parts]
        return dataclasses.replace(self, parts=parts, example=function(self.example[:0]))

    def source(self, columns: pd.Index, widths: Widths) -> BatchSource:
        """Return a source that gives these columns as floats."""
        dtype = table_float_type(self.example[columns], widths)
        convert = functools.partial(_values, columns, widths, dtype)
        parts = [_mapped(convert, part) for part in self.parts]
        width = sum(widths.get(name, 1) for name in columns)
        return BatchSource(parts, self.lengths, width, dtype, self.likely_rows, self.origins)


def _mapped(function: Callable[[pd.DataFrame], Any], part: Part) -> Callable[[], Iterator[Any]]:
    """Return a part that yields the function's result for each batch of ``part``."""
    mapped = functools.partial(_each, function, part)
    return RemotePart(mapped, part.requests) if isinstance(part, RemotePart) else mapped


def _each(function: Callable[[pd.DataFrame], Any], part: Part) -> Iterator[Any]:
    return map(function, part())


def _values(columns: pd.Index, widths: Widths, dtype: np.dtype, batch: pd.DataFrame) -> np.ndarray:
    return values_of(select_columns(batch, columns), widths).astype(dtype, copy=False)
