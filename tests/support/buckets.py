"""A folder on a loopback server that counts its requests and fails on demand.

It answers as a web server does. With the folder's first level as buckets, it also answers the
requests with which the clients of S3, Google Cloud and Azure read an object.
"""

import base64
import json
import os
import re
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

import pytest

SECRET = "dummy-secret-4f9a"
_ERROR_CODES = {403: "AccessDenied", 404: "NoSuchKey", 503: "SlowDown"}
_PREFIXES = re.compile(r"^/((download/)?storage/v1/b/|account/)?")


class Asked(NamedTuple):
    method: str
    key: str
    range: str | None
    size: int
    """Of what was sent."""


class Server(ThreadingHTTPServer):
    """For a GET, ``fault(key, times)`` may give a status, "drop", "cut", "short" or "stall"."""

    request_queue_size = 256

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.log = []
        self.fault = lambda key, times: None
        self.takes_ranges = True
        self.signature = None
        self.closing = threading.Event()
        self._times = Counter()
        self._lock = threading.Lock()

    def handle_error(self, request, client_address):
        """A client may hang up at any time."""

    def count(self, key, part):
        with self._lock:
            self._times[key, part] += 1
            return self._times[key, part]

    def forget(self):
        self.log.clear()
        self._times.clear()

    def gets(self, pattern=""):
        return [one for one in self.log if one.method == "GET" and re.search(pattern, one.key)]

    def sent(self, pattern=""):
        return sum(one.size for one in self.gets(pattern))

    def address(self, cloud, path):
        """The URL and the options for a path, whose first part is a bucket in the clouds."""
        if cloud == "http":
            return f"{self.url}/{path}", {}
        key = base64.b64encode(SECRET.encode()).decode()
        azure = f"AccountName=account;AccountKey={key};BlobEndpoint={self.url}/account"
        options = {
            "s3": {"key": "dummy-key", "secret": SECRET, "endpoint_url": self.url},
            "gs": {"token": "anon", "project": "none", "endpoint_url": self.url},
            "az": {"connection_string": azure},
        }
        return f"{cloud}://{path}", options[cloud]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        name, _, query = self.path.partition("?")
        self.key = _PREFIXES.sub("", unquote(name.replace("/o/", "/", 1))).rstrip("/")
        self.part = self.headers["Range"] or self.headers["x-ms-range"]
        path = self.server.folder / self.key
        fault = None
        if self.command == "GET":
            fault = self.server.fault(self.key, self.server.count(self.key, self.part))
        if self.server.signature and self.server.signature not in query:
            fault = 403
        if isinstance(fault, int):
            self._send_error(fault)
        elif fault in ("drop", "stall"):
            self.server.log.append(Asked(self.command, self.key, self.part, 0))
            self.server.closing.wait(None if fault == "stall" else 0)
            self.close_connection = True
        elif path.is_file() and name.startswith("/storage/"):
            self.command = "INFO"
            facts = {"name": self.key.partition("/")[2], "size": path.stat().st_size}
            self._send(200, json.dumps(facts).encode(), {"Content-Type": "application/json"})
        elif path.is_file():
            self._send_file(path, fault)
        elif path.is_dir() and "list-type" not in query:
            links = "".join(
                f'<a href="{self.path.rstrip("/")}/{n.name}">.</a>' for n in path.iterdir()
            )
            self._send(200, links.encode(), {"Content-Type": "text/html"})
        else:
            self._send_error(404)

    def _send_error(self, status):
        code = _ERROR_CODES.get(status, "InternalError")
        self._send(status, f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode(), {})

    def _send_file(self, path, fault):
        content, status = path.read_bytes(), 200
        headers = {
            "ETag": f'"{path.stat().st_mtime_ns}"',
            "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT",
            "x-ms-blob-type": "BlockBlob",
        }
        if self.part and self.server.takes_ranges:
            first, last = self.part.removeprefix("bytes=").split("-")
            start = int(first) if first else max(len(content) - int(last), 0)
            stop = min(int(last) + 1, len(content)) if first and last else len(content)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
            content, status = content[start:stop], 206
        if fault == "short":
            content = content[: len(content) // 2]
        self._send(status, content, headers, is_cut=fault == "cut")

    def _send(self, status, content, headers, is_cut=False):
        self.server.log.append(Asked(self.command, self.key, self.part, len(content)))
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            with suppress(ConnectionError):
                self.wfile.write(content[: len(content) // 2] if is_cut else content)
        self.close_connection = is_cut


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the test's folder. A client that has lost its options can reach nothing else."""
    with Server(tmp_path) as served:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        monkeypatch.setenv("AWS_ENDPOINT_URL", served.url)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", served.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=served.serve_forever, args=(0.005,), daemon=True).start()
        yield served
        served.closing.set()
        served.shutdown()
