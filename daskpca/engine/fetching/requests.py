"""Requests: some chunks of one file. Each can be read from a local disk, or fetched."""

import abc
import asyncio
import functools
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple, TypeVar

import numpy as np

from daskpca.engine.fetching.clients import ByteRange, Client
from daskpca.engine.fetching.shards import ShardIndex, ranges_in
from daskpca.errors import ReplacedFileError
from daskpca.numerics import buffers

T = TypeVar("T")

Content = np.ndarray | None
"""The stored bytes of a chunk; None if it was never written."""

_WASTED_SHARE = 1 / 8  # of a range, that may be fetched in vain to join it to the one before
_MEMO_BYTES, _BYTES_FOR_AN_ANSWER = 16 * 2**20, 1000


class Cost(NamedTuple):
    """What a cloud charges for."""

    requests: int
    bytes: int


class Memo:
    """Answers that many requests of a pass need, such as a shard's index. The oldest give way."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, tuple[asyncio.Future, int]] = {}
        self._size = 0

    def __reduce__(self) -> tuple:
        return Memo, ()

    async def answer(self, question: Hashable, ask: Callable[[], Awaitable[T]], size: int = 0) -> T:
        if question not in self._answers:
            self._add(question, asyncio.ensure_future(ask()), size + _BYTES_FOR_AN_ANSWER)
        answer, _ = self._answers[question]
        try:
            return await asyncio.shield(answer)
        except Exception:
            self._drop(question)  # a read that is tried again must ask again
            raise

    def _add(self, question: Hashable, answer: asyncio.Future, size: int) -> None:
        while self._answers and self._size + size > _MEMO_BYTES:
            self._drop(next(iter(self._answers)))
        # asyncio would log the failure of an answer for which nobody waits any longer.
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._answers[question] = (answer, size)
        self._size += size

    def _drop(self, question: Hashable) -> None:
        _, size = self._answers.pop(question, (None, 0))
        self._size -= size


@dataclass(frozen=True)
class Request(abc.ABC):
    """Some chunks of one file, whose contents come in the order in which they are named."""

    client: Client | None
    """Who fetches it; None for a local file, whose path is then the key."""
    key: str
    size: int
    """The bytes to fetch. Where that is not known, the size of the values stands in for it."""

    needs_index: ClassVar[bool] = False
    """Whether its file takes one more request, however many others there are for it."""

    @abc.abstractmethod
    def read(self) -> Iterator[Content]:
        """The chunks from a local file, one at a time and in reused memory."""

    @abc.abstractmethod
    async def fetch(self, client: Client, memo: Memo) -> list[Content]: ...

    def known_cost(self) -> Cost | None:
        """What fetching it costs; None if only the store can tell."""
        return None

    async def ask_cost(self, client: Client, memo: Memo) -> Cost:
        """What fetching it costs by the store's metadata, or else an upper bound."""
        return Cost(1, self.size)


@dataclass(frozen=True)
class WholeFile(Request):
    """One chunk in a file of its own, which exists only if the chunk was written."""

    def read(self) -> Iterator[Content]:
        path = Path(self.key)
        try:
            size = path.stat().st_size
        except FileNotFoundError:
            yield None
            return
        with path.open("rb") as file:
            content = _read_range(file, ByteRange(0, size))
        yield content

    async def fetch(self, client: Client, memo: Memo) -> list[Content]:
        return [await client.get(self.key)]

    async def ask_cost(self, client: Client, memo: Memo) -> Cost:
        facts = await client.facts(self.key)
        if facts is None:
            return Cost(1, 0)
        return Cost(1, self.size if facts.size is None else facts.size)


