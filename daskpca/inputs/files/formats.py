"""Tell a source's format from its content, and open it without reading its values."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import xarray as xr
import zarr
from dask.utils import natural_sort_key
from fsspec.utils import get_protocol

from daskpca.engine.sources import Hdf5Source, ZarrSource
from daskpca.errors import require
from daskpca.inputs.files import bare
from daskpca.inputs.files.location import Location, locate
from daskpca.inputs.storage import netcdf3, stored
from daskpca.limits import require_within_limit

Format = Literal["Zarr", "NetCDF", "Parquet", "CSV", "AnnData", ".npy"]

_ZARR_KEYS = ("zarr.json", ".zarray", ".zgroup", ".zmetadata")
_SIGNATURES: dict[bytes, Format] = {
    b"\x89HDF": "NetCDF",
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
        attributes = _zarr_node(source).attrs
        return "AnnData" if attributes.get("encoding-type") == "anndata" else "Zarr"
    if source.is_file() and (kind := _SIGNATURES.get(first_bytes(source))):
        return "AnnData" if kind == "NetCDF" and source.root.lower().endswith(".h5ad") else kind
    if source.is_file() and _DELIMITED.search(source.root):
        return "CSV"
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


def subgroups(source: Location, cftime: bool) -> dict[str, xr.Dataset]:
    """Of a NetCDF file, by their paths. Each has the coordinates of the groups above it."""
    with naming(source):
        tree = _decoded(
            partial(xr.open_datatree, source.root, engine="netcdf4", cache=False), cftime
        )
    return {node.path.lstrip("/"): node.to_dataset() for node in tree.descendants}


def open_dataset(source: Location, kind: Format, cftime: bool = False) -> xr.Dataset:
    """The source's variables, each with the chunks it is stored in as ``preferred_chunks``."""
    if kind != "Zarr" and source.url is not None:
        raise ValueError(
            f"{source} is {kind}, which is read from a file system only. Download it, or convert "
            "it to Zarr, which is read by URL."
        )
    with naming(source):
        return {"Zarr": _open_zarr, "NetCDF": _open_netcdf, ".npy": _open_npy}[kind](source, cftime)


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


def _open_netcdf(source: Location, cftime: bool) -> xr.Dataset:
    require("netCDF4", "netcdf")
    netcdf3.require_whole(source.root)
    dataset = _decoded(partial(xr.open_dataset, source.root, engine="netcdf4", cache=False), cftime)
    if not (any(array.encoding.get("zlib") for array in dataset.values()) and find_spec("h5py")):
        return dataset
    with require("h5py", "netcdf").File(source.root, locking=False) as file:
        return bare.read_directly(
            dataset, lambda name: Hdf5Source.of(file[name]) if name in file else None
        )


def _open_npy(source: Location, _cftime: bool) -> xr.Dataset:
    return xr.Dataset({bare.NAME: bare.npy_variable(Path(source.root))})


def _zarr_node(source: Location) -> zarr.Array | zarr.Group:
    """Zarr would look for both formats, and a bucket that hides its listing refuses the other."""
    version: Literal[2, 3] = 3 if source.has("zarr.json") else 2
    return zarr.open(source.zarr_store(read_only=True), mode="r", zarr_format=version)


def _open_zarr(source: Location, cftime: bool) -> xr.Dataset:
    node = _zarr_node(source)
    arrays = {bare.NAME: node} if isinstance(node, zarr.Array) else dict(node.arrays())
    require_within_limit(len(arrays), "variables")
    for array in arrays.values():  # before xarray loads the coordinates
        stored.require_few_chunks(array)
    if isinstance(node, zarr.Array):
        return _from_arrays(arrays, cftime)
    if not arrays:
        raise ValueError(
            "The Zarr group lists no arrays. Add a subgroup or an array to the path; on a web "
            "server that lists no folders, consolidate the store's metadata."
        )
    if not all(bare.dimension_names(array) or not array.ndim for array in arrays.values()):
        return _from_arrays(arrays, cftime)
    consolidated = node.metadata.consolidated_metadata is not None
    how: dict[str, Any] = {
        "chunks": None,
        "consolidated": consolidated,
        "zarr_format": node.metadata.zarr_format,
    }
    opened = partial(xr.open_zarr, source.zarr_store(read_only=True), **how)
    return bare.read_directly(_decoded(opened, cftime), lambda name: ZarrSource.of(arrays[name]))


def _from_arrays(arrays: dict[str, zarr.Array], cftime: bool) -> xr.Dataset:
    """What xarray cannot open: a bare array, or a group whose arrays lack dimension names."""
    variables = {name: bare.zarr_variable(array) for name, array in arrays.items()}
    try:
        dataset = xr.Dataset(variables)
    except ValueError:
        raise ValueError(
            "The arrays of this Zarr group have no dimension names, and differ in shape. Add one "
            f"of them to the path: {', '.join(sorted(arrays))}."
        ) from None
    return _decoded(partial(xr.decode_cf, dataset, mask_and_scale=False), cftime)


def _decoded(open_with: Callable[..., Any], cftime: bool) -> Any:
    """With dates where xarray can decode them, and otherwise with the numbers as stored."""
    dates = xr.coders.CFDatetimeCoder(use_cftime=cftime or None)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Unable to decode time axis into full numpy")
            return open_with(decode_timedelta=False, decode_times=dates)
    except (ValueError, OverflowError):
        return open_with(decode_timedelta=False, decode_times=False)
