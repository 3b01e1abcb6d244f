"""Chunked arrays of any dimensions, seen as one matrix of samples by features."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks

from daskpca.arrays import Array, as_matrix, densify, float_type, is_sparse, namespace, to_host
from daskpca.blocks.containers import with_lengths

UNKNOWN_CHUNK_BYTES = 128 * 2**20
"""What a chunk of unknown length is taken to hold: Dask's own default size."""
SPARSE_DENSITY = 0.01
"""What share of a lazy sparse array is taken to be stored."""

_RESIDENT_CHUNK = 2**21  # values; below this, threads cost more than they gain


class Describe(Protocol):
    def __call__(self, row: int, column: int) -> str:
        """A row and a column in the user's words."""


@dataclass(frozen=True)
class Span:
    """Where one chunk lies along the samples or the features, which may have several axes."""

    index: tuple[int, ...]
    shape: tuple[int, ...]
    """Of all those axes; empty if the lengths of the chunks are unknown."""
    slices: tuple[slice, ...]
    part: int = 0
    offset: int = 0

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple(piece.stop - piece.start for piece in self.slices)

    def positions(self, length: int = 0) -> np.ndarray:
        """Of each of its rows or columns in the matrix; see ``describe_row`` for unknown ones."""
        if not self.shape:
            return -1 - (self.index[0] << 32) - np.arange(length)
        axes = np.ix_(*(np.arange(piece.start, piece.stop) for piece in self.slices))
        return self.offset + np.ravel_multi_index(axes, self.shape).ravel()


def describe_row(row: int) -> str:
    if row >= 0:
        return f"row {row}"
    chunk, row = divmod(-1 - row, 2**32)
    return f"row {row} of chunk {chunk}"


def spans(chunks: Sequence[tuple[int, ...]], part: int = 0, offset: int = 0) -> list[Span]:
    if any(math.isnan(sum(sizes)) for sizes in chunks):
        return [Span((i,), (), ()) for i in range(len(chunks[0]))]
    shape = tuple(map(sum, chunks))
    slices = [
        [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]
        for sizes in chunks
    ]
    return [
        Span(
            index,
            shape,
            tuple(axis[i] for axis, i in zip(slices, index, strict=True)),
            part,
            offset,
        )
        for index in np.ndindex(*map(len, chunks))
    ]


class Sliced:
    """Lets Dask slice an array where it lies: ``from_array`` would copy one that it knows."""

    def __init__(self, array: Array, read: Callable[[Any], Array] = lambda chunk: chunk) -> None:
        self._array, self._read = array, read
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, key: tuple[slice, ...]) -> Array:
        return self._read(self._array[key])

    def chunked(self, chunks: Any, meta: Array = None) -> da.Array:
        meta = self[(slice(0, 0),) * self.ndim] if meta is None else meta
        return da.from_array(self, chunks, name=False, asarray=False, fancy=False, meta=meta)