@dataclass(frozen=True)
class Ranges(Request):
    """Chunks whose places in a file are known."""

    ranges: tuple[ByteRange | None, ...]
    version: str | None = None
    """That of the remote file in which the places were found, if it must still be the same."""

    def read(self) -> Iterator[Content]:
        with Path(self.key).open("rb") as file:
            for part in self.ranges:
                yield None if part is None else _read_range(file, part)

    async def fetch(self, client: Client, memo: Memo) -> list[Content]:
        if self.version is None:
            return await _fetch_ranges(client, self.key, self.ranges)
        # Both at once, so that the check adds no wait.
        version, contents = await asyncio.gather(
            version_of(client, self.key, memo),
            _fetch_ranges(client, self.key, self.ranges),
            return_exceptions=True,
        )
        if isinstance(version, str) and version not in (self.version, "absent"):
            name = client.name_of(self.key)
            raise ReplacedFileError(f"{name} has been replaced since it was opened. Open it again.")
        if isinstance(contents, BaseException):
            raise contents
        if isinstance(version, BaseException):
            raise version
        return contents

    def known_cost(self) -> Cost:
        return _cost_of_ranges(self.ranges)


@dataclass(frozen=True)
class ShardChunks(Request):
    """Chunks of a shard, whose places its index tells."""

    index: ShardIndex
    numbers: tuple[int, ...]

    needs_index = True

    def read(self) -> Iterator[Content]:
        path = Path(self.key)
        if not path.exists():
            yield from [None] * len(self.numbers)
            return
        with path.open("rb") as file:
            offset, size = self.index.place
            if offset < 0:
                offset = max(path.stat().st_size + offset, 0)
            entries = self.index.entries(_read_range(file, ByteRange(offset, size)))
            for part in ranges_in(entries, self.numbers):
                yield None if part is None else _read_range(file, part)

    async def fetch(self, client: Client, memo: Memo) -> list[Content]:
        return await _fetch_ranges(client, self.key, await self._ranges(client, memo))

    async def ask_cost(self, client: Client, memo: Memo) -> Cost:
        return _cost_of_ranges(await self._ranges(client, memo))

    async def _ranges(self, client: Client, memo: Memo) -> list[ByteRange | None]:
        async def fetch_entries() -> np.ndarray | None:
            content = await client.get(self.key, self.index.place)
            return None if content is None else self.index.entries(content)

        entries = await memo.answer((client, self.key), fetch_entries, self.index.place.size)
        if entries is None:
            return [None] * len(self.numbers)
        return ranges_in(entries, self.numbers)


async def version_of(client: Client, key: str, memo: Memo) -> str:
    """Return the version of a file, for which the store is asked once in a pass."""
    return await memo.answer((client, key, "version"), functools.partial(client.version, key))


def _read_range(file: BinaryIO, part: ByteRange) -> np.ndarray:
    """The bytes, or fewer if the file ends early."""
    content = buffers.empty((part.size,), np.uint8)
    file.seek(part.offset)
    return content[: file.readinto(content.data)]  # type: ignore[attr-defined]


def join_near(ranges: Iterable[ByteRange | None]) -> list[tuple[ByteRange, list[ByteRange]]]:
    """Longer ranges that cover these, each with those that it covers. Little else lies in them."""
    joined: list[tuple[ByteRange, list[ByteRange]]] = []
    for part in sorted({part for part in ranges if part is not None}):
        if joined and part.offset - joined[-1][0].stop <= _WASTED_SHARE * part.size:
            whole, parts = joined.pop()
            parts.append(part)
            stop = max(whole.stop, part.stop)
            joined.append((ByteRange(whole.offset, stop - whole.offset), parts))
        else:
            joined.append((part, [part]))
    return joined


def _cost_of_ranges(ranges: Sequence[ByteRange | None]) -> Cost:
    joined = join_near(ranges)
    return Cost(len(joined), sum(whole.size for whole, _ in joined))


async def _fetch_ranges(
    client: Client, key: str, ranges: Sequence[ByteRange | None]
) -> list[Content]:
    joined = join_near(ranges)
    replies = await all_of(client.get(key, whole) for whole, _ in joined)
    contents: dict[ByteRange | None, Content] = {None: None}
    for (whole, parts), reply in zip(joined, replies, strict=True):
        if reply is None:
            raise FileNotFoundError(f"{client.name_of(key)} has gone since it was opened.")
        for part in parts:
            contents[part] = reply[part.offset - whole.offset : part.stop - whole.offset]
    return [contents[part] for part in ranges]


async def all_of(requests: Iterable[Awaitable[T]]) -> list[T]:
    """The results of requests that run side by side. The first failure ends the others."""
    tasks: list[asyncio.Future[Any]] = [asyncio.ensure_future(one) for one in requests]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
