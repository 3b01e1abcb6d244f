"""Lazy tables that are read batch by batch: what ``daskpca.open`` gives, Arrow's and Polars'."""

import abc
import functools
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Matrix, dask_frames, resources
from daskpca.inputs.kinds.base import Input, Scores, is_instance
from daskpca.inputs.kinds.dask_tables import DaskTableInput
from daskpca.inputs.kinds.kept_tables import KeptFrame
from daskpca.inputs.kinds.tables import TableInput, chosen_columns
from daskpca.inputs.layout import FEATURE, Layout
from daskpca.inputs.phrases import Places
from daskpca.inputs.tables import arrow, vectors
from daskpca.inputs.tables.batches import Batches, batch_rows
from daskpca.inputs.time import neighbours


@dataclass(frozen=True, eq=False)
class StreamInput(Input):
    """The base of the adapters for lazy tables whose rows come as ``Batches``."""

    batches: Batches
    maps_at_once = False

    @staticmethod
    @abc.abstractmethod
    def batches_of(data: Any, like: Layout | None = None) -> Batches:
        """Return the data as batches, which need have only the columns of the model ``like``."""

    @classmethod
    def of(cls, data: Any, like: Layout | None = None) -> Input:
        batches = cls.batches_of(data, like)
        example = chosen_columns(batches.example, like)
        widths = vectors.widths_of(example, like.widths if like else {})
        layout = Layout.of_table(example.columns, widths)
        matrix = Matrix.of([batches.source(example.columns, widths)], lazy=True)
        by_part = matrix.n is None and len(batches.parts) > 1
        places = Places(None, layout.fields, {FEATURE: layout.columns}, rows_by_chunk=by_part)  # type: ignore[dict-item]
        return cls(layout, matrix, places, batches)

    @classmethod
    def read_scores(cls, scores: pd.DataFrame, layout: Layout, k: int) -> Scores:
        return TableInput.read_scores(scores, layout, k)

    @classmethod
    def labelled(cls, data: Any) -> xr.DataArray:
        return cls.to_xarray(data, "values")["values"]

    @property
    def runs(self) -> np.ndarray | None:
        return neighbours.UNKNOWN if self.batches.example.index.dtype.kind == "M" else None

    def with_known_rows(self) -> Input:
        if arrow.counts_rows(self.batches.example.index):
            return super().with_known_rows()
        return _kept(self.batches, self.layout).with_labels(self.layout)

    @classmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        return _kept(cls.batches_of(result)).to_xarray(name)

    @classmethod
    def to_pandas(cls, scores: Any) -> pd.DataFrame:
        batches = cls.batches_of(scores)
        tables = list(batches) or [batches.example]
        return pd.concat(tables, ignore_index=arrow.counts_rows(batches.example.index))


def _kept(batches: Batches, like: Layout | None = None) -> KeptFrame:
    """Read the batches once, and return them as a kept table."""
    example = chosen_columns(batches.example, like)
    widths = vectors.widths_of(example, like.widths if like else {})
    return KeptFrame(batches.parts, example, widths)


class OpenedInput(StreamInput):
    """A Dask DataFrame from ``daskpca.open`` that has not been changed since."""

    @staticmethod
    def accepts(data: Any) -> bool:
        return DaskTableInput.accepts(data) and data.ndim == 2 and Batches.behind(data) is not None

    @staticmethod
    def batches_of(data: Any, like: Layout | None = None) -> Batches:
        return Batches.behind(data)  # type: ignore[return-value]

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: Any) -> Any:
        return cls.batches_of(data).mapped(function).to_dask()

    @classmethod
    def held(cls, data: Any) -> Any:
        if not KeptFrame.has_room(cls.of(data).matrix):
            return data
        kept = _kept(cls.batches_of(data))
        return kept if kept.table.is_whole else data

    @classmethod
    def to_tables(cls, scores: Any) -> Iterator[pd.DataFrame]:
        return dask_frames.in_order(scores, cls.batches_of(scores))


