"""One pass that finds a baseline: each group's mean, and the trend of what that leaves."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskpca.engine import Reader
from daskpca.model.baseline import Baseline, Timing
from daskpca.numerics.arrays import spread_columns, to_host
from daskpca.numerics.comoments import CoMoments, nonzero
from daskpca.numerics.fold import CollectColumns, Fold
from daskpca.numerics.tiles import Tile, complete_tiles, dense_tiles, require_same

_WIDE = 8192


def find_baseline(reader: Reader, timing: Timing, complete: bool, by_feature: bool) -> Baseline:
    """``complete`` says that a gap is an error. Otherwise each feature uses the values it has."""
    if by_feature:
        tiles = reader.read(CollectColumns, functools.partial(_of_columns, timing, complete))
    else:
        sums = reader.read(GroupFold, timing, complete)
        tiles = sums and (sums.baseline(timing),)
    rows = np.full((timing.n_groups + 2 * timing.detrend + 1, reader.matrix.p), np.nan)
    for tile in tiles or ():
        rows[:, tile.columns] = tile.values
    means, trend = np.split(rows[:-1], [timing.n_groups])
    return Baseline(means, trend, base_mean=None if timing.in_base.all() else rows[-1])


def _of_columns(timing: Timing, complete: bool, tile: Tile) -> Iterator[Tile]:
    """Whole columns are finished at once, so that nothing is held for every group."""
    for part in _dense(tile, complete, by_feature=True):
        yield GroupSums.of(part, timing).baseline(timing)


def _dense(tile: Tile, complete: bool, by_feature: bool) -> Iterator[Tile]:
    return complete_tiles(tile, True, by_feature) if complete else dense_tiles(tile, by_feature)


class GroupSums(NamedTuple):
    """A row of sums for each class of samples: a group, inside the base period or outside it."""

    columns: np.ndarray
    row: int
    classes: np.ndarray
    """Twice the group, and 1 more inside the base period."""
    sums: CoMoments
    """With time."""

    @classmethod
    def of(cls, tile: Tile, timing: Timing) -> "GroupSums":
        codes = 2 * timing.group[tile.rows] + timing.in_base[tile.rows]
        classes, own = np.unique(codes, return_inverse=True)
        time = timing.time[tile.rows, None] if timing.detrend else None
        weights = None if timing.weights is None else timing.weights[tile.rows]
        sums = _class_sums(to_host(tile.values), own, time, tile.complete, weights)
        return cls(tile.columns, int(tile.rows[0]), classes, sums)

    def over(self, classes: np.ndarray) -> CoMoments:
        """With rows of zeros for more classes."""
        places = np.searchsorted(classes, self.classes)
        return CoMoments(*(spread_columns(part.T, places, len(classes)).T for part in self.sums))

    def baseline(self, timing: Timing) -> Tile:
        """A row for each group's mean, two for a trend if one is wanted, and the ``base_mean``."""
        (groups, in_base), sums = np.divmod(self.classes, 2), self.sums
        rows = np.full((timing.n_groups, len(self.columns)), np.nan)
        rows[groups[in_base == 1]] = np.where(sums.n > 0, sums.feature_mean, np.nan)[in_base == 1]
        base_mean = np.zeros(len(self.columns))
        if timing.detrend:
            offset, slope = _line(sums, sums.feature_mean - rows[groups])
            counts, times = sums.n[in_base == 1], sums.series_mean[in_base == 1]
            base_mean -= offset + slope * (counts * times).sum(axis=0) / nonzero(counts.sum(axis=0))
            rows = np.vstack([rows, offset, slope])
        rows = np.vstack([rows, base_mean])
        return Tile(rows, np.arange(len(rows)), self.columns)


def _class_sums(
    values: np.ndarray,
    own: np.ndarray,
    time: np.ndarray | None,
    complete: bool,
    weights: np.ndarray | None,
) -> CoMoments:
    """``own`` is each row's class. The mean of values that are all equal is exact."""
    each = np.ones(len(own)) if weights is None else weights
    adder = sparse.csr_array((each, (own, np.arange(len(own)))))
    present = np.ones((len(own), 1), dtype=bool) if complete else np.isfinite(values)
    n = adder @ present

    def mean(of: np.ndarray) -> np.ndarray:
        of = of if complete else np.where(present, of, 0)
        if of.shape[1] < _WIDE or weights is not None:
            return adder @ of / nonzero(n)
        sums = np.zeros((len(n), of.shape[1]))
        for row, place in zip(of, own, strict=True):  # with no copy of the tile in float64
            sums[place] += row
        return sums / nonzero(n)

    means, nothing = mean(values), np.zeros((len(n), 1))
    if (
        values.dtype.itemsize > 4 or weights is not None
    ):  # sums of shorter numbers are exact in float64
        means += mean(values - means[own])
    if time is None:
        return CoMoments(n, means, nothing, nothing, nothing, nothing)
    middle = mean(time)
    steps = time - middle[own]
    return CoMoments(
        n, means, middle, nothing, n * mean(steps**2), n * mean(steps * (values - means[own]))
    )


def _line(sums: CoMoments, anomalies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offset and the slope, given each class's mean anomaly. One that is NaN does not count."""
    counts = np.where(np.isnan(anomalies), 0, sums.n)
    anomalies, shares = np.nan_to_num(anomalies), counts / nonzero(counts.sum(axis=0))
    middle, mean = ((shares * part).sum(axis=0) for part in (sums.series_mean, anomalies))
    steps = sums.series_mean - middle
    squares = ((counts > 0) * sums.series_squares + counts * steps**2).sum(axis=0)
    products = ((counts > 0) * sums.products + counts * steps * (anomalies - mean)).sum(axis=0)
    slope = np.divide(products, squares, out=np.zeros_like(mean), where=squares > 0)
    return mean - slope * middle, slope


class GroupFold(Fold[GroupSums]):
    name = "baseline"

    def __init__(self, previous: GroupSums | None, timing: Timing, complete: bool) -> None:
        self.summary, self._timing, self._complete = previous, timing, complete

    def add(self, tile: Tile) -> None:
        for part in _dense(tile, self._complete, by_feature=False):
            self.absorb(GroupSums.of(part, self._timing))

    def merge(self, first: GroupSums, second: GroupSums) -> GroupSums:
        require_same(first.columns, second.columns, (first.row, second.row))
        classes = np.union1d(first.classes, second.classes)
        both = first.over(classes)
        if len(second.classes) == len(classes):
            return first._replace(classes=classes, sums=both.merge(second.sums))
        # A tile of consecutive times has few classes, and only those are worked on.
        places, parts = np.searchsorted(classes, second.classes), []
        merged = CoMoments(*(part[places] for part in both)).merge(second.sums)
        for old, new in zip(both, merged, strict=True):
            parts.append(part := np.broadcast_to(old, (len(old), new.shape[1])).copy())
            part[places] = new
        return first._replace(classes=classes, sums=CoMoments(*parts))
