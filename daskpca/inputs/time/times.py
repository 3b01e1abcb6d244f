"""The samples' times, in any calendar, and the coordinate that holds them."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs import cf

_DATES = ("datetime64", "datetime", "date", "period", "empty")
_PARTS = ("month", "dayofyear", "season", "hour", "day", "dayofweek", "year")
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])


def as_index(coord: xr.DataArray) -> pd.Index:
    """Its values in C order. Dates of any kind give a DatetimeIndex or a CFTimeIndex."""
    values = np.ravel(coord.to_numpy())
    if values.dtype == object and len(values) and hasattr(values[0], "calendar"):
        return xr.CFTimeIndex(values)
    if values.dtype.kind in "iuf" and (dates := _decoded(values, coord.attrs)) is not None:
        return dates
    index = pd.Index(values)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    return pd.to_datetime(index) if index.inferred_type in _DATES else index


def _decoded(numbers: np.ndarray, attrs: Mapping) -> pd.DatetimeIndex | None:
    """The two kinds of time that CDO writes, and that xarray leaves as numbers."""
    units = str(attrs.get("units", ""))
    if start := re.match(r"\s*months? since (\d{1,4})-(\d\d?)", units):
        months = (
            12 * (int(start[1]) - 1970) + int(start[2]) - 1 + np.floor(numbers + 1e-6)
        ).astype(int)
        return pd.DatetimeIndex(months.astype("M8[M]").astype("M8[s]"))
    if not units.startswith("day as %Y%m%d"):
        return None
    months = (12 * (numbers // 10_000 - 1970) + numbers // 100 % 100 - 1).astype(int)
    seconds = np.round((numbers % 100 - 1) * 86_400).astype("m8[s]")
    return pd.DatetimeIndex(months.astype("M8[M]") + seconds)


def are_dates(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex)


def find_time(samples: xr.DataArray, name: Hashable | None = None) -> xr.DataArray | None:
    """The coordinate of this name, else the dates, else the numbers along the time dimension."""
    if name in samples.coords:
        return samples.coords[name]
    dim = cf.find_time(samples) or (samples.dims[0] if samples.ndim == 1 else None)
    dated = [c for c in samples.coords.values() if c.dtype.kind in "MO" and are_dates(as_index(c))]
    dated = [coord for coord in dated if coord.ndim or samples.size == 1]
    if dated:
        return min(dated, key=lambda coord: (coord.name != dim, coord.name != "time"))
    numbered = dim in samples.coords and samples[dim].dtype.kind in "iuf"
    return samples[dim] if numbered else None


def is_part(name: Any) -> bool:
    return str(name).removeprefix("time.") in _PARTS


def part_of(dates: pd.Index, name: str) -> np.ndarray:
    """Such as the month of each date."""
    if (name := name.removeprefix("time.")) == "season":
        return _SEASONS[np.asarray(dates.month) % 12 // 3]
    newer = name.replace("dayof", "day_of_")  # which not every version has
    return np.asarray(getattr(dates, newer if hasattr(type(dates), newer) else name))


def as_numbers(time: xr.DataArray) -> tuple[np.ndarray, str]:
    """Dates as days since 1970, or numbers as they are; and how they are reckoned."""
    index = as_index(time)
    if isinstance(index, xr.CFTimeIndex):
        calendar = index.calendar.replace("proleptic_gregorian", "standard")
        return index.asi8 / 86_400e6, f"days of the {calendar} calendar"
    if isinstance(index, pd.DatetimeIndex):
        days = (index - pd.Timestamp(0, tz=index.tz).as_unit("s")) / pd.Timedelta(days=1)
        return days.to_numpy(), "days of the standard calendar"
    return index.to_numpy(np.float64), str(time.attrs.get("units", "plain numbers"))


def within(index: pd.Index, period: tuple) -> np.ndarray:
    """Which times ``.sel(time=slice(*period))`` would take, were they in order."""
    if are_dates(index):  # a year may be given as a number
        ends = [
            _padded(str(end)) if isinstance(end, str | int | np.integer) else end for end in period
        ]
    else:
        ends = [None if end is None else float(end) for end in period]
    order, inside = index.argsort(), np.zeros(len(index), dtype=bool)
    inside[order[index[order].slice_indexer(*ends)]] = True
    return inside


def in_years(
    samples: xr.DataArray | None, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """These rows of the matrix and their dates, as years with a fraction; None without dates."""
    time = None if samples is None else find_time(samples)
    if samples is None or time is None:
        return None
    places = dict(zip(samples.dims, np.unravel_index(rows, samples.shape), strict=True))
    chosen = time.variable[{dim: xr.Variable("row", places[dim]) for dim in time.dims}]
    if not (time.dims and are_dates(dates := as_index(xr.DataArray(chosen, attrs=time.attrs)))):
        return None
    days = 360 if getattr(dates, "calendar", None) == "360_day" else 365.25
    return rows, np.asarray(dates.year, dtype=float) + part_of(dates, "dayofyear") / days


def _padded(date: str) -> str:
    """With a year of four digits."""
    return re.sub(r"^\d{1,3}(?=-|$)", lambda year: year[0].zfill(4), date)
