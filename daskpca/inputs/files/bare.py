"""Arrays that come without xarray's wrapping (.npy files, bare Zarr arrays) as lazy Variables."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from xarray.backends import BackendArray
from xarray.core import indexing  # the interface that xarray documents for backends

from daskpca.inputs import stored

NAME = "(unnamed)"
"""The variable of a source that is one array and nothing else."""


def default_dims(ndim: int) -> tuple[str, ...]:
    """Dimension names for an array that has none."""
    if ndim == 2:
        return ("sample", "feature")
    return tuple(f"dim_{axis}" if axis else "sample" for axis in range(ndim))


def dimension_names(array: zarr.Array) -> tuple[str, ...] | None:
    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and all(names) else None


def npy_variable(path: Path) -> xr.Variable:
    file = _NpyFile(path)
    return xr.Variable(default_dims(len(file.shape)), indexing.LazilyIndexedArray(_Sliced(file)))


def zarr_variable(array: zarr.Array) -> xr.Variable:
    """The array as xarray would read it from a group, before CF decoding."""
    dims = dimension_names(array) or default_dims(array.ndim)
    attrs, encoding, chunks = stored.description(array)
    encoding["preferred_chunks"] = dict(zip(dims, chunks or (), strict=True))
    attrs |= {key: value for key, value in array.attrs.items() if key != "_ARRAY_DIMENSIONS"}
    lazy = indexing.LazilyIndexedArray(_Sliced(array))
    return xr.Variable(dims, lazy, attrs, encoding)


class _NpyFile:
    """A .npy file that pickles as its path and holds nothing between reads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.modified = path.stat().st_mtime_ns  # so that a rewritten file gets new Dask keys
        mapped = np.load(path, mmap_mode="r")
        self.shape, self.dtype = mapped.shape, mapped.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        # A map that stayed open would keep every page it has touched in this process's memory.
        return np.array(np.load(self.path, mmap_mode="r")[key])


class _Sliced(BackendArray):
    def __init__(self, array: _NpyFile | zarr.Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self.array.__getitem__
        )
