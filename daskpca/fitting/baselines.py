"""One pass that finds a baseline: each group's mean or harmonics, and the trend of the rest."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskpca.engine import Reader
from daskpca.fitting.harmonic_sums import HarmonicSums, values_to_sum
from daskpca.model.baseline import Anomalies, Baseline, Timing
from daskpca.numerics import buffers
from daskpca.numerics.arrays import Array, all_finite, as_slice, to_host
from daskpca.numerics.comoments import CoMoments, nonzero
from daskpca.numerics.fold import CollectColumns, Fold
from daskpca.numerics.tiles import Tile, complete_tiles, dense_tiles, require_same

_VALUES_AT_ONCE = 2**20

_COPIES_OF_A_BASELINE = 4  # sums inside the base period and outside it, with time
_COPIES_OF_HARMONIC_SUMS = 4  # so far, of a tile, merged, and what that takes


def values_to_find(timing: Timing, complete: bool) -> int:
    """Return how many numbers a task needs for each feature, to find a baseline by rows."""
    if timing.phase is None:
        return _COPIES_OF_A_BASELINE * timing.n_terms
    return _COPIES_OF_HARMONIC_SUMS * values_to_sum(timing, complete)


def find_baseline(reader: Reader, timing: Timing, complete: bool, by_feature: bool) -> Baseline:
    """Return the baseline of the reader's data, from one pass.

    ``complete`` says that a gap is an error. Otherwise each feature uses the values that it has.
    """
    if by_feature:
        tiles = reader.read(CollectColumns, functools.partial(_of_columns, timing, complete))
    else:
        fold: type[Fold] = GroupFold if timing.phase is None else HarmonicFold
        sums = reader.read(fold, timing, complete)
        tiles = None if sums is None else (sums.baseline(timing),)
    return joined_baseline(list(tiles or ()), timing, reader.matrix.p)


def joined_baseline(tiles: list[Tile], timing: Timing, p: int) -> Baseline:
    """Return one baseline from tiles of its rows, such as ``GroupSums.baseline`` gives.

    The list is emptied, so that each tile is freed once it is copied.
    """
    if (
        len(tiles) == 1
        and len(tiles[0].columns) == p
        and isinstance(as_slice(tiles[0].columns), slice)
    ):
        return Baseline.of_rows(tiles.pop().values, timing)
    rows = np.full((timing.n_terms + 2, p), np.nan)
    while tiles:
        tile = tiles.pop()
        rows[:, as_slice(tile.columns)] = tile.values
    return Baseline.of_rows(rows, timing)


def own_anomalies(tile: Tile, timing: Timing) -> tuple[Array, Tile]:
    """Return the anomalies of whole columns, in their own type, and their baseline's rows."""
    rows = _rows_of_baseline(tile, timing)
    stage = Anomalies(Baseline.of_rows(rows.values, timing), timing, True, tile.values.dtype)
    return stage.of(tile._replace(columns=np.arange(len(tile.columns)))), rows


def _of_columns(timing: Timing, complete: bool, tile: Tile) -> Iterator[Tile]:
    """Yield the baseline's rows for whole columns, which need no sums to be held."""
    for part in _dense(tile, complete, by_feature=True):
        yield _rows_of_baseline(part, timing)


def _rows_of_baseline(tile: Tile, timing: Timing) -> Tile:
    """Return the baseline's rows for a dense tile of whole columns."""
    kind = GroupSums if timing.phase is None else Harmonics
    return kind.of(tile, timing).baseline(timing)


def _dense(tile: Tile, complete: bool, by_feature: bool) -> Iterator[Tile]:
    """Return the tile as dense ones. If they must be ``complete``, a gap is refused."""
    if complete:
        return complete_tiles(tile, dense=True, by_feature=by_feature)
    return dense_tiles(tile, by_feature)


