"""Joins two labelled things on the samples that both have."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs import cf, times
from daskpca.inputs.coords import COMPONENT, Labelled

Indexers = dict[Hashable, Any]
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
    """As ``isel``. What is taken whole is left alone, and neighbours are taken as a slice."""
    quick = {}
    for dim, places in indexers.items():
        if not len(places) or (np.diff(places) != 1).any():
            quick[dim] = places
        elif len(places) < data.sizes[dim]:
            quick[dim] = slice(places[0], places[-1] + 1)
    return data.isel(quick) if quick else data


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
    first, second = _comparable(data[dim]), _comparable(other[dim])
    if not (first.is_unique and second.is_unique):
        raise ValueError(
            f"{who} are joined on {dim!r}, whose labels repeat. Make them distinct, or give both "
            "the same samples in the same order."
        )
    places = second.get_indexer(first)
    _require_overlap(first, second, places >= 0, f"{who} share", dim, (own, theirs))
    return np.flatnonzero(places >= 0), places[places >= 0]


def _comparable(labels: xr.DataArray) -> pd.Index:
    """Dates as whole numbers that are the same in every calendar, to the nearest second."""
    index = labels.to_index()
    if isinstance(index, pd.MultiIndex) or not times.are_dates(dates := times.as_index(labels)):
        return index
    dates = dates.tz_convert(None) if getattr(dates, "tz", None) else dates
    dates = dates.round("s") if isinstance(dates, pd.DatetimeIndex) else dates
    keys = np.zeros(len(dates), dtype=np.int64)
    for part, count in _DATE_PARTS.items():
        keys = keys * count + np.asarray(getattr(dates, part), dtype=np.int64)
    return pd.Index(keys, name="dates")


def _require_overlap(
    first: pd.Index, second: pd.Index, found: np.ndarray, who: str, dim: Hashable, shown: tuple
) -> None:
    """Monthly means that are stamped in two ways may agree in some months, by chance."""
    count = int(found.sum())
    by_chance = False
    if count and first.name == second.name == "dates":
        start, end = max(first.min(), second.min()), min(first.max(), second.max())
        within = [int(((side >= start) & (side <= end)).sum()) for side in (first, second)]
        by_chance = count < 0.75 * min(within) and max(within) < 1.1 * min(within)
    if count < 2 or by_chance:
        examples = " and ".join(str(side[0]) if len(side) else "nothing" for side in shown)
        raise ValueError(
            f"{who} only {count} label(s) along {dim!r}. They start with {examples}. Give them "
            'the same labels: resample(time="MS").mean() stamps monthly data on the first day.'
        )
