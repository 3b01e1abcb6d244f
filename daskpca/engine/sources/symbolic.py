"""An array-like wrapper of a source, whose slicing, transposing and joining read nothing.

It follows NumPy's protocols, so xarray can hold it, and the tasks of a Dask array can run on it.
Whatever would need its values raises ``NeedsValuesError``.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daskpca.engine.sources.base import Source
from daskpca.engine.sources.decoded import Decoded, Elementwise, Masking
from daskpca.engine.sources.joined import join
from daskpca.engine.sources.places import Indices, compact_indices


class NeedsValuesError(TypeError):
    """An operation is more than a choice or a rearrangement of a source's values."""


class SourceArray:
    """A source that can be sliced, transposed and joined as a NumPy array can."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.shape = source.shape
        self.dtype = source.dtype
        self.ndim = source.ndim

    def __getitem__(self, key: Any) -> "SourceArray":
        return self.outer(_for_each_axis(key, self.ndim))

    def outer(self, indexes: Sequence[Any]) -> "SourceArray":
        """Index each axis by itself, as ``np.ix_`` does. None adds an axis."""
        places: list[Indices] = []
        axes: list[int | None] = []
        for index in indexes:
            if index is None:
                axes.append(None)
                continue
            if not isinstance(index, int | np.integer):
                axes.append(len(places))
            places.append(_indices(index, self.shape[len(places)]))
        return SourceArray(self.source.selected(tuple(places)).arranged(axes))

    def transpose(self, axes: Sequence[int] | None = None) -> "SourceArray":
        order = range(self.ndim)[::-1] if axes is None else [axis % self.ndim for axis in axes]
        return SourceArray(self.source.arranged(order))

    def astype(self, dtype: Any, **_: Any) -> "SourceArray":
        if dtype == self.dtype:
            return self
        return SourceArray(Decoded(self.source, Elementwise(np.dtype(dtype))))

    def __deepcopy__(self, memo: dict) -> "SourceArray":
        return self  # nothing can change it

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise NeedsValuesError

    def __array_ufunc__(self, *_: Any, **__: Any) -> Any:
        raise NeedsValuesError

    def __array_function__(
        self, function: Callable, _: Any, arguments: tuple, options: dict
    ) -> Any:
        if function not in _FUNCTIONS:
            raise NeedsValuesError
        return _FUNCTIONS[function](*arguments, **options)


def _for_each_axis(key: Any, ndim: int) -> list:
    """Return an index of NumPy's as a list, with a full slice for each axis that it leaves out."""
    indexes = list(key) if isinstance(key, tuple) else [key]
    arrays = [index for index in indexes if isinstance(index, np.ndarray | list)]
    if len(arrays) > 1:
        return _of_open_mesh(indexes, ndim)
    if arrays and any(isinstance(index, int | np.integer) for index in indexes):
        raise NeedsValuesError  # NumPy takes those point by point
    named = sum(index is not None and index is not Ellipsis for index in indexes)
    rest = next((i for i, index in enumerate(indexes) if index is Ellipsis), len(indexes))
    indexes[rest : rest + 1] = [slice(None)] * (ndim - named)
    return indexes


def _of_open_mesh(arrays: list, ndim: int) -> list[np.ndarray]:
    """Return the places along each axis, from the arrays that ``np.ix_`` makes of them."""
    for axis, array in enumerate(arrays):
        if not np.ndim(array) == len(arrays) == ndim or np.shape(array)[axis] != np.size(array):
            raise NeedsValuesError
    return list(map(np.ravel, arrays))


def _indices(index: Any, size: int) -> Indices:
    """Return the places that a slice, an integer or an array picks on an axis of this size."""
    if isinstance(index, slice):
        return compact_indices(range(size)[index])
    if isinstance(index, int | np.integer):
        place = range(size)[index]
        return range(place, place + 1)
    places = np.asarray(index)
    if places.ndim != 1 or places.dtype.kind not in "iu":
        raise NeedsValuesError
    places = places.astype(np.intp)
    return compact_indices(np.where(places < 0, places + size, places))


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> SourceArray:
    if not all(isinstance(array, SourceArray) for array in arrays):
        raise NeedsValuesError
    return SourceArray(join([array.source for array in arrays], axis % arrays[0].ndim))


def _take(array: SourceArray, places: np.ndarray, axis: int) -> SourceArray:
    return array[(slice(None),) * (axis % array.ndim) + (places,)]


def _broadcast_to(array: SourceArray, shape: Sequence[int], **_: Any) -> SourceArray:
    """Do what ``np.broadcast_to`` does, if that only adds axes of length 1."""
    longer = array[(None,) * (len(shape) - array.ndim)]
    if longer.shape != tuple(shape):
        raise NeedsValuesError
    return longer


def _where(keep: Any, array: Any, other: Any) -> SourceArray:
    """Do what ``np.where`` does, if ``other`` is NaN."""
    if not (isinstance(array, SourceArray) and np.ndim(other) == 0 and np.isnan(other)):
        raise NeedsValuesError
    mask = np.array(keep, ndmin=array.ndim)
    return SourceArray(Decoded(array.source, Masking(array.dtype, mask)))


def _result_type(*arrays: Any) -> np.dtype:
    return np.result_type(*(one.dtype if isinstance(one, SourceArray) else one for one in arrays))


_FUNCTIONS: dict[Callable, Callable] = {
    np.broadcast_to: _broadcast_to,
    np.concatenate: _concatenate,
    np.result_type: _result_type,
    np.take: _take,
    np.transpose: SourceArray.transpose,
    np.where: _where,
}
