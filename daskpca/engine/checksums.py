"""Tells one chunk from another, and one matrix from another."""

import itertools
import zlib

import dask
import numpy as np
from scipy import sparse

from daskpca.engine.machine import Machine
from daskpca.engine.matrix import Matrix
from daskpca.engine.sources.batches import Part
from daskpca.numerics.arrays import Array, as_matrix, to_host


def fingerprint(matrix: Matrix, machine: Machine) -> list[int]:
    """The checksums of the first, the middle and the last chunk of each part. This reads those."""
    if stream := matrix.stream:
        sums = [dask.delayed(_of_first_row)(stream.parts[i]) for i in _ends(len(stream.parts))]
        return [stream.likely_rows, *machine.compute(sums, "identifying", False)]
    places = [
        (a, np.unravel_index(i, a.numblocks)) for a in matrix.arrays for i in _ends(a.npartitions)
    ]
    chunks = [array.blocks[index].to_delayed().item() for array, index in places]
    return machine.compute(list(map(dask.delayed(_of_chunk), chunks)), "identifying", False)


def _ends(count: int) -> list[int]:
    return sorted({0, count // 2, count - 1})


def _of_first_row(part: Part) -> int:
    """Where a reader cuts its batches may change."""
    return sum(_of_chunk(batch[:1]) for batch in itertools.islice(part(), 1))


def _of_chunk(chunk: Array) -> int:
    shape = chunk.shape[0], int(np.prod(chunk.shape[1:]))
    return checksum_of(as_matrix(chunk, shape), ())


def checksum_of(values: Array, index: tuple[int, ...]) -> int:
    """Tells a changed or moved chunk, at the speed of memory, which a CRC of it all does not."""
    checksum = zlib.crc32(repr(index).encode())
    stored = [values.data, values.indices, values.indptr] if sparse.issparse(values) else [values]
    for array in stored:
        flat = (array.T if array.flags.f_contiguous else array).ravel().view(np.uint8)
        whole = len(flat) - len(flat) % (8 * 1021)
        lanes = flat[:whole].view(np.uint64).reshape(-1, 1021).sum(axis=0)
        checksum = zlib.crc32(to_host(flat[whole:]), zlib.crc32(to_host(lanes), checksum))
    return checksum
