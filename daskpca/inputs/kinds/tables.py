"""Tables in memory: pandas DataFrames, and those of Arrow and Polars."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Matrix
from daskpca.engine.sources import MemorySource
from daskpca.inputs import neighbours
from daskpca.inputs.columns import select_columns, values_of
from daskpca.inputs.export import labelled_matrix, score_names
from daskpca.inputs.kinds.base import (
    Input,
    Scores,
    all_components,
    named_components,
    require_matrix,
)
from daskpca.inputs.layout import FEATURE, SAMPLE, Field, Layout
from daskpca.inputs.wording import Places
from daskpca.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class TableInput(Input):
    table: pd.DataFrame

    @staticmethod
    def accepts(data: Any) -> bool:
        return isinstance(data, pd.DataFrame | pd.Series)

    @classmethod
    def of(cls, data: Any, columns: pd.Index | None = None) -> Input:
        table = chosen_columns(data, columns)
        layout, rows = Layout.of_table(table.columns), Field(None, (SAMPLE,), (len(table),))
        places = Places(rows, layout.fields, {FEATURE: table.columns, SAMPLE: table.index})
        return cls(layout, Matrix.of([MemorySource(values_of(table))]), places, table)

    @classmethod
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores:
        if isinstance(scores, pd.Series):  # one sample's
            row = cls.read_scores(scores.to_frame().T, layout, k)
            return row._replace(wrap=lambda parts: row.wrap(parts).iloc[0].rename(scores.name))
        named = any(str(name).startswith("pca") for name in scores.columns)
        which = (
            named_components(scores.columns, score_names(k))
            if named
            else all_components(scores.shape[1], k)
        )

        def wrap(parts: Sequence[Array]) -> pd.DataFrame:
            return pd.DataFrame(parts[0], scores.index.copy(), layout.columns, copy=False)

        return Scores(values_of(scores), which, [(layout.size,)], wrap, lambda: _labels(scores))

    @classmethod
    def labelled(cls, data: Any) -> xr.DataArray:
        table = cls.of(data).table  # type: ignore[attr-defined]
        return labelled_matrix(values_of(table), "values", table.index, table.columns)["values"]

    @property
    def samples(self) -> xr.DataArray:
        return _labels(self.table)

    @property
    def columns(self) -> pd.Index:
        return self.table.columns

    @property
    def runs(self) -> np.ndarray | None:
        return neighbours.table_runs(self.table.index, self.matrix.p)

    def scores(self, values: np.ndarray, attrs: dict) -> pd.DataFrame:
        return pd.DataFrame(
            values, self.table.index.copy(), score_names(values.shape[1]), copy=False
        )

    def per_sample(self, values: np.ndarray, name: str, attrs: dict) -> pd.Series:
        return pd.Series(values, self.table.index.copy(), name=name, copy=False)

    def like(self, parts: Sequence[np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame(parts[0], self.table.index.copy(), self.columns.copy(), copy=False)

    @classmethod
    def to_xarray(cls, result: pd.DataFrame, name: str) -> xr.Dataset:
        return labelled_matrix(
            result.to_numpy(copy=True), name, result.index, getattr(result, "columns", None)
        )

    @classmethod
    def to_pandas(cls, scores: pd.DataFrame) -> pd.DataFrame:
        return scores


class ArrowInput(TableInput):
    """It goes through pandas, as NumPy would lose its column names."""

    @staticmethod
    def accepts(data: Any) -> bool:
        return hasattr(type(data), "__arrow_c_stream__") and hasattr(type(data), "to_pandas")

    @classmethod
    def of(cls, data: Any, columns: pd.Index | None = None) -> Input:
        return super().of(data.to_pandas(), columns)

    @classmethod
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores:
        return TableInput.read_scores(scores.to_pandas(), layout, k)


def _labels(table: pd.DataFrame) -> xr.DataArray:
    """Each level of the index as a coordinate. One that only numbers the rows is no time."""
    index = table.index
    levels = map(index.get_level_values, range(index.nlevels))
    coords = {level.name or SAMPLE: (SAMPLE, level.to_numpy()) for level in levels}
    if isinstance(index, pd.RangeIndex) and index.name is None:
        coords = {}
    labels = xr.DataArray(np.zeros(len(index)), coords, [SAMPLE])
    return labels.swap_dims({SAMPLE: index.name}) if index.name in coords else labels


def chosen_columns(table: Any, columns: pd.Index | None) -> Any:
    """Of a pandas or Dask table."""
    if table.ndim != 2:
        require_matrix(("n",))
    table = select_columns(table, columns)
    if table.columns.empty:
        raise ValueError("The table has no columns. Check the selection.")
    return table
