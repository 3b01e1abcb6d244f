"""A lazy table that has been read once and kept, with the labels of its rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Machine, Matrix
from daskpca.engine.keeping.tables import KeptTable, Part
from daskpca.engine.sources import DaskSource
from daskpca.engine.sources.kept import KeptSource
from daskpca.errors import require
from daskpca.inputs.kinds.base import Input, Scores
from daskpca.inputs.kinds.tables import TableInput
from daskpca.inputs.layout import FEATURE, Layout
from daskpca.inputs.phrases import Places
from daskpca.inputs.result_labels import labelled_matrix
from daskpca.inputs.tables.arrow import counts_rows
from daskpca.inputs.tables.columns import table_float_type, table_like, values_of
from daskpca.inputs.tables.vectors import Widths, feature_names
from daskpca.inputs.time import neighbours


class KeptFrame:
    """A lazy table that has been read and kept. Its columns are those of the ``example``."""

    def __init__(
        self, parts: Sequence[Part], example: pd.DataFrame, widths: Widths, divisions: Any = None
    ) -> None:
        """Read the parts of the table, and keep their values and labels."""
        self.example = example[:0]
        self.widths = widths
        self._divisions = divisions
        self.names = feature_names(example.columns, widths)
        self._no_values = np.empty((0, len(self.names)), table_float_type(example, widths))
        convert = functools.partial(_values, example.columns, widths, self._no_values.dtype)
        self.table = KeptTable(parts, convert, self._no_values)

    @staticmethod
    def has_room(matrix: Matrix) -> bool:
        """Return whether a table of this matrix is likely to be kept whole."""
        return matrix.nbytes <= sum(Machine.detect().modest_room())

    def matrix(self) -> Matrix:
        source = KeptSource if self.table.is_whole else DaskSource
        return Matrix.of([source(self.table.values())], lazy=True)

    def indexes(self) -> list[pd.Index]:
        """Return the labels of each batch of rows."""
        return self.table.labels() or [self.example.index]

    def with_labels(self, layout: Layout) -> Input:
        """Return the kept table as an input whose rows have their labels."""
        first, *others = self.indexes()
        return TableInput.labelling(layout, self.matrix(), pd.DataFrame(index=first.append(others)))

    def to_xarray(self, name: str) -> xr.Dataset:
        indexes = self.indexes()
        index = None if _only_count_rows(indexes) else indexes[0].append(indexes[1:])
        return labelled_matrix(self.table.values(), name, index, self.names)

    def mapped(self, function: Callable[[pd.DataFrame], Any]) -> Any:
        """Return a Dask DataFrame of the function's result for each batch."""
        of_batch = functools.partial(_of_batch, function, self.example, self.widths)
        meta = of_batch(self.example.index, self._no_values)
        parts = self.table.mapped(of_batch)
        frames = require("dask.dataframe", "parquet")
        return frames.from_delayed(parts, meta, self._divisions, verify_meta=False)


def _values(columns: pd.Index, widths: Widths, dtype: np.dtype, batch: pd.DataFrame) -> np.ndarray:
    own = batch if batch.columns.equals(columns) else batch[columns]
    return values_of(own, widths).astype(dtype, copy=False)


def _of_batch(
    function: Callable, example: pd.DataFrame, widths: Widths, index: pd.Index, values: np.ndarray
) -> Any:
    """Rebuild a batch as a table from its kept values, and apply the function to it."""
    return function(table_like(example, values, widths, index))


def _only_count_rows(indexes: list[pd.Index]) -> bool:
    """Return whether the labels only number the rows, from 0 in each file or partition."""
    if not all(counts_rows(index) and index.step == 1 for index in indexes):
        return False
    stops = [0, *(index.stop for index in indexes)]
    return all(index.start in (0, stop) for index, stop in zip(indexes, stops, strict=False))


@dataclass(frozen=True, eq=False)
class KeptFrameInput(Input):
    """The adapter for a ``KeptFrame``, which only a fit that also gives scores makes."""

    frame: KeptFrame

    maps_at_once = False

    @staticmethod
    def accepts(data: Any) -> bool:
        return isinstance(data, KeptFrame)

    @classmethod
    def of(cls, data: KeptFrame, like: Layout | None = None) -> Input:
        layout = Layout.of_table(data.example.columns, data.widths)
        return cls(layout, data.matrix(), Places(None, layout.fields, {FEATURE: data.names}), data)

    @classmethod
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores:
        return TableInput.read_scores(scores, layout, k)

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: KeptFrame) -> Any:
        return data.mapped(function)

    def with_known_rows(self) -> Input:
        return self.frame.with_labels(self.layout)

    @property
    def runs(self) -> np.ndarray | None:
        return neighbours.UNKNOWN if self.frame.example.index.dtype.kind == "M" else None

    @classmethod
    def to_xarray(cls, result: KeptFrame, name: str) -> xr.Dataset:
        return result.to_xarray(name)
