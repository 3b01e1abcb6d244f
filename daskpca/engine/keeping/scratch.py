"""Arrays that are kept in private files. The files have no names, so they end with the process."""

import math
import os
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np

from daskpca.numerics import buffers

_FILES = 8


class ScratchFile:
    """A file without a name, which any number of threads can write to and read from."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder, prefix="daskpca-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size = 0

    def write(self, array: np.ndarray, offset: int) -> None:
        content = _bytes_of(np.ascontiguousarray(array))
        done = 0
        while done < len(content):
            done += os.pwrite(self._file.fileno(), content[done:], offset + done)

    def read_into(self, out: np.ndarray, offset: int) -> None:
        content = _bytes_of(out)
        done = 0
        while done < len(content):
            count = os.preadv(self._file.fileno(), [content[done:]], offset + done)
            if not count:
                raise OSError("A scratch file has lost some of what was written to it.")
            done += count

    def reserve(self, size: int) -> int:
        """Add ``size`` bytes at the end of the file, and return their offset."""
        os.ftruncate(self._file.fileno(), self._size + size)
        self._size += size
        return self._size - size


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class OnDisk:
    """The space for one array in a scratch file."""

    def __init__(self, file: ScratchFile, offset: int, shape: tuple, dtype: np.dtype) -> None:
        self.shape = shape
        self.dtype = dtype
        self._file = file
        self._offset = offset

    def read(self) -> np.ndarray:
        out = buffers.empty(self.shape, self.dtype)
        self._file.read_into(out, self._offset)
        return out

    def write(self, top: int, rows: np.ndarray) -> None:
        """Write some rows, the first of which is number ``top``."""
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.write(rows.astype(self.dtype, copy=False), self._offset + top * row_bytes)

    def shorten(self, height: int) -> None:
        """Forget all but the first ``height`` rows."""
        self.shape = (height, *self.shape[1:])


class ScratchFiles:
    """Puts arrays into a few files in turn, since only one thread at a time can write to each.

    ``folder`` is called for each new file, and returns the folder to make it in.
    """

    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder
        self._files: list[ScratchFile] = []
        self._arrays = 0

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> OnDisk:
        """Reserve the space for an array in one of the files."""
        if len(self._files) < _FILES:
            self._files.append(ScratchFile(self._folder()))
        file = self._files[self._arrays % len(self._files)]
        self._arrays += 1
        return OnDisk(file, file.reserve(math.prod(shape) * dtype.itemsize), shape, dtype)
