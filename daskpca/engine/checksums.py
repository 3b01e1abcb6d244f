"""Checksums, which tell whether a chunk is as it was when it was last read."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskpca.engine.sources.origins import FileVersion
from daskpca.numerics.arrays import Array, to_host

_VALUES_SAMPLED = 4096
_LANES = 1021  # a prime, so that rows which change places are summed in other lanes


class Witness(NamedTuple):
    """What a checkpoint remembers of one chunk that was read."""

    chunk: tuple[int, int]
    """The chunk's number along the rows of the matrix, and its number along the columns."""
    checksum: int
    varies: bool
    """Whether its values differ. A constant chunk, as of land, cannot tell variables apart."""
    files: tuple[FileVersion, ...]


@dataclass(frozen=True)
class Checksum:
    """The checksum of any number of chunks. Checksums add up, in any order."""

    total: int = 0
    witnesses: tuple[Witness, ...] = field(default=(), compare=False)
    """A witness for each chunk, if the fit has a checkpoint."""

    def __add__(self, other: "Checksum") -> "Checksum":
        if other is NO_CHECKSUM:
            return self
        return Checksum(self.total + other.total, self.witnesses + other.witnesses)


NO_CHECKSUM = Checksum()


def sum_of(checksums: Iterable[Checksum]) -> Checksum:
    """Return the sum of many checksums, without copying their witnesses again and again."""
    checksums = list(checksums)
    witnesses = tuple(witness for one in checksums for witness in one.witnesses)
    return Checksum(sum(one.total for one in checksums), witnesses)


def checksum_of(values: Array, index: tuple[int, ...]) -> int:
    """Return a number that changes with a chunk's values or with its index.

    Only sums of the values go through a CRC, so this runs at the speed of memory.
    """
    checksum = zlib.crc32(repr(index).encode())
    stored = [values.data, values.indices, values.indptr] if sparse.issparse(values) else [values]
    for array in stored:
        flat = (array.T if array.flags.f_contiguous else array).ravel().view(np.uint8)
        whole = len(flat) - len(flat) % (8 * _LANES)
        lanes = flat[:whole].view(np.uint64).reshape(-1, _LANES).sum(axis=0)
        checksum = zlib.crc32(to_host(flat[whole:]), zlib.crc32(to_host(lanes), checksum))
    return checksum


def varies(values: Array) -> bool:
    """Whether a small sample of a chunk's values has two different numbers."""
    if sparse.issparse(values):
        return values.nnz > 0
    rows = values[:: max(1, len(values) // 4)]
    some = to_host(rows[:, :: max(1, rows.size // _VALUES_SAMPLED)])
    return len(np.unique(some[~np.isnan(some)])) > 1
