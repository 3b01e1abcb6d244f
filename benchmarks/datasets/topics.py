"""Sparse matrices with planted structure, and their true variances."""

import functools
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from benchmarks.datasets.matrices import FOLDER, K

TOPICS, CHUNK_ROWS = 100, 20_000


class Topics(NamedTuple):
    """Each row has half of its entries among the columns of one topic; topic i has share 1/i."""

    n: int
    p: int
    density: float = 0.005

    def __str__(self) -> str:
        return f"{self.n:,} × {self.p:,} at {self.density:.1%}"

    def chunk(self, block_id: tuple[int, int]) -> sparse.csr_array:
        random, per_row = np.random.default_rng(block_id), round(self.density * self.p)
        shares = 1 / np.arange(1, TOPICS + 1)
        topics = random.choice(TOPICS, (CHUNK_ROWS, 1), p=shares / shares.sum())
        # One column from each of as many ranges as a row has entries, so that none repeats.
        span, shape = self.p // per_row, (CHUNK_ROWS, per_row)
        of_topic = np.random.default_rng(0).integers(span, size=(TOPICS, per_row))[topics[:, 0]]
        places = np.where(random.random(shape) < 0.5, of_topic, random.integers(span, size=shape))
        columns = (places + span * np.arange(per_row)).astype(np.int32).ravel()
        values = 1 + random.random(len(columns), dtype=np.float32)
        starts = per_row * np.arange(CHUNK_ROWS + 1, dtype=np.int32)
        return sparse.csr_array((values, columns, starts), shape=(CHUNK_ROWS, self.p))

    def lazy(self) -> da.Array:
        chunks = ((CHUNK_ROWS,) * (self.n // CHUNK_ROWS), (self.p,))
        return da.map_blocks(self.chunk, chunks=chunks, meta=sparse.csr_array((0, 0), dtype="f4"))

    def whole(self) -> sparse.csr_array:
        """Filled in place, because stacking the chunks would double the peak memory."""
        per_row = round(self.density * self.p)
        values, columns = (np.empty((self.n // CHUNK_ROWS, CHUNK_ROWS * per_row), t) for t in "fi")
        for i in range(len(values)):
            chunk = self.chunk((i, 0))
            values[i], columns[i] = chunk.data, chunk.indices
        starts = per_row * np.arange(self.n + 1, dtype=np.int32)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=self[:2])

    def true_variances(self) -> np.ndarray:
        return _variances(self)


class Cells(NamedTuple):
    """Such a matrix in an AnnData file, as single-cell counts are kept."""

    topics: Topics
    k: int = 50

    def __str__(self) -> str:
        return f"sparse {self.topics}, AnnData, k = {self.k}"

    @property
    def path(self) -> Path:
        return FOLDER / "cells-{}x{}-{}.h5ad".format(*self.topics)

    def store(self) -> None:
        import anndata

        if not self.path.exists():
            anndata.AnnData(sparse.csr_matrix(self.topics.whole())).write_h5ad(self.path)

    def lazy(self) -> da.Array:
        import anndata
        import h5py

        return anndata.experimental.read_elem_lazy(h5py.File(self.path)["X"])

    def true_variances(self) -> np.ndarray:
        return _variances(self.topics, self.k)


@functools.cache
def _variances(topics: Topics, k: int = K) -> np.ndarray:
    values, (n, p, _) = topics.whole().astype(np.float64), topics
    mean = values.mean(axis=0)
    scatter = LinearOperator((p, p), lambda v: (values @ v) @ values - n * mean * (mean @ v))
    return np.sort(eigsh(scatter, k, return_eigenvectors=False, tol=1e-12))[::-1] / (n - 1)
