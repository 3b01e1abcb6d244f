"""What anomalies are measured from: each group's mean, and a straight line in time."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskpca.model.reconstruction import Patterns
from daskpca.numerics.arrays import Array, as_slice, empty_like, namespace, to_device_of, to_host
from daskpca.numerics.tiles import Tile, dense_tiles

# The several steps on so many bytes stay in the fastest cache. A Dask worker would also give a
# larger temporary back to the system at once, and pay a fault for each page of the next.
_STEP_BYTES = 120_000


class Timing(NamedTuple):
    """Where each row of a matrix falls in the year and in time."""

    group: np.ndarray
    """Numbered from 0."""
    time: np.ndarray
    in_base: np.ndarray
    """Whether it counts towards its group's mean."""
    n_groups: int
    detrend: bool
    weights: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Baseline:
    """A row's baseline is ``means[group] + trend[0] + time * trend[1]``; NaN where masked."""

    means: np.ndarray
    trend: np.ndarray
    """No rows, if there is none."""
    base_mean: np.ndarray | None = None
    """The mean of the anomalies over a base period, from which the scores are then counted."""

    @cached_property
    def level(self) -> np.ndarray:
        """How large each feature's values are, and so how they were rounded."""
        return np.fmax(
            np.fmax.reduce(self.means, initial=0), -np.fmin.reduce(self.means, initial=0)
        )

    def at_time_zero(self, groups: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        """The baseline of some groups at some columns, before the slope is added."""
        if isinstance(columns, slice):
            table = self.means[groups, columns]
        else:
            table = np.empty((len(groups), len(columns)))
            for row, group in zip(table, groups, strict=True):
                self.means[group].take(columns, out=row, mode="clip")
        if len(self.trend):
            table += self.trend[0, columns]
        return table

    def select(self, columns: np.ndarray | None) -> "Baseline":
        if columns is None:
            return self
        base_mean = None if self.base_mean is None else self.base_mean[columns]
        return Baseline(
            self.means.take(columns, axis=1), self.trend.take(columns, axis=1), base_mean
        )


@dataclass(frozen=True, eq=False)
class Anomalies:
    """A stage that subtracts a baseline."""

    baseline: Baseline
    timing: Timing
    by_feature: bool = False
    """Whether the tiles are whole columns, which must stay whole."""
    dtype: DTypeLike = np.float64
    lenient: bool = False
    """Whether a row whose group has no mean becomes NaN. Otherwise it is an error."""
    order: np.ndarray | None = None
    """Which of the baseline's features each column is, if they are in another order."""

    def in_float32(self) -> "Anomalies":
        """The same in float32, with the rounding of each anomaly and not that of its baseline."""
        return dataclasses.replace(self, dtype=np.float32)

    @cached_property
    def _unknown(self) -> np.ndarray:
        """Which groups have no mean at any feature."""
        return np.isnan(np.fmax.reduce(self.baseline.means, axis=1, initial=np.nan))

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in dense_tiles(tile, self.by_feature):
            yield part.with_values(self.of(part))

    def of(self, tile: Tile) -> Array:
        """The anomalies of a dense tile."""
        values, groups, xp = tile.values, self.timing.group[tile.rows], namespace(tile.values)
        unknown = self._unknown[groups]
        if not self.lenient and unknown.any() and not xp.isnan(values[unknown]).all():
            raise ValueError(
                "Some samples belong to a group that had no data in the base period, so their "
                "anomalies are unknown. Leave them out, or fit with a period that covers them."
            )
        columns = as_slice(tile.columns if self.order is None else self.order[tile.columns])
        used, places = np.unique(groups, return_inverse=True)
        terms = self._terms(self.baseline.at_time_zero(used, columns))
        first, *rest = (to_device_of(values, term) for term in terms)
        out = empty_like(values, values.shape, first.dtype)
        slope = to_device_of(out, self.baseline.trend[1:, columns], out.dtype)
        time = to_device_of(out, self.timing.time[tile.rows, None], out.dtype)

        step = _STEP_BYTES // (out.itemsize * values.shape[1]) if xp is np else len(values)
        if step <= 4:
            step = 1  # one row needs no copy of its baseline
        for top in range(0, len(values), step):
            rows = slice(top, top + step)
            own = places[top] if step == 1 else to_device_of(out, places[rows])
            xp.subtract(values[rows], first[own], out=out[rows])
            for term in rest:
                out[rows] -= term[own]
            if len(slope):
                out[rows] -= time[rows] * slope
        return out

    def _terms(self, table: np.ndarray) -> list[np.ndarray]:
        """The table or, in float32, its nearest numbers and what those leave."""
        if self.dtype == np.float64:
            return [table]
        nearest = table.astype(np.float32)
        table -= nearest
        return [nearest, table.astype(np.float32)]


class WithBaseline(NamedTuple):
    """Makes rows from scores that are followed by two more columns: the group, and the time."""

    anomalies: Patterns
    baseline: Baseline

    def select(self, columns: np.ndarray) -> "WithBaseline":
        return WithBaseline(self.anomalies.select(columns), self.baseline.select(columns))

    def __call__(self, scores: Array) -> Array:
        out, baseline = self.anomalies(scores[:, :-2]), self.baseline
        used, places = np.unique(to_host(scores[:, -2]).astype(int), return_inverse=True)
        table = to_device_of(out, baseline.at_time_zero(used, slice(None)), out.dtype)
        out += table[to_device_of(out, places)]
        if len(baseline.trend):
            out += scores[:, -1:] * to_device_of(out, baseline.trend[1], out.dtype)
        return out
