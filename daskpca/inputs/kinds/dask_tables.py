"""Dask DataFrames. A fit reads their values as one array; all else goes partition by partition."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Matrix, frames
from daskpca.engine.sources import DaskSource
from daskpca.inputs import neighbours
from daskpca.inputs.columns import find_columns, table_float_type
from daskpca.inputs.export import labelled_matrix
from daskpca.inputs.kinds.base import Input, Scores
from daskpca.inputs.kinds.tables import TableInput, chosen_columns
from daskpca.inputs.layout import FEATURE, Layout
from daskpca.inputs.wording import Places


@dataclass(frozen=True, eq=False)
class DaskTableInput(Input):
    frame: Any

    @staticmethod
    def accepts(data: Any) -> bool:
        """Asked without importing dask.dataframe, which needs pyarrow."""
        return hasattr(type(data), "map_partitions")

    @classmethod
    def of(cls, data: Any, columns: pd.Index | None = None) -> Input:
        return cls._moved(data, columns, lambda values: values)

    @classmethod
    def _moved(cls, data: Any, columns: pd.Index | None, move: Callable) -> Input:
        frame = chosen_columns(data, columns)
        dtype, layout = table_float_type(frame), Layout.of_table(frame.columns)
        values = move(_with_fixed_columns(frame).astype(dtype).to_dask_array().astype(dtype))
        places = Places(None, layout.fields, {FEATURE: frame.columns}, rows_by_chunk=True)
        return cls(layout, Matrix.of([DaskSource(values)], lazy=True), places, frame)

    @classmethod
    def read_scores(cls, scores: pd.DataFrame, layout: Layout, k: int) -> Scores:
        return TableInput.read_scores(scores, layout, k)

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: Any) -> Any:
        """This keeps the index and the divisions."""
        return frames.map_partitions(_with_fixed_columns(chosen_columns(data, None)), function)

    @classmethod
    def held(cls, data: Any) -> Any:
        frame = chosen_columns(data, None)
        dtype = table_float_type(frame)
        return frames.held(
            _with_fixed_columns(frame), lambda part: part.astype(dtype).to_numpy(dtype)
        )

    @classmethod
    def labelled(cls, data: Any) -> xr.DataArray:
        frame = _with_fixed_columns(cls.of(data).frame)  # type: ignore[attr-defined]
        return cls.to_xarray(frame.astype(table_float_type(frame)), "values")["values"]

    @property
    def runs(self) -> np.ndarray | None:
        """The order of its dates is not known without reading them."""
        return neighbours.UNKNOWN if self.frame.index.dtype.kind == "M" else None

    @classmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        values, (first, *others) = frames.values_and_indexes(chosen_columns(result, None))
        only_count_rows = all(
            isinstance(index, pd.RangeIndex)
            and index.name is None
            and index.equals(pd.RangeIndex(len(index)))
            for index in (first, *others)
        )
        return labelled_matrix(
            values, name, None if only_count_rows else first.append(others), result.columns
        )

    @classmethod
    def to_pandas(cls, scores: Any) -> pd.DataFrame:
        return scores.compute()


class MovedFrame(NamedTuple):
    """A Dask DataFrame whose values go elsewhere, such as to a GPU, on their way into a fit."""

    frame: Any
    move: Callable[[da.Array], da.Array]


class MovedTableInput(DaskTableInput):
    @staticmethod
    def accepts(data: Any) -> bool:
        return isinstance(data, MovedFrame)

    @classmethod
    def of(cls, data: MovedFrame, columns: pd.Index | None = None) -> Input:
        return cls._moved(data.frame, columns, data.move)

    @classmethod
    def held(cls, data: MovedFrame) -> MovedFrame:
        return data._replace(frame=super().held(data.frame))

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: MovedFrame) -> Any:
        return super().map(function, data.frame)


def _with_fixed_columns(frame: Any) -> Any:
    """Each partition in the frame's order of columns: those of ``read_csv`` keep their file's."""
    return frame.map_partitions(_in_order, list(frame.columns), meta=frame, enforce_metadata=False)


def _in_order(partition: pd.DataFrame, names: list) -> pd.DataFrame:
    columns = pd.Index(names)
    if partition.columns.equals(columns):
        return partition
    return partition.iloc[:, find_columns(partition.columns, columns, "A partition of the data")]
