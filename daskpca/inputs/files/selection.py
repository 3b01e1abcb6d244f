"""A region, a period and some months of a field, chosen by label."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import cf
from daskpca.inputs.grids import geography
from daskpca.inputs.time import times
from daskpca.inputs.time.joining import taken

Range = tuple[str | None, str | None]
_ROUNDING = 1e-6  # of labels that went through float32


class Selection(NamedTuple):
    labels: Mapping[str, str | Range] = {}
    """For each coordinate, one label or two ends, as text."""
    months: Sequence[int] = ()

    def __call__(self, data: Any) -> Any:
        if not (self.labels or self.months):
            return data
        if not isinstance(data, xr.DataArray | xr.Dataset):
            raise ValueError(
                Message(
                    Option("sel"),
                    " and ",
                    Option("months"),
                    " choose by coordinates, which a table or a bare matrix lacks. Leave them out.",
                )
            )
        tests = []
        for name, wanted in self.labels.items():
            coord = geography.coordinate(data, _own_name(data, name))
            inside = _required(_inside(coord, wanted), coord, name, wanted)
            if coord.ndim > 1:
                tests.append(inside)
            elif coord.ndim:
                data = _along_axis(data, coord, inside.to_numpy(), wanted)
        data = _in_box(data, tests) if tests else data
        return _in_months(data, self.months) if self.months else data


def _own_name(data: Any, name: str) -> Hashable:
    if name == "level" and name not in data.coords:
        return next(
            (n for n, coord in data.coords.items() if coord.dims and cf.is_vertical(coord)), name
        )
    return _time_name(data) if name == "time" else name


def _time_name(data: Any) -> Hashable:
    dim = cf.find_time(data)
    along = xr.DataArray(0) if dim is None else data[dim]
    return "time" if (time := times.find_time(along)) is None else time.name


def _inside(coord: xr.DataArray, wanted: str | Range) -> xr.Variable:
    ends = (wanted, wanted) if isinstance(wanted, str) else wanted
    try:
        return xr.Variable(coord.dims, _between(coord, ends).reshape(coord.shape))
    except (KeyError, TypeError, ValueError):
        return xr.Variable(coord.dims, np.zeros(coord.shape, dtype=bool))


def _between(coord: xr.DataArray, ends: Range) -> np.ndarray:
    """Both ends count, and may come in either order. Longitudes run east from the first."""
    if times.are_dates(dates := times.as_index(coord)):
        return times.within(dates, ends) | (all(ends) and times.within(dates, ends[::-1]))
    if coord.dtype.kind not in "iuf":
        labels = coord.to_numpy().astype(str)
        return (labels >= (ends[0] or "")) & ((labels <= ends[1]) if ends[1] else True)
    values = (geography.in_degrees(coord) if geography.is_geographic(coord) else coord).to_numpy()
    low, high = (
        float(end or open_end) for end, open_end in zip(ends, ("-inf", "inf"), strict=True)
    )
    if geography.is_longitude(coord) and all(ends):
        slack: Any = 360 * _ROUNDING
        width = 360 if high - low >= 360 else (high - low) % 360
        return (values - low + slack) % 360 <= width + 2 * slack
    slack = _ROUNDING * np.abs(values) * (coord.dtype.kind == "f")
    return (values + slack >= min(low, high)) & (values - slack <= max(low, high))


def _required(
    inside: xr.Variable, coord: xr.DataArray, name: str, wanted: str | Range
) -> xr.Variable:
    if inside.any():
        return inside
    text = wanted if isinstance(wanted, str) else ":".join(end or "" for end in wanted)
    labels = times.as_index(coord).dropna().unique().sort_values()
    has = ", ".join(map(str, labels)) if len(labels) <= 20 else f"{labels[0]} to {labels[-1]}"
    raise ValueError(
        Message(Option("sel", f"{name}={text}"), f" selects nothing: {coord.name!r} has {has}.")
    )


def _along_axis(data: Any, coord: xr.DataArray, inside: np.ndarray, wanted: str | Range) -> Any:
    (dim,), places = coord.dims, np.flatnonzero(inside)
    if isinstance(wanted, str) and len(places) == 1 and dim != cf.find_time(data):
        return data.isel({dim: places[0]})
    is_axis = geography.is_longitude(coord) and coord.name == dim and not isinstance(wanted, str)
    if not (is_axis and all(wanted) and (np.diff(places) != 1).any()):
        return taken(data, {dim: places})
    # The region crosses the end of the axis. It is put in one piece, and numbered as was asked.
    west = float(wanted[0] or 0) - 360 * _ROUNDING
    labels = coord.to_numpy()[places]
    labels = (labels - 360 * np.floor((labels - west) / 360)).astype(coord.dtype)
    labels, order = np.unique(labels, return_index=True)
    pieces = np.split(places[order], 1 + np.flatnonzero(np.abs(np.diff(places[order])) != 1))
    options: Any = {"coords": "minimal", "compat": "override", "join": "exact"}
    options |= {"data_vars": "minimal"} if isinstance(data, xr.Dataset) else {}
    joined = xr.concat([taken(data, {dim: piece}) for piece in pieces], dim, **options)
    return joined.assign_coords({dim: (dim, labels, coord.attrs)})


def _in_box(data: Any, tests: list[xr.Variable]) -> Any:
    """On a curvilinear grid: the rows and columns that touch the region, masked outside it."""
    inside = xr.DataArray(tests[0])
    for test in tests[1:]:
        inside = inside & test
    if repeats := [dim for dim in inside.dims if dim == cf.find_time(data)]:
        inside = inside.any(repeats)
    if not inside.any():
        raise ValueError(Message("The ranges of ", Option("sel"), " have no cell in common."))
    touching = {dim: np.flatnonzero(inside.any(set(inside.dims) - {dim})) for dim in inside.dims}
    data, inside = taken(data, touching), taken(inside, touching)
    masked = data.where(inside)
    masked.encoding = data.encoding
    return masked


def _in_months(data: Any, months: Sequence[int]) -> Any:
    time, option = data.coords.get(_time_name(data)), Option("months", ",".join(map(str, months)))
    if time is None or time.ndim != 1 or not times.are_dates(dates := times.as_index(time)):
        raise ValueError(Message(option, " needs dates along the samples, and the data has none."))
    if not (inside := np.isin(dates.month, months)).any():
        raise ValueError(Message(option, f" selects nothing of {dates.min()} to {dates.max()}."))
    return taken(data, {time.dims[0]: np.flatnonzero(inside)})
