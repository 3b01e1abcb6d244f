"""Dask DataFrames. A fit reads their values as one array; all else goes partition by partition."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Matrix, dask_frames
from daskpca.engine.sources import DaskSource
from daskpca.inputs.kinds.base import Input, Scores
from daskpca.inputs.kinds.kept_tables import KeptFrame
from daskpca.inputs.kinds.tables import TableInput, chosen_columns
from daskpca.inputs.layout import FEATURE, Layout
from daskpca.inputs.phrases import Places
from daskpca.inputs.tables import vectors
from daskpca.inputs.tables.columns import find_columns, table_float_type, values_of
from daskpca.inputs.tables.vectors import Widths
from daskpca.inputs.time import neighbours


@dataclass(frozen=True, eq=False)
class DaskTableInput(Input):
    """A Dask DataFrame, or a Dask Series of vectors."""

    frame: Any
    """The table with a column of floats for each feature."""
    maps_at_once = False

    @staticmethod
    def accepts(data: Any) -> bool:
        """Recognise the data without importing dask.dataframe, which needs pyarrow."""
        return hasattr(type(data), "map_partitions")

    @classmethod
    def of(cls, data: Any, like: Layout | None = None) -> Input:
        return cls._moved(data, like, lambda values: values)

    @classmethod
    def _moved(cls, data: Any, like: Layout | None, move: Callable) -> Input:
        """Return the input, with ``move`` applied to the Dask array of its values."""
        chosen = chosen_columns(data, like)
        frame, widths = _flat(chosen, like.widths if like else {})
        layout = Layout.of_table(chosen.columns, widths)
        values = move(frame.to_dask_array().astype(frame.dtypes.iloc[0]))
        places = Places(None, layout.fields, {FEATURE: frame.columns}, rows_by_chunk=True)
        return cls(layout, Matrix.of([DaskSource(values)], lazy=True), places, frame)

    @classmethod
    def read_scores(cls, scores: pd.DataFrame, layout: Layout, k: int) -> Scores:
        return TableInput.read_scores(scores, layout, k)

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: Any) -> Any:
        """Apply the function to each partition, and keep the index and the divisions."""
        return dask_frames.map_partitions(_with_fixed_columns(chosen_columns(data, None)), function)

    @classmethod
    def held(cls, data: Any) -> Any:
        if not KeptFrame.has_room(cls.of(data).matrix):
            return data
        kept = _kept(chosen_columns(data, None))
        return kept if kept.table.is_whole else data

    @classmethod
    def labelled(cls, data: Any) -> xr.DataArray:
        return cls.to_xarray(cls.of(data).frame, "values")["values"]  # type: ignore[attr-defined]

    def with_known_rows(self) -> Input:
        return _kept(self.frame).with_labels(self.layout)

    @property
    def runs(self) -> np.ndarray | None:
        """``UNKNOWN`` for an index of dates, whose order only a read would tell; else None."""
        return neighbours.UNKNOWN if self.frame.index.dtype.kind == "M" else None

    @classmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        return _kept(chosen_columns(result, None)).to_xarray(name)

    @classmethod
    def to_pandas(cls, scores: Any) -> pd.DataFrame:
        return scores.compute()


class MovedFrame(NamedTuple):
    """A Dask DataFrame whose values go elsewhere, such as to a GPU, on their way into a fit."""

    frame: Any
    move: Callable[[da.Array], da.Array]


class MovedTableInput(DaskTableInput):
    """A ``MovedFrame``. Its values are moved for a fit, and its results are a Dask table's."""

    @staticmethod
    def accepts(data: Any) -> bool:
        return isinstance(data, MovedFrame)

    @classmethod
    def of(cls, data: MovedFrame, like: Layout | None = None) -> Input:
        return cls._moved(data.frame, like, data.move)

    @classmethod
    def held(cls, data: MovedFrame) -> MovedFrame:
        return data  # a kept table would not be moved

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: MovedFrame) -> Any:
        return super().map(function, data.frame)


def _flat(frame: Any, known: Widths) -> tuple[Any, Widths]:
    """Return the table as floats with a column for each feature, and its vectors' lengths."""
    frame = _with_fixed_columns(frame)
    example = _example(frame)
    widths = vectors.widths_of(example, known)
    dtype = table_float_type(example, widths)
    if not _may_hold_vectors(frame):
        return frame.astype(dtype), widths
    names = vectors.feature_names(frame.columns, widths)
    meta = _flattened(example[:0], widths, names, dtype)
    flat = frame.map_partitions(
        _flattened, widths, list(names), dtype, meta=meta, enforce_metadata=False
    )
    return flat, widths


def _may_hold_vectors(frame: Any) -> bool:
    return any(map(vectors.may_hold_vectors, frame.dtypes))


def _example(frame: Any) -> pd.DataFrame:
    """Return an empty table of these columns, or the first rows if it may hold vectors."""
    _refuse_text(frame)
    if _may_hold_vectors(frame):
        return dask_frames.first_rows(frame)
    return dask_frames.no_rows(frame)


def _kept(frame: Any) -> KeptFrame:
    """Read the table once, and return it as a kept table."""
    frame = _with_fixed_columns(frame)
    example = _example(frame)
    parts = frame.to_delayed()  # fixes the partitions, which the optimiser may otherwise regroup
    is_divided = frame.known_divisions and len(parts) == frame.npartitions
    divisions = frame.divisions if is_divided else None
    return KeptFrame(parts, example, vectors.widths_of(example, {}), divisions)


def _flattened(
    partition: pd.DataFrame, widths: Widths, names: Any, dtype: np.dtype
) -> pd.DataFrame:
    return pd.DataFrame(values_of(partition, widths), partition.index, names, dtype, copy=False)


def _refuse_text(frame: Any) -> None:
    if text := [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.StringDtype)]:
        raise ValueError(
            f"Column {text[0]!r} holds text or other objects, and only real numbers can be used. "
            "Leave it out. If it holds vectors or decimals, Dask has turned those into text: read "
            "the files with daskpca.open, or turn off the option dataframe.convert-string."
        )


def _with_fixed_columns(frame: Any) -> Any:
    """Return the table with the columns of every partition in the table's own order.

    The partitions of ``read_csv`` keep the order of their files.
    """
    return frame.map_partitions(_in_order, list(frame.columns), meta=frame, enforce_metadata=False)


def _in_order(partition: pd.DataFrame, names: list) -> pd.DataFrame:
    columns = pd.Index(names)
    if partition.columns.equals(columns):
        return partition
    return partition.iloc[:, find_columns(partition.columns, columns, "A partition of the data")]
