"""Series to map a field on, such as scores or a climate index, lined up with its samples."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs.coords import (
    COMPONENT,
    SAMPLE,
    Indexers,
    Labelled,
    component_coords,
    coords_within,
    index_coords,
    taken,
)
from daskpca.inputs.kinds import kind_of
from daskpca.inputs.phrases import as_floats, listing
from daskpca.inputs.result_labels import score_names
from daskpca.inputs.tables.columns import values_of
from daskpca.inputs.time import joins, periods
from daskpca.inputs.time.axis import SampleAxis
from daskpca.inputs.time.sample_groups import times_in_base

_WHO = "The data and the scores"


class Paired(NamedTuple):
    """A field and the series to map it on, over the same samples."""

    data: Labelled
    series: xr.DataArray
    """The series, over the sample dimensions and then their own.

    NaN at samples that only the data has.
    """
    samples: tuple[Hashable, ...]

    @property
    def own_dims(self) -> tuple[Hashable, ...]:
        """The dimensions of the series that are not samples, such as the component."""
        return self.series.dims[len(self.samples) :]

    @property
    def own_coords(self) -> xr.Coordinates:
        coords = coords_within(self.series, self.own_dims)
        scalars = [n for n, coord in coords.coords.items() if not coord.dims and n != COMPONENT]
        return coords.drop_vars(scalars).coords

    @property
    def matrix(self) -> np.ndarray:
        """The series as a matrix, with a row for each sample and a column for each series."""
        n = np.prod(self.series.shape[: len(self.samples)])
        values = self.series.to_numpy().reshape(n, -1)
        gaps = ~np.isfinite(values)
        if not gaps.any():
            return values
        if (gaps != gaps[:, :1]).any():
            raise ValueError(
                "The series have gaps at different samples. Map on one at a time, or leave out "
                "the samples at which any has a gap."
            )
        return np.where(gaps, np.nan, values)


def labelled_series(scores: Any) -> xr.DataArray:
    """Return scores of any container as a DataArray in memory.

    The samples come first, unless the scores are a DataArray already.
    """
    if isinstance(scores, xr.Dataset):
        raise TypeError('Scores are one DataArray. Take it from the Dataset: dataset["scores"].')
    if isinstance(scores, xr.DataArray):
        return scores.copy(deep=False, data=as_floats(scores.to_numpy()))
    if not hasattr(scores, "index") or isinstance(scores, list | tuple):
        values = as_floats(np.asarray(scores))
        coords = component_coords(values.shape[-1]) if values.ndim > 1 else None
        return xr.DataArray(values, coords, [SAMPLE, COMPONENT][: values.ndim])
    table = pd.DataFrame(kind_of(scores).to_pandas(scores))
    rows = table.index.name or SAMPLE
    series = xr.DataArray(values_of(table), index_coords(table.index, rows), [rows, COMPONENT])
    if scores.ndim == 1:
        return series[:, 0]
    if list(table.columns) == score_names(table.shape[1]):
        return series.assign_coords(component_coords(table.shape[1]))
    return series.assign_coords(index_coords(table.columns, COMPONENT))


def of_unknown_stamping(scores: xr.DataArray, data: Any) -> xr.DataArray:
    """Return scores that were stored without their periods, ready to be joined to this data.

    Beside data that is stamped at its ends they may be so too, and are not taken at face value.
    """
    if not isinstance(data, Labelled) or not SampleAxis.of_time(data).is_stamped_at_ends:
        return scores
    time = SampleAxis.of_time(scores).time_name
    return periods.in_doubt(scores, time) if time in scores.coords else scores


def pair(data: Labelled, series: xr.DataArray, base_period: tuple | None) -> Paired:
    """Return the data and the series on their shared samples.

    The data also keeps the samples of the base period, for its own baseline.
    """
    series = joins.named_alike(data, series)
    samples = tuple(dim for dim in series.dims if dim in data.dims and dim != COMPONENT)
    if not samples:
        raise ValueError(
            f"{_WHO} share no dimension: they have {listing(data.dims)} and "
            f"{listing(series.dims)}. Rename the one that counts the samples."
        )
    _require_one_time_each(series, samples)
    axis = SampleAxis.of(data, samples)
    own, theirs = joins.shared_samples(axis, SampleAxis.of(series, samples), _WHO)
    wanted = _with_base(axis, own, base_period)
    indexes = [name for dim in samples for name in _index_names(series, dim)]
    series = taken(series, theirs).drop_vars(indexes)
    if wanted is not own:
        series = series.assign_coords(own).reindex(wanted).drop_vars(samples)
    return Paired(taken(axis.recorded(data), wanted), series.transpose(*samples, ...), samples)


def _require_one_time_each(series: xr.DataArray, samples: tuple[Hashable, ...]) -> None:
    """Refuse scores of forecasts with a dimension of lead times that the data lacks.

    Forecasts of one start are valid at several times, and the data has only one of those.
    """
    axis = SampleAxis.of(series, series.dims)
    if axis.forecast_start is None or axis.time is None:
        return
    if leads := [dim for dim in axis.time.dims if dim not in samples]:
        raise ValueError(
            f"The scores are valid at another time for each {leads[0]!r}, which the data lacks. "
            f"Map on one at a time, as with scores.isel({leads[0]}=0)."
        )


def _index_names(series: xr.DataArray, dim: Hashable) -> list[Hashable]:
    return list(series.xindexes.get_all_coords(dim)) if dim in series.xindexes else []


def _with_base(axis: SampleAxis, places: Indexers, period: tuple | None) -> Indexers:
    """Return the positions with those of the base period added; ``places`` itself without one."""
    if period is None or axis.time is None or axis.time.ndim != 1:
        return places
    (dim,) = axis.time.dims
    in_base = np.flatnonzero(times_in_base(axis, period))
    return places | {dim: np.union1d(places[dim], in_base)}
