"""Finds the samples that two inputs share. Every join of samples is made here."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskpca.inputs import cf
from daskpca.inputs.coords import COMPONENT, Indexers, Labelled
from daskpca.inputs.grids import mappings
from daskpca.inputs.grids.grid import is_horizontal
from daskpca.inputs.time.axis import SampleAxis
from daskpca.inputs.time.dates import DAY, MONTH, SEASON, YEAR, Dates, Unit
from daskpca.inputs.time.periods import begins_like_ends, on_boundaries


class Side(NamedTuple):
    """One dimension of the samples of one input."""

    axis: SampleAxis
    dim: Hashable

    @property
    def size(self) -> int:
        return self.axis.labels.sizes[self.dim]

    @property
    def labels(self) -> pd.Index | None:
        return self.axis.labels_along(self.dim)

    @property
    def is_dated(self) -> bool:
        """Whether dates tell the samples apart. Those of stations or events only describe them."""
        time = self.axis.time
        if time is None or time.dims != (self.dim,) or self.axis.stamps is None:
            return False
        if self.labels is None:
            return self.dim == cf.find_time(self.axis.labels)
        if isinstance(self.labels, pd.MultiIndex):
            return time.name in self.labels.names
        is_forecast = self.axis.forecast_start is not None
        return time.name == self.dim or is_forecast or cf.names_time(self.dim)

    @property
    def span(self) -> str:
        """The first and the last label, in words for an error."""
        labels = self.axis.stamps.index if self.is_dated and self.axis.stamps else self.labels
        if labels is None or not len(labels):
            return "none"
        return f"{labels[0]} to {labels[-1]}"


def named_alike(data: Labelled, other: Any) -> Any:
    """Return ``other`` with its time, or else its rows, renamed to what ``data`` calls its own."""
    own, theirs = main_dim(data), main_dim(other)
    if own is None or theirs is None or own in other.dims or theirs in data.dims:
        return other
    return other.drop_vars(own, errors="ignore").rename({theirs: own})


def main_dim(data: Labelled) -> Hashable | None:
    """Return the time dimension or, of a matrix without one, the dimension of its rows."""
    if time := cf.find_time(data):
        return time
    rest = [dim for dim in data.dims if dim != COMPONENT]
    return rest[0] if rest and len(data.dims) <= 2 else None


def shared_samples(first: SampleAxis, second: SampleAxis, who: str) -> tuple[Indexers, Indexers]:
    """Return the positions of the shared samples in each axis, in the order of the first.

    The dimensions of the two correspond in turn. ``who`` is what an error calls them.
    """
    _require_one_map(first, second, who)
    own: Indexers = {}
    theirs: Indexers = {}
    for dims in zip(first.dims, second.dims, strict=True):
        sides = Side(first, dims[0]), Side(second, dims[1])
        places = places_in(*sides, who)
        found = places[places >= 0]
        if sides[0].size and not found.size:
            raise ValueError(
                f"{who} share no label along {dims[0]!r}: they have {sides[0].span} and "
                f"{sides[1].span}. Give them the same labels."
            )
        if np.bincount(found).max(initial=0) > 1:
            raise _repeats(dims[0], who)
        own[dims[0]] = np.flatnonzero(places >= 0)
        theirs[dims[1]] = found
    return own, theirs


def places_in(own: Side, other: Side, who: str) -> np.ndarray:
    """Return the position in ``other`` of each sample of ``own``, or -1 where it has none."""
    if own.is_dated and other.is_dated:
        first, second = _keys_of_times(own, other, who)
    elif own.labels is not None and other.labels is not None:
        first, second = own.labels, other.labels
    elif own.size == other.size:
        return np.arange(own.size)
    else:
        raise ValueError(
            f"{who} have {own.size} and {other.size} samples along {own.dim!r}, and no labels on "
            "both sides to join them by. Give both the same samples, or labels."
        )
    if first.equals(second):
        return np.arange(own.size)
    if not second.is_unique:
        raise _repeats(own.dim, who)
    return second.get_indexer(first)


def _require_one_map(first: SampleAxis, second: SampleAxis, who: str) -> None:
    """Refuse pixels in two projections, where the same numbers are not the same samples."""
    if not any(is_horizontal(first.labels, dim) for dim in first.dims):
        return
    own, other = (
        mappings.parameters({}, axis.labels.coords.to_dataset()) for axis in (first, second)
    )
    if found := mappings.difference(own, other):
        key, *values = found
        raise ValueError(
            f"{who} have their samples on different grids: their {key} is {values[0]} and "
            f"{values[1]}. Reproject one to the other's."
        )


def _repeats(dim: Hashable, who: str) -> ValueError:
    return ValueError(
        f"{who} are joined on {dim!r}, whose labels repeat. Make them distinct, or give both the "
        "same samples in the same order."
    )


def _keys_of_times(own: Side, other: Side, who: str) -> list[pd.Index]:
    """Return an index for each side, equal where two samples stand for the same time."""
    axes = [own.axis, other.axis]
    first, second = (_stamps(axis).index for axis in axes)
    keys: Sequence[Any]
    if not any(axis.periods for axis in axes) and first.equals(second):
        keys = [first, first]
    elif _have_one_stamping(axes, who):
        keys = _by_stamps(axes)
    else:
        keys = _by_periods(axes, who)
    if isinstance(own.labels, pd.MultiIndex) and isinstance(other.labels, pd.MultiIndex):
        return [_with_other_levels(own, keys[0]), _with_other_levels(other, keys[1])]
    return [pd.Index(keys[0]), pd.Index(keys[1])]


def _with_other_levels(side: Side, keys: np.ndarray) -> pd.Index:
    """Return the side's MultiIndex with ``keys`` in the place of its time.

    Samples that were stacked, or rows with several labels, are also told apart by the others.
    """
    labels = side.labels
    assert labels is not None
    others = [labels.get_level_values(n) for n in labels.names if n != side.axis.time_name]
    return pd.MultiIndex.from_arrays([*others, keys])


def _stamps(axis: SampleAxis) -> Dates:
    assert axis.stamps is not None
    return axis.stamps


def _dates(axis: SampleAxis) -> Dates:
    assert axis.dates is not None
    return axis.dates


def _by_stamps(axes: Sequence[SampleAxis]) -> list[np.ndarray]:
    """Return keys for each axis that are equal where the stamps are the same moment."""
    if min(axis.step for axis in axes) < 2 / 86_400:  # finer than the keys
        return [_stamps(axis).in_utc().index.to_numpy() for axis in axes]
    return [_stamps(axis).in_utc().keys("second") for axis in axes]


def _have_one_stamping(axes: Sequence[SampleAxis], who: str) -> bool:
    """Return whether a side without bounds has the other's stamps, as a field's index has.

    Stamps that could be joined in two ways are refused.
    """
    bare = [axis for axis in axes if axis.periods is None]
    if not bare:
        return False
    first, second = (np.sort(keys) for keys in _by_stamps(axes))
    is_same = np.array_equal(first, second)
    at_ends = any(axis.is_stamped_at_ends for axis in axes)
    if not at_ends or bare[0].is_doubtful or not on_boundaries(_stamps(bare[0]), bare[0].step):
        return is_same
    # The bare side may come from elsewhere, and be stamped at its starts. Its first date decides.
    stamps = _stamps(bare[0])
    begins, ends = stamps.index.min(), stamps.index.max()
    if is_same and (begins.month, begins.day) != (1, 1):
        return True
    if is_same or (begins_like_ends(stamps) and (ends.month, ends.day) == (1, 1)):
        raise ValueError(
            f"{who} can be joined in two ways. One is stamped at the ends of its periods, and the "
            f"other has no bounds: its {begins} may close a period too, or open one. Move its "
            "stamps into the middle of their periods, or give it bounds."
        )
    return False


def _by_periods(axes: Sequence[SampleAxis], who: str) -> list[np.ndarray]:
    """Return keys for each axis that are equal where two samples stand for the same period."""
    steps = sorted(filter(np.isfinite, map(_step, axes))) or [0.0]
    if steps[-1] >= max(MONTH, 10 * steps[0]) or _differ_in_length(axes):
        raise _different_steps(axes, who)
    if (unit := _common_unit(axes, steps[0], who)) is not None:
        return [_dates(axis).keys(unit) for axis in axes]
    return _by_moments(axes, steps[0])


def _by_moments(axes: Sequence[SampleAxis], step: float) -> list[np.ndarray]:
    """Return keys for hours, pentads and weeks, which do not follow the calendar."""

    def keys(dates: Dates) -> np.ndarray:
        return dates.in_utc().keys("second") if step < DAY else dates.keys("day")

    def stamped(axis: SampleAxis) -> Dates:
        # An hour's sum goes with the state at its end. A week without bounds is named by its start.
        is_moved = axis.is_stamped_at_ends and step >= DAY
        return axis.periods.starts if axis.periods and is_moved else _stamps(axis)

    first, second = (keys(stamped(axis)) for axis in axes)
    if not all(axis.periods for axis in axes) and np.isin(first, second).any():
        return [first, second]
    return [keys(axis.periods.middles if axis.periods else _stamps(axis)) for axis in axes]


def _step(axis: SampleAxis) -> float:
    """Return the step in days. A single sample has the length of its period, if it has one."""
    if np.isinf(axis.step) and axis.periods is not None:
        return axis.periods.length
    return axis.step


def _differ_in_length(axes: Sequence[SampleAxis]) -> bool:
    """Return whether one side's means would each be paired with just a part of their period."""
    first, second = axes
    for long, short in ((first, second), (second, first)):
        if long.periods is None:
            continue
        is_mean_of_step = long.periods.length < 1.5 * _step(long)
        if is_mean_of_step and long.periods.length > 1.9 * _step(short):
            return True
    return False


