"""Tables of Arrow and of Polars in memory. They go through pandas, and come back as they were."""

import sys
from collections.abc import Callable
from typing import Any

import pandas as pd
import xarray as xr

from daskpca.inputs.kinds.base import Input, is_instance
from daskpca.inputs.kinds.tables import TableInput
from daskpca.inputs.layout import Layout
from daskpca.inputs.tables import arrow


class ArrowInput(TableInput):
    """An Arrow table or record batch, or one Arrow array of vectors."""

    maps_at_once = False

    @staticmethod
    def accepts(data: Any) -> bool:
        return is_instance(data, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray")

    @classmethod
    def of(cls, data: Any, like: Layout | None = None) -> Input:
        return TableInput.of(cls.to_pandas(data), like)

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: Any) -> Any:
        result = function(cls.to_pandas(data))
        table = arrow.from_pandas(pd.DataFrame(result), as_index=True)
        return table if result.ndim == 2 else table[-1]

    @classmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        return TableInput.to_xarray(cls.to_pandas(result), name)

    @classmethod
    def to_pandas(cls, scores: Any) -> Any:
        if hasattr(scores, "schema"):
            return arrow.to_pandas(scores)
        return arrow.to_pandas(arrow.library().table({"vector": scores}))["vector"]


class PolarsInput(ArrowInput):
    """A Polars DataFrame, or a Series of vectors."""

    @staticmethod
    def accepts(data: Any) -> bool:
        return is_instance(data, "polars", "DataFrame", "Series")

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: Any) -> Any:
        result = function(cls.to_pandas(data))
        frame = sys.modules["polars"].from_arrow(arrow.from_pandas(pd.DataFrame(result)))
        return frame if result.ndim == 2 else frame.to_series()

    @classmethod
    def to_pandas(cls, scores: Any) -> Any:
        arrow.library()  # Polars needs pyarrow here, and this says how to install it
        if hasattr(scores, "schema"):
            return arrow.to_pandas(scores.to_arrow())
        return arrow.to_pandas(scores.to_frame().to_arrow())[scores.name]
