"""One GeoTIFF file, on a disk or at a URL, and how GDAL opens it."""

import bisect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from daskpca.engine.fetching.clients import ByteRange
from daskpca.engine.sources.origins import LocalOrigin, StoredOrigin
from daskpca.errors import require
from daskpca.inputs.files.formats import Found
from daskpca.inputs.files.remote.blocks import Cursor, RemoteFile

Fetched = Mapping[ByteRange, Any]
"""The contents of some ranges of a remote file."""

_ALIAS = "raster.tif"
"""What GDAL calls every remote file, so that it never sees a URL or its credentials."""
_MASK_SUFFIX = ".msk"


@dataclass(frozen=True)
class RasterFile:
    """It holds nothing open, so any thread or worker can read it. ``str`` names it."""

    name: str
    path: str
    remote: Mapping[str, RemoteFile]
    """At a URL: the file and its sidecars, by the names that GDAL asks for. Otherwise empty."""

    @classmethod
    def of(cls, source: Found) -> Self:
        path = source.location.root
        if source.remote is None:
            return cls(str(source), path, {})
        remote = {_ALIAS: source.remote}
        # GDAL finds these beside a file: nodata and band names, a mask, and the transform.
        for name, key in (
            (f"{_ALIAS}.aux.xml", f"{path}.aux.xml"),
            (f"{_ALIAS}{_MASK_SUFFIX}", f"{path}{_MASK_SUFFIX}"),
            (_ALIAS.replace(".tif", ".tfw"), f"{path.rpartition('.')[0]}.tfw"),
        ):
            with suppress(PermissionError):  # how a bucket that hides its listing says no
                sidecar = RemoteFile.at(source.remote.client, key)
                if sidecar is not None:
                    remote[name] = sidecar
        return cls(str(source), path, remote)

    def __str__(self) -> str:
        return self.name

    def origins(self) -> list[StoredOrigin]:
        """The files that its values depend on: itself, and then any mask beside it."""
        if self.remote:
            names = [name for name in (_ALIAS, f"{_ALIAS}{_MASK_SUFFIX}") if name in self.remote]
            return [self.remote[name].origin() for name in names]
        paths = [Path(self.path), Path(f"{self.path}{_MASK_SUFFIX}")]
        return [LocalOrigin(path) for path in paths if path.exists()]

    @contextmanager
    def opened(self, fetched: Fetched | None = None) -> Iterator[Any]:
        """rasterio's dataset. Closing it also frees the blocks that GDAL has cached."""
        rasterio = require("rasterio", "geotiff")
        opener = _Opener(self.remote, fetched or {})
        path, options = self.path, {}
        if self.remote:
            path, options = _ALIAS, {"opener": opener}
        try:
            # No other driver, since some of GDAL's formats can point to any file or URL.
            with rasterio.open(path, driver="GTiff", **options) as dataset:
                yield dataset
        except rasterio.RasterioIOError as error:
            opener.raise_failure()
            raise OSError(
                f"GDAL cannot read {self}: {error.__cause__ or error}. If the file is damaged or "
                "cut short, copy it again."
            ) from error
        opener.raise_failure()


class _Opener:
    """Gives GDAL remote files. An error cannot pass through GDAL, so it is kept for afterwards."""

    def __init__(self, files: Mapping[str, RemoteFile], fetched: Fetched) -> None:
        self._files = files
        self._fetched = fetched
        self._failures: list[Exception] = []

    def __call__(self, name: str, mode: str = "rb") -> Cursor:
        if name not in self._files:
            raise FileNotFoundError(name)
        # Only the raster itself is fetched ahead, and none of its sidecars.
        fetched = self._fetched if name == _ALIAS else {}
        return _Cursor(self._files[name], fetched, self._failures)

    def raise_failure(self) -> None:
        if self._failures:
            raise self._failures[0]


class _Cursor(Cursor):
    """A remote file of which some ranges have been fetched ahead."""

    def __init__(self, file: RemoteFile, fetched: Fetched, failures: list[Exception]) -> None:
        super().__init__(file)
        self._fetched = fetched
        self._ranges = sorted(fetched)
        self._failures = failures

    def _bytes(self, part: ByteRange) -> bytes:
        number = bisect.bisect_right(self._ranges, part.offset, key=lambda own: own.offset) - 1
        if number >= 0 and part.stop <= self._ranges[number].stop:
            start = part.offset - self._ranges[number].offset
            return bytes(self._fetched[self._ranges[number]][start : start + part.size])
        try:
            return self.file.read(part)
        except Exception as error:
            self._failures.append(error)
            return b""
