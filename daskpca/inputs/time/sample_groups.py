"""The labels of a baseline: which group each sample belongs to, and how its time is counted."""

import dataclasses
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs.time.axis import SampleAxis
from daskpca.inputs.time.dates import DAY, MONTH, PARTS, SEASON, YEAR
from daskpca.model import harmonics
from daskpca.model.baseline import Timing

_DURATIONS = {
    "hour": (1 / 25, "hour"),
    "dayofyear": (DAY, "day"),
    "day": (DAY, "day"),
    "dayofweek": (DAY, "day"),
    "month": (MONTH, "month"),
    "season": (SEASON, "season"),
    "year": (YEAR, "year"),
}
"""For each part of a date, the least number of days for which it stays the same, and their name."""

HARMONICS = "harmonics"
_LONGEST_MEAN = 100  # days: a mean over more has no one place in the year
_LONGEST_ABSENCE = 1 / 6  # of the year: across so long a gap, harmonics are still a fair guess
_REACH = 1 / 24  # of the year: how far harmonics may be carried into a longer gap
_HALF_MONTH = 1 / 24  # of the year

_RESAMPLING = {"hour": "h", "day": "D", "month": "MS", "season": "QS-DEC", "year": "YS"}


@dataclass(frozen=True, eq=False)
class Grouping:
    """What a model of anomalies was asked for, and what it remembers of the fit's samples."""

    by: tuple[str, ...]
    """The names of the labels or the parts of a date that group the samples."""
    period: tuple | None
    """The two ends of the base period; None if that is the whole series."""
    detrend: bool
    keys: tuple[np.ndarray, ...] = ()
    """For each of ``by``, the label of every group."""
    time: Hashable | None = None
    """The name of the time coordinate."""
    epoch: float = 0.0
    """The mean time of the fit, from which the trend is counted."""
    reckoning: str = ""
    """What times are counted in: days of a calendar, or the units of plain numbers."""
    step: float | None = None
    """The shortest step between the fit's dates, in days."""
    length: float | None = None
    """The length in days of the period that a sample of the fit stood for, if its bounds told."""
    covered: tuple[str, str] | None = None
    """The part of ``period`` that the fit had samples of."""
    by_stamps: bool = False
    """Whether the fit took each sample to be at its stamp, as those of store format 2 did."""
    harmonics: bool = False
    """Whether each group has annual harmonics beside its mean."""
    absence: tuple[float, float] | None = None
    """The start and length, as shares of the year, of a season that the harmonics never saw."""
    lead: float | None = None
    """By how much of a year the fit's dates came before the middles of their months.

    It is 0 for other samples than monthly means, and None where they were said to be moments.
    """

    @classmethod
    def of(cls, axis: SampleAxis, parameters: Mapping[str, Any]) -> "Grouping":
        """Return the grouping of a fit's samples that the estimator's parameters ask for."""
        period = parameters["base_period"]
        by = parameters["anomalies"]
        by = (by,) if isinstance(by, str) else tuple(by or ())
        has_harmonics = HARMONICS in by and HARMONICS not in axis.labels.coords
        grouping = cls(
            by=tuple(name for name in by if not (has_harmonics and name == HARMONICS)),
            harmonics=has_harmonics,
            period=tuple(period) if period else None,
            detrend=parameters["detrend"],
        )
        if axis.time is not None:
            grouping = dataclasses.replace(
                grouping,
                time=axis.time_name,
                epoch=float(axis.numbers.mean()) if axis.size else 0.0,
                reckoning=_reckoning(axis),
                step=axis.step if np.isfinite(axis.step) else None,
                length=None if axis.periods is None else axis.periods.length,
            )
        return dataclasses.replace(
            grouping,
            keys=grouping._keys_of(axis),
            covered=grouping._covered_by(axis),
            absence=grouping._absence_in(axis),
            lead=_lead_of(axis) if has_harmonics and not axis.instantaneous else None,
        )

    @staticmethod
    def required(axis: SampleAxis | None) -> SampleAxis:
        """Return the axis, or refuse an input that has none."""
        if axis is None:
            raise ValueError(
                "Anomalies need the time of each sample, and this input has no labels that can be "
                "known without reading it. Give xarray data, or a table whose index is the time."
            )
        return axis

    @property
    def parameters(self) -> dict[str, Any]:
        """The estimator's parameters that would give this grouping."""
        names = (*self.by, HARMONICS) if self.harmonics else self.by
        by: str | tuple[str, ...] | None = names or None
        if len(names) == 1:
            by = names[0]
        return {"anomalies": by, "base_period": self.period, "detrend": bool(self.detrend)}

    @property
    def n_groups(self) -> int:
        return len(self.keys[0]) if self.keys else 1

    @property
    def calendar(self) -> str | None:
        """The calendar of the fit's dates; None if it had none."""
        found = re.fullmatch(r"days of the (\w+) calendar", self.reckoning)
        return found[1] if found else None

    def timing(self, axis: SampleAxis | None) -> Timing:
        """Return the group, time and phase of each sample of any data for this model."""
        axis = self._as_fitted(axis)
        group = np.zeros(axis.size, dtype=int)
        time = np.zeros(axis.size)
        if axis.size:  # a lazy table is first tried with no rows, whose labels have no type
            self._require_like_fit(axis)
            if self.by:
                group = self._groups(axis)
            if self.detrend:
                time = self._times(axis)
        everywhere = np.ones(axis.size, dtype=bool)
        phase = self._phases(axis) if self.harmonics else None
        return Timing(group, time, everywhere, self.n_groups, bool(self.detrend), phase=phase)

    def timing_of_fit(self, axis: SampleAxis) -> Timing:
        """Return ``timing`` with the base period marked. Each group must have a sample in it."""
        timing = self.timing(axis)
        axis = self._as_fitted(axis)
        in_base = self.in_base(axis)
        lacking = np.setdiff1d(timing.group, timing.group[in_base])
        if len(lacking):
            which = ""
            if in_base.any():
                which = f" of {self._group_in_words(lacking[0])}"
            times = axis.numbers if axis.dates is None else axis.dates.index
            cure = f". Give a period within the data's, which is {times.min()} to {times.max()}."
            option = Option("base_period", self.period)
            raise ValueError(Message(option, f" holds no sample{which}", cure))
        if timing.phase is None:
            return timing._replace(in_base=in_base)
        self._require_harmonics_determined(timing.group[in_base], timing.phase[in_base])
        basis = harmonics.orthonormalising(timing.phase[in_base])
        return timing._replace(in_base=in_base, basis=basis)

    def in_base(self, axis: SampleAxis) -> np.ndarray:
        """Return a mask of the rows that lie in the base period."""
        if self.period is None:
            return np.ones(axis.size, dtype=bool)
        return axis.for_each_row(times_in_base(axis, self.period))

    def _as_fitted(self, axis: SampleAxis | None) -> SampleAxis:
        """Return the axis with its time chosen and read as the fit's was."""
        return self.required(axis).preferring(self.time, self.by_stamps)

    def _covered_by(self, axis: SampleAxis) -> tuple[str, str] | None:
        """Return the data's first and last time in the base period, spelled like its ends."""
        if self.period is None:
            return None
        inside = times_in_base(axis, self.period)
        if not inside.any():
            return None
        if axis.dates is None:
            return f"{axis.numbers[inside].min():.10g}", f"{axis.numbers[inside].max():.10g}"
        dates = axis.dates.index[inside]
        first = _spelled_like(dates.min(), self.period[0])
        last = _spelled_like(dates.max(), self.period[1])
        return first, last

    # Harmonics

    def _absence_in(self, axis: SampleAxis) -> tuple[float, float] | None:
        """Return the longest part of the year without base samples, if it is too long to bridge."""
        if not self.harmonics:
            return None
        phases = _phase_of_rows(axis)[self.in_base(axis)]
        if not len(phases):
            return None
        start, length = harmonics.longest_absence(phases)
        return (start, length) if length > _LONGEST_ABSENCE else None

    def _phases(self, axis: SampleAxis) -> np.ndarray:
        """Return the share of its year that has passed at each row.

        Samples for which the harmonics say nothing are refused.
        """
        if not axis.size:
            return np.zeros(0)
        phases = (_phase_of_rows(axis) + self._phase_shift(axis)) % 1
        if (length := _length_of_means(axis)) > _LONGEST_MEAN:
            raise ValueError(
                f"This data is of means over {length:.3g} days, which have no one place in the "
                "year, and so no harmonics. Use the data from before it was averaged."
            )
        if self.absence is not None:
            beyond = (phases - self.absence[0]) % 1
            unknown = (beyond > _REACH) & (beyond < self.absence[1] - _REACH)
            if unknown.any():
                month = axis.for_each_row(axis.part("month"))[unknown.argmax()]
                raise ValueError(
                    f"The data has samples of month {month}, a time of year that the harmonics "
                    "were not fitted to. Leave them out, or fit on data that covers them."
                )
        return phases

    def _phase_shift(self, axis: SampleAxis) -> float:
        """Return the shift that aligns the data's phases with the fit's, for monthly means.

        The mean of a month belongs to its middle. Harmonics that were fitted to means stamped on
        the first run half a month early, and would leave days with a false seasonal cycle.
        """
        if self.lead is None:
            return 0.0
        if axis.periods is not None or axis.step <= 31 or _lead_in_month(axis) != self.lead:
            return _lead_of(axis) - self.lead
        if self.lead and np.isinf(axis.step):
            assert axis.dates is not None
            raise ValueError(
                f"The data has the one date {axis.dates.index[0]}, which may stand for that day "
                "or, as the fit's dates did, for its month. Give the sample before it as well, or "
                "the bounds of its time."
            )
        return 0.0  # some months of each year, stamped as the fit's were

    def _require_harmonics_determined(self, groups: np.ndarray, phases: np.ndarray) -> None:
        for group in np.unique(groups):
            if not harmonics.are_determined(phases[groups == group]):
                whose = f" of {self._group_in_words(group)}" if self.by else ""
                template = (
                    "{} needs samples at seven or more times of the year, across three months at "
                    "the least, and those{} have too few. Use {}, or give more of the year."
                )
                ways = Option("anomalies", HARMONICS), whose, Option("anomalies", "month")
                raise ValueError(Message.filled(template, *ways))

    # Groups

    def _keys_of(self, axis: SampleAxis) -> tuple[np.ndarray, ...]:
        """Return the labels of the groups in the base period, as an array for each of ``by``."""
        if not self.by:
            return ()
        labels = self._labels(axis)
        groups = self._with_leap_days_known(labels, labels[self.in_base(axis)].unique())
        groups = groups.unique().sort_values()
        return tuple(groups.get_level_values(i).to_numpy() for i in range(len(self.by)))

    def _groups(self, axis: SampleAxis) -> np.ndarray:
        """Return the number of each row's group. A group that the fit never saw is refused."""
        known = pd.MultiIndex.from_arrays(self.keys)
        labels = self._labels(axis)
        groups = known.get_indexer(self._with_leap_days_known(labels, known))
        if (groups < 0).any():
            unseen = labels[(groups < 0).argmax()]
            raise ValueError(
                f"The data has samples of {self._labels_in_words(unseen)}, a group "
                "that the fit never saw, so their baseline is unknown. Leave them out, or fit on "
                "data that covers them."
            )
        return groups

    def _with_leap_days_known(self, labels: pd.MultiIndex, known: pd.MultiIndex) -> pd.MultiIndex:
        """Return the labels with each leap day that is not ``known`` changed to the day before."""
        parts = [_part_named(name) for name in self.by]
        columns = [labels.get_level_values(i).to_numpy() for i in range(len(parts))]
        if "dayofyear" in parts:
            day = parts.index("dayofyear")
            is_leap_day = columns[day] == 366
        elif "month" in parts and "day" in parts:
            day = parts.index("day")
            is_leap_day = (columns[parts.index("month")] == 2) & (columns[day] == 29)
        else:
            return labels
        if not is_leap_day.any():
            return labels
        is_unknown = is_leap_day & ~labels.isin(known)
        columns[day] = np.where(is_unknown, columns[day] - 1, columns[day])
        return pd.MultiIndex.from_arrays(columns)

    def _group_in_words(self, group: int) -> str:
        return self._labels_in_words([key[group] for key in self.keys])

    def _labels_in_words(self, labels: Any) -> str:
        return ", ".join(f"{name} {label}" for name, label in zip(self.by, labels, strict=True))

    def _labels(self, axis: SampleAxis) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([_label_of_rows(axis, name) for name in self.by])

    # Whether other data can take the fit's baseline

    def _times(self, axis: SampleAxis) -> np.ndarray:
        """Return each row's time since the epoch, counted as the fit's times were."""
        _require_time(axis)
        if self.calendar and axis.calendar:
            return axis.for_each_row(axis.days_in(self.calendar) - self.epoch)
        if (reckoning := _reckoning(axis)) != self.reckoning:
            raise ValueError(
                f"The data's time is in {reckoning}, and the model's trend in {self.reckoning}. "
                "Give the data a time that is counted as the fit's was."
            )
        return axis.for_each_row(axis.numbers - self.epoch)

    def _require_like_fit(self, axis: SampleAxis) -> None:
        """Refuse data whose calendar or time step does not suit the means of the groups."""
        parts = [_part_named(name) for name in self.by if name not in axis.labels.coords]
        parts = [part for part in parts if part in _DURATIONS]
        if not parts or axis.calendar is None:
            return
        if "dayofyear" in parts and (self.calendar == "360_day") != (axis.calendar == "360_day"):
            found = (
                f"The model has a mean for each day of the {self.calendar} calendar, and the data "
                f"is in the {axis.calendar} one, whose days fall elsewhere in the year. Use "
                f'data.convert_calendar("{self.calendar}", align_on="year"), or fit with '
            )
            raise ValueError(Message(found, Option("anomalies", HARMONICS), "."))
        if self.step is not None:
            self._require_like_steps(axis, *min(_DURATIONS[part] for part in parts))

    def _require_like_steps(self, axis: SampleAxis, duration: float, unit: str) -> None:
        """Refuse samples that stand for much shorter or longer periods than the fit's did."""
        assert self.step is not None
        if axis.step < duration <= self.step and unit != "hour":
            found = (
                f"The model was fitted on one sample for each {unit}, and this data has a step of "
                f"{axis.step:.3g} days, so its anomalies would jump at the start of each {unit}. "
                f'Average it first, with data.resample(time="{_RESAMPLING[unit]}").mean(), or fit '
            )
            if unit != "month":
                raise ValueError(f"{found}on data of this step.")
            cure = Option("anomalies", HARMONICS)
            raise ValueError(Message(found, "with ", cure, ", which suits any step."))
        length = _length_of_means(axis)
        if length > 1.5 * max(duration, self.length or self.step):
            raise ValueError(
                f"The model has a mean for each {unit}, and this data is of means over "
                f"{length:.3g} days, which belong to no one {unit}. Transform the data before it "
                "is averaged and average the scores, or fit on such means."
            )