@dataclass(frozen=True, eq=False)
class Matrix:
    """Arrays that share their first ``sample_ndim`` axes, flattened and put side by side."""

    parts: tuple[da.Array, ...]
    sample_ndim: int
    describe: Describe
    lazy: bool
    """Whether the user handed in Dask's arrays, and so expects its scheduler and laziness."""
    resident: tuple[Array, ...] = ()
    """The parts themselves, if all are in memory, so that any chunking is free."""

    @classmethod
    def of(
        cls, arrays: Sequence[Array], sample_ndim: int, describe: Describe, lazy: bool
    ) -> "Matrix":
        chunked = [array for array in arrays if isinstance(array, da.Array)]
        if not chunked:
            parts = tuple(Sliced(array).chunked(-1) for array in arrays)
            return cls(parts, sample_ndim, describe, lazy, tuple(arrays))
        if len(arrays) > 1:
            rows = max(chunked, key=lambda array: array.size).chunks[:sample_ndim]
            arrays = [_with_rows(array, rows) for array in arrays]
        return cls(tuple(arrays), sample_ndim, describe, lazy)

    def split(self, by_feature: bool, threads: int) -> "Matrix":
        """Resident parts cut into views, as work for threads; other parts stay as they are."""
        if not self.resident or (size := self.stored_values) <= _RESIDENT_CHUNK:
            return self
        pieces = threads * math.ceil(size / (4 * _RESIDENT_CHUNK * threads))
        axis = self.sample_ndim if by_feature else 0
        parts = tuple(
            Sliced(array).chunked(
                normalize_chunks({axis: math.ceil(array.shape[axis] / pieces)}, array.shape)
            )
            for array in self.resident
        )
        return dataclasses.replace(self, parts=parts)

    def with_known_lengths(self) -> "Matrix":
        """This reads the data. Lengths can be unknown only where there is a single part."""
        return dataclasses.replace(self, parts=(with_lengths(self.parts[0]),))

    def in_bands(self, rows: int) -> "Matrix":
        """For planning only: one like this, were it stored in chunks of whole rows."""
        shape = (self.nominal_n, self.p)
        empty = da.empty(shape, chunks=(rows, -1), dtype=self.parts[0].dtype, meta=self.meta)
        return dataclasses.replace(self, parts=(empty,), sample_ndim=1)

    def gaps_in(self, row: int) -> np.ndarray:
        """Which values of a row are missing. This reads the chunks that hold it."""
        place = np.unravel_index(row, self.parts[0].shape[: self.sample_ndim])
        slices = tuple(slice(i, i + 1) for i in place)
        values = da.compute(
            *(part[slices] for part in self.parts), scheduler=None if self.lazy else "sync"
        )
        flat = [to_host(densify(as_matrix(one, (1, -1))))[0] for one in values]
        return np.isnan(np.concatenate(flat))

    @property
    def n(self) -> int | None:
        n = math.prod(self.parts[0].shape[: self.sample_ndim])
        return None if math.isnan(n) else int(n)

    @property
    def p(self) -> int:
        return sum(self.widths)

    @property
    def widths(self) -> list[int]:
        return [int(math.prod(part.shape[self.sample_ndim :])) for part in self.parts]

    @property
    def dtype(self) -> np.dtype:
        """The floating type of what is computed from each sample."""
        return float_type(*(part.dtype for part in self.parts))

    @property
    def resolution(self) -> float:
        """The relative spacing of the input's numbers."""
        floats = [part.dtype for part in self.parts if part.dtype.kind == "f"]
        return max(float(np.finfo(dtype).eps) for dtype in [*floats, np.dtype(np.float64)])

    @cached_property
    def meta(self) -> Array:
        return da.utils.meta_from_array(self.parts[0])

    @property
    def sparse(self) -> bool:
        return is_sparse(self.meta)

    @property
    def on_gpu(self) -> bool:
        return namespace(self.meta) is not np

    @property
    def stored_values(self) -> int:
        return sum(array.nnz if is_sparse(array) else array.size for array in self.resident)

    @cached_property
    def row_spans(self) -> list[Span]:
        return spans(self.parts[0].chunks[: self.sample_ndim])

    @cached_property
    def column_spans(self) -> list[Span]:
        offsets = [0, *itertools.accumulate(self.widths)]
        return [
            span
            for i, part in enumerate(self.parts)
            for span in spans(part.chunks[self.sample_ndim :], i, offsets[i])
        ]

    @property
    def value_bytes(self) -> float:
        """Memory for each entry of the matrix."""
        itemsize = max(part.dtype.itemsize for part in self.parts)
        if not self.sparse:
            return itemsize
        known = self.resident and self.n
        density = self.stored_values / ((self.n or 1) * self.p) if known else SPARSE_DENSITY
        return max(density * (itemsize + 4), 1e-6)

    @cached_property
    def chunk_shape(self) -> tuple[int, int]:
        """Rows and columns of the largest chunk."""
        columns = max(math.prod(span.extent) for span in self.column_spans)
        if self.n is None:
            return max(1, int(UNKNOWN_CHUNK_BYTES / self.value_bytes / columns)), columns
        return math.prod(map(max, self.parts[0].chunks[: self.sample_ndim])), columns

    @property
    def chunk_bytes(self) -> float:
        return math.prod(self.chunk_shape) * self.value_bytes

    @property
    def nominal_n(self) -> int:
        """The number of samples or, where it is unknown, a guess."""
        return self.chunk_shape[0] * len(self.row_spans) if self.n is None else self.n

    def strip_shape(self, by_feature: bool) -> tuple[int, int]:
        """Of the largest full-width band of chunks or, transposed, full-height slab."""
        rows, columns = self.chunk_shape
        return (columns, self.nominal_n) if by_feature else (rows, self.p)

    def chunks_across(self, by_feature: bool) -> int:
        return len(self.row_spans if by_feature else self.column_spans)

    def cuts(self, by_feature: bool, limit: float) -> int:
        """In how many slices a strip must be read, each from all of its chunks, to fit."""
        lines, width = self.strip_shape(by_feature)
        if self.chunks_across(by_feature) == 1 or self.resident:
            return 1
        lines_that_fit = max(1, int(min(limit / (width * self.value_bytes), lines)))
        return math.ceil(lines / lines_that_fit)


def _with_rows(array: Array, rows: tuple[tuple[int, ...], ...]) -> da.Array:
    if isinstance(array, da.Array):
        return array.rechunk(dict(enumerate(rows)))
    return da.from_array(array, (*rows, *array.shape[len(rows) :]))
