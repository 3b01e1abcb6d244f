"""Genotype calls as dosages: how many of each sample's alleles are not the reference."""

from collections.abc import Iterator, Sequence

import numpy as np

from daskpca.engine.fetching.requests import Request
from daskpca.engine.sources.base import ScatteredSource, Source, StoredChunk
from daskpca.engine.sources.places import Places
from daskpca.numerics import buffers

MISSING = -1
"""The mark of an allele that was not called, and of a dosage that is therefore unknown."""

_CALLS_AT_ONCE = 2**16  # so that the several steps stay in the processor's cache


class Dosages(ScatteredSource):
    """The dosages of variants by samples, from calls whose last axis has each allele's number.

    0 is the reference. -2 pads the calls of a sample that has fewer alleles, and does not count.
    """

    def __init__(self, calls: Source) -> None:
        self._calls = calls
        self.shape = calls.shape[:2]
        self.dtype = np.dtype(np.int8)
        self._read_like(calls)
        self.is_plain = False  # a copy is smaller, and needs no counting

    def take(self, places: Places) -> np.ndarray:
        calls = self._calls.take(self._with_all_alleles(places))
        dosages = buffers.empty(calls.shape[:2], self.dtype)
        step = max(_CALLS_AT_ONCE // max(calls.shape[1], 1), 1)
        for top in range(0, len(calls), step):
            dosages[top : top + step] = _dosages_of(calls[top : top + step])
        return dosages

    def requests(self, places: Places) -> Iterator[Request]:
        return self._calls.requests(self._with_all_alleles(places))

    def derivation(self) -> object:
        return self._calls.derivation(), "dosages"

    def smallest_chunk(self, sample_axes: Sequence[int]) -> StoredChunk:
        return self._calls.smallest_chunk(sample_axes)[:2]

    def _with_all_alleles(self, places: Places) -> Places:
        return *places, range(self._calls.shape[2])


def _dosages_of(calls: np.ndarray) -> np.ndarray:
    """Return the dosage of each call. It is missing if any allele is, or if the call has none."""
    is_missing = _count(calls == MISSING) > 0
    if calls.min(initial=0) < MISSING:
        is_missing |= _count(calls >= 0) == 0
    return _count(calls > 0) | -is_missing.view(np.int8)  # all the bits of -1 are set


def _count(alleles: np.ndarray) -> np.ndarray:
    """Return how many values are true along the last axis. NumPy sums so short an axis slowly."""
    if alleles.shape[2] != 2:
        return alleles.sum(axis=2, dtype=np.int8)
    pairs = np.ascontiguousarray(alleles).view(np.uint16)[..., 0]
    return (pairs + (pairs >> 8)).astype(np.int8)
