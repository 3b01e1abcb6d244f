"""The index of a shard, as Zarr's "Sharding codec" specification lays it out."""

from dataclasses import dataclass

import numcodecs
import numpy as np

from daskpca.engine.fetching.clients import ByteRange

_ENTRY_BYTES, _CHECKSUM_BYTES = 16, 4
_UNWRITTEN = 2**64 - 1


@dataclass(frozen=True)
class ShardIndex:
    """An offset and a size for each of a shard's chunks, in C order."""

    n_chunks: int
    is_at_end: bool
    has_checksum: bool

    @property
    def place(self) -> ByteRange:
        size = _ENTRY_BYTES * self.n_chunks
        if self.has_checksum:
            size += _CHECKSUM_BYTES
        return ByteRange(-size if self.is_at_end else 0, size)

    def entries(self, content: np.ndarray) -> np.ndarray:
        """The table in these bytes, with a row for each chunk."""
        if len(content) != self.place.size:
            raise OSError("A shard is shorter than its index. Copy or write it again.")
        if self.has_checksum:
            content = numcodecs.get_codec({"id": "crc32c", "location": "end"}).decode(content)
        return np.frombuffer(content, "<u8").reshape(self.n_chunks, 2)


def ranges_in(entries: np.ndarray, numbers: tuple[int, ...]) -> list[ByteRange | None]:
    """Where some chunks lie in their shard; None for one that was never written."""
    rows = entries[list(numbers)].tolist()
    return [None if offset == _UNWRITTEN else ByteRange(offset, size) for offset, size in rows]
