"""The sample axis: which sample is which, and when each one is.

Groups, trends, selections, lags and joins all ask it, so that a stamp has one meaning.
"""

import dataclasses
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs import cf
from daskpca.inputs.coords import SAMPLE, Labelled, attribute, taken
from daskpca.inputs.time import periods
from daskpca.inputs.time.dates import DAY, MONTH, Dates, holds_dates, read_dates
from daskpca.inputs.time.periods import Finding, Periods

VALID_TIME = "valid_time"

_PERIOD_NAMES = ("day", "month", "season", "winter", "year", "years")  # the shortest comes first
_START_NAMES = re.compile(r"forecast_reference_time|ref(erence)?_?time|init(ial)?(_?time)?")
_LEAD_UNITS = ("days", "hours", "minutes", "seconds")


@dataclass(frozen=True, eq=False)
class SampleAxis:
    """The samples of one input. Each fact about them is found once, when it is first asked for.

    Arrays "for each time" follow the time coordinate in C order. ``for_each_row`` spreads such an
    array over all the samples, as over the members of an ensemble.
    """

    labels: xr.DataArray
    """An array over the sample dimensions, which holds only their coordinates."""
    beside: Labelled
    """The data that came with the labels, which may hold the bounds of their time."""
    index: pd.Index | None = None
    """The index of a table; None for xarray data."""
    instantaneous: bool = False
    """Whether the values are said to be of single moments, so that any bounds do not count."""
    preferred: Hashable | None = None
    """The coordinate to take as the time, if the samples have it."""
    by_stamps: bool = False
    """Whether each sample is taken to be at its stamp, whatever else the data says."""

    @classmethod
    def of(
        cls, data: Labelled, dims: Sequence[Hashable], dataset: Labelled | None = None
    ) -> "SampleAxis":
        """Return the axis along ``dims`` of xarray data, which may come from a ``dataset``."""
        others = [n for n, coord in data.coords.variables.items() if not {*coord.dims} <= {*dims}]
        coords = data.coords.to_dataset().drop_vars(others).coords
        nothing = np.broadcast_to(np.int8(0), [data.sizes[dim] for dim in dims])
        labels = xr.DataArray(nothing, coords, dims)
        beside = dataset if isinstance(dataset, xr.Dataset) else data
        return cls(labels, beside, instantaneous=cf.is_instantaneous(data))

    @classmethod
    def of_time(cls, data: Labelled, dataset: xr.Dataset | None = None) -> "SampleAxis":
        """Return the axis along the time dimension of xarray data alone."""
        time = cf.find_time(data)
        return cls.of(data, [] if time is None else [time], dataset)

    @classmethod
    def of_table(cls, index: pd.Index) -> "SampleAxis":
        """Return a table's axis, with each level of its index as a coordinate.

        An index that only counts the rows gives none.
        """
        levels = [index.get_level_values(i) for i in range(index.nlevels)]
        coords = {level.name or SAMPLE: (SAMPLE, level.to_numpy()) for level in levels}
        if isinstance(index, pd.RangeIndex) and index.name is None:
            coords = {}
        labels = xr.DataArray(np.broadcast_to(np.int8(0), len(index)), coords, [SAMPLE])
        if index.name in coords:
            labels = labels.swap_dims({SAMPLE: index.name})
        return cls(labels, labels, index)

    def preferring(self, name: Hashable | None, by_stamps: bool = False) -> "SampleAxis":
        """Return this axis with the coordinate ``name`` as its time, as a model's fit had it."""
        is_settled = name not in self.labels.coords or name == self.time_name
        if is_settled and not by_stamps:
            return self
        return dataclasses.replace(self, preferred=name, by_stamps=by_stamps)

    def taken(self, places: Mapping[Hashable, np.ndarray]) -> "SampleAxis":
        """Return the axis of some samples, given by their positions along each dimension."""
        labels = taken(self.recorded(self.labels, explicitly=True), places)
        index = None if self.index is None else self.index[places[self.dims[0]]]
        return dataclasses.replace(self, labels=labels, beside=labels, index=index)

    def recorded(self, data: Any, explicitly: bool = False) -> Any:
        """Return data with these samples, labelled so that their periods can be found again."""
        time = self.time
        if time is None or time.name not in data.coords or not self._may_have_bounds:
            return data
        return periods.recorded(data, time.name, self._finding, explicitly)

    # Which sample is which

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return self.labels.dims

    @property
    def size(self) -> int:
        return self.labels.size

    def labels_along(self, dim: Hashable) -> pd.Index | None:
        """Return the index along a dimension, or a table's own; None if there is none."""
        return self.labels.indexes.get(dim) if self.index is None else self.index

    @cached_property
    def time_dim(self) -> Hashable | None:
        """The dimension along which samples follow each other in time, if there is one."""
        if self.index is not None:
            return self.dims[0] if counts_time(self.index) else None
        if (dim := cf.find_time(self.labels)) is not None:
            return dim
        for name in _PERIOD_NAMES:
            for dim in self.dims:
                if str(dim).lower() == name:
                    return dim
        for coord in self._dated:
            if coord.ndim == 1 and coord.dtype.kind == "M":
                return coord.dims[0]
        return None

    @cached_property
    def order(self) -> np.ndarray:
        """The positions along ``time_dim`` from the earliest on, as far as the labels tell."""
        index = self.labels_along(self.time_dim)
        if isinstance(index, pd.MultiIndex):  # each member's series in turn
            times_first = np.argsort([not counts_time(level) for level in index.levels])
            return np.lexsort([index.codes[level] for level in times_first])
        if self.time is not None and self.time.dims == (self.time_dim,):
            index = pd.Index(self.numbers) if self.stamps is None else self.stamps.index
        is_shuffled = index is not None and not index.is_monotonic_increasing and index.is_unique
        if index is not None and is_shuffled and (index.dtype.kind in "iuf" or holds_dates(index)):
            return index.argsort()
        return np.arange(self.labels.sizes[self.time_dim])

    def rows_in_time_order(self) -> np.ndarray:
        """Return the numbers of the matrix's rows, with each member's times in turn."""
        rows = np.arange(self.size).reshape(self.labels.shape)
        if self.time_dim is not None:
            rows = np.moveaxis(rows, self.dims.index(self.time_dim), -1)[..., self.order]
        return rows.ravel()

    def for_each_row(self, values: np.ndarray, coord: xr.DataArray | None = None) -> np.ndarray:
        """Spread a value for each time, or for each label of ``coord``, over the matrix's rows."""
        coord = self.time if coord is None else coord
        assert coord is not None
        places = xr.Variable(coord.dims, np.arange(coord.size).reshape(coord.shape))
        return np.ravel(values)[places.set_dims(dict(self.labels.sizes)).to_numpy().ravel()]

    # When each sample is

    @cached_property
    def time(self) -> xr.DataArray | None:
        """The coordinate that says when the samples are: dates if there are any, else numbers."""
        if self.forecast_start is None:
            return self._stamped_time
        valid = [coord for coord in self._dated if _is_valid_time(coord)]
        time = valid[0] if valid else self._start_plus_lead(self.forecast_start)
        return self.forecast_start if time is None else time

    @property
    def time_name(self) -> Hashable | None:
        return None if self.time is None else self.time.name

    @cached_property
    def forecast_start(self) -> xr.DataArray | None:
        """The coordinate with the times at which forecasts began, if those label the samples."""
        time = self._stamped_time
        if time is None or self.by_stamps or _is_valid_time(time):
            return None
        names = (str(time.name), attribute(time, "standard_name"))
        is_start = any(map(_START_NAMES.fullmatch, names))
        return time if is_start or any(c.name == VALID_TIME for c in self._dated) else None

    @cached_property
    def stamps(self) -> Dates | None:
        """The values of the time, if they are dates."""
        return None if self.time is None else read_dates(self.time.to_numpy(), self.time.attrs)

    @property
    def periods(self) -> Periods | None:
        """The period that each time stands for, if the data says so."""
        return self._finding.periods

    @property
    def is_restamped(self) -> bool:
        """Whether ``dates`` differs from ``stamps``."""
        return self.periods is not None and self.periods.mislead

    @property
    def is_stamped_at_ends(self) -> bool:
        """Whether each stamp is the first moment after its period."""
        return self.periods is not None and self.is_restamped and self.periods.stamping.at == "end"

    @property
    def is_doubtful(self) -> bool:
        """Whether the stamps may be starts or ends of periods, and nothing tells which."""
        return self._finding.doubt is not None

    @property
    def dates(self) -> Dates | None:
        """A date for each time, in the day, month and year that the time stands for.

        That is the stamp unless it misleads, and then the middle of the period.
        """
        if self.is_doubtful:
            raise self.doubt()
        return self._likely_dates

    @property
    def calendar(self) -> str | None:
        return None if self._likely_dates is None else self._likely_dates.calendar

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each time as days since 1970, or as the plain number that it is."""
        assert self.time is not None
        if self._likely_dates is not None:
            return self._likely_dates.days
        return _as_numbers(self.time)

    def days_in(self, calendar: str) -> np.ndarray:
        """Return each time as the days since 1970 of the same date in this calendar."""
        assert self._likely_dates is not None
        return self._likely_dates.days_in(calendar)

    @cached_property
    def step(self) -> float:
        """The shortest step between dates, in days; infinite if there are not two of them.

        So the winter months of each year have the step of the whole series.
        """
        return self._shortest_step(self._likely_dates)

    def part(self, name: str) -> np.ndarray:
        """Return the month, the hour or another part of each time's date."""
        assert self.dates is not None
        if name == "hour" and self.periods is not None and self.is_restamped:
            return self.periods.starts.rounded.part(name)  # as if it were stamped at its start
        return self.dates.part(name)

    def within(self, first: Any, last: Any) -> np.ndarray:
        """Return a mask of the times between two ends. Both count, and either may be None."""
        if self.dates is not None:
            return self.dates.within(first, last)
        low = -np.inf if first is None else float(first)
        high = np.inf if last is None else float(last)
        return (self.numbers >= low) & (self.numbers <= high)

    def in_years(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return these rows, and their times as fractional years; None if they have no dates."""
        time = self.time
        dates = self._likely_dates
        if time is None or dates is None or not time.dims:
            return None
        at = dict(zip(self.dims, np.unravel_index(rows, self.labels.shape), strict=True))
        times = np.ravel_multi_index([at[dim] for dim in time.dims], time.shape)
        chosen = Dates(dates.index[times])
        return rows, chosen.part("year") + chosen.phase

    def doubt(self) -> ValueError:
        """Return the error for stamps that may open their periods or close them."""
        assert self.stamps is not None
        unit = "day" if DAY <= self.step < MONTH else "period"
        return ValueError(
            f"{self.time_name!r} has lost its bounds, and can be read in two ways: "
            f"{self.stamps.index.min()} may open its {unit}, or close the one before, as CESM and "
            "E3SM stamp their means. Give the Dataset with its bounds, or what daskpca.open makes "
            "of the original files. Or move each stamp 12 hours into its period, as CDO's "
            f"shifttime does. If they open their periods, say so with: {self._finding.doubt}"
        )

    @cached_property
    def _dated(self) -> list[xr.DataArray]:
        """The coordinates that date the samples. A scalar one dates only a single sample."""
        along = [coord for coord in self.labels.coords.values() if coord.ndim or self.size == 1]
        return [coord for coord in along if _is_dated(coord)]

    @cached_property
    def _stamped_time(self) -> xr.DataArray | None:
        """The coordinate that labels the samples in time."""
        coords = self.labels.coords
        if self.preferred in coords:
            return coords[self.preferred]
        dim = self.dims[0] if len(self.dims) == 1 else self.time_dim
        if self._dated:
            return min(self._dated, key=lambda coord: _rank(coord, dim))
        return coords[dim] if dim in coords and coords[dim].dtype.kind in "iufm" else None

    def _start_plus_lead(self, start: xr.DataArray) -> xr.DataArray | None:
        """Return the valid time of forecasts that state only their starts and their leads."""
        for coord in self.labels.coords.values():
            if not cf.is_lead(coord) or start.dtype.kind != "M":
                continue
            lead = coord.variable.to_base_variable()
            unit = attribute(coord, "units")
            if unit in _LEAD_UNITS and lead.dtype.kind in "iuf":
                lead = lead * pd.Timedelta(**{unit: 1}).to_timedelta64()
            if lead.dtype.kind == "m":
                valid = start.variable.to_base_variable() + lead
                return xr.DataArray(valid.to_numpy(), dims=valid.dims, name=VALID_TIME)
        return None

    @property
    def _may_have_bounds(self) -> bool:
        assert self.time is not None
        return self._finding != Finding() or bool(cf.bounds_name(self.time))

    @cached_property
    def _finding(self) -> Finding:
        """What the bounds, or the traces of them, tell of the periods."""
        if self.time is None or self.by_stamps or self.instantaneous:
            return Finding()
        if not periods.are_mentioned(self.time, self.beside) or self.stamps is None:
            return Finding()
        step = self._shortest_step(self.stamps)
        return periods.find_periods(self.time, self.stamps, step, self.beside)

    @property
    def _likely_dates(self) -> Dates | None:
        """``dates`` without its error on doubtful stamps, which hardly change steps or trends."""
        return self.periods.middles if self.periods and self.is_restamped else self.stamps

    def _shortest_step(self, dates: Dates | None) -> float:
        """Return the shortest step between the dates, in days; infinite if there is none."""
        if self.time is None or dates is None:
            return np.inf
        # Along each dimension by itself: two forecasts may be valid at nearly the same time.
        days = dates.days.reshape(self.time.shape)
        steps = [np.diff(np.sort(days, axis), axis=axis) for axis in range(days.ndim)]
        return min((float(each[each > 0].min(initial=np.inf)) for each in steps), default=np.inf)


def counts_time(index: pd.Index) -> bool:
    """Return whether a table's labels are times: by their type, their name or their spelling."""
    if isinstance(index, pd.MultiIndex):
        return any(map(counts_time, index.levels))
    is_named = str(index.name).lower() in ("time", "date", *_PERIOD_NAMES)
    return is_named or index.dtype.kind == "m" or holds_dates(index)


def _is_dated(coord: xr.DataArray) -> bool:
    """Return whether a coordinate holds dates.

    Text that only begins like dates, such as the winters 2011-12 and 2012-13, does not count.
    """
    if not holds_dates(coord.variable):
        return False
    is_text = isinstance(coord.to_numpy().flat[0], str) if coord.size else False
    return not is_text or read_dates(coord.to_numpy(), {}) is not None


def _rank(coord: xr.DataArray, dim: Hashable | None) -> tuple[bool, ...]:
    """Return a sort key that is lowest for the coordinate most likely to be the time."""
    is_bound = str(coord.name).endswith((periods.START, periods.END))
    is_text = coord.dtype.kind in "UT"
    return coord.name != dim, coord.name != "time", is_bound, is_text


def _is_valid_time(coord: xr.DataArray) -> bool:
    return coord.name == VALID_TIME or attribute(coord, "standard_name") == "time"


def _as_numbers(time: xr.DataArray) -> np.ndarray:
    values = time.to_numpy().ravel()
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "D")
    return pd.to_numeric(values, errors="coerce").astype(np.float64)
