"""Tell a source's format from its content."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

import zarr
from dask.utils import natural_sort_key
from fsspec.utils import get_protocol

from daskpca.inputs.files.location import Location, locate

Format = Literal["Zarr", "NetCDF", "Parquet", "CSV", "AnnData", ".npy"]

_ZARR_KEYS = ("zarr.json", ".zarray", ".zgroup", ".zmetadata")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SIGNATURES: dict[bytes, Format] = {
    b"CDF\x01": "NetCDF",
    b"CDF\x02": "NetCDF",
    b"CDF\x05": "NetCDF",
    b"PAR1": "Parquet",
    b"\x93NUM": ".npy",
}
_DELIMITED = re.compile(r"\.(csv|tsv|tab|txt)(\.gz|\.zst)?$", re.IGNORECASE)
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


def contents(source: Location) -> list[Location]:
    """The store inside a zip file, the shards inside a folder, or else the source itself."""
    if any(source.has(key) for key in _ZARR_KEYS):
        return [source]
    if not source.fs.exists(source.root):
        raise FileNotFoundError(f"Found nothing at {source}. Check the path, and your access.")
    if source.is_file():
        return [_in_zip(source) if first_bytes(source) == b"PK\x03\x04" else source]
    names = sorted(
        (n for n in source.files() if not re.search(r"(^|/)[_.]", n)), key=natural_sort_key
    )
    if any(name.endswith(PARQUET_SUFFIXES) for name in source.files()):
        return [source]
    shards = [name for name in names if name.endswith((".npy", ".h5ad"))] or list(
        filter(_DELIMITED.search, names)
    )
    return [source / name for name in shards] or [source]


def _in_zip(source: Location) -> Location:
    """Its root may be the archive's, or a folder in it."""
    outer = source.url or f"file://{source.root}"
    options = source.options if "::" in outer else {get_protocol(outer): source.options}
    keys = locate(f"zip://::{outer}", options).fs.find("")
    roots = [key.rpartition("/")[0] for key in keys if key.rpartition("/")[2] in _ZARR_KEYS]
    return locate(f"zip://{min(roots, key=len)}::{outer}", options) if roots else source


def identify(source: Location) -> Format:
    if any(source.has(key) for key in _ZARR_KEYS):
        attributes = zarr_node(source).attrs
        return "AnnData" if attributes.get("encoding-type") == "anndata" else "Zarr"
    if source.is_file():
        start = first_bytes(source)
        if start in _SIGNATURES:
            return _SIGNATURES[start]
        if start == _HDF5_SIGNATURE[:4]:
            return _use_of_hdf5(source)
        if _DELIMITED.search(source.root):
            return "CSV"
        if _is_hdf5_with_user_block(source):
            return _use_of_hdf5(source)
    if _holds_parquet(source):
        return "Parquet"
    raise ValueError(
        f"{source} is in no format that daskpca opens: Zarr, NetCDF (name the files, not their "
        "folder), Parquet, .csv or .tsv, .h5ad and .npy. In Python, daskpca.PCA takes any Dask "
        "array or DataFrame."
    )


def _holds_parquet(folder: Location) -> bool:
    """Whether a folder has Parquet files. Hive and Athena give theirs no suffix."""
    names = folder.files()
    if any(name.endswith(PARQUET_SUFFIXES) for name in names):
        return True
    visible = sorted(name for name in names if not re.search(r"(^|/)[_.]", name))
    return any(first_bytes(folder / name) == b"PAR1" for name in visible[:10])


@contextmanager
def naming(source: Location) -> Iterator[None]:
    """Add to a library's error which source it is about."""
    try:
        yield
    except Exception as error:
        error.add_note(f"while opening {source}")
        raise


def first_bytes(source: Location) -> bytes:
    with source.fs.open(source.root, cache_type="none") as file:
        return file.read(4)


def zarr_node(source: Location) -> zarr.Array | zarr.Group:
    """The array or the group at the root of a Zarr store."""
    # zarr would look for both versions, and a bucket that hides its listing refuses the other.
    version: Literal[2, 3] = 3 if source.has("zarr.json") else 2
    with any_zarr_grid():
        return zarr.open(source.zarr_store(read_only=True), mode="r", zarr_format=version)


def any_zarr_grid() -> AbstractContextManager:
    """Lets zarr open arrays with rectilinear chunks, which it does only when asked to."""
    return zarr.config.set({"array.rectilinear_chunks": True})


def _is_hdf5_with_user_block(source: Location) -> bool:
    """Whether HDF5's signature follows a block of 512 bytes, or of a greater power of two."""
    with source.fs.open(source.root, cache_type="none") as file:
        offset = 512
        while offset < file.size:
            file.seek(offset)
            if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
                return True
            offset *= 2
    return False


def _use_of_hdf5(source: Location) -> Format:
    """The netCDF library opens any HDF5 file, and only its name tells one of AnnData."""
    return "AnnData" if source.root.lower().endswith(".h5ad") else "NetCDF"
