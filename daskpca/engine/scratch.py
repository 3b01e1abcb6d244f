"""Arrays that wait in a private file. It has no name, so it goes when the process does."""

import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from daskpca.numerics import buffers
from daskpca.numerics.arrays import Array


class ScratchFile:
    """Any number of threads can write to it and read from it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder, prefix="daskpca-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._end, self._lock = 0, threading.Lock()

    def append(self, array: np.ndarray) -> "Written":
        with self._lock:
            offset, self._end = self._end, self._end + array.nbytes
        content, done = _bytes_of(np.ascontiguousarray(array)), 0
        while done < len(content):
            done += os.pwrite(self._file.fileno(), content[done:], offset + done)
        return Written(self, offset, array.shape, array.dtype)

    def read_into(self, out: np.ndarray, offset: int) -> None:
        content, done = _bytes_of(out), 0
        while done < len(content):
            if not (count := os.preadv(self._file.fileno(), [content[done:]], offset + done)):
                raise OSError("A scratch file has lost some of what was written to it.")
            done += count


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class Written:
    def __init__(self, file: ScratchFile, offset: int, shape: tuple, dtype: np.dtype) -> None:
        self._file, self._offset, self._shape, self._dtype = file, offset, shape, dtype

    def read(self) -> np.ndarray:
        self._file.read_into(out := buffers.empty(self._shape, self._dtype), self._offset)
        return out


class Spilled:
    """A matrix in a scratch file, in panels of ``width`` columns that can be read one by one."""

    def __init__(self, file: ScratchFile, values: Array, width: int) -> None:
        self.shape, self.dtype, self._width = values.shape, values.dtype, width
        self._is_sparse = sparse.issparse(values)
        if self._is_sparse:
            arrays = [values.data, values.indices, values.indptr]
        else:
            arrays = [values[:, left : left + width] for left in range(0, self.shape[1], width)]
        self._parts = list(map(file.append, arrays))

    def __getitem__(self, region: tuple[slice, slice]) -> Array:
        if self._is_sparse:
            whole = sparse.csr_array(tuple(part.read() for part in self._parts), shape=self.shape)
            return whole if region == (slice(None),) * 2 else whole[region]
        left, right, _ = region[1].indices(self.shape[1])
        first, skipped = divmod(left, self._width)
        panels = [part.read() for part in self._parts[first : -(-right // self._width)]]
        values = panels[0] if len(panels) == 1 else np.hstack(panels)
        return values[region[0], skipped : skipped + right - left]

    def __reduce__(self) -> Any:
        """Another process cannot open the file, so it gets the values."""
        return _itself, (self[:, :],)


def _itself(values: Array) -> Array:
    return values
