"""The period that each sample stands for, from the bounds of its time.

A mean is stamped at the start, in the middle or at the end of its period: CESM stamps January on
1 February. Only the bounds tell which, and a DataArray cannot hold them. So they are looked for in
four places, in this order:

1. The coordinates ``period_start`` and ``period_end``, which daskpca adds to what it opens and
   returns wherever the stamps would mislead.
2. The variable of a Dataset that the time's ``bounds`` or ``climatology`` attribute names.
3. A note in the time's encoding of how the samples are stamped, which daskpca leaves where the
   stamps do not mislead. xarray drops it as soon as the time is changed.
4. The NetCDF file from which xarray has read the time.
"""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from daskpca.inputs import cf
from daskpca.inputs.coords import Labelled, attribute
from daskpca.inputs.time.dates import DAY, MONTH, SEASON, YEAR, Dates, Unit, read_dates

START = "period_start"
END = "period_end"
STAMPED_AT = "stamped_at"
"""An attribute of a time whose stamps cannot be read without their bounds."""

_NOTE = "daskpca_stamping"
_FEW = 24  # samples, which are enough to show how a file is stamped
_SLACK = 0.01  # of a period, for stamps and bounds that were rounded


class Stamping(NamedTuple):
    """How all the samples of a series are stamped."""

    at: Literal["start", "middle", "end"]
    length: float
    """The length of a period, in days."""


@dataclass(frozen=True, eq=False)
class Periods:
    """The start and the end of the period that each stamp stands for."""

    stamps: Dates
    starts: Dates
    ends: Dates

    @classmethod
    def like(cls, stamps: Dates, stamping: Stamping) -> "Periods":
        """Return the periods of stamps from a series whose stamping is known."""
        at, length = stamping
        if length >= MONTH and not stamps.at_start_of_month().all():
            at = "middle"  # they lie within their months, whatever other parts of the series do
        if at == "start":
            return cls(stamps, stamps, stamps.moved(length))
        if at == "end":
            return cls(stamps, stamps.moved(-length), stamps)
        return cls(stamps, stamps.moved(-length / 2), stamps.moved(length / 2))

    @cached_property
    def length(self) -> float:
        """The length of the typical period, in days."""
        return float(np.median(self.ends.days - self.starts.days))

    @cached_property
    def places(self) -> np.ndarray:
        """Where each stamp lies in its period: 0 at the start, and 1 at the end."""
        return 1 - (self.ends.days - self.stamps.days_in(self.ends.calendar)) / self._lengths

    @property
    def hold_stamps(self) -> bool:
        """Whether every stamp lies within its period.

        False for bounds that were left behind when the time was shifted or resampled.
        """
        return self.length > 0 and bool((np.abs(self.places - 0.5) <= 0.5 + _SLACK).all())

    @cached_property
    def stamping(self) -> Stamping:
        """Where in its period the typical stamp lies, and how long that period is."""
        place = np.median(self.places)
        if place <= _SLACK:
            return Stamping("start", self.length)
        if place >= 1 - _SLACK:
            return Stamping("end", self.length)
        return Stamping("middle", self.length)

    @cached_property
    def middles(self) -> Dates:
        return self.ends.later_by(-self._lengths / 2)

    @cached_property
    def _lengths(self) -> np.ndarray:
        """The length of each period in days, or the typical length where it has none.

        CESM begins a file with a period of no length, which closes the day before.
        """
        lengths = np.round((self.ends.days - self.starts.days) * 86_400) / 86_400
        return np.where(lengths > 0, lengths, self.length)

    @cached_property
    def mislead(self) -> bool:
        """Whether some stamp names another hour, day, month or year than its period's."""
        if self.length < DAY:
            return bool((self.places >= 1 - _SLACK).any())
        off_centre = np.abs(self.places - 0.5) > 0.25
        if not off_centre.any():
            return False
        unit: Unit = "day"
        if self.length >= MONTH:
            unit = "year" if self.length >= YEAR else "month"
        return bool((off_centre & (self.stamps.keys(unit) != self.middles.keys(unit))).any())


class Finding(NamedTuple):
    """What is known of the periods of some samples."""

    periods: Periods | None = None
    doubt: str | None = None
    """Where stamps may be starts or ends: the code that declares them to be starts."""


def are_mentioned(time: xr.DataArray, beside: Labelled) -> bool:
    """Return whether anything says that this time has bounds, or once had."""
    return (
        bool(cf.bounds_name(time) or bound_coordinates(time, beside))
        or STAMPED_AT in time.attrs
        or _NOTE in time.encoding
        or _bounds_variable(time, beside) is not None
    )


