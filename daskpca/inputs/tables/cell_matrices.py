"""The matrix of an AnnData object as a source, wherever it lies."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import dask.array as da
import numpy as np
import zarr
from scipy import sparse

from daskpca.engine.fetching.requests import Request
from daskpca.engine.sources import MemorySource, Source, ZarrSource, source_of
from daskpca.engine.sources.base import Chunks, Region
from daskpca.engine.sources.origins import LocalOrigin, Origin
from daskpca.engine.sources.places import Places, as_index, compact_indices, extent_of, picked
from daskpca.errors import require
from daskpca.inputs.storage import stored_arrays
from daskpca.numerics.arrays import Array
from daskpca.thresholds import thresholds

KEEP = "daskpca_keep"
"""The key in ``uns`` under which ``daskpca.open`` lists the columns of ``obs`` to carry along."""
LAYER = "daskpca_layer"
"""The key in ``uns`` under which ``daskpca.open`` names the layer that it has made ``X``."""


def source_of_matrix(matrix: Any) -> Source:
    """Return the source for ``X`` or a layer of an AnnData object."""
    if isinstance(matrix, da.Array):
        return source_of(matrix)
    if hasattr(matrix, "to_memory"):
        return SparseGroup(matrix.group)
    if stored_arrays.is_stored(matrix):
        return stored_arrays.bare_source(matrix)
    return MemorySource(sparse.csr_array(matrix) if sparse.issparse(matrix) else np.asarray(matrix))


def source_of_element(element: Any) -> Source:
    """Return the source for a matrix in an AnnData file or store, which workers can open too."""
    if not hasattr(element, "dtype"):
        return SparseGroup(element)
    direct = ZarrSource.of(element) if isinstance(element, zarr.Array) else None
    return direct or DenseArray(element)


class _Element(Source):
    """A matrix in an HDF5 file or a Zarr store."""

    _element: Any

    @functools.cached_property
    def origins(self) -> Sequence[Origin]:  # type: ignore[override]
        if hasattr(self._element, "file"):
            return (LocalOrigin(self._element.file.filename, self._element.name),)
        return ()

    def _will_read(self) -> None:
        for origin in self.origins:
            origin.will_read()

    def __reduce__(self) -> tuple:
        """Pickle an HDF5 matrix as its path, because an open HDF5 file cannot be pickled."""
        if hasattr(self._element, "file"):
            return _reopened, (type(self), self._element.file.filename, self._element.name)
        return type(self), (self._element,)


def _reopened(kind: Any, path: str, name: str) -> Source:
    return kind(require("h5py", "anndata").File(path)[name])


class DenseArray(_Element):
    """A dense matrix, read through h5py or Zarr."""

    def __init__(self, array: Any) -> None:
        self._element = array
        self.shape, self.dtype = array.shape, array.dtype
        self.stored_chunk = array.chunks
        self.is_plain = _is_uncompressed(array)

    def __getitem__(self, region: Region) -> np.ndarray:
        self._will_read()
        return self._element[region]


class SparseGroup(_Element):
    """A CSR or CSC matrix, whose three arrays lie in a group."""

    def __init__(self, group: Any) -> None:
        self._element = group
        self._matrix = require("anndata.io", "anndata").sparse_dataset(group)
        self.shape = tuple(map(int, self._matrix.shape))
        self.dtype = self._matrix.dtype
        self.density = group["data"].shape[0] / max(math.prod(self.shape), 1)
        self.is_plain = _is_uncompressed(group["data"])
        if self._matrix.format == "csc":
            columns = int(4 * thresholds.strip_bytes / (max(self.shape[0], 1) * self.value_bytes))
            self.stored_chunk = self.shape[0], max(1, columns)

    def __getitem__(self, region: Region) -> sparse.csr_array:
        self._will_read()
        return sparse.csr_array(self._matrix[region])

    @property
    def meta(self) -> sparse.csr_matrix:
        return sparse.csr_matrix((0, 0), dtype=self.dtype)


def _is_uncompressed(array: Any) -> bool:
    return getattr(array, "compression", "unknown") is None


class JoinedCells(Source):
    """Several matrices, one below another. The whole is sparse if any of them is."""

    def __init__(self, sources: Sequence[Source], genes: Sequence[np.ndarray]) -> None:
        """``genes`` says for each source which of its columns to take, in which order."""
        self._sources = sources
        self._genes = genes
        heights = [source.shape[0] for source in sources]
        self._first_rows = list(itertools.accumulate(heights, initial=0))
        self.shape = (sum(heights), len(genes[0]))
        self.dtype = np.result_type(*(source.dtype for source in sources))
        self._read_like(*sources)
        if any(source.density is not None for source in sources):
            densities = [1 if source.density is None else source.density for source in sources]
            self.density = float(np.dot(densities, heights)) / max(sum(heights), 1)

    def __getitem__(self, region: Region) -> Array:
        shares = self._shares(range(self.shape[0])[region[0]])
        blocks = [self._read_rows(source, rows, genes[region[1]]) for source, rows, genes in shares]
        if len(blocks) == 1:
            return blocks[0]
        empty = np.empty((0, len(self._genes[0][region[1]])), self.dtype)
        if self.density is None:
            return np.concatenate([empty, *blocks])
        return sparse.vstack([sparse.csr_array(empty), *blocks], format="csr")

    @property
    def meta(self) -> Array:
        return super().meta if self.density is None else sparse.csr_matrix((0, 0), dtype=self.dtype)

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        """Return chunks that follow each source's own rows, so that no chunk needs two files."""
        own = [
            source.with_columns(np.sort(genes)).chunks(sample_axes)
            for source, genes in zip(self._sources, self._genes, strict=True)
        ]
        all_heights = itertools.chain.from_iterable(rows for rows, _ in own)
        heights = tuple(height for height in all_heights if height) or (0,)
        widths = {across for _, across in own}
        are_in_order = all((np.diff(genes) > 0).all() for genes in self._genes)
        if len(widths) == 1 and are_in_order:
            return heights, widths.pop()
        return heights, self.shape[1:]

    def requests(self, places: Places) -> Iterator[Request]:
        for source, rows, genes in self._shares(extent_of(places[0])):
            yield from source.requests((rows, extent_of(picked(genes, places[1]))))

    def selected(self, places: Places) -> Source:
        """Return a selection. A range of cells holds only its own files, so it is small to send."""
        rows, columns = places
        if not isinstance(rows, range) or not rows:
            return super().selected(places)
        shares = list(self._shares(rows))
        sources = [source.selected((own, range(source.shape[1]))) for source, own, _ in shares]
        selection = JoinedCells(sources, [genes[as_index(columns)] for _, _, genes in shares])
        selection.dtype = self.dtype
        if selection.density is None:
            selection.density = self.density
        return selection

    def _shares(self, rows: range) -> Iterator[tuple[Source, range, np.ndarray]]:
        """Yield each source that has any of these rows, its numbers for them, and its genes."""
        for source, genes, first in zip(self._sources, self._genes, self._first_rows, strict=False):
            own = range(max(rows.start - first, 0), min(rows.stop - first, source.shape[0]))
            if own:
                yield source, own, genes

    def _read_rows(self, source: Source, rows: range, genes: np.ndarray) -> Array:
        """Read these rows and genes of one source, in the type and the format of the whole."""
        extent = extent_of(compact_indices(genes))
        values = source.take((rows, extent))
        if not isinstance(compact_indices(genes), range):
            values = values[:, genes - extent.start]
        values = values.astype(self.dtype, copy=False)
        return values if self.density is None else sparse.csr_array(values)
