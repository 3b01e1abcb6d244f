"""Dask chunks for a variable in a file."""

import math
from collections.abc import Hashable, Sequence

import dask.array as da
import numpy as np
import xarray as xr

BAND_BYTES = 16 * 2**20
"""Stored chunks are joined along the samples until a band of all features is about this large."""


def chunked(field: xr.DataArray, samples: Sequence[Hashable], origin: str) -> xr.DataArray:
    """In whole stored chunks, so that none is decoded twice; contiguous data by whole samples."""
    whole_samples = {dim: 1 if dim in samples else size for dim, size in field.sizes.items()}
    chunks = whole_samples | field.encoding.get("preferred_chunks", {})
    for dim in reversed(samples):
        band = math.prod(chunks[d] if d in samples else size for d, size in field.sizes.items())
        joined = max(1, BAND_BYTES // max(1, band * field.dtype.itemsize))
        chunks[dim] = min(chunks[dim] * joined, field.sizes[dim])
    values = da.from_array(
        _Reader(field.variable, origin),
        tuple(chunks[dim] for dim in field.dims),
        meta=np.empty((0,) * field.ndim, field.dtype),
    )
    return field.copy(deep=False, data=values)


class _Reader:
    """Reads slices of a variable, and says which of many files it was when that fails."""

    def __init__(self, variable: xr.Variable, origin: str) -> None:
        self.variable, self.origin = variable, origin
        self.shape, self.dtype, self.ndim = variable.shape, variable.dtype, variable.ndim

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        try:
            return self.variable[key].to_numpy()
        except Exception as error:
            error.add_note(f"while reading {self.origin}{self._region(key)}")
            raise

    def _region(self, key: tuple[slice, ...]) -> str:
        axes = zip(self.variable.dims, key, strict=False)
        return "".join(f", {dim} {at.start}:{at.stop}" for dim, at in axes if isinstance(at, slice))
