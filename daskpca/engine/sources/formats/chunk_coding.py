"""How the bytes of one stored chunk become its values, wherever those bytes came from."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from zlib_ng import zlib_ng

from daskpca.numerics import buffers

_SENTINEL = 0xA5  # a rare last byte for a number, and that of no customary fill value
_DAMAGED = "The data is damaged: copy or write it again."


class Coding(Protocol):
    """The way in which a stored chunk's bytes are decoded."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the decoded values, with their byte order."""

    @property
    def is_plain(self) -> bool:
        """Whether decoding is no more than a copy."""

    def decode(self, content: np.ndarray, out: np.ndarray) -> None:
        """Fill ``out``, a C-contiguous array of the chunk's shape and this type."""


@dataclass(frozen=True)
class Inflation:
    """Decodes as ``numcodecs.Zlib`` does, at twice the speed."""

    def decode(self, content: np.ndarray, out: np.ndarray | None = None) -> bytes:
        """Return the decompressed bytes, and copy them into ``out`` if that is given."""
        expected = zlib_ng.DEF_BUF_SIZE if out is None else len(out)
        try:
            decoded = zlib_ng.decompress(content.data, bufsize=expected)
        except zlib_ng.error as error:  # type: ignore[misc]  # its stub is wrong
            raise OSError(f"A stored chunk cannot be inflated: {error}. {_DAMAGED}") from None
        if out is not None:
            _require_size(len(decoded), len(out))
            out[:] = np.frombuffer(decoded, np.uint8)
        return decoded


@dataclass(frozen=True)
class ChunkCoding:
    """The coding of values in C order that were perhaps shuffled, and then perhaps compressed."""

    dtype: np.dtype
    """The type of the values, with the byte order of the file."""
    codec: Any = None
    """A compressor of numcodecs, or an ``Inflation``."""
    shuffled: bool = False
    """Whether the first bytes of all the values come first, then their second bytes, and so on."""

    @property
    def is_plain(self) -> bool:
        return self.codec is None

    def decode(self, content: np.ndarray, out: np.ndarray) -> None:
        out_bytes = out.reshape(-1).view(np.uint8)
        if not self.shuffled:
            self._decompress(content, out_bytes)
            return
        planes = buffers.empty((out.itemsize, out.size), np.uint8)
        self._decompress(content, planes.reshape(-1))
        for byte, plane in enumerate(planes):
            out_bytes[byte :: out.itemsize] = plane

    def _decompress(self, content: np.ndarray, out_bytes: np.ndarray) -> None:
        if self.codec is None:
            _require_size(len(content), len(out_bytes))
            out_bytes[:] = content
            return
        # Codecs do not report short output, which would leave an earlier chunk's values behind.
        out_bytes[-1] = _SENTINEL
        self.codec.decode(content, out=out_bytes)
        if out_bytes[-1] == _SENTINEL:  # the chunk is short, or happens to end in that byte
            _require_size(memoryview(self.codec.decode(content)).nbytes, len(out_bytes))


def _require_size(size: int, expected: int) -> None:
    if size != expected:
        raise OSError(
            f"A stored chunk holds {size:,} bytes of values, and its shape needs {expected:,}. "
            + _DAMAGED
        )
