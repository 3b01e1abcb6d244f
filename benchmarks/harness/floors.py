"""The least that a fit could take: one decoding of the data, and the products that it needs.

These have no checks, labels or error bounds, and give no result.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numcodecs
import numpy as np
import zarr
from threadpoolctl import threadpool_limits

from benchmarks.harness.contenders import Work

THREADS, WIDTH, PRODUCTS = 2, 32, 5
_TILE_VALUES, _LEAST_LINES = 2**20, 256


def _on_threads(function: Callable[[int], object], count: int) -> None:
    with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(function, range(count)))


def _decode(path: Path, number: int, out: np.ndarray) -> np.ndarray:
    """A chunk of whole rows, in zstd."""
    numcodecs.Zstd().decode((path / f"c/{number}/0").read_bytes(), out)
    return out


def one_gram(path: Path) -> Work:
    """Each chunk is decoded into reused memory, and multiplied by itself in float32."""
    array, own = zarr.open_array(path), threading.local()

    def multiply(number: int) -> None:
        if not hasattr(own, "chunk"):
            own.chunk = np.empty(array.chunks, np.float32)
        chunk = _decode(path, number, own.chunk)
        chunk.T @ chunk

    return lambda: _on_threads(multiply, array.nchunks)


def kept_and_multiplied(path: Path) -> Work:
    """It is decoded into memory, and multiplied five times by 32 vectors on its shorter side."""
    array = zarr.open_array(path)

    def work() -> None:
        values = np.empty((array.nchunks, *array.chunks), np.float32)
        _on_threads(lambda number: _decode(path, number, values[number]), array.nchunks)
        # The same memory, taken as if it had been laid out in tiles of the shorter side.
        length = min(array.shape)
        lines, flat = max(_TILE_VALUES // length, _LEAST_LINES), values.reshape(-1, length)
        vectors = np.ones((length, WIDTH), np.float32)

        def multiply(number: int) -> None:
            tile = flat[number * lines : (number + 1) * lines]
            (tile @ vectors).T @ tile

        for _ in range(PRODUCTS):
            _on_threads(multiply, -(-len(flat) // lines))

    return work
