"""Arrays that come without xarray's wrapping (.npy files, bare Zarr arrays) as lazy Variables."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from xarray.backends import BackendArray
from xarray.core import indexing  # the interface that xarray documents for backends

from daskpca.engine.sources import Source
from daskpca.inputs.storage import stored

NAME = "(unnamed)"
"""The variable of a source that is one array and nothing else."""

_DECODED_BY_XARRAY = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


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
    lazy = indexing.LazilyIndexedArray(_Sliced(stored.quickest(array)))
    return xr.Variable(dims, lazy, attrs, encoding)


def read_directly(dataset: xr.Dataset, source_for: Callable[[str], Source | None]) -> xr.Dataset:
    """With each field that has a quicker source read from that, as stored and not yet decoded."""
    direct = {}
    for name, array in dataset.data_vars.items():
        is_field = array.ndim > 1 and array.dtype.kind in "iuf"
        if is_field and (source := source_for(str(name))) and source.shape == array.shape:
            encoding = dict(array.encoding)
            undone = {k: encoding.pop(k) for k in _DECODED_BY_XARRAY if encoding.get(k) is not None}
            lazy = indexing.LazilyIndexedArray(_Sliced(source))
            direct[name] = xr.Variable(array.dims, lazy, array.attrs | undone, encoding)
    return dataset.assign(direct)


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
    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        """A source takes only plain ranges, so numbers and steps are applied afterwards."""
        ranges = [
            slice(at.start, at.stop) if isinstance(at, slice) else slice(at, at + 1) for at in key
        ]
        rest = [slice(None, None, at.step) if isinstance(at, slice) else 0 for at in key]
        return np.asarray(self.array[*ranges])[*rest]
