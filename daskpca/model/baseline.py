"""What anomalies are measured from: each group's mean and harmonics, and a line in time."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskpca.model.harmonics import N_WAVES, waves
from daskpca.model.reconstruction import Patterns
from daskpca.numerics.arrays import Array, as_slice, empty_like, namespace, to_device_of, to_host
from daskpca.numerics.tiles import Tile, dense_tiles

# Several operations on this many bytes stay in the fastest cache. A Dask worker would also give
# a larger temporary back to the system at once, and pay a fault for each page of the next.
_STEP_BYTES = 120_000
_BUFFER_BYTES = 400_000  # a buffer that serves every step may be larger, which saves calls
_ROWS_AT_ONCE = 128  # where the baseline is a product


class Timing(NamedTuple):
    """Where each row of a matrix falls in the year and in time."""

    group: np.ndarray
    """Each row's group, such as its month, numbered from 0."""
    time: np.ndarray
    in_base: np.ndarray
    """Whether each row lies in the base period, and so counts towards its group's mean."""
    n_groups: int
    detrend: bool
    weights: np.ndarray | None = None
    phase: np.ndarray | None = None
    """The share of its year that has passed, if harmonics are wanted."""
    basis: np.ndarray | None = None
    """For a fit of harmonics: the matrix that makes their waves orthonormal in the base period."""

    @classmethod
    def of_one_group(cls, n: int) -> "Timing":
        """Return the timing of n rows whose baseline is just each feature's mean.

        It takes no memory for the rows.
        """
        group, time, in_base = (np.broadcast_to(value, n) for value in (0, 0.0, True))
        return cls(group, time, in_base, n_groups=1, detrend=False)

    @property
    def n_terms(self) -> int:
        """How many numbers the baseline has for each feature."""
        per_group = 1 if self.phase is None else 1 + N_WAVES
        return self.n_groups * per_group + self.n_trend_terms

    @property
    def n_trend_terms(self) -> int:
        """How many of the baseline's terms are the trend's: an intercept and a slope, or none."""
        return 2 if self.detrend else 0