def times_in_base(axis: SampleAxis, period: tuple) -> np.ndarray:
    """Return a mask of the times that lie in a base period."""
    _require_time(axis)
    if axis.is_doubtful:
        raise axis.doubt()
    try:
        return axis.within(*period)
    except (TypeError, ValueError) as error:
        why = f" does not name two times: {error}"
        raise ValueError(Message(Option("base_period", period), why)) from None


def _reckoning(axis: SampleAxis) -> str:
    """Return what the times are counted in, as ``Grouping.reckoning`` words it."""
    assert axis.time is not None
    if axis.calendar is None:
        return str(axis.time.attrs.get("units", "plain numbers"))
    return f"days of the {axis.calendar} calendar"


def _length_of_means(axis: SampleAxis) -> float:
    """Return the days that each sample averages, by its bounds or a monthly step; otherwise 0."""
    if axis.periods is not None:
        return axis.periods.length
    if axis.stamps is None or not MONTH <= axis.step <= 31:
        return 0.0
    steps = np.diff(np.unique(axis.numbers))
    is_even = np.ptp(steps) == 0 and axis.calendar != "360_day"  # as every 30th day is
    return 0.0 if is_even or steps.max() > 31 else 30.0


def _lead_of(axis: SampleAxis) -> float:
    """Return the share of a year by which dates precede the middles of monthly means; else 0."""
    length = axis.step if axis.periods is None else axis.periods.length
    is_monthly = MONTH <= length <= 31 and not axis.instantaneous
    return _lead_in_month(axis) if is_monthly else 0.0


