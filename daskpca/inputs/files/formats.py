"""Tell a source's format from its content, and open it without reading its values."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import xarray as xr
import zarr

from daskpca.engine.sources import Hdf5Source, ZarrSource
from daskpca.errors import require
from daskpca.inputs import netcdf3
from daskpca.inputs.files import bare
from daskpca.inputs.files.location import Location

Format = Literal["Zarr", "NetCDF", "Parquet", ".npy"]

_ZARR_KEYS = ("zarr.json", ".zarray", ".zgroup", ".zmetadata")
_SIGNATURES: dict[bytes, Format] = {
    b"\x89HDF": "NetCDF",
    b"CDF\x01": "NetCDF",
    b"CDF\x02": "NetCDF",
    b"CDF\x05": "NetCDF",
    b"PAR1": "Parquet",
    b"\x93NUM": ".npy",
}
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


def identify(source: Location) -> Format:
    if any(source.has(key) for key in _ZARR_KEYS):
        return "Zarr"
    if not source.fs.exists(source.root):
        raise FileNotFoundError(f"Found nothing at {source}. Check the path, and your access.")
    if source.is_file() and (kind := _SIGNATURES.get(first_bytes(source))):
        return kind
    if any(name.endswith(PARQUET_SUFFIXES) for name in source.files()):
        return "Parquet"
    raise ValueError(
        f"{source} is in no format that daskpca opens: Zarr, NetCDF (name the files, not "
        "their folder), Parquet and .npy. In Python, daskpca.PCA takes any Dask array or DataFrame."
    )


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


def _open_zarr(source: Location, cftime: bool) -> xr.Dataset:
    zarr_store = source.zarr_store(read_only=True)
    node = zarr.open(zarr_store, mode="r")
    if isinstance(node, zarr.Array):
        return _from_arrays({bare.NAME: node}, cftime)
    arrays = dict(node.arrays())
    if not arrays:
        raise ValueError(
            "The Zarr group lists no arrays. Add a subgroup or an array to the path; on a web "
            "server that lists no folders, consolidate the store's metadata."
        )
    if not all(bare.dimension_names(array) or not array.ndim for array in arrays.values()):
        return _from_arrays(arrays, cftime)
    consolidated = node.metadata.consolidated_metadata is not None
    opened = partial(xr.open_zarr, zarr_store, chunks=None, consolidated=consolidated)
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


def _decoded(open_with: Callable[..., xr.Dataset], cftime: bool) -> xr.Dataset:
    """With dates where xarray can decode them, and otherwise with the numbers as stored."""
    dates = xr.coders.CFDatetimeCoder(use_cftime=cftime or None)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Unable to decode time axis into full numpy")
            return open_with(decode_timedelta=False, decode_times=dates)
    except (ValueError, OverflowError):
        return open_with(decode_timedelta=False, decode_times=False)
