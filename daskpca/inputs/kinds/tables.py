"""Tables in memory: pandas DataFrames, and the labelled rows that other kinds build on."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Matrix
from daskpca.engine.sources import MemorySource
from daskpca.inputs.kinds.base import (
    Input,
    Scores,
    all_components,
    named_components,
    require_matrix,
)
from daskpca.inputs.layout import FEATURE, SAMPLE, Field, Layout
from daskpca.inputs.phrases import Places
from daskpca.inputs.result_labels import labelled_matrix, score_names
from daskpca.inputs.tables import vectors
from daskpca.inputs.tables.columns import select_columns, table_like, values_of
from daskpca.inputs.time import neighbours
from daskpca.inputs.time.axis import SampleAxis, counts_time
from daskpca.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class TableInput(Input):
    """A pandas DataFrame, or a Series of vectors."""

    table: pd.DataFrame

    @staticmethod
    def accepts(data: Any) -> bool:
        return isinstance(data, pd.DataFrame | pd.Series)

    @classmethod
    def of(cls, data: Any, like: Layout | None = None) -> Input:
        table = chosen_columns(data, like)
        widths = vectors.widths_of(table, like.widths if like else {})
        matrix = Matrix.of([MemorySource(values_of(table, widths))])
        return cls.labelling(Layout.of_table(table.columns, widths), matrix, table)

    @classmethod
    def labelling(cls, layout: Layout, matrix: Matrix, table: pd.DataFrame, *more: Any) -> Input:
        """Return the input for a matrix whose rows have the index of ``table``."""
        rows = Field(None, (SAMPLE,), (len(table),))
        indexes = {FEATURE: layout.columns, SAMPLE: table.index}
        return cls(layout, matrix, Places(rows, layout.fields, indexes), table, *more)  # type: ignore[arg-type]

    @classmethod
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores:
        if isinstance(scores, pd.Series):  # one sample's
            row = cls.read_scores(scores.to_frame().T, layout, k)
            return row._replace(wrap=lambda parts: row.wrap(parts).iloc[0].rename(scores.name))
        widths = vectors.widths_of(scores, {})
        if any(str(name).startswith("pca") for name in scores.columns):
            components = named_components(scores.columns, score_names(k))
        else:
            components = all_components(sum(widths.get(name, 1) for name in scores.columns), k)

        def wrap(parts: Sequence[Array]) -> pd.DataFrame:
            if not layout.widths:
                return pd.DataFrame(parts[0], scores.index.copy(), layout.columns, copy=False)
            like = pd.DataFrame(columns=layout.table_columns, dtype=float)
            return table_like(like, parts[0], layout.widths, scores.index)

        samples = functools.partial(SampleAxis.of_table, scores.index)
        return Scores(values_of(scores, widths), components, [(layout.size,)], wrap, samples)

    @classmethod
    def labelled(cls, data: Any) -> xr.DataArray:
        own = cls.of(data)
        values = own.matrix.arrays[0] if own.matrix.lazy else own.matrix.sources[0][:, :]
        return labelled_matrix(values, "values", own.index, own.columns)["values"]

    @property
    def index(self) -> pd.Index:
        return self.table.index

    @functools.cached_property
    def samples(self) -> SampleAxis:
        return SampleAxis.of_table(self.table.index)

    @property
    def runs(self) -> np.ndarray | None:
        return neighbours.runs_of(self.samples, self.matrix.p) if counts_time(self.index) else None

    def scores(self, values: np.ndarray, attrs: dict) -> pd.DataFrame:
        return pd.DataFrame(
            values, self.table.index.copy(), score_names(values.shape[1]), copy=False
        )

    def per_sample(self, values: np.ndarray, name: str, attrs: dict) -> pd.Series:
        return pd.Series(values, self.table.index.copy(), name=name, copy=False)

    def like(self, parts: Sequence[np.ndarray]) -> pd.DataFrame:
        return table_like(self.table, parts[0], self.layout.widths)

    @classmethod
    def to_xarray(cls, result: pd.DataFrame, name: str) -> xr.Dataset:
        if result.ndim != 2:
            raise ValueError("Scores are a matrix of samples by components, not 1-D.")
        widths = vectors.widths_of(result, {})
        columns = vectors.feature_names(result.columns, widths)
        return labelled_matrix(values_of(result, widths).copy(), name, result.index, columns)

    @classmethod
    def to_pandas(cls, scores: pd.DataFrame) -> pd.DataFrame:
        return scores


def chosen_columns(table: Any, like: Layout | None) -> Any:
    """Return a pandas or Dask table with only the columns of the model ``like``, if given.

    A Series of vectors becomes a table of one column.
    """
    if table.ndim != 2:
        if not vectors.may_hold_vectors(table.dtype):
            require_matrix(("n",))
        table = table.to_frame()
    if like is not None:
        table = select_columns(table, like.table_columns, like.may_lack is not None)
    if table.columns.empty:
        raise ValueError("The table has no columns. Check the selection.")
    return table