class ArrowDatasetInput(StreamInput):
    """A ``pyarrow.dataset.Dataset``, which is scanned batch by batch."""

    @staticmethod
    def accepts(data: Any) -> bool:
        return is_instance(data, "pyarrow.dataset", "Dataset")

    @staticmethod
    def batches_of(data: Any, like: Layout | None = None) -> Batches:
        example = chosen_columns(arrow.to_pandas(data.head(1)), like)
        width = len(vectors.feature_names(example.columns, vectors.widths_of(example, {})))
        unused = arrow.to_pandas(arrow.empty_table(data.schema)).columns.difference(example.columns)
        names = [name for name in data.schema.names if name not in unused]  # with any index
        scan = functools.partial(_scan, data, names, batch_rows(width))
        return Batches([scan], [data.count_rows()], example)

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: Any) -> Any:
        """Apply the function now, and return a dataset over a memory-mapped temporary file.

        An Arrow dataset cannot be lazy.
        """
        library = arrow.library()
        batches = cls.batches_of(data).mapped(function)
        schema = arrow.from_pandas(pd.DataFrame(batches.example), as_index=True).schema
        resources.scratch_folder().mkdir(parents=True, exist_ok=True)
        # Windows neither opens a temporary file twice, nor deletes a file that is mapped.
        with tempfile.TemporaryDirectory(
            prefix="daskpca-", dir=resources.scratch_folder(), ignore_cleanup_errors=True
        ) as folder:
            path = f"{folder}/result.arrow"
            with library.ipc.new_file(path, schema) as writer:
                for batch in batches:
                    result = arrow.from_pandas(pd.DataFrame(batch), as_index=True)
                    writer.write_table(result.cast(schema))
            table = library.ipc.open_file(library.memory_map(path)).read_all()
        return library.dataset.dataset(table)


def _scan(dataset: Any, names: list[str], rows: int) -> Iterator[pd.DataFrame]:
    """Yield the named columns in batches of ``rows``, with little read ahead to spare memory."""
    options = {"batch_size": rows, "batch_readahead": 2, "fragment_readahead": 1}
    if getattr(getattr(dataset, "format", None), "default_extname", None) == "parquet":
        streamed = arrow.library().dataset.ParquetFragmentScanOptions
        options["fragment_scan_options"] = streamed(
            use_buffered_stream=True, buffer_size=2**20, pre_buffer=False
        )
    return arrow.numbered(map(arrow.to_pandas, dataset.to_batches(columns=names, **options)))


class LazyPolarsInput(StreamInput):
    """A Polars ``LazyFrame``, which is collected batch by batch."""

    @staticmethod
    def accepts(data: Any) -> bool:
        return is_instance(data, "polars", "LazyFrame")

    @staticmethod
    def batches_of(data: Any, like: Layout | None = None) -> Batches:
        example = chosen_columns(arrow.to_pandas(data.clear().collect().to_arrow()), like)
        data = data.select(sys.modules["polars"].selectors.by_name(list(example.columns)))
        if 0 in vectors.widths_of(example, {}).values():
            example = arrow.to_pandas(data.head(1).collect().to_arrow())
        width = len(vectors.feature_names(example.columns, vectors.widths_of(example, {})))
        return Batches([functools.partial(_collect, data, batch_rows(width))], [math.nan], example)

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: Any) -> Any:
        def apply(batch: Any) -> Any:
            result = pd.DataFrame(function(arrow.to_pandas(batch.to_arrow())))
            return sys.modules["polars"].from_arrow(arrow.from_pandas(result))

        # The function needs every column, and makes other ones, so nothing may be moved past it.
        return data.map_batches(
            apply,
            schema=apply(data.clear().collect()).schema,
            streamable=True,
            predicate_pushdown=False,
            projection_pushdown=False,
        )


def _collect(query: Any, rows: int) -> Iterator[pd.DataFrame]:
    batches = query.collect_batches(chunk_size=rows, engine="streaming")
    return arrow.numbered(arrow.to_pandas(batch.to_arrow()) for batch in batches)
