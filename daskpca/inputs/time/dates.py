"""Dates of any calendar and in any of their spellings, as numbers that calendars share."""

import datetime
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

Unit = Literal["second", "day", "month", "season", "quarter", "year"]

STANDARD = "standard"
PARTS = ("month", "dayofyear", "season", "hour", "day", "dayofweek", "year")
"""The names of what a date is made of, as xarray's ``.dt`` has them."""

# The shortest that each unit can be, in days, with some room for stamps that were rounded.
DAY = 0.99
MONTH = 27.5
SEASON = 85.0
YEAR = 330.0

_DAY_SECONDS = 86_400
_MONTH_SECONDS = 31 * _DAY_SECONDS
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])
_YEAR_DAYS = {"360_day": 360, "noleap": 365, "all_leap": 366}
_CFTIME_PARTS = {"dayofyear": "dayofyr", "dayofweek": "dayofwk"}
_DATE_TYPES = ("datetime64", "datetime", "date", "period")
_ISO_LABEL = re.compile(r"\d{4}-[01]\d(-[0-3]\d([T ]\d\d.*)?)?")
_ISO_START = re.compile(
    r"(\d{1,4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?"
)
# The year, month, day, hour, minute and second that complete a date at either end of a period.
_FIRST_MOMENT = (0, 1, 1, 0, 0, 0)
_LAST_MOMENT = (0, 12, 31, 23, 59, 59)


