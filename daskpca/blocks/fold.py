"""What runs inside a task of a pass: read chunks, join them into strips, summarise tiles."""

import abc
import math
import operator
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import dask.core
import numpy as np
from dask.typing import Key
from scipy import sparse

from daskpca.arrays import Array, as_matrix, densify, namespace, take_columns, to_host
from daskpca.blocks.matrix import Span
from daskpca.tiles import Tile, retile

S = TypeVar("S")


class Prepare(Protocol):
    def __call__(self, tile: Tile) -> Iterable[Tile]:
        """Change a tile on its way to a fold."""


class Fold(abc.ABC, Generic[S]):
    """Summarises the tiles of one task, going on from ``previous`` if there is one.

    It may change only what it made itself, never ``previous``, an operand or an argument of
    ``merge``, so that a task can safely run twice.
    """

    name: ClassVar[str]
    """Shown on the progress bar and the dashboard."""

    @abc.abstractmethod
    def __init__(self, previous: S | None, *operands: Any) -> None: ...

    @abc.abstractmethod
    def add(self, tile: Tile) -> None: ...

    @abc.abstractmethod
    def result(self) -> S | None:
        """The summary, or None if there were no rows with data."""

    @abc.abstractmethod
    def merge(self, first: S, second: S) -> S: ...


class Partial(NamedTuple):
    summary: Any
    checksum: int = 0
    lines: int = 0
    sampled: tuple[Tile, ...] = ()


@dataclass(frozen=True)
class Piece:
    """One chunk's share of a strip, whose lines are samples or, transposed, features."""

    rows: Span
    columns: Span
    by_feature: bool
    cut: int
    cuts: int

    @property
    def across(self) -> Span:
        return self.rows if self.by_feature else self.columns

    def __call__(self, chunk: Array) -> Tile:
        width = math.prod(self.columns.extent)
        height = math.prod(chunk.shape[: len(self.rows.index)])
        values = as_matrix(chunk, (height, width))
        if self.by_feature:
            values = sparse.csr_array(values.T) if sparse.issparse(values) else values.T
        lines = values.shape[0]
        tile = Tile(values, (self.columns if self.by_feature else self.rows).positions(lines))
        if self.cuts == 1:
            return tile
        tile = tile.take(slice(lines * self.cut // self.cuts, lines * (self.cut + 1) // self.cuts))
        return Tile(tile.values.copy(), tile.rows)  # a view would keep the whole chunk


class Source(NamedTuple):
    """How a task gets one piece: from tasks that it runs itself, and from its inputs."""

    piece: Piece
    key: Key
    tasks: dict[Key, Any]


@dataclass(frozen=True)
class Job:
    """The body of one task."""

    fold: type[Fold]
    strips: list[list[Source]]
    inputs: tuple[Key, ...]
    width: int
    dtype: np.dtype
    verify: bool
    wanted: np.ndarray | None

    def __call__(self, shared: tuple, previous: Partial, *inputs: Any) -> Partial:
        prepare, *operands = shared
        values = dict(zip(self.inputs, inputs, strict=True))
        checksums, lines, sampled = [previous.checksum], previous.lines, previous.sampled
        fold = self.fold(previous.summary, *operands)
        # Overflow and infinity are looked for in the results, and explained there.
        with np.errstate(over="ignore", invalid="ignore"):
            for tile in retile(self._read(strip, values, checksums) for strip in self.strips):
                lines, sampled = lines + len(tile.rows), (*sampled, *self._sample(tile))
                _feed(fold, tile, prepare)
                del tile  # it may be a view of a chunk that is done with
            return Partial(fold.result(), sum(checksums), lines, sampled)

    def _sample(self, tile: Tile) -> Iterable[Tile]:
        if self.wanted is None or not len(self.wanted):
            return
        if self.strips[0][0].piece.by_feature:
            yield Tile(to_host(densify(take_columns(tile.values, self.wanted))), tile.rows)
        elif (found := np.isin(tile.rows, self.wanted)).any():
            yield Tile(to_host(densify(tile.values[found])), tile.rows[found])

    def _read(self, strip: list[Source], values: Mapping[Key, Any], checksums: list[int]) -> Tile:
        def load(source: Source) -> Tile:
            tile = _load(source, values)
            if self.verify:
                checksums.append(_checksum(tile.values, source.piece))
            return tile

        if len(strip) == 1:
            return load(strip[0])
        joiner = _Joiner(self.width, self.dtype)
        for source in strip:
            joiner.place(load(source), source.piece.across)
        return joiner.tile()


def merge_partials(fold: type[Fold], shared: tuple, first: Partial, second: Partial) -> Partial:
    if first.summary is None or second.summary is None:
        summary = second.summary if first.summary is None else first.summary
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            summary = fold(None, *shared[1:]).merge(first.summary, second.summary)
    return Partial(summary, *map(operator.add, first[1:], second[1:]))


def _feed(fold: Fold, tile: Tile, prepare: Prepare | None) -> None:
    for prepared in prepare(tile) if prepare else [tile]:
        fold.add(prepared)


def _load(source: Source, values: Mapping[Key, Any]) -> Tile:
    if not source.tasks:
        return values[source.key]
    try:
        return dask.core.get(source.tasks, [source.key], cache=dict(values))[0]
    except Exception as error:
        index = source.piece.rows.index + source.piece.columns.index
        error.add_note(f"Dask's chunk {index} of the input could not be read.")
        raise


class _Joiner:
    """Puts pieces side by side as they arrive, so that each can be dropped at once."""

    def __init__(self, width: int, dtype: np.dtype) -> None:
        self._width, self._dtype = width, dtype
        self._dense: Array = None
        self._sparse: list[tuple[Array, np.ndarray]] = []

    def place(self, tile: Tile, span: Span) -> None:
        self._rows = tile.rows
        if sparse.issparse(tile.values):
            self._sparse.append((tile.values, span.positions()))
            return
        lines = len(tile.rows)
        if self._dense is None:
            self._dense = namespace(tile.values).empty((lines, self._width), dtype=self._dtype)
        part = self._dense[:, span.offset : span.offset + math.prod(span.shape)]
        part.reshape(lines, *span.shape)[:, *span.slices] = tile.values.reshape(lines, *span.extent)

    def tile(self) -> Tile:
        if self._dense is None:
            pieces, positions = zip(*self._sparse, strict=True)
            joined = sparse.hstack(pieces, format="csr", dtype=self._dtype)
            return Tile(joined[:, np.argsort(np.concatenate(positions))], self._rows)
        for values, columns in self._sparse:
            self._dense[:, columns] = values.toarray()
        return Tile(self._dense, self._rows)


def _checksum(values: Array, piece: Piece) -> int:
    """Tells a changed or moved chunk, at the speed of memory, which a CRC of it all does not."""
    checksum = zlib.crc32(repr((piece.rows.index, piece.columns.index)).encode())
    stored = [values.data, values.indices, values.indptr] if sparse.issparse(values) else [values]
    for array in stored:
        flat = (array.T if array.flags.f_contiguous else array).ravel().view(np.uint8)
        whole = len(flat) - len(flat) % (8 * 1021)
        lanes = flat[:whole].view(np.uint64).reshape(-1, 1021).sum(axis=0)
        checksum = zlib.crc32(to_host(flat[whole:]), zlib.crc32(to_host(lanes), checksum))
    return checksum
