"""Runs of samples that follow each other in time, from which serial correlation is judged."""

import math

import numpy as np

from daskpca.inputs.time.axis import SampleAxis

_RUN_VALUES = 2**24
_RUN_LENGTH = 16

UNKNOWN = np.empty((0, 0), dtype=int)
"""The value for samples that are times, where it is not known which row is which time."""


def runs_of(axis: SampleAxis, n_features: int) -> np.ndarray | None:
    """Return row numbers with a run of consecutive times in each line; None without a time.

    A small matrix is taken whole. Of a large one, the runs are evenly spread, and their rows fit in
    a little memory.
    """
    if axis.time_dim is None:
        return None
    if axis.size == 0:
        return UNKNOWN
    along = axis.dims.index(axis.time_dim)
    n_times = axis.labels.shape[along]
    most_rows = int(np.clip(_RUN_VALUES // n_features, 64, 4096))
    length = n_times if axis.size <= most_rows else min(n_times, _RUN_LENGTH)

    runs_per_series = n_times // length
    n_runs = axis.size // n_times * runs_per_series
    chosen = np.linspace(0, n_runs - 1, min(most_rows // length, n_runs)).astype(int)
    series, run = np.divmod(chosen, runs_per_series)
    times = axis.order[run[:, None] * length + np.arange(length)]

    inner = math.prod(axis.labels.shape[along + 1 :])
    before, after = np.divmod(series[:, None], inner)
    return (before * n_times + times) * inner + after