@dataclass(frozen=True, eq=False)
class Dates:
    """A flat list of dates. A missing one is NaN in every array of numbers."""

    index: pd.DatetimeIndex | xr.CFTimeIndex

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def calendar(self) -> str:
        return getattr(self.index, "calendar", STANDARD).replace("proleptic_gregorian", STANDARD)

    @cached_property
    def days(self) -> np.ndarray:
        """Days since 1970, in the dates' own calendar."""
        if isinstance(self.index, xr.CFTimeIndex):
            # Subtracting the epoch from each date would take several times as long.
            dates = self.index.to_numpy()
            epoch = dates[0].replace(year=1970, month=1, day=1).toordinal() if len(dates) else 0
            whole = np.array([date.toordinal() - epoch for date in dates], dtype=float)
            seconds = self.seconds_in_month % _DAY_SECONDS + self.part("microsecond") / 1e6
            return whole + seconds / _DAY_SECONDS
        epoch = pd.Timestamp(0, tz=self.index.tz).as_unit("s")
        return ((self.index - epoch) / pd.Timedelta(days=1)).to_numpy()

    @cached_property
    def months(self) -> np.ndarray:
        """Whole months since January of the year 0."""
        return 12 * self.part("year").astype(float) + self.part("month") - 1

    @cached_property
    def seconds_in_month(self) -> np.ndarray:
        """How many seconds of its month have passed at each date."""
        hours = 24 * (self.part("day") - 1.0) + self.part("hour")
        return 3600 * hours + 60 * self.part("minute") + self.part("second")

    @property
    def moments(self) -> np.ndarray:
        """Numbers that rise with time, and are equal for dates that read alike in any calendar."""
        return self.months * _MONTH_SECONDS + self.seconds_in_month

    @cached_property
    def phase(self) -> np.ndarray:
        """The share of its own year that has passed at each date, from 0 up to 1."""
        passed = self.part("dayofyear") - 1 + self.seconds_in_month % _DAY_SECONDS / _DAY_SECONDS
        return passed / self._year_days

    @property
    def _year_days(self) -> np.ndarray | int:
        if self.calendar in _YEAR_DAYS:
            return _YEAR_DAYS[self.calendar]
        if isinstance(self.index, pd.DatetimeIndex):
            return 365 + self.index.is_leap_year
        return np.array([date.replace(month=12, day=31).dayofyr for date in self.index])

    @cached_property
    def rounded(self) -> "Dates":
        """The dates rounded to the second.

        A stamp that was stored as a float may lie just before its midnight.
        """
        if isinstance(self.index, xr.CFTimeIndex) or self.index.tz is not None:
            return self
        return Dates(self.index.round("s"))

    def in_utc(self) -> "Dates":
        if getattr(self.index, "tz", None) is None:
            return self
        return Dates(self.index.tz_convert(None))

    def part(self, name: str) -> np.ndarray:
        """Return one part of each date, such as its "month"."""
        if name == "season":
            return _SEASONS[self.part("month") % 12 // 3]
        if isinstance(self.index, xr.CFTimeIndex):
            part_of = operator.attrgetter(_CFTIME_PARTS.get(name, name))
            return np.fromiter(map(part_of, self.index.to_numpy()), np.int64, len(self))
        return np.asarray(getattr(self.index, name.replace("dayof", "day_of_")))

    def keys(self, unit: Unit) -> np.ndarray:
        """Return numbers that are equal for dates of the same day, month or other unit."""
        dates = self.rounded
        if unit == "second":
            return dates.moments
        if unit == "day":
            return dates.moments // _DAY_SECONDS
        if unit == "season":  # December goes with the January after it
            return (dates.months + 1) // 3
        return dates.months // {"month": 1, "quarter": 3, "year": 12}[unit]

    def at_midnight(self) -> np.ndarray:
        """Return a mask of the dates that are at midnight, to the second."""
        return self.rounded.seconds_in_month % _DAY_SECONDS == 0

    def at_start_of_month(self) -> np.ndarray:
        """Return a mask of the dates that are the first moment of a month, to the second."""
        return self.rounded.seconds_in_month == 0

    def days_in(self, calendar: str) -> np.ndarray:
        """Return the days since 1970 of the dates that read the same in another calendar.

        A day that this calendar lacks, such as 30 February, runs on into the next month.
        """
        if calendar == self.calendar:
            return self.days
        months, places = np.unique(self.months, return_inverse=True)
        firsts = _first_days(months, calendar).days
        return firsts[places] + self.seconds_in_month / _DAY_SECONDS

    def moved(self, days: float) -> "Dates":
        """Return the dates so many days later.

        Days that amount to whole months count as those months.
        """
        months = round(days / 30.4)
        if abs(days) >= MONTH and self.at_start_of_month().all():
            return _first_days(self.months + months, self.calendar)
        return self.later_by(np.array([days]))

    def later_by(self, days: np.ndarray) -> "Dates":
        """Return each date moved by its own number of days, or all by one, to the microsecond."""
        steps = np.round(days * _DAY_SECONDS * 1e6).astype("m8[us]")
        if isinstance(self.index, xr.CFTimeIndex):
            return Dates(xr.CFTimeIndex(self.index.to_numpy() + steps.astype(object)))
        return Dates(self.index + np.broadcast_to(steps, len(self)))

    def within(self, first: Any, last: Any) -> np.ndarray:
        """Return a mask of the dates between two ends. Both count, and either may be None.

        An end such as "2001" or "2001-12" stands for all of its year or month. It need not exist in
        this calendar, so that "2001-12-31" also ends a year of 360 days.
        """
        zone = getattr(self.index, "tz", None)
        inside = np.isfinite(self.moments)
        if first is not None:
            inside &= self.moments >= _moment(first, _FIRST_MOMENT, zone)
        if last is not None:
            inside &= self.moments <= _moment(last, _LAST_MOMENT, zone)
        return inside


def holds_dates(labels: Any) -> bool:
    """Return whether an array or an index holds dates, or their text, judged by its first label."""
    if labels.dtype.kind == "M" or isinstance(labels.dtype, pd.PeriodDtype):
        return True
    holds_objects_or_text = labels.dtype.kind in "OUT"
    if not holds_objects_or_text or not labels.size:
        return False
    first = np.asarray(labels[(slice(1),) * labels.ndim]).flat[0]
    if isinstance(first, str):
        return bool(_ISO_LABEL.fullmatch(first))
    return isinstance(first, datetime.date | pd.Period) or hasattr(first, "calendar")


def read_dates(values: np.ndarray, attrs: Mapping) -> Dates | None:
    """Return the values of a coordinate as dates, in C order; None if they are something else."""
    values = np.ravel(values)
    if values.dtype.kind in "iuf":
        return _from_numbers(values, str(attrs.get("units", "")))
    if not holds_dates(values):
        return None
    if len(values) and hasattr(values[0], "calendar"):
        return None if pd.isna(values).any() else Dates(xr.CFTimeIndex(values))
    index = pd.Index(values)
    if isinstance(index, pd.PeriodIndex):
        return Dates(index.to_timestamp())
    if index.inferred_type in _DATE_TYPES:
        return Dates(pd.to_datetime(index))
    try:
        return Dates(pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601")))
    except ValueError:  # only the first label looked like a date
        return None


def _from_numbers(numbers: np.ndarray, units: str) -> Dates | None:
    """Return the dates of the two kinds of time that CDO writes and xarray leaves as numbers."""
    if start := re.match(r"\s*months? since (\d{1,4})-(\d\d?)", units):
        months = 12 * int(start[1]) + int(start[2]) - 1 + np.floor(numbers + 1e-6)
        return _first_days(months, STANDARD)
    if units.startswith("day as %Y%m%d"):
        months = 12 * (numbers // 10_000) + numbers // 100 % 100 - 1
        seconds = np.round((numbers % 100 - 1) * _DAY_SECONDS).astype("m8[s]")
        return Dates(_first_days(months, STANDARD).index + seconds)
    return None


def _first_days(months: np.ndarray, calendar: str) -> Dates:
    """Return the first day of each of these months, which are counted from the year 0."""
    months = months.astype(np.int64)
    if calendar == STANDARD:
        return Dates(pd.DatetimeIndex((months - 12 * 1970).astype("M8[M]").astype("M8[s]")))
    epoch = xr.date_range("1970-01-01", periods=1, calendar=calendar, use_cftime=True)[0]
    firsts = [epoch.replace(year=month // 12, month=month % 12 + 1) for month in months.tolist()]
    return Dates(xr.CFTimeIndex(firsts))


def _moment(end: Any, defaults: tuple[int, ...], zone: Any) -> float:
    """Return one end of a period as in ``Dates.moments``. ``defaults`` gives the parts it lacks."""
    given = _parts_of(end, defaults is _LAST_MOMENT, zone)
    year, month, day, hour, minute, second = (*given, *defaults[len(given) :])
    if not (1 <= month <= 12 and 1 <= day <= 31 and hour < 24):
        raise ValueError(f"{end!r} is no date")
    seconds = 3600 * (24 * (day - 1) + hour) + 60 * minute + second
    return (12 * year + month - 1) * _MONTH_SECONDS + seconds


def _parts_of(end: Any, is_last: bool, zone: Any) -> tuple[int, ...]:
    """Return the year, month, day, hour, minute and second of a date, as far as it names them."""
    if isinstance(end, str | int | np.integer):
        if iso := _ISO_START.fullmatch(str(end).strip()):
            return tuple(int(part) for part in iso.groups() if part is not None)
        if pd.Timestamp(str(end)).tz is None:
            period = pd.Period(str(end))
            end = period.end_time if is_last else period.start_time
    elif type(end) is datetime.date:
        return end.year, end.month, end.day
    if not hasattr(end, "calendar"):
        end = pd.Timestamp(end)
        if end.tz is not None:
            end = end.tz_convert(zone)
    return end.year, end.month, end.day, end.hour, end.minute, end.second
