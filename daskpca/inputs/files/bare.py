"""Opens arrays that xarray does not wrap (.npy files, bare Zarr arrays) as lazy Variables."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from daskpca.inputs.storage import description, stored_arrays
from daskpca.inputs.storage.description import FORMAT, Format
from daskpca.inputs.storage.xarray_internals import lazily_indexed

NAME = "(unnamed)"
"""The name of the variable in a source that is one array and nothing else."""


def default_dims(ndim: int) -> tuple[str, ...]:
    """Return names for the dimensions of an array that has none."""
    if ndim == 2:
        return ("sample", "feature")
    return tuple(f"dim_{axis}" if axis else "sample" for axis in range(ndim))


def lazy_variable(
    dims: Sequence[Hashable], array: Any, attrs: Mapping, encoding: Mapping
) -> xr.Variable:
    """Return a variable that slices the array only when its values are asked for."""
    return xr.Variable(dims, lazily_indexed(array), attrs, encoding)


def npy_variable(path: Path) -> xr.Variable:
    """Return the array in a .npy file as a lazy variable."""
    file = _NpyFile(path)
    return lazy_variable(default_dims(len(file.shape)), file, {}, {FORMAT: Format.OTHER})


def zarr_variable(array: zarr.Array) -> xr.Variable:
    """Return the array as xarray would read it from a group, before CF decoding."""
    about = description.of_bare(array)
    dims = about.dims or default_dims(array.ndim)
    attrs = {**about.attrs, **array.attrs}
    attrs.pop("_ARRAY_DIMENSIONS", None)
    chunks = dict(zip(dims, about.stored_chunk or (), strict=True))
    encoding = {**about.encoding, FORMAT: Format.ZARR, "preferred_chunks": chunks}
    return lazy_variable(dims, stored_arrays.stored_values(array), attrs, encoding)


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
