"""The matrices of AnnData files and stores at a URL, as sources that fetch ahead."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr
from scipy import sparse

from daskpca.engine.fetching.lookahead import looking_ahead
from daskpca.engine.fetching.requests import Request
from daskpca.engine.sources import SlicedSource, Source, ZarrSource
from daskpca.engine.sources.base import Region
from daskpca.engine.sources.origins import is_noting
from daskpca.engine.sources.places import Places, extent_of, places_of
from daskpca.inputs.files.remote import hdf5
from daskpca.inputs.files.remote.blocks import RemoteFile
from daskpca.thresholds import thresholds


def source_of_remote(element: Any, file: RemoteFile | None) -> Source:
    """The source for a matrix in an HDF5 ``file`` or, without one, in a Zarr store."""
    if hasattr(element, "dtype"):
        return _array(element, file)
    is_by_column = element.attrs["encoding-type"] == "csc_matrix"
    rows, columns = map(int, element.attrs["shape"])
    starts = _array(element["indptr"], file)[(slice(None),)]
    values = _array(element["data"], file)
    indices = _array(element["indices"], file)
    return _Compressed((rows, columns), starts, indices, values, axis=int(is_by_column))


def _array(array: Any, file: RemoteFile | None) -> Source:
    if file is None:
        assert isinstance(array, zarr.Array)
        return ZarrSource.of(array) or SlicedSource(array, array.chunks)
    return hdf5.source_of(file, array, array.shape)


class _Compressed(Source):
    """A CSR or CSC matrix. The lines along ``axis`` start at these places of its two arrays."""

    def __init__(
        self, shape: tuple[int, int], starts: np.ndarray, indices: Source, values: Source, axis: int
    ) -> None:
        self._starts = starts.astype(np.int64, copy=False)
        self._indices = indices
        self._values = values
        self._axis = axis
        self._read_like(indices, values)
        self.decoded_bytes = 0  # the chunks of those arrays are no chunks of the matrix
        self.shape = shape
        self.dtype = values.dtype
        self.density = float(starts[-1] - starts[0]) / max(math.prod(shape), 1)
        if axis == 1:
            columns = int(4 * thresholds.strip_bytes / (max(shape[0], 1) * self.value_bytes))
            self.stored_chunk = shape[0], max(1, columns)

    @property
    def meta(self) -> sparse.csr_matrix:
        return sparse.csr_matrix((0, 0), dtype=self.dtype)

    def __getitem__(self, region: Region) -> sparse.csr_array:
        places = places_of(region, self.shape)
        starts = self._starts_of(places)
        stored = (range(starts[0], starts[-1]),)
        with looking_ahead(self.requests(places), is_noting()):
            arrays = self._values.take(stored), self._indices.take(stored), starts - starts[0]
        lines = sparse.csr_array(arrays, shape=(len(starts) - 1, self.shape[1 - self._axis]))
        if len(places[1 - self._axis]) < lines.shape[1]:
            lines = lines[:, region[1 - self._axis]]
        return sparse.csr_array(lines.T) if self._axis else lines

    def requests(self, places: Places) -> Iterator[Request]:
        starts = self._starts_of(places)
        for array in (self._values, self._indices):
            yield from array.requests((range(starts[0], starts[-1]),))

    def selected(self, places: Places) -> Source:
        """A part of the matrix. One of whole lines has only their starts, and is small to send."""
        lines, across = places[self._axis], places[1 - self._axis]
        if not isinstance(lines, range) or len(across) < self.shape[1 - self._axis]:
            return super().selected(places)
        shape = len(places[0]), len(places[1])
        return _Compressed(shape, self._starts_of(places), self._indices, self._values, self._axis)

    def _starts_of(self, places: Places) -> np.ndarray:
        """Where each of the lines starts in the two arrays, and where the last one ends."""
        lines = extent_of(places[self._axis])
        return self._starts[lines.start : lines.stop + 1]