def find_periods(time: xr.DataArray, stamps: Dates, step: float, beside: Labelled) -> Finding:
    """Return what the data ``beside`` a time tells of its periods.

    ``step`` is the shortest step between the stamps, in days.
    """
    if not len(stamps) or stamps.index.hasnans:
        return Finding()
    if carried := bound_coordinates(time, beside):
        starts, ends = (_flat_dates(beside[name].variable, time) for name in carried)
        periods = _between(stamps, starts, ends)
    else:
        periods = _of_variable(time, stamps, beside)
    if periods is not None:
        return Finding(periods)

    stale = carried
    may_be_ends = on_boundaries(stamps, step)
    if carried or STAMPED_AT in time.attrs:
        is_doubtful = may_be_ends
    elif _NOTE in time.encoding:
        stamping = time.encoding[_NOTE]
        return Finding(None if stamping is None else Periods.like(stamps, Stamping(*stamping)))
    elif (stated := _bounds_variable(time, beside)) is not None:
        stale = [stated.name]
        is_doubtful = may_be_ends and begins_like_ends(stamps)
    elif MONTH <= step < SEASON and not may_be_ends:
        return Finding()  # each stamp lies within its month, so the file need not be opened
    else:
        periods, were_ends = _looked_up(time, stamps, beside)
        is_doubtful = periods is None and may_be_ends and were_ends
    return Finding(periods, _cure(time, stale) if is_doubtful else None)


def _looked_up(time: xr.DataArray, stamps: Dates, beside: Labelled) -> tuple[Periods | None, bool]:
    """Return the periods by the data's file, and whether the stamps may have been ends."""
    path = _file_of(time) or _file_of(beside)
    if path is None:
        # What resample makes keeps the attribute too. It has no encoding, and is stamped at starts.
        was_read = "dtype" in time.encoding or "dtype" in beside.encoding
        return None, was_read or begins_like_ends(stamps)
    in_file = _stamping_in(path, path.stat().st_mtime_ns, time.name)
    if in_file is None:
        return None, begins_like_ends(stamps)
    is_as_read = "source" in time.encoding and stamps.moments.min() >= in_file.first_moment
    periods = Periods.like(stamps, in_file.stamping) if is_as_read else None
    return periods, in_file.stamping.at == "end"


def recorded(data: Any, name: Hashable, found: Finding, explicitly: bool = False) -> Any:
    """Return the data with what was found of its time ``name``, in a form that xarray keeps.

    Bounds become coordinates if they are asked for ``explicitly``, or if the stamps mislead.
    """
    if found.doubt:
        return in_doubt(data, name)
    periods = found.periods
    data, time = _with_own_time(data, name)
    note = None if periods is None else tuple(periods.stamping)
    time.encoding = {**time.encoding, _NOTE: note}
    if periods is None or not (explicitly or periods.mislead):
        return data
    if periods.stamping.at == "end":
        time.attrs = {**time.attrs, STAMPED_AT: "end of the period"}
    if bound_coordinates(data[name], data):
        return data
    starts, ends = _bound(periods.starts, time, "start"), _bound(periods.ends, time, "end")
    return data.assign_coords({START: starts, END: ends})


def in_doubt(data: Any, name: Hashable) -> Any:
    """Return the data with a mark on its time ``name``, which is then not read at face value."""
    data, time = _with_own_time(data, name)
    time.attrs = {**time.attrs, STAMPED_AT: "start or end of the period"}
    return data


def _with_own_time(data: Any, name: Hashable) -> tuple[Any, xr.Variable]:
    """Return a shallow copy of the data, and its time to edit in place.

    Assigning a new time would fail for a level of stacked samples.
    """
    data = data.copy(deep=False)
    return data, data.coords.variables[name]


def begins_like_ends(stamps: Dates) -> bool:
    """Return whether a long series would start on 1 January if its stamps closed its periods.

    Its first stamp is then 1 February for months, and 2 January for days.
    """
    if len(stamps) < 12:
        return False
    first, second = np.argsort(stamps.moments)[:2]
    date = stamps.rounded.index[first]
    is_monthly = stamps.months[second] - stamps.months[first] == 1
    return (date.month, date.day) == ((2, 1) if is_monthly else (1, 2))


def bound_coordinates(time: xr.DataArray, data: Labelled) -> list[Hashable]:
    """Return the names of the coordinates of starts and ends; empty unless both are there.

    In a result of two fields they have a prefix.
    """
    for name in data.coords:
        pair = [name, str(name).removesuffix(START) + END]
        if str(name).endswith(START) and pair[1] in data.coords and time.name not in pair:
            dims = set(data[name].dims)
            if dims == set(time.dims) or time.size == data[name].size == 1:
                return pair
    return []


def _bound(dates: Dates, time: xr.Variable, which: str) -> xr.Variable:
    """Return the dates as a coordinate of the periods' starts or ends, shaped like the time."""
    attrs = {"long_name": f"{which} of the period that the sample stands for"}
    return xr.Variable(time.dims, dates.index.to_numpy().reshape(time.shape), attrs)


def on_boundaries(stamps: Dates, step: float) -> bool:
    """Return whether each stamp lies where one day or month ends and the next begins."""
    if step < DAY:
        return False
    if step < MONTH:
        return bool(stamps.at_midnight().all())
    return bool(stamps.at_start_of_month().all())


