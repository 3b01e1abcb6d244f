"""Plain groups as Zarr arrays, and back. Lazy ones are streamed."""

import math
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from daskpca.engine.writing import stream_to
from daskpca.inputs.files.location import Location
from daskpca.store.checks import NOT_SHARED, ROOT
from daskpca.store.groups import PlainArray, PlainGroup, from_plain

# Smaller chunks make too many files. Larger ones are slow to read in part, and codecs have limits.
_SMALL_CHUNK_BYTES = 4 * 2**20
_LARGE_CHUNK_BYTES = 128 * 2**20
_WRITER_THREADS = 4


def group_metadata(groups: Mapping[str, PlainGroup]) -> dict[str, bytes]:
    """The zarr.json of each group, by its prefix. The root's consolidates all metadata."""
    documents: dict[str, Any] = {}
    store = MemoryStore(documents)
    for prefix, group in groups.items():
        zarr.create_group(store, path=prefix, attributes=group.attrs, zarr_format=3)
        for key, array in group.arrays.items():
            create(store, array, name=prefix + key)
    consolidate(store)
    return {prefix: documents[f"{prefix}zarr.json"].to_bytes() for prefix in groups}


def read_groups(
    store: Store, names: Iterable[str], consolidated: bool
) -> tuple[xr.Dataset, dict[str, xr.Dataset]]:
    """The root and its subgroups. Numbers are read when they are used."""

    def opened(group: str | None) -> xr.Dataset:
        how: dict[str, Any] = {"chunks": None, "decode_cf": False, "zarr_format": 3}
        return from_plain(xr.open_zarr(store, group, consolidated=consolidated, **how))

    return opened(None), {name: opened(name) for name in names}


def consolidate(store: Store) -> None:
    """xarray warns about a store without it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(store)


def write_arrays(
    location: Location, groups: Mapping[str, PlainGroup], progress: bool | None
) -> None:
    """Write every array and no group, so that nothing opens as a Dataset yet."""
    arrays = {p + key: array for p, group in groups.items() for key, array in group.arrays.items()}
    created = in_threads(lambda key: create((location / key).zarr_store(), arrays[key]), arrays)
    pieces, sources, targets = [], [], []
    for (key, array), target in zip(arrays.items(), created, strict=True):
        if not array.values.size:
            continue
        if isinstance(array.values, da.Array):
            sources.append(array.values.rechunk(target.chunks, method="tasks"))
            targets.append(_Target(target, location / key))
        else:
            chunks = da.core.normalize_chunks(target.chunks, target.shape)
            regions = da.core.slices_from_chunks(chunks)
            pieces += [(target, region, array.values[region]) for region in regions]
    in_threads(lambda piece: zarr.Array.__setitem__(*piece), pieces)
    if sources:
        stream_to(sources, targets, progress=progress)


@dataclass(frozen=True)
class _Target:
    """A task may outlive its save, as when the scheduler is lost. Zarr would remake the folders."""

    array: zarr.Array
    location: Location

    def __setitem__(self, region: tuple[slice, ...], values: np.ndarray) -> None:
        if not self.location.has(ROOT):
            raise OSError(
                f"{self.location} was created, and is not there to write to. {NOT_SHARED}"
            )
        self.array[region] = values


def in_threads(function: Callable[[Any], Any], items: Iterable) -> list:
    """Map, and on failure or Ctrl-C wait for the calls under way.

    Zarr works on a thread of its own, which would otherwise go on writing behind the clean-up.
    """
    # The pool forgets a thread whose start is interrupted, so none works until all have started.
    started = threading.Event()
    pool = ThreadPoolExecutor(_WRITER_THREADS, initializer=started.wait)
    try:
        results = pool.map(function, items)
        started.set()
        return list(results)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        started.set()
        pool.shutdown()


def create(store: Store, array: PlainArray, name: str | None = None) -> zarr.Array:
    dtype = array.values.dtype
    return zarr.create_array(
        store,
        name=name,
        shape=array.values.shape,
        dtype=str if dtype.kind == "T" else dtype.newbyteorder("="),
        chunks=_chunk_shape(array.values),
        fill_value=np.nan if dtype.kind == "f" else None,
        compressors=ZstdCodec(level=1, checksum=True),
        dimension_names=array.dims,
        attributes=array.attrs,
        zarr_format=3,
        config={"write_empty_chunks": True},  # so that a missing chunk always means damage
    )


def _chunk_shape(values: np.ndarray | da.Array) -> tuple[int, ...]:
    """Regular chunks of a sensible size, each made of whole chunks of a lazy array if it can be."""
    smallest = values.chunksize if isinstance(values, da.Array) else (1,) * values.ndim
    chunk = [max(1, int(n)) for n in smallest]

    def size() -> int:
        return math.prod(chunk) * values.dtype.itemsize

    for axis in reversed(range(values.ndim)):
        merged = chunk[axis] * max(1, _SMALL_CHUNK_BYTES // size())
        chunk[axis] = max(1, min(merged, int(values.shape[axis])))
    for axis in range(values.ndim):
        chunk[axis] = math.ceil(chunk[axis] / math.ceil(size() / _LARGE_CHUNK_BYTES))
    return tuple(chunk)
