"""Tells a source's format from its content, in few requests."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import zarr
from dask.utils import natural_sort_key
from fsspec.utils import get_protocol
from zarr.abc.store import Store

from daskpca.engine.fetching.clients import ByteRange
from daskpca.engine.fetching.store import ClientStore
from daskpca.engine.retries import RETRIES, retried
from daskpca.inputs.files.concurrency import side_by_side
from daskpca.inputs.files.location import WEB, Location, locate
from daskpca.inputs.files.remote.blocks import RemoteFile

Format = Literal["Zarr", "NetCDF", "Parquet", "CSV", "AnnData", ".npy", "GeoTIFF"]
ZarrNode = zarr.Array | zarr.Group

_ZARR_KEYS = ("zarr.json", ".zarray", ".zgroup", ".zmetadata")
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SIGNATURES: dict[bytes, Format] = {
    b"CDF\x01": "NetCDF",
    b"CDF\x02": "NetCDF",
    b"CDF\x05": "NetCDF",
    HDF5_SIGNATURE[:4]: "NetCDF",
    b"PAR1": "Parquet",
    b"\x93NUM": ".npy",
    b"II*\0": "GeoTIFF",
    b"MM\0*": "GeoTIFF",
    b"II+\0": "GeoTIFF",  # BigTIFF
    b"MM\0+": "GeoTIFF",
}
_ZIP_SIGNATURE = b"PK\x03\x04"
_DELIMITED = re.compile(r"\.(csv|tsv|tab|txt)(\.gz|\.zst)?$", re.IGNORECASE)
_HIDDEN = re.compile(r"(^|/)[_.]")
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_TIFF = (".tif", ".tiff")
_SUFFIXES_OF_FILES = (".nc", ".nc4", ".h5", ".hdf5", ".he5", ".h5ad", *_TIFF, *PARQUET_SUFFIXES)


@dataclass(frozen=True)
class Found:
    """A source whose format is known, with what has been opened to know it. ``str`` names it."""

    kind: Format
    name: str
    place: Location | None = None
    """None for a store object."""
    node: ZarrNode | None = None
    remote: RemoteFile | None = None
    """If it is a single file at a URL."""

    def __str__(self) -> str:
        return self.name

    @property
    def location(self) -> Location:
        assert self.place is not None
        return self.place


def contents(place: Location) -> list[Found]:
    """The store inside a zip file, the shards inside a folder, or else the source itself."""
    if place.url is not None and place.root.lower().endswith(_SUFFIXES_OF_FILES):
        found = _likely_file(place)
        if found:
            return [found]
    node = _local_zarr(place) if place.url is None else _remote_zarr_despite_faults(place)
    if node is not None:
        return [of_node(node, str(place), place)]
    if not place.fs.exists(place.root):
        _require_access(place)
        raise FileNotFoundError(f"Found nothing at {place}. Check the path, and your access.")
    return _of_file(place) if place.is_file() else _of_folder(place)


def _require_access(place: Location) -> None:
    """Raise a web server's refusal, which fsspec takes for an absent file."""
    if str(place).startswith(WEB):
        client = place.client
        client.start(client.facts(place.root)).result()


def of_node(node: ZarrNode, name: str, place: Location | None = None) -> Found:
    is_anndata = node.attrs.get("encoding-type") == "anndata"
    return Found("AnnData" if is_anndata else "Zarr", name, place, node)


def _likely_file(place: Location) -> Found | None:
    """A remote file, without the requests that look for a store or a folder first."""
    with suppress(PermissionError):  # how a bucket that hides its listing says no
        remote = RemoteFile.at(place.client, place.root)
        start = remote.read(ByteRange(0, 4)) if remote else b""
        if start in _SIGNATURES:
            return Found(_kind_of(place, start), str(place), place, remote=remote)
    return None


def _of_file(place: Location) -> list[Found]:
    remote = None if place.url is None else RemoteFile.at(place.client, place.root)
    with remote.open() if remote else place.fs.open(place.root) as file:
        start = file.read(4)
        if start == _ZIP_SIGNATURE and (store := _store_in_zip(place)):
            return contents(store)
        if start not in _SIGNATURES and _DELIMITED.search(place.root):
            return [Found("CSV", str(place), place)]
        if start.lstrip().startswith(b"<") and str(place).startswith(WEB):  # a page of links
            return _of_folder(place)
        if start not in _SIGNATURES and not _is_hdf5_with_user_block(file):
            raise _no_format(place)
    return [Found(_kind_of(place, start), str(place), place, remote=remote)]


