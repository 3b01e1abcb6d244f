"""One dimension along one axis of a picture: its title, its ticks, and where each entry lies."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs.coords import attribute
from daskpca.inputs.grids import geography
from daskpca.plotting import canvas, labels
from daskpca.plotting.canvas import VERBATIM

_ALL_NAMED = 40
"""Up to so many entries, each has its name on the axis."""
_SOME_NAMED = 12
_DATE_TICKS = 4


def of_features(field: xr.DataArray, dim: Hashable, axis: Any) -> np.ndarray:
    """Label the axis, and return each entry's place on it. Numbers in no order count as names."""
    coordinate = best_coordinate(field, dim)
    if coordinate is None:
        return _of_positions(str(dim), np.arange(field.sizes[dim]), axis)
    index = _index(coordinate)
    if not (_is_scale(index) and _is_monotonic(index)):
        return _of_names(coordinate, axis)
    places = _of_scale(coordinate, axis)
    axis.update_units(places)
    return np.asarray(axis.convert_units(places), dtype=float)


def of_samples(scores: xr.DataArray, dim: Hashable, stride: int, axis: Any) -> np.ndarray:
    """Label the axis, and return each sample's place on it. They are every ``stride``-th one."""
    coordinate = best_coordinate(scores, dim)
    if coordinate is not None:
        index = _index(coordinate)
        if not _is_scale(index):
            return _of_names(coordinate, axis)
        if index.is_unique:
            return _of_scale(coordinate, axis)
    return _of_positions(f"{dim} (position)", np.arange(scores.sizes[dim]) * stride, axis)


def best_coordinate(array: xr.DataArray, dim: Hashable) -> xr.DataArray | None:
    """The coordinate that best tells a dimension's entries apart; None if it has none.

    Dates come first, and then the dimension's own index. Where that is lacking, repeats or only
    counts, another coordinate's names or measurements say more.
    """
    own = array[dim] if dim in array.coords else None
    if own is not None and isinstance(_index(own), pd.MultiIndex):
        return own
    along = [c for name, c in array.coords.items() if c.dims == (dim,) and name != dim]
    if own is not None:
        along.insert(0, own)
    distinct = [coordinate for coordinate in along if _index(coordinate).is_unique]
    for coordinate in distinct:
        if _holds_dates(_index(coordinate)):
            return coordinate
    if own is not None and _index(own).is_unique and not _only_counts(own):
        return own
    for is_telling in (_holds_names, _holds_measurements):
        for coordinate in filter(is_telling, distinct):
            return coordinate
    return own


def has_names(array: xr.DataArray, dim: Hashable) -> bool:
    """Whether a dimension's ticks are names, which need more room than numbers."""
    coordinate = best_coordinate(array, dim)
    return coordinate is not None and _holds_names(coordinate)


def _index(coordinate: xr.DataArray) -> pd.Index:
    index = coordinate.to_index()
    if isinstance(index, xr.CFTimeIndex | pd.MultiIndex):
        return index
    return index.infer_objects()  # xarray holds dates with a time zone as objects


def _holds_dates(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex)


def _is_scale(index: pd.Index) -> bool:
    """Whether the labels are dates or numbers, and so have distances between them."""
    return _holds_dates(index) or index.dtype.kind in "iuf"


def _is_monotonic(index: pd.Index) -> bool:
    return index.is_unique and (index.is_monotonic_increasing or index.is_monotonic_decreasing)


def _holds_names(coordinate: xr.DataArray) -> bool:
    return not _is_scale(_index(coordinate))


def _holds_measurements(coordinate: xr.DataArray) -> bool:
    """Whether its numbers are places along the dimension, as wavelengths are along bands."""
    if attribute(coordinate, "axis"):
        return True
    return bool(labels.units_of(coordinate)) and _is_monotonic(_index(coordinate))


def _only_counts(coordinate: xr.DataArray) -> bool:
    if coordinate.dtype.kind not in "iu" or labels.units_of(coordinate):
        return False
    numbers = coordinate.to_numpy()
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def _of_positions(title: str, positions: np.ndarray, axis: Any) -> np.ndarray:
    """Label an axis whose entries are only counted, and return their places."""
    axis.set_label_text(title, **VERBATIM)
    canvas.whole_number_ticks(axis)
    return positions


def _of_names(coordinate: xr.DataArray, axis: Any) -> np.ndarray:
    """Label an axis with the entries' names, and return their places, which are evenly spaced."""
    axis.set_label_text(labels.of_axis(coordinate), **VERBATIM)
    places = np.arange(coordinate.size)
    named = places
    if len(places) > _ALL_NAMED:
        named = places[:: math.ceil(len(places) / _SOME_NAMED)]
    names = [labels.shortened(labels.text(label)) for label in _index(coordinate)[named]]
    style: dict[str, Any] = {"fontsize": "small", **VERBATIM}
    if axis.axis_name == "x":
        style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(named, names, **style)
    return places


def _of_scale(coordinate: xr.DataArray, axis: Any) -> np.ndarray:
    """Label an axis of numbers or dates, and return those as the entries' places."""
    axis.set_label_text(labels.of_axis(coordinate), **VERBATIM)
    index = _index(coordinate)
    if isinstance(index, xr.CFTimeIndex):
        return _of_calendar(index, axis)
    if isinstance(index, pd.DatetimeIndex):
        dates = canvas.library("dates")
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        axis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
        return index.to_numpy("datetime64[us]")
    if geography.is_geographic(coordinate):
        return geography.in_degrees(coordinate).to_numpy()
    if index.dtype.kind != "f":
        canvas.whole_number_ticks(axis)
    return index.to_numpy()


def _of_calendar(times: xr.CFTimeIndex, axis: Any) -> np.ndarray:
    """Years with a fraction, which any calendar has and matplotlib can draw."""
    starts = [t.replace(month=1, day=1, hour=0, minute=0, second=0, microsecond=0) for t in times]
    elapsed = [(t - start).total_seconds() for t, start in zip(times, starts, strict=True)]
    days_in_year = 360 if times.calendar == "360_day" else 366
    years = times.year + np.array(elapsed) / (days_in_year * 86_400)
    span = np.ptp(years)
    if span >= _DATE_TICKS:
        canvas.whole_number_ticks(axis)
        return years
    ranks = np.linspace(0, len(years) - 1, _DATE_TICKS).round().astype(int)
    marked = np.unique(np.argsort(years)[ranks])
    pattern = "%Y-%m-%d" if span > 0.02 else "%Y-%m-%d\n%H:%M"
    axis.set_ticks(years[marked], [times[place].strftime(pattern) for place in marked])
    return years
