"""A folder served on loopback as a distant bucket is: each reply waits, then flows at a set rate.

It answers as a web server does and, with the folder's first level as buckets, as S3 does. It runs
in a process of its own and does little, because it shares the cores with what is timed.
"""

import json
import multiprocessing
import socketserver
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import formatdate
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

LATENCY_SECONDS = 0.05
BYTES_PER_SECOND = 80e6
_PIECE_BYTES = 2**20
_TALLY = "/_tally"


class Tally(NamedTuple):
    requests: int
    bytes: int


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    """The URL of the folder."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    process = context.Process(target=_serve, args=(folder, there), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{here.recv()}"
    finally:
        process.kill()


def take_tally(url: str) -> Tally:
    """What the server has sent since it was last asked."""
    with urllib.request.urlopen(url + _TALLY) as reply:
        return Tally(*json.load(reply))


def _serve(folder: Path, parent: Connection) -> None:
    with _Server(folder) as server:
        parent.send(server.server_address[1])
        server.serve_forever()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.tally = Tally(0, 0)
        self._lock = threading.Lock()

    def count(self, size: int) -> None:
        with self._lock:
            self.tally = Tally(self.tally.requests + 1, self.tally.bytes + size)


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            while line := self.rfile.readline().decode():
                method, target, _ = line.split()
                self._answer(method, target, self._read_headers())

    def _read_headers(self) -> dict[str, str]:
        headers = {}
        while line := self.rfile.readline().decode().strip():
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        return headers

    def _answer(self, method: str, target: str, headers: dict[str, str]) -> None:
        if target == _TALLY:
            tally, self.server.tally = self.server.tally, Tally(0, 0)
            self._send_text("200 OK", json.dumps(tally))
            return
        time.sleep(LATENCY_SECONDS)
        name, _, query = target.partition("?")
        path = self.server.folder / unquote(name).lstrip("/")
        if path.is_file():
            self._send_file(method, path, headers.get("range"))
            return
        self.server.count(0)
        if "list-type" in query:
            self._send_text("200 OK", _listing(path, dict(parse_qsl(query))))
        else:
            self._send_text("404 Not Found", "")

    def _send_text(self, status: str, text: str) -> None:
        content = text.encode()
        head = f"HTTP/1.1 {status}\r\nContent-Length: {len(content)}\r\n\r\n"
        self.wfile.write(head.encode() + content)

    def _send_file(self, method: str, path: Path, wanted: str | None) -> None:
        facts = path.stat()
        start, stop = _ends(wanted, facts.st_size)
        lines = [
            "HTTP/1.1 206 Partial Content" if wanted else "HTTP/1.1 200 OK",
            f"Content-Length: {stop - start}",
            f"Last-Modified: {formatdate(facts.st_mtime, usegmt=True)}",
            f'ETag: "{facts.st_mtime_ns}"',
            "Accept-Ranges: bytes",
        ]
        if wanted:
            lines.append(f"Content-Range: bytes {start}-{stop - 1}/{facts.st_size}")
        self.wfile.write("\r\n".join([*lines, "", ""]).encode())
        if method == "HEAD":
            self.server.count(0)
            return
        self.server.count(stop - start)
        began = time.monotonic()
        with path.open("rb") as file:
            for top in range(start, stop, _PIECE_BYTES):
                size = min(_PIECE_BYTES, stop - top)
                due = began + (top + size - start) / BYTES_PER_SECOND
                time.sleep(max(due - time.monotonic(), 0))
                self.connection.sendfile(file, top, size)


def _ends(wanted: str | None, size: int) -> tuple[int, int]:
    """The start and the stop of a Range header."""
    if wanted is None:
        return 0, size
    first, last = wanted.removeprefix("bytes=").split("-")
    if not first:
        return max(size - int(last), 0), size
    return int(first), min(int(last) + 1, size) if last else size


def _listing(bucket: Path, query: dict[str, str]) -> str:
    """S3's ListObjectsV2, on one page."""
    prefix = query.get("prefix", "")
    folder = bucket / prefix.rpartition("/")[0]
    entries = []
    for path in sorted(folder.glob("*" if "delimiter" in query else "**/*")):
        key = path.relative_to(bucket).as_posix()
        if not key.startswith(prefix):
            continue
        if path.is_file():
            facts = path.stat()
            entries.append(
                f"<Contents><Key>{escape(key)}</Key><Size>{facts.st_size}</Size>"
                f'<ETag>"{facts.st_mtime_ns}"</ETag>'
                "<LastModified>2020-01-01T00:00:00.000Z</LastModified></Contents>"
            )
        elif "delimiter" in query:
            entries.append(f"<CommonPrefixes><Prefix>{escape(key)}/</Prefix></CommonPrefixes>")
    count = f"<KeyCount>{len(entries)}</KeyCount>"
    return f"<ListBucketResult>{count}{''.join(entries)}</ListBucketResult>"