@dataclass(frozen=True, eq=False)
class Baseline:
    """The values that are subtracted to give anomalies. They are NaN at masked features.

    A row's baseline is ``means[group] + trend[0] + time * trend[1]``.

    With harmonics, it also has the waves at its phase times ``harmonics[group]``.
    """

    means: np.ndarray
    trend: np.ndarray
    """The intercepts and the slopes, or no rows if there is no trend."""
    base_mean: np.ndarray | None = None
    """The mean of the anomalies over a base period, from which the scores are then counted."""
    harmonics: np.ndarray | None = None
    """The coefficients of the waves, as groups × waves × features."""
    mean: np.ndarray | None = None
    """The mean of all the anomalies, for as long as the pass that found it is at hand."""

    @classmethod
    def of_rows(cls, rows: np.ndarray, timing: Timing) -> "Baseline":
        """Return the baseline that a table holds, with a column for each feature.

        Its rows are the means, the trend, each group's harmonics, the base mean and the mean.
        """
        ends = [timing.n_groups, timing.n_groups + timing.n_trend_terms]
        means, trend, of_waves = np.split(rows[:-2], ends)
        base_mean = None if timing.in_base.all() else rows[-2]
        harmonics = None if timing.phase is None else of_waves.reshape(len(means), N_WAVES, -1)
        return cls(means, trend, base_mean, harmonics, rows[-1])

    @property
    def size(self) -> int:
        """How many numbers the means and the harmonics take."""
        return self.means.size + (0 if self.harmonics is None else self.harmonics.size)

    @cached_property
    def level(self) -> np.ndarray:
        """How large each feature's values are, and so how they were rounded."""
        return np.fmax(
            np.fmax.reduce(self.means, initial=0), -np.fmin.reduce(self.means, initial=0)
        )

    def at_time_zero(self, groups: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        """Return the baseline of some groups at some columns, before the slope is added."""
        if isinstance(columns, slice):
            table = self.means[groups, columns]
        else:
            table = np.empty((len(groups), len(columns)))
            for row, group in zip(table, groups, strict=True):
                self.means[group].take(columns, out=row, mode="clip")
        if len(self.trend):
            table += self.trend[0, columns]
        return table

    def in_blocks(
        self, group: np.ndarray, time: np.ndarray, phase: np.ndarray, columns: np.ndarray | slice
    ) -> Iterator[tuple[np.ndarray | slice, slice, np.ndarray]]:
        """Yield a baseline with harmonics at some rows and columns, in blocks that stay in cache.

        Each item is the block's rows and its columns, counted among those given, and its values.
        """
        assert self.harmonics is not None
        terms = np.column_stack([waves(phase), time]) if len(self.trend) else waves(phase)
        for one in np.unique(group):
            level = self.at_time_zero(np.array([one]), columns)
            parts = level, self.harmonics[one][:, columns], self.trend[1:, columns]
            places = np.flatnonzero(group == one)
            height = max(min(len(places), _ROWS_AT_ONCE), _STEP_BYTES // 8 // level.size)
            width = max(_STEP_BYTES // 8 // height, 1)
            for left in range(0, level.size, width):
                panel = slice(left, left + width)
                coefficients = np.concatenate([part[:, panel] for part in parts])
                for top in range(0, len(places), height):
                    rows = places[top : top + height]
                    are_consecutive = rows[-1] - rows[0] == len(rows) - 1
                    own = slice(rows[0], rows[-1] + 1) if are_consecutive else rows
                    yield own, panel, terms[own] @ coefficients

    def select(self, columns: np.ndarray | None) -> "Baseline":
        """Return the baseline of some of the features, or of all if ``columns`` is None."""
        if columns is None:
            return self
        return self._with_each(lambda array: array.take(columns, axis=-1))

    def placed(self, columns: np.ndarray, width: int) -> "Baseline":
        """Return the baseline over ``width`` features: its own at ``columns``, NaN elsewhere."""
        if np.array_equal(columns, np.arange(width)):
            return self

        def placed(array: np.ndarray) -> np.ndarray:
            wide = np.full((*array.shape[:-1], width), np.nan)
            wide[..., columns] = array
            return wide

        return self._with_each(placed)

    def _with_each(self, change: Callable[[np.ndarray], np.ndarray]) -> "Baseline":
        """Return a baseline with ``change`` applied to each array."""
        arrays = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        changed = {name: change(array) for name, array in arrays.items() if array is not None}
        return Baseline(**changed)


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
        """Return this stage in float32. It rounds each anomaly, but not the baseline."""
        return dataclasses.replace(self, dtype=np.float32)

    @cached_property
    def _unknown(self) -> np.ndarray:
        """Which groups have no mean at any feature."""
        return np.isnan(np.fmax.reduce(self.baseline.means, axis=1, initial=np.nan))

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in dense_tiles(tile, self.by_feature):
            yield part.with_values(self.of(part))

    def of(self, tile: Tile) -> Array:
        """Return the anomalies of a dense tile."""
        values = tile.values
        xp = namespace(values)
        groups = self.timing.group[tile.rows]
        unknown = self._unknown[groups]
        if not self.lenient and unknown.any() and not xp.isnan(values[unknown]).all():
            raise ValueError(
                "Some samples belong to a group that had no data in the base period, so their "
                "anomalies are unknown. Leave them out, or fit with a period that covers them."
            )
        columns = as_slice(tile.columns if self.order is None else self.order[tile.columns])
        if self.timing.phase is not None:
            return self._less_harmonics(tile, columns)
        used, places = np.unique(groups, return_inverse=True)
        table = self.baseline.at_time_zero(used, columns)
        terms = [to_device_of(values, term) for term in self._terms(table)]
        out = empty_like(values, values.shape, self.dtype)
        slope = to_device_of(out, self.baseline.trend[1:, columns], out.dtype)
        time = to_device_of(out, self.timing.time[tile.rows, None], out.dtype)

        step = max(_BUFFER_BYTES // max(out[:1].nbytes, 1), 1) if xp is np else len(values)
        buffer = empty_like(out, out[:step].shape, out.dtype)
        for top in range(0, len(values), step):
            rows = slice(top, top + step)
            own, some = to_device_of(out, places[rows]), out[rows]
            baseline = buffer[: len(some)]
            some[...] = values[rows]  # quicker than converting on the way
            for term in terms:
                some -= _rows_of(term, own, baseline)
            if len(slope):
                some -= xp.multiply(time[rows], slope, out=baseline)
        return out

    def _less_harmonics(self, tile: Tile, columns: np.ndarray | slice) -> Array:
        """Return a tile's anomalies from a baseline with harmonics.

        The baseline is made in float64, so that only the anomalies are rounded.
        """
        timing, values = self.timing, tile.values
        assert timing.phase is not None
        out = empty_like(values, values.shape, self.dtype)
        when = timing.group[tile.rows], timing.time[tile.rows], timing.phase[tile.rows]
        for rows, panel, block in self.baseline.in_blocks(*when, columns):
            block = to_device_of(values, block)
            out[rows, panel] = namespace(block).subtract(values[rows, panel], block, out=block)
        return out

    def _terms(self, table: np.ndarray) -> list[np.ndarray]:
        """Return arrays that sum to the table: itself or, in float32, its rounding and the rest."""
        if self.dtype == np.float64:
            return [table]
        nearest = table.astype(np.float32)
        table -= nearest
        return [nearest, table.astype(np.float32)]


def _rows_of(table: Array, places: Array, buffer: Array) -> Array:
    """Return ``table[places]`` in the buffer or, if they are all one row, just that."""
    if not isinstance(table, np.ndarray):
        return table[places]
    if (places == places[0]).all():
        return table[places[0]]
    return table.take(places, axis=0, out=buffer, mode="clip")


class WithBaseline(NamedTuple):
    """A map from scores to rows in the data's units, with their baseline added back.

    The scores are followed by three more columns: group, time and phase.
    """

    anomalies: Patterns
    baseline: Baseline

    def select(self, columns: np.ndarray) -> "WithBaseline":
        return WithBaseline(self.anomalies.select(columns), self.baseline.select(columns))

    def __call__(self, scores: Array) -> Array:
        baseline = self.baseline
        out = self.anomalies(scores[:, :-3])
        group, time, phase = to_host(scores[:, -3:]).T
        if baseline.harmonics is not None:
            blocks = baseline.in_blocks(group.astype(int), time, phase, slice(None))
            for rows, panel, block in blocks:
                out[rows, panel] += to_device_of(out, block)
            return out
        used, places = np.unique(group.astype(int), return_inverse=True)
        table = to_device_of(out, baseline.at_time_zero(used, slice(None)), out.dtype)
        out += table[to_device_of(out, places)]
        if len(baseline.trend):
            out += scores[:, -2:-1] * to_device_of(out, baseline.trend[1], out.dtype)
        return out
