"""Arrays that come without xarray's wrapping (.npy files, bare Zarr arrays) as lazy Variables."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from xarray.backends import BackendArray
from xarray.core import indexing  # the interface that xarray documents for backends

from daskpca.inputs.storage import description, stored
from daskpca.inputs.storage.description import FORMAT, Format

NAME = "(unnamed)"
"""The variable of a source that is one array and nothing else."""


def default_dims(ndim: int) -> tuple[str, ...]:
    """Dimension names for an array that has none."""
    if ndim == 2:
        return ("sample", "feature")
    return tuple(f"dim_{axis}" if axis else "sample" for axis in range(ndim))


def lazy_variable(
    dims: Sequence[Hashable], array: Any, attrs: Mapping, encoding: Mapping
) -> xr.Variable:
    """A variable that slices the array only when its values are asked for."""
    return xr.Variable(dims, indexing.LazilyIndexedArray(_Sliced(array)), attrs, encoding)


def npy_variable(path: Path) -> xr.Variable:
    file = _NpyFile(path)
    return lazy_variable(default_dims(len(file.shape)), file, {}, {FORMAT: Format.OTHER})


def zarr_variable(array: zarr.Array) -> xr.Variable:
    """The array as xarray would read it from a group, before CF decoding."""
    about = description.of_bare(array)
    dims = about.dims or default_dims(array.ndim)
    attrs = {**about.attrs, **array.attrs}
    attrs.pop("_ARRAY_DIMENSIONS", None)
    chunks = dict(zip(dims, about.stored_chunk or (), strict=True))
    encoding = {**about.encoding, FORMAT: Format.ZARR, "preferred_chunks": chunks}
    return lazy_variable(dims, stored.stored_values(array), attrs, encoding)


class _NpyFile:
    """A .npy file that pickles as its path and holds nothing between reads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.modified = path.stat().st_mtime_ns  # so that a rewritten file gets new Dask keys
        mapped = np.load(path, mmap_mode="r")
        self.shape = mapped.shape
        self.dtype = mapped.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        # A map that stayed open would keep every page it has touched in this process's memory.
        return np.array(np.load(self.path, mmap_mode="r")[key])


class _Sliced(BackendArray):
    """Gives xarray's indexing to an array that takes only plain ranges."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        """Read the ranges that cover the key, and then apply its steps and single indexes."""
        ranges = []
        afterwards: list[slice | int] = []
        for at in key:
            if isinstance(at, slice):
                ranges.append(slice(at.start, at.stop))
                afterwards.append(slice(None, None, at.step))
            else:
                ranges.append(slice(at, at + 1))
                afterwards.append(0)
        return np.asarray(self.array[*ranges])[*afterwards]