def _lead_in_month(axis: SampleAxis) -> float:
    """Return half a month if all dates open their months, minus that if all close them, or 0."""
    days = axis.part("day")
    if (days == 1).all():
        return _HALF_MONTH
    return -_HALF_MONTH if (days >= 28).all() else 0.0


def _part_named(name: str) -> str:
    """Return the part of a date that a name means: "month" for "month" and "time.month"."""
    return str(name).rpartition(".")[2]


def _label_of_rows(axis: SampleAxis, name: str) -> np.ndarray:
    """Return each row's value of the coordinate ``name``, or that part of its date."""
    coords, option = axis.labels.coords, Option("anomalies", name)
    if name in coords:
        return axis.for_each_row(_complete(coords[name]).to_numpy(), coords[name])
    owner, _, part = str(name).rpartition(".")
    if part not in PARTS or owner not in ("", "time", *coords):
        known = ", ".join(map(str, ["month", "dayofyear", "season", "hour", *coords, HARMONICS]))
        raise ValueError(Message(option, f" names no label of the samples. They have {known}."))
    if owner in coords and owner != axis.time_name:  # such as the start of a forecast
        axis = axis.preferring(owner, by_stamps=True)
    _require_time(axis)
    if axis.dates is None:
        why = f" needs dates, and {axis.time_name!r} holds none. Decode them, or give the "
        raise ValueError(Message(option, why, f"samples a coordinate {name!r}."))
    return axis.for_each_row(axis.part(part))


def _phase_of_rows(axis: SampleAxis) -> np.ndarray:
    _require_time(axis)
    if axis.dates is None:
        why = f" needs dates, and {axis.time_name!r} holds none. Decode them."
        raise ValueError(Message(Option("anomalies", HARMONICS), why))
    return axis.for_each_row(axis.dates.phase)


def _require_time(axis: SampleAxis) -> None:
    if axis.time is None:
        raise ValueError(
            "Anomalies need the time of each sample, and no coordinate along the samples "
            "holds one. Assign it."
        )
    _complete(axis.time)


def _complete(coord: xr.DataArray) -> xr.DataArray:
    """Return the coordinate, or refuse it if any of its values is missing."""
    if coord.isnull().any():
        raise ValueError(
            f"{coord.name!r} is missing for some samples. Leave those out, or fill it in."
        )
    return coord


def _spelled_like(date: Any, end: Any) -> str:
    """Return a date as a year, a month or a day, whichever the end of a period names."""
    parts = [f"{date.year:04d}", f"{date.month:02d}", f"{date.day:02d}"]
    return "-".join(parts[: 1 + str(end).count("-")])
