"""The client of a web server. It uses fsspec's session, and reads each reply into one array."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from daskpca.credentials import redact
from daskpca.engine.fetching.clients import ByteRange, Client, Facts
from daskpca.engine.fetching.throttle import BusyError
from daskpca.engine.retries import BUSY, GONE, give_up, waits
from daskpca.errors import require
from daskpca.thresholds import thresholds

_TROUBLED = (429, 500, 502, 503, 504)
_PARTIAL, _TIMED_OUT, _BEYOND_THE_END = 206, 408, 416
_HEAD_NOT_ALLOWED = (405, 501)


class WebClient(Client):
    """The client for a web server. A key is a whole URL."""

    def __init__(self, fs: Any, url: str) -> None:
        super().__init__(urlsplit(url).netloc.rpartition("@")[2], fs.storage_options)
        self._fs = fs

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return self._fs.loop

    def name_of(self, key: str) -> str:
        return redact(key)

    async def _get(self, key: str, part: ByteRange | None) -> Any:
        async with self._reply("GET", key, part) as reply:
            if reply.status in GONE:
                return None
            if reply.status == _BEYOND_THE_END:
                return b""
            _require_success(reply, key)
            if part is None or reply.status == _PARTIAL:
                return await _body(reply)
            return await _part_of_body(reply, part)

    async def _facts(self, key: str) -> Facts | None:
        is_signed = "params" in self._fs.kwargs or "?" in key  # and then for GET alone
        if not is_signed:
            async with self._reply("HEAD", key, None) as reply:
                if reply.status not in _HEAD_NOT_ALLOWED:
                    return _facts_in(reply, key)
        async with self._reply("GET", key, ByteRange(0, 1)) as reply:
            return _facts_in(reply, key)

    @contextlib.asynccontextmanager
    async def _reply(self, method: str, url: str, part: ByteRange | None) -> AsyncIterator[Any]:
        options = dict(self._fs.kwargs)
        # Sizes and ranges would otherwise count the bytes of a compressed copy.
        headers = {"Accept-Encoding": "identity", **options.pop("headers", {})}
        if part is not None:
            last = "" if part.offset < 0 else f"-{part.stop - 1}"
            headers["Range"] = f"bytes={part.offset}{last}"
        session = await self._fs.set_session()
        address = self._fs.encode_url(url)
        try:
            async with session.request(method, address, headers=headers, **options) as reply:
                yield reply
        except (require("aiohttp", "http").ClientError, TimeoutError) as error:
            # aiohttp's errors do not name the file, and may hold the headers of the request.
            reason = f"{type(error).__name__}: {error}"
            raise ConnectionError(f"The request for {redact(url)} failed. {reason}") from None


def _require_success(reply: Any, url: str) -> None:
    if reply.ok:
        return
    message = f"The server answers {reply.status} {reply.reason} for {redact(url)}."
    if reply.status in BUSY:
        pause = reply.headers.get("Retry-After", "")
        raise BusyError(
            f"{message} Try again later.", reply.status, int(pause) if pause.isdecimal() else 0
        )
    error = OSError(message)
    error.status = reply.status  # type: ignore[attr-defined]
    if reply.status < 500 and reply.status != _TIMED_OUT:
        give_up(error)
    raise error


def _facts_in(reply: Any, url: str) -> Facts | None:
    if reply.status in GONE:
        return None
    if reply.status == _BEYOND_THE_END:
        return Facts(0, "empty")
    _require_success(reply, url)
    size = reply.content_length
    if reply.status == _PARTIAL:
        total = reply.headers.get("Content-Range", "").rpartition("/")[2]
        size = int(total) if total.isdecimal() else None
    return Facts(size, f"{size} {reply.headers.get('ETag')} {reply.headers.get('Last-Modified')}")


async def _body(reply: Any) -> Any:
    """A reply's bytes. They are read in place if the size is known, which saves a copy."""
    if reply.content_length is None or "Content-Encoding" in reply.headers:
        return await reply.read()
    content = np.empty(reply.content_length, np.uint8)
    memory, size = content.data, 0
    async for piece, _ in reply.content.iter_chunks():
        memory[size : size + len(piece)] = piece
        size += len(piece)
    return content[:size]


async def _part_of_body(reply: Any, part: ByteRange) -> bytearray:
    """A range of the reply of a server that ignores ranges, and sends the whole file."""
    kept, seen = bytearray(), 0
    async for piece in reply.content.iter_any():
        if part.offset < 0:
            kept = (kept + piece)[part.offset :]
            continue
        kept += piece[max(part.offset - seen, 0) : part.stop - seen]
        seen += len(piece)
        if seen >= part.stop:
            break
    return kept


async def wide_session(**options: Any) -> Any:
    """A session with no limit of its own on connections, which gives up only on a silent reply."""
    aiohttp = require("aiohttp", "http")
    seconds = thresholds.stall_seconds
    options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds))
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(**options)


async def despite_busy_server(request: Any, send: Any) -> Any:
    """A middleware for fsspec, which would take a server's passing trouble for an absent file."""
    for wait in waits():
        if (response := await send(request)).status not in _TROUBLED:
            return response
        response.release()
        await asyncio.sleep(wait)
    if (response := await send(request)).status in _TROUBLED:
        response.release()
        raise ConnectionError(
            f"{request.url.host} keeps answering {response.status}. Try again later."
        )
    return response
