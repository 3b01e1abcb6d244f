"""Scores of any kind as tables with a row for each sample: its labels, and then its scores."""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import write_tasks
from daskpca.inputs import kind_of
from daskpca.inputs.coords import COMPONENT, stand_in
from daskpca.inputs.layout import SAMPLE
from daskpca.inputs.result_labels import score_names
from daskpca.inputs.tables import arrow
from daskpca.inputs.tables.batches import Batches
from daskpca.store.tagged_json import is_cftime

ShardWriter = Callable[[int, Iterable[pd.DataFrame]], int]
"""A function that writes the shard of this number from tables, and returns its number of rows."""

_SHARD_BYTES = 32 * 2**20


class Rows(abc.ABC):
    """Scores as rows of tables, to be written in this process or shard by shard in tasks."""

    sizes: dict[str, int]
    """The sizes of the scores. A table's rows are counted as they are written."""

    @staticmethod
    def of(scores: Any, progress: bool | None) -> "Rows":
        """Return the rows of scores of any kind: an array, a DataArray or a table."""
        kind = kind_of(scores)
        tables = kind.to_tables(scores)
        if tables is None:
            return _ArrayRows(kind.to_xarray(scores, "scores")["scores"], progress)
        return _TableRows(scores, tables, progress)

    @property
    def k(self) -> int:
        return self.sizes[COMPONENT]

    @abc.abstractmethod
    def tables(self) -> Iterator[pd.DataFrame]:
        """Yield the rows in order, a batch at a time, for a writer in this process."""

    @abc.abstractmethod
    def write_shards(self, write: ShardWriter) -> list[int]:
        """Have a task write each shard where it is computed, and return the shards' lengths."""


class _ArrayRows(Rows):
    """The rows of scores that are an array, in C order over its sample dimensions."""

    def __init__(self, scores: xr.DataArray, progress: bool | None) -> None:
        self.sizes = {str(dim): size for dim, size in scores.sizes.items()}
        if scores.ndim == 1:
            scores = scores.expand_dims(SAMPLE)
        self._values = da.asarray(scores.data).rechunk(dict.fromkeys(range(1, scores.ndim), -1))
        first = scores.isel({COMPONENT: 0}, drop=True)
        # Only the samples' labels are wanted, so the values are a placeholder that takes no memory.
        placeholder = np.broadcast_to(np.int8(0), first.shape)
        self._samples = first.copy(deep=False, data=placeholder).compute()
        if first.ndim > 1:  # the rows would not tell their places along a dimension without labels
            unlabelled = [dim for dim in first.dims if dim not in first.coords]
            self._samples = self._samples.assign_coords({dim: first[dim] for dim in unlabelled})
        self._progress = progress

    def tables(self) -> Iterator[pd.DataFrame]:
        for _, region, values in write_tasks.computed_chunks([self._values], self._progress):
            yield _table(self._samples[region[0]], values)

    def write_shards(self, write: ShardWriter) -> list[int]:
        chunk_rows = self._values.chunksize[0]
        row_bytes = self._values.nbytes // len(self._values)
        rows = chunk_rows * max(1, _SHARD_BYTES // (chunk_rows * row_bytes))
        values = self._values.rechunk({0: rows}, method="tasks")
        writers = [
            functools.partial(_write_block, write, number, self._samples[region[0]])
            for number, region in enumerate(da.core.slices_from_chunks(values.chunks))
        ]
        return write_tasks.write_chunks(values, writers, self._progress)


class _TableRows(Rows):
    """The rows of scores that are a table, which is computed batch by batch."""

    def __init__(self, scores: Any, tables: Iterator[pd.DataFrame], progress: bool | None) -> None:
        self.sizes = {SAMPLE: 0, COMPONENT: len(scores.columns)}
        self._scores = scores
        self._tables = tables
        self._progress = progress

    def tables(self) -> Iterator[pd.DataFrame]:
        for table in self._tables:
            self.sizes[SAMPLE] += len(table)
            yield _with_label_columns(table)
        self._require_rows()

    def write_shards(self, write: ShardWriter) -> list[int]:
        batches = Batches.behind(self._scores)
        assert batches is not None
        write_batches = functools.partial(_write_batches, write)
        lengths = write_tasks.write_parts(batches.parts, write_batches, self._progress)
        self.sizes[SAMPLE] = sum(lengths)
        self._require_rows()
        return lengths

    def _require_rows(self) -> None:
        if not self.sizes[SAMPLE]:
            raise ValueError("The input has no rows. Check the files.")


def _write_block(write: ShardWriter, number: int, samples: xr.DataArray, values: np.ndarray) -> int:
    return write(number, [_table(samples, values)])


def _write_batches(write: ShardWriter, number: int, batches: Iterable[pd.DataFrame]) -> int:
    return write(number, map(_with_label_columns, batches))


def _with_label_columns(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the scores with their index as leading columns, unless it only counts the rows."""
    if arrow.counts_rows(scores.index):
        return scores.reset_index(drop=True)
    names = [stand_in(name) if name in scores.columns else name for name in scores.index.names]
    return scores.rename_axis(names).reset_index()


def _table(samples: xr.DataArray, values: np.ndarray) -> pd.DataFrame:
    """Return a block of scores as a table, after the labels of its samples."""
    names = score_names(values.shape[-1])
    scores = pd.DataFrame(values.reshape(-1, len(names)), columns=names)
    return pd.concat([_labels(samples, names), scores], axis=1)


def _labels(samples: xr.DataArray, taken: list[str]) -> pd.DataFrame:
    """Return a column for each coordinate of the samples, under a name that is not `taken`."""
    columns = {}
    for name in _label_names(samples):
        coord = samples[name]
        labels = coord.to_index() if coord.ndim == 1 else pd.Index(coord.to_numpy().ravel())
        if isinstance(labels, pd.MultiIndex):
            labels = labels.get_level_values(name)
        positions = xr.Variable(coord.dims, np.arange(coord.size).reshape(coord.shape))
        position_of_row = positions.set_dims(samples.sizes).to_numpy().ravel()
        column = stand_in(name) if name in taken else str(name)
        columns[column] = _storable_labels(labels)[position_of_row]
    return pd.DataFrame(columns, index=range(samples.size))


def _label_names(samples: xr.DataArray) -> list:
    """Return the coordinates that become columns: dimensions first, a MultiIndex as its levels."""
    names = []
    for name in dict.fromkeys([*samples.dims, *samples.coords]):
        is_stacked = name in samples.dims and isinstance(samples.indexes.get(name), pd.MultiIndex)
        if name in samples.coords and samples[name].dims and not is_stacked:
            names.append(name)
    return names


def _storable_labels(labels: pd.Index) -> Any:
    """Return the labels as an array, with cftime dates and labels of mixed types as text."""
    if labels.inferred_type.startswith("mixed") or (len(labels) and is_cftime(labels[0])):
        return pd.array(list(map(str, labels)))
    return labels.infer_objects().array
