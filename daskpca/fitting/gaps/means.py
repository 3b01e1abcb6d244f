"""Puts each feature's observed mean in its gaps, for ``missing="mean"``."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from daskpca.engine import Reader
from daskpca.fitting.gaps.whole_features import OnlyColumns
from daskpca.numerics.arrays import (
    Array,
    all_finite,
    as_slice,
    converted,
    namespace,
    to_device_of,
    to_host,
)
from daskpca.numerics.comoments import nonzero
from daskpca.numerics.fold import Fold
from daskpca.numerics.marks import gaps_in
from daskpca.numerics.sample_weights import OnlyRows
from daskpca.numerics.tiles import Tile, dense_tiles


class Means(NamedTuple):
    """The mean and the number of each feature's observed values."""

    means: np.ndarray
    counts: np.ndarray
    masses: np.ndarray
    """The sums of their samples' weights."""
    samples: np.ndarray
    """Which samples have any data: a mask after a pass by feature, a count after one by rows."""

    @property
    def n(self) -> int:
        """How many samples have any data."""
        return int(self.samples.sum())

    def share_of_gaps(self, columns: range) -> float:
        """Return the share of gaps in these columns, among the samples and features with data."""
        counts = self.counts[columns.start : columns.stop]
        return float(1 - counts.sum() / max(self.n * np.count_nonzero(counts), 1))


class MeansFold(Fold[Means]):
    """A fold that finds each feature's observed mean. That of equal values is exact."""

    name = "means"
    in_cache = True

    def __init__(
        self,
        previous: Means | None,
        shape: tuple[int, int],
        weights: np.ndarray | None,
        mark: int | None = None,
    ) -> None:
        n, p = shape
        self._weights = weights
        self._mark = mark
        samples = np.zeros(n, dtype=bool) if self.by_feature else np.zeros(1, dtype=int)
        self.summary = Means(np.zeros(p), np.zeros(p, dtype=int), np.zeros(p), samples)
        if previous is not None:
            self.absorb(previous)

    def add(self, tile: Tile) -> None:
        for part in dense_tiles(tile, self.by_feature):
            self._add(part)

    def _add(self, tile: Tile) -> None:
        assert self.summary is not None
        means, counts, masses, samples = self.summary
        weights = None if self._weights is None else self._weights[tile.rows]
        own = _means_of(tile, weights, self._mark)
        places = as_slice(tile.columns)
        counts[places] += own.counts
        masses[places] += own.masses
        means[places] += (own.means - means[places]) * (own.masses / nonzero(masses[places]))
        if self.by_feature:
            samples[tile.rows] |= own.samples
        else:
            samples += own.n

    def merge(self, first: Means, second: Means) -> Means:
        masses = first.masses + second.masses
        means = first.means + (second.means - first.means) * (second.masses / nonzero(masses))
        return Means(means, first.counts + second.counts, masses, first.samples + second.samples)


class ColumnMeansFold(MeansFold):
    """A ``MeansFold`` over tiles of whole columns."""

    by_feature = True


def find_means(reader: Reader, weights: np.ndarray | None, by_feature: bool) -> Means:
    """Return each feature's observed mean, from one pass."""
    matrix = reader.matrix
    fold = ColumnMeansFold if by_feature else MeansFold
    found = reader.read(fold, (matrix.nominal_n, matrix.p), weights, matrix.mark)
    assert found is not None
    return found


def _means_of(tile: Tile, weights: np.ndarray | None, mark: int | None) -> Means:
    """Return the observed means of a dense tile."""
    tile.require_no_infinity()
    values = tile.values
    xp = namespace(tile.values)
    gaps = gaps_in(values, mark)
    counts = len(values) - to_host(_sums_of_bytes(gaps.view(np.uint8)))
    samples = ~to_host(gaps.all(axis=1))
    if mark is not None and weights is None:
        sums = _sums_of_bytes(values) - mark * (len(values) - counts)
        return Means(sums / nonzero(counts), counts, counts, samples)
    first = values[gaps.argmin(axis=0), xp.arange(values.shape[1])].astype(np.float64)
    departures = converted(values, np.float64)
    departures -= first
    xp.copyto(departures, 0, where=gaps)
    if weights is None:
        masses = counts
        sums = departures.sum(axis=0)
    else:
        weights = to_device_of(values, weights)
        masses = to_host(weights @ ~gaps)
        sums = weights @ departures
    means = np.nan_to_num(to_host(first)) + to_host(sums) / nonzero(masses)
    return Means(means, counts, masses, samples)


def _sums_of_bytes(values: Array) -> Array:
    """Return each column's sum. It is several times quicker in 32 bits than by default."""
    narrow = len(values) < 2**23
    return values.sum(axis=0, dtype=np.int32 if narrow else np.int64).astype(np.int64)


@dataclass(frozen=True, eq=False)
class MeansInGaps:
    """A stage that fills the gaps of each column whose mean is not NaN."""

    means: np.ndarray
    by_feature: bool
    finds_empty_rows: bool
    """Whether it must leave out the rows without any value, for which they must be whole."""
    mark: int | None
    dtype: DTypeLike = np.float64

    def in_float32(self) -> "MeansInGaps":
        return dataclasses.replace(self, dtype=np.float32)

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        if sparse.issparse(tile.values) and all_finite(tile.values):
            yield tile
            return
        for part in dense_tiles(tile, self.by_feature):
            gaps = gaps_in(part.values, self.mark)
            if self.finds_empty_rows:
                present = ~to_host(gaps.all(axis=1))
                if not present.all():
                    part, gaps = part.take(present), gaps[present]
            if len(part.rows):
                yield self._filled(part, gaps)

    def _filled(self, tile: Tile, gaps: Array) -> Tile:
        means = self.means[as_slice(tile.columns)]
        values = converted(tile.values, self.dtype)
        namespace(values).copyto(values, to_device_of(values, means, self.dtype), where=gaps)
        return Tile(values, tile.rows, tile.columns, complete=not np.isnan(means).any())


class MeanFilling(NamedTuple):
    """The observed means, and how to fill data with them."""

    found: Means
    columns: np.ndarray
    """Which features are filled."""
    n_rows: int | None
    """The number of rows, with those that have no data, if that is known."""

    @classmethod
    def of(
        cls, reader: Reader, columns: np.ndarray, weights: np.ndarray | None, by_feature: bool
    ) -> "MeanFilling":
        """Return the filling for the features that ``columns`` marks, from one pass."""
        return cls(find_means(reader, weights, by_feature), columns, reader.matrix.n)

    @property
    def needs_whole_rows(self) -> bool:
        """Whether some samples may have no data, and it is not known which."""
        return self.found.samples.dtype != bool and self.found.n != self.n_rows

    def applied_to(self, reader: Reader, by_feature: bool) -> Reader:
        """Return a reader with the gaps filled, and without empty features and samples."""
        found = self.found
        live = found.counts > 0
        if not live.all():
            reader = reader.with_stage(OnlyColumns(live))
        if found.samples.dtype == bool and not found.samples.all():
            reader = reader.with_stage(OnlyRows(found.samples))
        means = np.where(self.columns, found.means, np.nan)
        stage = MeansInGaps(means, by_feature, self.needs_whole_rows, reader.matrix.mark)
        return reader.with_stage(stage, stage.in_float32())
