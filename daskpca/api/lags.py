"""``daskpca.lagged``: a field beside its own past and future, for extended EOFs."""

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from daskpca.engine.dask_arrays import windows
from daskpca.inputs import cf, kind_of
from daskpca.inputs.coords import Labelled, names_in, taken
from daskpca.inputs.result_labels import labelled_matrix
from daskpca.inputs.storage import stored_arrays
from daskpca.inputs.time.axis import SampleAxis

LAG = "lag"
_GAP = 1.5  # times the usual step


def lagged(X: Any, lags: int | Iterable[int]) -> Any:
    """The data at each time t + lag, along a new dimension. A model of it has extended EOFs.

    Parameters
    ----------
    X : DataArray, Dataset, or a table or matrix whose rows are the times
        The data, in order of time. See :ref:`eof:extended eofs`.
    lags : int or sequence of int
        Steps of time, such as ``[0, 3, 6]``; or their number, for 0, 1, 2 and so on.

    Returns
    -------
    DataArray or Dataset
        Lazy, and made from one read of each chunk. It has only the times that have every lag: none
        whose lags reach beyond an end or across a gap in time, as from one winter to the next.
    """
    steps = _steps(lags)
    data = _as_field(X)
    time = cf.find_time(data)
    if time is None:
        raise ValueError('Lags need a time dimension. Rename it, as in X.rename(year="time").')
    if LAG in names_in(data):
        raise ValueError(f"The data has a {LAG!r} already. Rename or drop that.")
    first, last = min(steps.min(), 0), max(steps.max(), 0)
    axis = SampleAxis.of(data, [time])
    data = axis.recorded(data)
    whole = _unbroken(axis, last - first)
    if not len(whole):
        raise ValueError(
            f"These lags span {last - first + 1} times, and the data has no such run without a "
            f"gap. Use shorter lags or, to count steps across gaps, X.drop_vars({time!r})."
        )
    result: Any = data.isel({time: slice(-first, data.sizes[time] - last)})
    if isinstance(data, xr.DataArray):
        result = _lagged(data, result, time, steps - first)
    else:
        moving = [name for name in cf.features(cf.with_grid(data)) if time in data[name].dims]
        result = result.assign(
            {n: _lagged(data[n], result[n], time, steps - first) for n in moving}
        )
    labels = xr.Variable(LAG, steps, {"long_name": "lag, in steps of time"})
    return taken(result.assign_coords({LAG: labels}), {time: whole})


def _steps(lags: Any) -> np.ndarray:
    """Return the lags as an array of distinct whole numbers, or refuse them."""
    given = range(int(lags)) if isinstance(lags, Integral) else lags
    steps = np.array(list(given) if isinstance(given, Iterable) else given)
    if steps.dtype.kind not in "iu" or steps.ndim != 1 or not 0 < len(set(steps)) == len(steps):
        raise ValueError(f"lags={lags!r} must be a count, or distinct whole numbers of steps.")
    return steps.astype(int)


def _as_field(X: Any) -> Labelled:
    """Return a table or a matrix as a DataArray whose rows are the times."""
    if isinstance(X, Labelled):
        return X
    table = kind_of(X).labelled(X)
    if table is None:
        matrix = kind_of(X).read(X).with_known_rows().matrix
        table = labelled_matrix(matrix.arrays[0], "values")["values"]
    return table.rename({table.dims[0]: "time"})


def _unbroken(axis: SampleAxis, span: int) -> np.ndarray:
    """Return the indexes of the times from which ``span`` steps follow without a gap."""
    has_times = axis.time is not None and axis.time.ndim == 1
    steps = np.diff(axis.numbers if has_times else np.arange(axis.size))
    if (steps <= 0).any():
        raise ValueError(
            f"Lags need times that rise. Use X.sortby({axis.time_name!r}), and drop repeats."
        )
    is_gap = steps > _GAP * np.median(steps) if len(steps) else []
    gaps_before = np.cumsum([0, *is_gap])
    return np.flatnonzero(gaps_before[span:] == gaps_before[: max(len(gaps_before) - span, 0)])


def _lagged(
    array: xr.DataArray, trimmed: xr.DataArray, time: Hashable, offsets: np.ndarray
) -> xr.DataArray:
    """Return the array at each offset in time, along a new dimension, labelled as ``trimmed``."""
    decoded = stored_arrays.lazily_decoded(array, [time])
    axis = array.dims.index(time)
    values = windows(decoded.data, axis, offsets, trimmed.sizes[time])
    dims = (*array.dims[: axis + 1], LAG, *array.dims[axis + 1 :])
    result = xr.DataArray(values, trimmed.coords, dims, array.name, decoded.attrs)
    result.encoding = decoded.encoding
    return result
