"""The bytes of a remote file, for a library that reads its metadata in many small pieces."""

import io
import threading
from collections.abc import Iterable
from typing import Any

from daskpca.engine.fetching.clients import ByteRange, Client
from daskpca.engine.fetching.requests import all_of, join_near
from daskpca.engine.sources.origins import RemoteOrigin

_BLOCK_BYTES = 2**12
_LEAST_FETCHED, _MOST_FETCHED = 2**14, 2**22
_MOST_CACHED = 2**26 // _BLOCK_BYTES
_LEAST_UNCACHED = 2**20


class RemoteFile:
    """A file behind a client, and the blocks of it that have come. It is pickled without those."""

    def __init__(self, client: Client, key: str, size: int, version: str) -> None:
        self.client = client
        self.key = key
        self.size = size
        self.version = version
        self._blocks: dict[int, bytes] = {}
        self._lock = threading.Lock()
        self._last = ByteRange(0, _LEAST_FETCHED)

    @classmethod
    def at(cls, client: Client, key: str) -> "RemoteFile | None":
        """The file with its first bytes, from two requests at once; None if there is none."""
        asked = client.start(client.facts(key))
        head = client.start(client.get(key, ByteRange(0, _LEAST_FETCHED), may_end_early=True))
        facts, content = asked.result(), head.result()
        if facts is None or content is None:
            return None
        if facts.size is None:
            raise OSError(
                f"The server does not tell the size of {client.name_of(key)}, without which it "
                "cannot be read in parts. Download it."
            )
        file = cls(client, key, facts.size, facts.version)
        if len(content) == min(facts.size, _LEAST_FETCHED):  # else the reply came short
            file._keep(0, content)
        return file

    def __reduce__(self) -> tuple:
        return RemoteFile, (self.client, self.key, self.size, self.version)

    def __str__(self) -> str:
        return self.client.name_of(self.key)

    def without_blocks(self) -> "RemoteFile":
        return RemoteFile(self.client, self.key, self.size, self.version)

    def origin(self, part: object = None) -> RemoteOrigin:
        return RemoteOrigin(self.client, self.key, part, self.version)

    def open(self) -> "Cursor":
        return Cursor(self)

    def read(self, part: ByteRange) -> bytes:
        """These bytes, or fewer at the end of the file. Those that have not come are fetched."""
        part = self._within(part)
        while (content := self._cached(part)) is None:
            if part.size >= _LEAST_UNCACHED:
                return self._get([part])[0].tobytes()
            self.fetch([self._with_readahead(part)])
        return content

    def _cached(self, part: ByteRange) -> bytes | None:
        """As ``read``, but None unless all of the bytes have come."""
        part = self._within(part)
        blocks = [self._blocks.get(number) for number in _blocks_of(part)]
        if None in blocks:
            return None
        start = part.offset % _BLOCK_BYTES
        return b"".join(filter(None, blocks))[start : start + part.size]

    def _with_readahead(self, part: ByteRange) -> ByteRange:
        """A range with what is likely to be read next: twice as much while the reads run on."""
        runs_on = part.offset <= self._last.stop + _BLOCK_BYTES and part.stop > self._last.stop
        size = min(2 * self._last.size, _MOST_FETCHED) if runs_on else _LEAST_FETCHED
        self._last = ByteRange(part.offset, max(part.size, size))
        return self._last

    def fetch(self, parts: Iterable[ByteRange]) -> None:
        """Get the blocks that these ranges lack, all at once."""
        numbers = {number for part in parts for number in _blocks_of(self._within(part))}
        lacking = [
            self._within(ByteRange(number * _BLOCK_BYTES, _BLOCK_BYTES))
            for number in numbers
            if number not in self._blocks
        ]
        if not lacking:
            return
        ranges = [whole for whole, _ in join_near(lacking)]
        for part, content in zip(ranges, self._get(ranges), strict=True):
            self._keep(part.offset, content)

    def _get(self, ranges: list[ByteRange]) -> list[Any]:
        requests = all_of(self.client.get(self.key, part) for part in ranges)
        contents = self.client.start(requests).result()
        if any(content is None for content in contents):
            raise FileNotFoundError(f"{self} has gone since it was opened.")
        return contents

    def _keep(self, offset: int, content: Any) -> None:
        with self._lock:
            for start in range(0, len(content), _BLOCK_BYTES):
                block = content[start : start + _BLOCK_BYTES].tobytes()
                self._blocks[(offset + start) // _BLOCK_BYTES] = block
            while len(self._blocks) > _MOST_CACHED:
                del self._blocks[next(iter(self._blocks))]

    def _within(self, part: ByteRange) -> ByteRange:
        return ByteRange(part.offset, max(min(part.size, self.size - part.offset), 0))


def _blocks_of(part: ByteRange) -> range:
    if not part.size:
        return range(0)
    return range(part.offset // _BLOCK_BYTES, (part.stop - 1) // _BLOCK_BYTES + 1)


class Cursor(io.RawIOBase):
    """A remote file as an open file."""

    def __init__(self, file: RemoteFile) -> None:
        self.file = file
        self._position = 0

    def __repr__(self) -> str:
        return str(self.file)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.file.size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> Any:
        """The next bytes, without the two copies that the base class would make."""
        content = self._bytes(ByteRange(self._position, self.file.size if size < 0 else size))
        self._position += len(content)
        return content

    def readinto(self, buffer: Any) -> int:
        memory = memoryview(buffer).cast("B")
        content = self.read(len(memory))
        memory[: len(content)] = content
        return len(content)

    def _bytes(self, part: ByteRange) -> Any:
        return self.file.read(part)
