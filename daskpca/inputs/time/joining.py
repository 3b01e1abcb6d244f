"""Joins two labelled things on the samples that both have."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs import cf
from daskpca.inputs.coords import COMPONENT, Labelled
from daskpca.inputs.time import times

Indexers = dict[Hashable, Any]
_MONTH = 27.5  # days, at the least
_DATE_PARTS = {"year": 1, "month": 13, "day": 32, "hour": 24, "minute": 60, "second": 60}


def named_alike(data: Labelled, other: Any) -> Any:
    """``other``, with the name that ``data`` has for its time or, if it has none, for its rows."""
    own, theirs = _main_dim(data), _main_dim(other)
    if own is None or theirs is None or own in other.dims or theirs in data.dims:
        return other
    return other.drop_vars(own, errors="ignore").rename({theirs: own})


def _main_dim(data: Labelled) -> Hashable | None:
    rest = [dim for dim in data.dims if dim != COMPONENT]
    return cf.find_time(data) or (rest[0] if rest and len(data.dims) <= 2 else None)


def shared_samples(
    data: Labelled, other: Labelled, dims: tuple[Hashable, ...], who: str
) -> tuple[Indexers, Indexers]:
    """The places of the shared labels in each of the two, along each of these dimensions."""
    pairs = [_shared(data, other, dim, who) for dim in dims]
    first, second = (dict(zip(dims, side, strict=True)) for side in zip(*pairs, strict=True))
    return first, second


def taken(data: Any, indexers: Indexers) -> Any:
    """As ``isel``."""
    quick = quickest(indexers, data.sizes)
    return data.isel(quick) if quick else data


def quickest(indexers: Indexers, sizes: Mapping[Hashable, int]) -> Indexers:
    """What is taken whole is left out, and neighbours are taken as a slice."""
    quick = {}
    for dim, places in indexers.items():
        if not len(places) or (np.diff(places) != 1).any():
            quick[dim] = places
        elif len(places) < sizes[dim]:
            quick[dim] = slice(places[0], places[-1] + 1)
    return quick


def _shared(
    data: Labelled, other: Labelled, dim: Hashable, who: str
) -> tuple[np.ndarray, np.ndarray]:
    own, theirs = data.indexes.get(dim), other.indexes.get(dim)
    if own is None or theirs is None or own.equals(theirs):
        if data.sizes[dim] != other.sizes[dim]:
            raise ValueError(
                f"{who} have {data.sizes[dim]} and {other.sizes[dim]} samples along {dim!r}, and "
                "no labels on both sides to join them by. Give both the same samples, or labels."
            )
        return (np.arange(data.sizes[dim]),) * 2
    first, second = _comparable(data[dim], other[dim], who)
    if not (first.is_unique and second.is_unique):
        raise ValueError(
            f"{who} are joined on {dim!r}, whose labels repeat. Make them distinct, or give both "
            "the same samples in the same order."
        )
    places = second.get_indexer(first)
    if not (places >= 0).any():
        spans = " and ".join(
            f"{side[0]} to {side[-1]}" if len(side) else "none" for side in (own, theirs)
        )
        raise ValueError(
            f"{who} share no label along {dim!r}: they have {spans}. Give them the same labels."
        )
    return np.flatnonzero(places >= 0), places[places >= 0]


def _comparable(own: xr.DataArray, other: xr.DataArray, who: str) -> list[pd.Index]:
    """Dates become numbers that are the same in every calendar, wherever a mean is stamped."""
    indexes = [own.to_index(), other.to_index()]
    if any(isinstance(index, pd.MultiIndex) for index in indexes):
        return indexes
    dates = [times.as_index(own), times.as_index(other)]
    if not all(map(times.are_dates, dates)):
        return indexes
    steps = sorted(filter(np.isfinite, map(_step_in_days, (own, other)))) or [0]
    if steps[-1] >= max(_MONTH, 10 * steps[0]):
        raise ValueError(
            f"{who} have different time steps, of {steps[0]:.3g} and {steps[-1]:.3g} days. If the "
            "longer steps are means, average the other data over them, as resample or CDO's "
            "monmean and yearmean do. If they are single times, select those with .sel."
        )
    last = "month" if steps[0] >= _MONTH else "day" if steps[0] > 0.99 else "second"
    return [_as_keys(index, last) for index in dates]


def _step_in_days(time: xr.DataArray) -> float:
    """The shortest, so that a season of each year has the step of the whole series."""
    return float(np.diff(np.unique(times.as_numbers(time)[0])).min(initial=np.inf))


def _as_keys(dates: pd.Index, last: str) -> pd.Index:
    dates = dates.tz_convert(None) if getattr(dates, "tz", None) and last == "second" else dates
    dates = dates.round("s") if isinstance(dates, pd.DatetimeIndex) else dates
    keys = np.zeros(len(dates), dtype=np.int64)
    for part, count in _DATE_PARTS.items():
        keys = keys * count + np.asarray(getattr(dates, part), dtype=np.int64)
        if part == last:
            break
    return pd.Index(keys)
