"""The matrix of an AnnData object as a source, wherever it lies."""

import math
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from daskpca.engine.sources import MemorySource, Source, source_of
from daskpca.engine.sources.base import Region
from daskpca.errors import require
from daskpca.inputs.storage import stored
from daskpca.thresholds import thresholds

KEEP = "daskpca_keep"
"""The key in ``uns`` under which ``daskpca.open`` lists the columns of ``obs`` to carry along."""


def source_of_matrix(matrix: Any) -> Source:
    if isinstance(matrix, da.Array):
        return source_of(matrix)
    if hasattr(matrix, "to_memory"):
        return SparseGroup(matrix.group)
    if stored.is_stored(matrix):
        return stored.bare_source(matrix)
    return MemorySource(sparse.csr_array(matrix) if sparse.issparse(matrix) else np.asarray(matrix))


class SparseGroup(Source):
    """A CSR or CSC matrix in a group of an HDF5 file or a Zarr store."""

    def __init__(self, group: Any) -> None:
        self._matrix, values = require("anndata.io", "anndata").sparse_dataset(group), group["data"]
        self.shape, self.dtype = tuple(map(int, self._matrix.shape)), self._matrix.dtype
        self.density = values.shape[0] / max(math.prod(self.shape), 1)
        self.is_plain = getattr(values, "compression", "unknown") is None
        if self._matrix.format == "csc":
            columns = int(4 * thresholds.strip_bytes / (self.shape[0] * self.value_bytes))
            self.stored_chunk = self.shape[0], max(1, columns)

    def __getitem__(self, region: Region) -> sparse.csr_array:
        return sparse.csr_array(self._matrix[region])

    @property
    def meta(self) -> sparse.csr_matrix:
        return sparse.csr_matrix((0, 0), dtype=self.dtype)

    def __reduce__(self) -> tuple:
        """An open HDF5 file cannot be pickled, so a worker opens it anew."""
        group = self._matrix.group
        return (
            (_reopened, (group.file.filename, group.name))
            if hasattr(group, "file")
            else (SparseGroup, (group,))
        )


def _reopened(path: str, name: str) -> SparseGroup:
    return SparseGroup(require("h5py", "anndata").File(path)[name])