def _kind_of(file: Location, start: bytes) -> Format:
    """The netCDF library opens any HDF5 file, and only its name tells one of AnnData."""
    kind = _SIGNATURES.get(start, "NetCDF")
    return "AnnData" if kind == "NetCDF" and file.root.lower().endswith(".h5ad") else kind


def _of_folder(folder: Location) -> list[Found]:
    keys = folder.files()
    if any(key.endswith(PARQUET_SUFFIXES) for key in keys):
        return [Found("Parquet", str(folder), folder)]
    visible = sorted((key for key in keys if not _HIDDEN.search(key)), key=natural_sort_key)
    shards = [key for key in visible if key.endswith((".npy", ".h5ad"))]
    shards = shards or [key for key in visible if key.lower().endswith(_TIFF)]
    shards = shards or list(filter(_DELIMITED.search, visible))
    if shards:
        each = side_by_side(contents, [folder / key for key in shards], folder.url is not None)
        return [found for own in each for found in own]
    # Hive and Athena give their files no suffix.
    if any(first_bytes(folder / key) == b"PAR1" for key in visible[:10]):
        return [Found("Parquet", str(folder), folder)]
    raise _no_format(folder)


def _no_format(place: Location) -> ValueError:
    return ValueError(
        f"{place} is in no format that daskpca opens: Zarr, NetCDF (name the files, not their "
        "folder), Parquet, .csv or .tsv, .h5ad, .npy and GeoTIFF. In Python, daskpca.PCA takes "
        "any Dask array or DataFrame."
    )


def _store_in_zip(archive: Location) -> Location | None:
    """Its root may be the archive's, or a folder in it."""
    outer = archive.url or f"file://{archive.root}"
    options = archive.options if "::" in outer else {get_protocol(outer): archive.options}
    keys = locate(f"zip://::{outer}", options).fs.find("")
    roots = [key.rpartition("/")[0] for key in keys if key.rpartition("/")[2] in _ZARR_KEYS]
    return locate(f"zip://{min(roots, key=len)}::{outer}", options) if roots else None


def _local_zarr(place: Location) -> ZarrNode | None:
    return _zarr_node(place, place.zarr_store(read_only=True), list(filter(place.has, _ZARR_KEYS)))


def _remote_zarr_despite_faults(place: Location) -> ZarrNode | None:
    """A reply that came short may show only when its JSON is parsed."""
    return retried(RETRIES, _remote_zarr, place)


def _remote_zarr(place: Location) -> ZarrNode | None:
    """All the metadata that a root may have is asked for at once, and only once."""
    store = ClientStore(place.fs, place.root, place.client)
    asked = {
        key: store.client.start(store.client.get(store.address(key)))
        for key in (*_ZARR_KEYS, ".zattrs")
    }
    for key, answer in asked.items():
        store.known[key] = None
        with suppress(PermissionError):  # how a bucket that hides its listing says no
            store.known[key] = answer.result()
    node = _zarr_node(place, store, [key for key in _ZARR_KEYS if store.known[key] is not None])
    store.known.clear()
    return node


def _zarr_node(place: Location, store: Store, keys: list[str]) -> ZarrNode | None:
    """The array or the group at the root of a store that has these of Zarr's keys, if any."""
    if not keys:
        return None
    version: Literal[2, 3] = 3 if "zarr.json" in keys else 2
    with naming(place):
        return zarr.open(store, mode="r", zarr_format=version)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Add to a library's error which source it is about."""
    try:
        yield
    except Exception as error:
        error.add_note(f"while opening {source}")
        raise


def first_bytes(source: Location) -> bytes:
    with source.fs.open(source.root, cache_type="none") as file:
        return file.read(4)


def any_zarr_grid() -> AbstractContextManager:
    """Lets zarr open arrays with rectilinear chunks, which it does only when asked to."""
    return zarr.config.set({"array.rectilinear_chunks": True})


def _is_hdf5_with_user_block(file: Any) -> bool:
    """Whether HDF5's signature follows a block of 512 bytes, or of a greater power of two."""
    offset, size = 512, file.seek(0, 2)
    while offset < size:
        file.seek(offset)
        if file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE:
            return True
        offset *= 2
    return False
