"""Which samples follow each other in time."""

import math
import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs import cf

_RUN_VALUES = 2**24
_RUN_LENGTH = 16
_PERIODS = ("day", "month", "season", "winter", "year", "years")  # the shortest step comes first

UNKNOWN = np.empty((0, 0), dtype=int)
"""The runs of samples that are times, where it is not known which row is which."""


def field_runs(array: xr.DataArray, samples: tuple[Hashable, ...], p: int) -> np.ndarray | None:
    """Rows of the matrix, a run of consecutive times in each line; None if they are not times."""
    time = cf.find_time(array)
    if time not in samples:
        dated = [c for c in array.coords.values() if c.ndim == 1 and c.dtype.kind == "M"]
        periods = [dim for name in _PERIODS for dim in samples if str(dim).lower() == name]
        time = next(iter(periods or [c.dims[0] for c in dated if c.dims[0] in samples]), None)
    if time is None:
        return None
    shape = tuple(array.sizes[dim] for dim in samples)
    return _runs(shape, samples.index(time), _time_order(array.indexes.get(time)), p)


def table_runs(index: pd.Index, p: int) -> np.ndarray | None:
    return _runs((len(index),), 0, _time_order(index), p) if holds_dates(index) else None


def holds_dates(index: pd.Index) -> bool:
    """By its type, by its name, or as text such as 2001-03."""
    if isinstance(index, pd.MultiIndex):
        return any(map(holds_dates, index.levels))
    typed = index.inferred_type in ("datetime64", "datetime", "date", "period", "timedelta64")
    named = str(index.name).lower() in ("time", "date", *_PERIODS)
    as_text = len(index) > 0 and bool(re.match(r"\d{4}-[01]\d(-[0-3]\d|$)", str(index[0])))
    return typed or named or as_text or isinstance(index, xr.CFTimeIndex)


def _time_order(index: pd.Index | None) -> np.ndarray | None:
    """Of shuffled samples; None where they are in order, or their labels do not tell."""
    if isinstance(index, pd.MultiIndex):  # each member's series in turn
        is_time = [holds_dates(level) for level in index.levels]
        return np.lexsort([index.codes[i] for i in np.argsort(is_time, kind="stable")[::-1]])
    if index is None or index.is_monotonic_increasing or not index.is_unique:
        return None
    return index.argsort() if index.dtype.kind in "iufM" or holds_dates(index) else None


def _runs(shape: tuple[int, ...], axis: int, order: np.ndarray | None, p: int) -> np.ndarray:
    """All of a small matrix, and otherwise evenly spread runs that fit in a little memory."""
    n, times, room = math.prod(shape), shape[axis], int(np.clip(_RUN_VALUES // p, 64, 4096))
    if n == 0:
        return UNKNOWN
    length = times if n <= room else min(times, _RUN_LENGTH)
    per_series = times // length
    count = min(room // length, n // times * per_series)
    series, run = np.divmod(
        np.linspace(0, n // times * per_series - 1, count).astype(int), per_series
    )
    steps = run[:, None] * length + np.arange(length)
    inner = math.prod(shape[axis + 1 :])
    before, after = np.divmod(series[:, None], inner)
    return (before * times + (steps if order is None else order[steps])) * inner + after
