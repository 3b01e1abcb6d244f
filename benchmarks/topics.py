"""A sparse matrix with planted structure, and its true variances."""

import functools
from typing import NamedTuple

import dask.array as da
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from benchmarks.data import K

TOPICS, CHUNK_ROWS, DENSITY = 100, 20_000, 0.005


class Topics(NamedTuple):
    """Each row has half of its entries among the columns of one topic; topic i has share 1/i."""

    n: int
    p: int

    def __str__(self) -> str:
        return f"{self.n:,} × {self.p:,} at {DENSITY:.1%}"

    def chunk(self, block_id: tuple[int, int]) -> sparse.csr_array:
        random, per_row = np.random.default_rng(block_id), round(DENSITY * self.p)
        shares = 1 / np.arange(1, TOPICS + 1)
        topics = random.choice(TOPICS, (CHUNK_ROWS, 1), p=shares / shares.sum())
        # One column from each of as many ranges as a row has entries, so that none repeats.
        span, shape = self.p // per_row, (CHUNK_ROWS, per_row)
        places = np.where(random.random(shape) < 0.5, topics, random.integers(span, size=shape))
        columns = (places + span * np.arange(per_row)).astype(np.int32).ravel()
        values = 1 + random.random(len(columns), dtype=np.float32)
        starts = per_row * np.arange(CHUNK_ROWS + 1, dtype=np.int32)
        return sparse.csr_array((values, columns, starts), shape=(CHUNK_ROWS, self.p))

    def lazy(self) -> da.Array:
        chunks = ((CHUNK_ROWS,) * (self.n // CHUNK_ROWS), (self.p,))
        return da.map_blocks(self.chunk, chunks=chunks, meta=sparse.csr_array((0, 0), dtype="f4"))

    def whole(self) -> sparse.csr_array:
        """Filled in place, because stacking the chunks would double the peak memory."""
        per_row = round(DENSITY * self.p)
        values, columns = (np.empty((self.n // CHUNK_ROWS, CHUNK_ROWS * per_row), t) for t in "fi")
        for i in range(len(values)):
            chunk = self.chunk((i, 0))
            values[i], columns[i] = chunk.data, chunk.indices
        starts = per_row * np.arange(self.n + 1, dtype=np.int32)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=self)

    def true_variances(self) -> np.ndarray:
        return _variances(self)


@functools.cache
def _variances(topics: Topics) -> np.ndarray:
    values, (n, p) = topics.whole().astype(np.float64), topics
    mean = values.mean(axis=0)
    scatter = LinearOperator((p, p), lambda v: (values @ v) @ values - n * mean * (mean @ v))
    return np.sort(eigsh(scatter, K, return_eigenvectors=False, tol=1e-12))[::-1] / (n - 1)
