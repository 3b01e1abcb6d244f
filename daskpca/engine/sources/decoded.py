"""A source whose values are changed as they are read: masked, unpacked or converted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from daskpca.engine.fetching.requests import Request
from daskpca.engine.sources.base import Marked, ScatteredSource, Source, StoredChunk
from daskpca.engine.sources.places import Places, take_places


class Decoder(Protocol):
    """Turns the stored values at some places into the numbers that they mean."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the decoded numbers."""

    def __call__(self, chunk: np.ndarray, places: Places) -> np.ndarray: ...


@runtime_checkable
class MarkDecoder(Protocol):
    """A decoder that may have nothing else to do than to turn one mark into NaN."""

    def only_mark(self, stored: np.dtype) -> int | None:
        """Return the mark, if the stored type has one byte and needs no other decoding."""


class Decoded(ScatteredSource):
    """A source whose values go through a decoder, if it has one.

    ``describe`` puts some places into words, for the error of a read that fails.
    """

    def __init__(
        self,
        source: Source,
        decode: Decoder | None,
        describe: Callable[[Places], str] | None = None,
    ) -> None:
        self._source = source
        self._decode = decode
        self._describe = describe
        self.shape = source.shape
        self.dtype = decode.dtype if decode else source.dtype
        self.stored_chunk = source.stored_chunk
        self._read_like(source)

    def take(self, places: Places) -> np.ndarray:
        try:
            values = self._source.take(places)
        except Exception as error:
            if self._describe:
                error.add_note(f"while reading {self._describe(places)}")
            raise
        return self._decode(values, places) if self._decode else values

    def requests(self, places: Places) -> Iterator[Request]:
        return self._source.requests(places)

    def derivation(self) -> object:
        return self._source.derivation(), self._decode

    def smallest_chunk(self, sample_axes: Sequence[int]) -> StoredChunk:
        return self._source.smallest_chunk(sample_axes)

    def marked(self) -> Marked | None:
        if self._decode is None:
            inner = self._source.marked()
            if inner is None:
                return None
            return Marked(Decoded(inner.source, None, self._describe), inner.mark)
        if not isinstance(self._decode, MarkDecoder):
            return None
        mark = self._decode.only_mark(self._source.dtype)
        return None if mark is None else Marked(Decoded(self._source, None, self._describe), mark)


@dataclass(frozen=True)
class Elementwise:
    """A decoder that applies a function to each value or, without one, only changes the type."""

    dtype: np.dtype
    function: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, chunk: np.ndarray, places: Places) -> np.ndarray:
        values = self.function(chunk) if self.function else chunk
        return np.asarray(values).astype(self.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Masking:
    """A decoder that gives NaN where a mask is false. The mask has length 1 on axes it ignores."""

    dtype: np.dtype
    keep: np.ndarray

    def __call__(self, chunk: np.ndarray, places: Places) -> np.ndarray:
        pairs = zip(places, self.keep.shape, strict=True)
        own = tuple(range(1) if size == 1 else indices for indices, size in pairs)
        return np.where(take_places(self.keep, own), chunk, self.dtype.type(np.nan))