def _cure(time: xr.DataArray, stale: list[Hashable]) -> str:
    """Return the code by which a user declares doubtful stamps to be starts."""
    cure = f"data = data.drop_vars({stale}); " if stale else ""
    return f"{cure}data[{time.name!r}].attrs.clear(); data[{time.name!r}].encoding.clear()"


def _between(stamps: Dates, starts: Dates | None, ends: Dates | None) -> Periods | None:
    """Return the periods between these bounds; None unless the bounds fit the stamps."""
    if starts is None or ends is None or not len(starts) == len(ends) == len(stamps):
        return None
    periods = Periods(stamps, starts, ends)
    return periods if periods.hold_stamps else None


def _flat_dates(bound: xr.Variable, time: xr.DataArray) -> Dates | None:
    """Return a bound as dates in the order of its time. Plain numbers have the time's units."""
    ordered = bound.transpose(*time.dims, missing_dims="ignore")
    return read_dates(ordered.to_numpy(), {**time.attrs, **bound.attrs})


def _bounds_variable(time: xr.DataArray, beside: Labelled) -> xr.DataArray | None:
    if not isinstance(beside, xr.Dataset):
        return None
    names = (cf.bounds_name(time), *cf.usual_bounds_names(time.name))
    return next((beside[name] for name in names if name in beside.variables), None)


def _of_variable(time: xr.DataArray, stamps: Dates, dataset: Any) -> Periods | None:
    """Return the periods from the variable of a Dataset that holds this time's bounds, if any."""
    if (bounds := _bounds_variable(time, dataset)) is None:
        return None
    sides = cf.corner_dim(bounds, time, dataset)
    if bounds.sizes.get(sides) != 2:
        return None
    if grid := [dim for dim in bounds.dims if dim not in (*time.dims, sides)]:
        bounds = _at_one_cell(bounds, grid)
    pairs = bounds.variable.compute()
    starts, ends = (_flat_dates(pairs[{sides: side}], time) for side in (0, 1))
    if starts is None or ends is None:
        return None
    if starts.moments[0] > ends.moments[0]:  # as on an axis that runs backwards
        starts, ends = ends, starts
    if attribute(time, "climatology"):
        return _in_nominal_year(stamps, starts, ends)
    return _between(stamps, starts, ends)


def _at_one_cell(bounds: xr.DataArray, grid: list[Hashable]) -> xr.DataArray:
    """Return the bounds at one cell of the grid where they are not masked.

    ``Dataset.where`` spreads the bounds over the grid, and masks them with the data.
    """
    first = bounds.isel({dim: 0 for dim in bounds.dims if dim not in grid})
    cell = np.unravel_index(first.notnull().to_numpy().argmax(), first.shape)
    return bounds.isel(dict(zip(first.dims, cell, strict=True)))


def _in_nominal_year(stamps: Dates, starts: Dates, ends: Dates) -> Periods | None:
    """Return the periods of a climatology, each within the year of its stamp.

    A climatology's bounds run from its first year to its last. Its stamps lie in any year.
    """
    if len(starts) != len(stamps):
        return None
    months = (ends.keys("month") - starts.keys("month")) % 12
    days = 30.4 * months + (ends.seconds_in_month - starts.seconds_in_month) / 86_400
    length = float(np.median(days)) or 365.0
    for at, bound in (("start", starts), ("end", ends)):
        is_same_month = stamps.keys("month") % 12 == bound.keys("month") % 12
        if (is_same_month & (stamps.seconds_in_month == bound.seconds_in_month)).all():
            return Periods.like(stamps, Stamping(at, length))  # type: ignore[arg-type]
    return Periods.like(stamps, Stamping("middle", length))


class _InFile(NamedTuple):
    """How a file's samples are stamped, and its earliest stamp as in ``Dates.moments``."""

    stamping: Stamping
    first_moment: float


def _file_of(data: Labelled) -> Path | None:
    source = data.encoding.get("source")
    return Path(source) if isinstance(source, str) and Path(source).is_file() else None


@functools.lru_cache(maxsize=64)
def _stamping_in(path: Path, _modified: int, name: Hashable) -> _InFile | None:
    """Return how a NetCDF file's samples are stamped; None if it has no bounds for this time.

    ``_modified`` only keeps the cache from answering for a file that has changed.
    """
    dates = xr.coders.CFDatetimeCoder(use_cftime=True)
    with xr.open_dataset(path, decode_times=False, create_default_indexes=False) as file:
        if name not in file.variables:
            name = cf.find_time(file)
        bounds = _bounds_variable(file[name], file) if name in file.variables else None
        if bounds is None or " since " not in attribute(file[name], "units"):
            return None
        times = file[[name, bounds.name]].head(dict.fromkeys(file[name].dims, _FEW)).load()
    if not attribute(times[name], "units").startswith("month"):
        times = xr.decode_cf(times, decode_times=dates, decode_timedelta=False)
    stamps = read_dates(times[name].to_numpy(), times[name].attrs)
    periods = None if stamps is None else _of_variable(times[name], stamps, times)
    return None if periods is None else _InFile(periods.stamping, periods.stamps.moments.min())