class GroupSums(NamedTuple):
    """A row of sums for each class of samples: a group, inside the base period or outside it."""

    columns: np.ndarray
    row_for_errors: int
    """The index of one of the rows, for an error to name."""
    classes: np.ndarray
    """Each class's code: twice its group, and 1 more inside the base period."""
    sums: CoMoments
    """The joint moments of each feature and the time, with a row for each class."""

    @classmethod
    def of(cls, tile: Tile, timing: Timing) -> "GroupSums":
        """Return the sums of a dense tile."""
        codes = 2 * timing.group[tile.rows] + timing.in_base[tile.rows]
        classes, own = np.unique(codes, return_inverse=True)
        time = timing.time[tile.rows, None] if timing.detrend else None
        weights = None if timing.weights is None else timing.weights[tile.rows]
        sums = _class_sums(to_host(tile.values), own, time, tile.complete, weights)
        return cls(tile.columns, int(tile.rows[0]), classes, sums)

    def baseline(self, timing: Timing) -> Tile:
        """Return the baseline as the table that ``Baseline.of_rows`` takes."""
        sums = self.sums
        groups, in_base = np.divmod(self.classes, 2)
        rows = np.full((timing.n_groups, len(self.columns)), np.nan)
        rows[groups[in_base == 1]] = np.where(sums.n > 0, sums.feature_mean, np.nan)[in_base == 1]
        base_mean, mean = np.zeros((2, len(self.columns)))
        if not (timing.detrend or in_base.all()):
            anomalies = sums.feature_mean - rows[groups]
            counts = np.where(np.isnan(anomalies), 0, sums.n)
            mean = (counts * np.nan_to_num(anomalies)).sum(axis=0) / nonzero(counts.sum(axis=0))
        if timing.detrend:
            offset, slope = _line(sums, sums.feature_mean - rows[groups])
            counts, times = sums.n[in_base == 1], sums.series_mean[in_base == 1]
            base_mean -= offset + slope * (counts * times).sum(axis=0) / nonzero(counts.sum(axis=0))
            rows = np.vstack([rows, offset, slope])
        rows = np.vstack([rows, base_mean, mean])
        return Tile(rows, np.arange(len(rows)), self.columns)


def _class_sums(
    values: np.ndarray,
    own: np.ndarray,
    time: np.ndarray | None,
    complete: bool,
    weights: np.ndarray | None,
) -> CoMoments:
    """Return each class's moments. ``own`` is each row's class.

    The mean of values that are all equal is exact.
    """
    each = np.ones(len(own)) if weights is None else weights
    adder = sparse.csr_array((each, (own, np.arange(len(own)))))
    present = np.ones((len(own), 1), dtype=bool) if complete else np.isfinite(values)
    n = adder @ present

    def mean(of: np.ndarray) -> np.ndarray:
        of = of if complete else np.where(present, of, 0)
        return _product(adder, of) / nonzero(n)

    means = mean(values)
    nothing = np.zeros((len(n), 1))
    # Sums of shorter numbers are exact in float64.
    is_exact = values.dtype.itemsize <= 4 and weights is None
    if not is_exact:
        means += mean(values - means[own])
    if time is None:
        return CoMoments(n, means, nothing, nothing, nothing, nothing)
    middle = mean(time)
    steps = time - middle[own]
    if is_exact and complete:
        products = _products_with_time(adder, steps, values, means)
    else:
        products = n * mean(steps * (values - means[own]))
    return CoMoments(n, means, middle, nothing, n * mean(steps**2), products)


