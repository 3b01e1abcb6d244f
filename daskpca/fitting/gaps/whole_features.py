"""Leaves out every feature that has a gap, and counts gaps for the error that they cause."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskpca.engine import Matrix, Reader
from daskpca.errors import Message, Option
from daskpca.numerics.arrays import namespace, to_host
from daskpca.numerics.fold import Fold
from daskpca.numerics.observed import CountFold, Counts
from daskpca.numerics.tiles import Tile, dense_tiles

_COUNTED_BYTES = 2**30  # an error should come soon, so of more data only a part is counted


class OnlyColumns(NamedTuple):
    """A stage that keeps the columns at which ``whole`` is true."""

    whole: np.ndarray

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        places = np.flatnonzero(self.whole[tile.columns])
        if len(places):
            yield tile if len(places) == len(tile.columns) else tile.take_columns(places)


def without_gappy_features(
    reader: Reader, by_feature: bool, among: np.ndarray
) -> tuple[Reader, np.ndarray]:
    """Return a reader without the features that have gaps, and the indices of those features.

    ``among`` marks the features that may be left out.
    """
    seen = _counts_by_columns(reader) if by_feature else reader.read(CountFold)
    if seen is None:
        return reader, np.empty(0, dtype=int)
    gappy = seen.gappy & among
    if not gappy.any():
        return reader, np.empty(0, dtype=int)
    if not ((seen.counts == seen.n) & among).any():
        template = "Every feature has a gap, so {} leaves none. Use {}, {} or {}."
        ways = (Option("missing", way) for way in ("drop", "drop_samples", "mean", "impute"))
        raise ValueError(Message.filled(template, *ways))
    return reader.with_stage(OnlyColumns((seen.counts > 0) & ~gappy)), np.flatnonzero(gappy)


def _counts_by_columns(reader: Reader) -> Counts | None:
    """Return how many values each feature has, from a pass by feature."""
    found = reader.read(PresenceFold)
    if found is None:
        return None
    counts = np.zeros(reader.matrix.p, dtype=int)
    for columns, own in found.counts:
        counts[columns] = own
    return Counts(int(found.samples.sum()), counts)


class Presence(NamedTuple):
    """Where the data has values, as a pass by feature finds it."""

    samples: np.ndarray
    """A mask of the samples that have any data."""
    counts: tuple[tuple[np.ndarray, np.ndarray], ...]
    """Some columns, and how many values each of them has."""


class PresenceFold(Fold[Presence]):
    """A fold that counts the values of whole columns."""

    name = "gaps"
    by_feature = True

    def add(self, tile: Tile) -> None:
        for part in dense_tiles(tile, by_feature=True):
            present = ~namespace(part.values).isnan(part.values)
            samples, counts = to_host(present.any(axis=1)), to_host(present.sum(axis=0))
            self.absorb(Presence(samples, ((part.columns, counts),)))

    def merge(self, first: Presence, second: Presence) -> Presence:
        return Presence(first.samples | second.samples, first.counts + second.counts)


def advice_on_gaps(matrix: Matrix, progress: bool | None) -> str:
    """Return how many gaps there are, and what each option for them would leave out.

    This reads the data again.
    """
    stride = min(math.ceil(matrix.nbytes / _COUNTED_BYTES), matrix.n_strips(False))
    with Reader.of(matrix, matrix.machine(), progress=progress) as reader:
        seen = dataclasses.replace(reader, stride=stride).read(CountFold)
    counted = ""
    samples = "the samples with gaps"
    features = "the features with gaps"
    if seen is not None and seen.gappy.any():
        counted = _counted(seen, is_part=stride > 1)
        samples = f"{seen.n - seen.n_whole:,} of {seen.n:,} samples"
        features = f"{seen.gappy.sum():,} of {np.count_nonzero(seen.counts):,} features"
    template = (
        "Use {} to leave out {}, or {} to leave out {}. To leave out nothing, fill the gaps with "
        "{} or estimate them with {}."
    )
    ways = Option("missing", "drop_samples"), samples, Option("missing", "drop"), features
    fillings = Option("missing", "mean"), Option("missing", "impute")
    return Message(counted, Message.filled(template, *ways, *fillings))


def _counted(seen: Counts, is_part: bool) -> str:
    """Return a sentence that gives the number of gaps, in all rows or in a sample of them."""
    gaps = int((seen.n - seen.counts[seen.gappy]).sum())
    live = np.count_nonzero(seen.counts)
    subject = f"A sample of {seen.n:,} rows has" if is_part else "In all it has"
    noun = "gaps" if gaps > 1 else "gap"
    return f"{subject} {gaps:,} {noun} ({100 * gaps / seen.n / live:.2g}% of the values). "
