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
from daskpca.engine.sources.formats.chunk_coding import Coding
from daskpca.engine.sources.origins import StoredOrigin, is_noting
from daskpca.engine.sources.places import Places
from daskpca.numerics import buffers
from daskpca.thresholds import thresholds

ChunkIndex = tuple[int, ...]
"""A stored chunk's place in the grid of chunks."""


class _Wanted(NamedTuple):
    """What is wanted of one chunk."""

    chunk: ChunkIndex
    in_chunk: Places
    in_wanted: Places


class _Group(NamedTuple):
    """Some chunks of one of the origin's files, and the one request for them."""

    key: str
    request: Request
    chunks: list[_Wanted]


class DirectSource(ScatteredSource):
    """A source that decodes whole stored chunks itself. A subclass says where each one lies."""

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
        """Return the key, within the origin, of the file that holds a chunk."""

    @abc.abstractmethod
    def request(self, key: str, indexes: Sequence[ChunkIndex]) -> Request:
        """Return the request for some chunks of one file."""

    @abc.abstractmethod
    def fill_value(self, index: ChunkIndex) -> Any:
        """Return what the format's library gives throughout a chunk that was never written."""

    def shape_of(self, index: ChunkIndex) -> tuple[int, ...]:
        """Return the shape of a chunk as it is stored. As a rule, one at the edge is padded."""
        return self.chunk_shape

    def requests(self, places: Places) -> Iterator[Request]:
        if self.is_remote:
            yield from (group.request for group in self._groups(places))

    def take(self, places: Places) -> np.ndarray:
        out = buffers.empty(tuple(map(len, places)), self.coding.dtype)
        with lookahead_for(self.requests(places), is_noting()) as lookahead:
            for group in self._groups(places):
                if self.is_remote:  # a reply that came short may show only when it is decoded
                    retried(RETRIES, self._take_group, group, lookahead, out)
                else:
                    self._take_group(group, lookahead, out)
        return out.astype(self.dtype, copy=False)

    def _groups(self, places: Places) -> Iterator[_Group]:
        """Yield the chunks that hold these places, in groups that share a request."""
        by_file: dict[str, list[_Wanted]] = defaultdict(list)
        for overlaps in itertools.product(*map(arithmetic.overlaps, places, self.chunk_shape)):
            wanted = _Wanted(*zip(*overlaps, strict=True))
            by_file[self.file_of(wanted.chunk)].append(wanted)
        most = max(thresholds.request_bytes // max(self.decoded_bytes, 1), 1)
        for key, chunks in by_file.items():
            for top in range(0, len(chunks), most):
                some = chunks[top : top + most]
                yield _Group(key, self.request(key, [wanted.chunk for wanted in some]), some)

    def _take_group(self, group: _Group, lookahead: Lookahead, out: np.ndarray) -> None:
        for wanted, content in zip(group.chunks, self._read(group, lookahead), strict=True):
            try:
                self._decode_into(wanted, content, out)
            except Exception as error:
                error.add_note(f"while decoding chunk {wanted.chunk} of {self.origin.name}")
                raise

    def _read(self, group: _Group, lookahead: Lookahead) -> Iterable[Content]:
        """Read or fetch a group, and return the bytes of each of its chunks."""
        if not self.is_remote:
            self.origin.will_read(group.key)
            return group.request.read()
        contents, version = lookahead.take(group.request)
        if version is not None:
            self.origin.has_read(group.key, version)
        return contents

    def _decode_into(self, wanted: _Wanted, content: Content, out: np.ndarray) -> None:
        """Decode a chunk, and put what is wanted of it into ``out``."""
        if content is None:
            arithmetic.put_places(out, wanted.in_wanted, self.fill_value(wanted.chunk))
            return
        shape = self.shape_of(wanted.chunk)
        if all(isinstance(indices, range) for indices in (*wanted.in_chunk, *wanted.in_wanted)):
            target = arithmetic.take_places(out, wanted.in_wanted)
            if target.shape == shape and target.flags.c_contiguous:
                self.coding.decode(content, target)
                return
        chunk = buffers.empty(shape, self.coding.dtype)
        self.coding.decode(content, chunk)
        arithmetic.put_places(out, wanted.in_wanted, arithmetic.take_places(chunk, wanted.in_chunk))

    def _worth_a_request(self, file_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of a file's small chunks, joined until they are worth a request.

        They are joined along the last axes, where their bytes lie near each other.
        """
        joined = list(self.chunk_shape)
        for axis in reversed(range(1, len(joined))):
            wider = [*joined[:axis], *file_shape[axis:]]
            if math.prod(wider) * self.dtype.itemsize > thresholds.request_bytes:
                break
            joined = wider
        return tuple(joined)
