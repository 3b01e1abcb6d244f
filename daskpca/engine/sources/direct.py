"""Arrays whose chunks are decoded straight into reused memory, from a disk or from a network.

Reading a chunk has three steps: the source names a ``Request`` for its bytes, that is read or
fetched, and a coding decodes them. This route bypasses the format's library, so a source may take
it only for layouts on which ``tests/engine/sources/test_direct_routes.py`` holds the two equal.
"""

import abc
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from daskpca.engine.fetching.lookahead import Lookahead, lookahead_for
from daskpca.engine.fetching.requests import Content, Request
from daskpca.engine.retries import RETRIES, retried
from daskpca.engine.sources import places as arithmetic
from daskpca.engine.sources.base import ScatteredSource
from daskpca.engine.sources.chunk_coding import Coding
from daskpca.engine.sources.origins import StoredOrigin, is_noting
from daskpca.engine.sources.places import Places
from daskpca.numerics import buffers
from daskpca.thresholds import thresholds

ChunkIndex = tuple[int, ...]
"""A stored chunk's place in the grid of chunks."""


class _Part(NamedTuple):
    """What is wanted of one chunk."""

    chunk: ChunkIndex
    in_chunk: Places
    in_wanted: Places


class _Batch(NamedTuple):
    """Some chunks of one of the origin's files."""

    key: str
    request: Request
    parts: list[_Part]


class DirectSource(ScatteredSource):
    """Puts any places together from whole stored chunks. A subclass says where each one lies."""

    def __init__(
        self,
        origin: StoredOrigin,
        coding: Coding,
        shape: tuple[int, ...],
        chunk_shape: tuple[int, ...],
        file_shape: tuple[int, ...],
    ) -> None:
        self.origin = origin
        self.origins = (origin,)
        self.coding = coding
        self.shape = shape
        self.chunk_shape = chunk_shape
        self.dtype = coding.dtype.newbyteorder("=")
        self.decoded_bytes = math.prod(chunk_shape) * self.dtype.itemsize
        self.is_remote = origin.client is not None
        self.is_plain = coding.is_plain and not self.is_remote
        self.stored_chunk = self._worth_a_request(file_shape) if self.is_remote else chunk_shape

    @abc.abstractmethod
    def file_of(self, index: ChunkIndex) -> str:
        """The key, within the origin, of the file that holds a chunk."""

    @abc.abstractmethod
    def request(self, key: str, indexes: Sequence[ChunkIndex]) -> Request:
        """The request for some chunks of one file."""

    @abc.abstractmethod
    def fill_value(self, index: ChunkIndex) -> Any:
        """What the format's library gives throughout a chunk that was never written."""

    def shape_of(self, index: ChunkIndex) -> tuple[int, ...]:
        """Of a chunk as it is stored. As a rule, one at the edge is padded."""
        return self.chunk_shape

    def requests(self, places: Places) -> Iterator[Request]:
        if self.is_remote:
            yield from (batch.request for batch in self._batches(places))

    def take(self, places: Places) -> np.ndarray:
        out = buffers.empty(tuple(map(len, places)), self.coding.dtype)
        with lookahead_for(self.requests(places), is_noting()) as lookahead:
            for batch in self._batches(places):
                if self.is_remote:  # a reply that came short may show only when it is decoded
                    retried(RETRIES, self._take_batch, batch, lookahead, out)
                else:
                    self._take_batch(batch, lookahead, out)
        return out.astype(self.dtype, copy=False)

    def _batches(self, places: Places) -> Iterator[_Batch]:
        by_file: dict[str, list[_Part]] = defaultdict(list)
        for overlaps in itertools.product(*map(arithmetic.overlaps, places, self.chunk_shape)):
            part = _Part(*zip(*overlaps, strict=True))
            by_file[self.file_of(part.chunk)].append(part)
        most = max(thresholds.request_bytes // max(self.decoded_bytes, 1), 1)
        for key, parts in by_file.items():
            for top in range(0, len(parts), most):
                some = parts[top : top + most]
                yield _Batch(key, self.request(key, [part.chunk for part in some]), some)

    def _take_batch(self, batch: _Batch, lookahead: Lookahead, out: np.ndarray) -> None:
        for part, content in zip(batch.parts, self._read(batch, lookahead), strict=True):
            try:
                self._place(part, content, out)
            except Exception as error:
                error.add_note(f"while decoding chunk {part.chunk} of {self.origin.name}")
                raise

    def _read(self, batch: _Batch, lookahead: Lookahead) -> Iterable[Content]:
        if not self.is_remote:
            self.origin.will_read(batch.key)
            return batch.request.read()
        contents, version = lookahead.take(batch.request)
        if version is not None:
            self.origin.has_read(batch.key, version)
        return contents

    def _place(self, part: _Part, content: Content, out: np.ndarray) -> None:
        """Decode a chunk, and put what is wanted of it into ``out``."""
        if content is None:
            arithmetic.put_places(out, part.in_wanted, self.fill_value(part.chunk))
            return
        shape = self.shape_of(part.chunk)
        if all(isinstance(indices, range) for indices in (*part.in_chunk, *part.in_wanted)):
            target = arithmetic.take_places(out, part.in_wanted)
            if target.shape == shape and target.flags.c_contiguous:
                self.coding.decode(content, target)
                return
        chunk = buffers.empty(shape, self.coding.dtype)
        self.coding.decode(content, chunk)
        arithmetic.put_places(out, part.in_wanted, arithmetic.take_places(chunk, part.in_chunk))

    def _worth_a_request(self, file_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a file's small chunks, joined along its last axes, where they are near."""
        joined = list(self.chunk_shape)
        for axis in reversed(range(1, len(joined))):
            wider = [*joined[:axis], *file_shape[axis:]]
            if math.prod(wider) * self.dtype.itemsize > thresholds.request_bytes:
                break
            joined = wider
        return tuple(joined)
