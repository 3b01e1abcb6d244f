"""The matrices, stored once as Zarr, and their true variances."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np
import zarr
from scipy.sparse.linalg import LinearOperator, eigsh

K = 20
MODES = 200
FOLDER = Path(os.environ.get("DASKPCA_BENCH_DATA", Path(__file__).parents[1] / "data"))


class Matrix(NamedTuple):
    """Planted modes of standard deviation √p/2 · i^-½ under noise of 0.3, with means near 280."""

    n: int
    p: int
    chunks: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.n:,} × {self.p:,}"

    @property
    def nbytes(self) -> int:
        return 4 * self.n * self.p

    @property
    def with_chunks(self) -> str:
        rows, columns = self.chunks
        return f"{self}, chunks of " + (f"{rows:,} rows" if columns == self.p else "columns")

    @property
    def path(self) -> Path:
        return FOLDER / "{}x{}-in-{}x{}.zarr".format(self.n, self.p, *self.chunks)

    def lazy(self, rows: int | None = None) -> da.Array:
        """Generated anew whenever it is read, in chunks of whole rows."""
        random = np.random.default_rng(0)
        modes = min(MODES, self.p)
        axes = np.linalg.qr(random.standard_normal((self.p, modes), dtype=np.float32))[0].T
        patterns = axes * np.sqrt(self.p / 4 / np.arange(1, modes + 1, dtype=np.float32))[:, None]
        means = random.normal(280, 5, self.p).astype(np.float32)

        def chunk(block_info: dict) -> np.ndarray:
            (top, bottom), _ = block_info[None]["array-location"]
            random = np.random.default_rng([1, top])
            values = random.standard_normal((bottom - top, self.p), dtype=np.float32)
            values *= np.float32(0.3)
            values += random.standard_normal((bottom - top, modes), dtype=np.float32) @ patterns
            values += means
            return values

        chunks = da.core.normalize_chunks((rows or self.chunks[0], -1), (self.n, self.p))
        return da.map_blocks(chunk, chunks=chunks, meta=np.empty((0, 0), np.float32))

    def store(self) -> None:
        if self.path.exists():
            return
        partial = self.path.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        values = self.lazy(max(1, 10**7 // self.p)).rechunk(self.chunks)
        target = zarr.create_array(partial, shape=values.shape, chunks=self.chunks, dtype="float32")
        da.store(values, target, lock=False)
        partial.rename(self.path)

    def open(self) -> da.Array:
        return da.from_zarr(self.path)

    def stored_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.path.rglob("*") if file.is_file())

    def true_variances(self) -> np.ndarray:
        cache = FOLDER / f"{self.n}x{self.p}.json"
        if not cache.exists():
            cache.write_text(json.dumps(variances(zarr.open_array(self.path)[:]).tolist()))
        return np.array(json.loads(cache.read_text()))


TALL = Matrix(2_000_000, 256, (50_000, 256))
MIDDLING = Matrix(200_000, 2_000, (5_000, 2_000))
WIDE = Matrix(2_000, 250_000, (50, 250_000))
SQUARE = Matrix(20_000, 20_000, (500, 20_000))


def worst_error(found: np.ndarray, true: np.ndarray) -> float:
    return float(np.abs(found / true - 1).max())


def variances(values: np.ndarray, k: int = K) -> np.ndarray:
    """In float64, from the centred values in memory, by LAPACK or by ARPACK run to the end."""
    centred = values - values.mean(axis=0, dtype=np.float64)
    tall = centred if len(centred) >= centred.shape[1] else centred.T
    size = tall.shape[1]
    if size <= 8000:
        found = np.linalg.eigvalsh(tall.T @ tall)
    else:
        product = LinearOperator((size, size), lambda v: (tall @ v) @ tall, dtype=np.float64)
        found = eigsh(product, k, return_eigenvectors=False, tol=1e-12)
    return np.sort(found)[::-1][:k] / (len(values) - 1)