def _product(adder: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Return ``adder @ values`` in float64, a few columns at a time so as to stay in cache."""
    step = max(_VALUES_AT_ONCE // len(values), 1)
    out = np.empty((adder.shape[0], values.shape[1]))
    for left in range(0, values.shape[1], step):
        part = values[:, left : left + step]
        precise = buffers.empty(part.shape, np.float64)
        precise[...] = part
        out[:, left : left + step] = adder @ precise
        del precise  # so that the next can have its memory
    return out


def _products_with_time(
    adder: sparse.csr_array, steps: np.ndarray, values: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """Return each class's sum of steps times values, for values far shorter than float64.

    A class's steps add up to 0, so its mean need not be taken off first. What that leaves of a
    constant is rounding, and is dropped.
    """
    products = _product(sparse.csr_array(adder.multiply(steps.T)), values)
    rounding = 1e-12 * (adder @ np.abs(steps)) * np.abs(means)
    return np.where(np.abs(products) > rounding, products, 0)


def _line(sums: CoMoments, anomalies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and the slope of the trend, given each class's mean anomaly.

    A class whose anomaly is NaN does not count.
    """
    counts = np.where(np.isnan(anomalies), 0, sums.n)
    anomalies = np.nan_to_num(anomalies)
    shares = counts / nonzero(counts.sum(axis=0))
    middle, mean = ((shares * part).sum(axis=0) for part in (sums.series_mean, anomalies))
    steps = sums.series_mean - middle
    squares = ((counts > 0) * sums.series_squares + counts * steps**2).sum(axis=0)
    products = ((counts > 0) * sums.products + counts * steps * (anomalies - mean)).sum(axis=0)
    slope = np.divide(products, squares, out=np.zeros_like(mean), where=squares > 0)
    return mean - slope * middle, slope


class _Table:
    """The sums of some classes, to which those of tile after tile are added in place."""

    def __init__(self, like: GroupSums, classes: np.ndarray, detrend: bool) -> None:
        self._columns = like.columns
        self._row_for_errors = like.row_for_errors
        self._classes = classes
        # A merge computes all the fields of ``CoMoments``, but only these are needed.
        self._used = ["n", "feature_mean"]
        if detrend:
            self._used += ["series_mean", "series_squares", "products"]
        self._sums = CoMoments(*(np.zeros((len(classes), part.shape[1])) for part in like.sums))

    def add(self, more: GroupSums) -> None:
        require_same(self._columns, more.columns, (self._row_for_errors, more.row_for_errors))
        places = np.searchsorted(self._classes, more.classes)
        step = max(_VALUES_AT_ONCE // 4 // len(more.columns), 1)
        for top in range(0, len(places), step):
            own = places[top : top + step]
            old = CoMoments(*(part[own] for part in self._sums))
            merged = old.merge(CoMoments(*(part[top : top + step] for part in more.sums)))
            for name in self._used:
                getattr(self._sums, name)[own] = getattr(merged, name)

    def result(self) -> GroupSums:
        """Return the sums of the classes of samples (see ``GroupSums``) that have any data."""
        seen = as_slice(np.flatnonzero(self._sums.n.any(axis=1)))
        sums = CoMoments(*(part[seen] for part in self._sums))
        return GroupSums(self._columns, self._row_for_errors, self._classes[seen], sums)


class GroupFold(Fold[GroupSums]):
    """A fold that sums each class of samples, for a baseline of means and a trend."""

    name = "baseline"
    in_cache = True

    def __init__(self, previous: GroupSums | None, timing: Timing, complete: bool) -> None:
        self.summary = previous
        self._timing = timing
        self._complete = complete
        self._table: _Table | None = None

    def add(self, tile: Tile) -> None:
        for part in _dense(tile, self._complete, by_feature=False):
            sums = GroupSums.of(part, self._timing)
            if self._table is None:
                classes = np.unique(2 * self._timing.group + self._timing.in_base)
                self._table = _Table(sums, classes, self._timing.detrend)
            self._table.add(sums)

    def result(self) -> GroupSums | None:
        if self._table is None:
            return self.summary
        own = self._table.result()
        return self.merge(self.summary, own) if self.summary else own

    def merge(self, first: GroupSums, second: GroupSums) -> GroupSums:
        table = _Table(first, np.union1d(first.classes, second.classes), self._timing.detrend)
        table.add(first)
        table.add(second)
        return table.result()


class Harmonics(NamedTuple):
    """The sums from which the harmonics of some columns are fitted."""

    columns: np.ndarray
    row_for_errors: int
    """The index of one of the rows, for an error to name."""
    sums: HarmonicSums

    @classmethod
    def of(cls, tile: Tile, timing: Timing) -> "Harmonics":
        """Return the sums of a dense tile. An infinity is refused."""
        if not tile.complete:
            tile.require_no_infinity()
        weights = None if timing.weights is None else timing.weights[tile.rows]
        complete = tile.complete or all_finite(tile.values)
        sums = HarmonicSums.of(to_host(tile.values), tile.rows, weights, timing, complete)
        return cls(tile.columns, int(tile.rows[0]), sums)

    def baseline(self, timing: Timing) -> Tile:
        """Return the baseline as the table that ``Baseline.of_rows`` takes."""
        rows = self.sums.baseline_rows(timing)
        return Tile(rows, np.arange(len(rows)), self.columns)


class HarmonicFold(Fold[Harmonics]):
    """A fold that sums each class of samples, for a baseline with harmonics."""

    name = "baseline"
    in_cache = True

    def __init__(self, previous: Harmonics | None, timing: Timing, complete: bool) -> None:
        self.summary = previous
        self._timing = timing
        self._complete = complete

    def add(self, tile: Tile) -> None:
        for part in _dense(tile, self._complete, by_feature=False):
            self.absorb(Harmonics.of(part, self._timing))

    def merge(self, first: Harmonics, second: Harmonics) -> Harmonics:
        require_same(first.columns, second.columns, (first.row_for_errors, second.row_for_errors))
        return first._replace(sums=first.sums.merge(second.sums))
