"""Every use of xarray that its documentation does not promise. Each has a test of its own.

xarray wraps an array that lies in a file in layers, which index and decode it when it is read. The
same steps on the array's direct route give the same values. Any layer that is not known here leaves
the reading to xarray.
"""

from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing  # the interface that xarray documents for backends

from daskpca.engine.sources import Decoded, Source, SourceArray, ZarrSource
from daskpca.engine.sources.decoded import Elementwise
from daskpca.engine.sources.lazy import known_source

_PASSIVE_LAYERS = ("ImplicitToExplicitIndexingAdapter", "CopyOnWriteArray", "MemoryCachedArray")


def source_behind(variable: xr.Variable) -> Source | None:
    """Return a direct source of a variable that is still in its file; None if there is none."""
    return _unwrapped(variable._data)


def find_source(name: str, wrapped: Any) -> Source | None:
    """Return the source behind an array that Dask wraps, also if xarray handed it to Dask."""
    return known_source(name, wrapped) or _unwrapped(wrapped)


def _unwrapped(layer: Any) -> Source | None:
    """Return a source that does what this layer and those within it do; None if one is unknown."""
    if isinstance(layer, _Backend):
        return layer.array if isinstance(layer.array, Source) else None
    if not type(layer).__module__.startswith("xarray."):
        return None
    kind = type(layer).__name__
    if kind == "ZarrArrayWrapper":
        return ZarrSource.of(layer.get_array())
    if kind not in (*_PASSIVE_LAYERS, "LazilyIndexedArray", "_ElementwiseFunctionArray"):
        return None
    inner = _unwrapped(layer.array)
    if inner is None or kind in _PASSIVE_LAYERS:
        return inner
    if kind == "LazilyIndexedArray":
        return SourceArray(inner).outer(layer.key.tuple).source
    if layer.dtype.kind not in "biuf":
        return None
    return Decoded(inner, Elementwise(layer.dtype.newbyteorder("="), layer.func))


def lazily_indexed(array: Any) -> Any:
    """Return data for a variable that slices the array only when its values are asked for."""
    return indexing.LazilyIndexedArray(_Backend(array))


class _Backend(BackendArray):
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