def _different_steps(axes: Sequence[SampleAxis], who: str) -> ValueError:
    short, long = sorted(map(_step, axes))
    return ValueError(
        f"{who} have different time steps, of {short:.3g} and {long:.3g} days. If the longer steps "
        "are means, average the other data over them, as resample or CDO's monmean and yearmean "
        "do. If they are single times, select those with .sel."
    )


def _common_unit(axes: Sequence[SampleAxis], step: float, who: str) -> Unit | None:
    """Return the calendar unit that each sample of both sides fills, or is the only one in."""
    if step < DAY or 2 <= step < MONTH:
        return None
    if step < MONTH:
        return "day"
    first, second = (set(_dates(axis).rounded.part("month")) for axis in axes)
    if step < SEASON or first == second:
        return "month"
    if step < YEAR:
        return "quarter" if any(map(_closes_quarters, axes)) else "season"
    if all(map(_may_be_yearly_means, axes)):
        return "year"
    if len({month % 12 // 3 for month in first | second}) == 1:
        return "season"
    raise ValueError(
        f"{who} have one sample a year, in the months {min(first)} and {min(second)}, so each may "
        "belong with the other's before it or after it. Give both the same times, as with "
        "Y.assign_coords(time=X.time), or the years as labels."
    )


def _closes_quarters(axis: SampleAxis) -> bool:
    """Return whether the stamps are those of ``resample(time="QE")``: 31 March, 30 June, ..."""
    dates = _dates(axis)
    return bool(((dates.part("month") % 3 == 0) & (dates.part("day") >= 30)).all())


def _may_be_yearly_means(axis: SampleAxis) -> bool:
    """Return whether each sample may be the mean of a year.

    The bounds tell that or, without any, stamps at the start, the middle or the end of the year.
    """
    if axis.periods is not None:
        return axis.periods.length >= YEAR
    return _closes_quarters(axis) or bool(np.isin(_dates(axis).part("month"), (1, 6, 7)).all())
