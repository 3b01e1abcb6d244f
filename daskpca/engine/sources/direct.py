"""Chunks that are read from local files and decoded straight into reused memory."""

import abc
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

from daskpca.engine.sources.base import Region, Source
from daskpca.numerics import buffers

_UNWRITTEN = np.frombuffer(b"\xa5\x17\xc3\x6e\x09\xf1\x5b\xd8", np.uint8)


class DirectSource(Source):
    """A subclass decodes one whole stored chunk, and this puts regions together from those."""

    stored_chunk: tuple[int, ...]
    stored_dtype: np.dtype
    """With the byte order of the file."""

    @abc.abstractmethod
    def decode(self, index: tuple[int, ...], out: np.ndarray) -> None:
        """Fill ``out``, which has the shape of a stored chunk even at the array's edge."""

    def __getitem__(self, region: Region) -> np.ndarray:
        wanted = [range(*at.indices(size)) for at, size in zip(region, self.shape, strict=True)]
        out = buffers.empty(tuple(map(len, wanted)), self.stored_dtype)
        for overlaps in itertools.product(*map(_overlaps, wanted, self.stored_chunk)):
            index, in_chunk, in_out = zip(*overlaps, strict=True)
            target = out[in_out]
            if target.shape == self.stored_chunk and target.flags.c_contiguous:
                self.decode(index, target)
            else:
                self.decode(index, chunk := buffers.empty(self.stored_chunk, self.stored_dtype))
                target[...] = chunk[in_chunk]
                del chunk  # so that the next one can have its memory
        return out.astype(self.dtype, copy=False)


def _overlaps(wanted: range, step: int) -> list[tuple[int, slice, slice]]:
    """Each chunk along an axis, the part of it that is wanted, and where that goes."""
    found = []
    for index in range(wanted.start // step, math.ceil(wanted.stop / step) if wanted else 0):
        start, stop = max(wanted.start, index * step), min(wanted.stop, (index + 1) * step)
        origins = index * step, wanted.start
        found.append((index, *(slice(start - origin, stop - origin) for origin in origins)))
    return found  # type: ignore[return-value]


def read_bytes(path: Path, offset: int = 0, size: int | None = None) -> np.ndarray:
    """Some of a file, by default all of it; less if the file ends early."""
    with path.open("rb") as file:
        content = buffers.empty((path.stat().st_size if size is None else size,), np.uint8)
        file.seek(offset)
        return content[: file.readinto(content.data)]


def decompress(codec: Any, content: np.ndarray, out: np.ndarray) -> bool:
    """With a codec of numcodecs, or None. Returns whether that certainly filled all of ``out``.

    A codec is content with less than it has room for, which would leave an earlier chunk's values.
    """
    flat = out.reshape(-1).view(np.uint8)
    if codec is None:
        flat[: len(content)] = content[: len(flat)]
        return len(content) == len(flat)
    end = flat[-len(_UNWRITTEN) :]
    end[:] = _UNWRITTEN[: len(end)]
    codec.decode(content, out=flat)
    return not np.array_equal(end, _UNWRITTEN[: len(end)])
