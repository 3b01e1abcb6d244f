"""Which samples follow each other in time."""

import math
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs import cf

_RUN_VALUES = 2**24
_RUN_LENGTH = 16
_PERIODS = {"year", "years", "season", "winter", "month", "day"}

UNKNOWN = np.empty((0, 0), dtype=int)
"""The runs of samples that are times, where it is not known which row is which."""


def field_runs(array: xr.DataArray, samples: tuple[Hashable, ...], p: int) -> np.ndarray | None:
    """Rows of the matrix, a run of consecutive times in each line; None if they are not times."""
    periods = [dim for dim in samples if str(dim).lower() in _PERIODS]
    time = cf.find_time(array)
    if time not in samples and (time := next(reversed(periods), None)) is None:
        return None
    shape = tuple(array.sizes[dim] for dim in samples)
    return _runs(shape, samples.index(time), _time_order(array.indexes.get(time)), p)


def table_runs(index: pd.Index, p: int) -> np.ndarray | None:
    return _runs((len(index),), 0, _time_order(index), p) if holds_dates(index) else None


def holds_dates(index: pd.Index) -> bool:
    levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
    return any(isinstance(i, pd.DatetimeIndex | pd.PeriodIndex | xr.CFTimeIndex) for i in levels)


def _time_order(index: pd.Index | None) -> np.ndarray | None:
    """Of shuffled samples; None where they are in order, or their labels do not tell."""
    if isinstance(index, pd.MultiIndex):  # each member's series in turn
        is_time = [level.name == "time" or holds_dates(level) for level in index.levels]
        return np.lexsort([index.codes[i] for i in np.argsort(is_time)[::-1]])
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
