"""Series to map a field on, such as scores or a climate index, lined up with its samples."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs.coords import COMPONENT, Labelled, component_coords, coords_within, index_coords
from daskpca.inputs.export import score_names
from daskpca.inputs.kinds import kind_of
from daskpca.inputs.layout import SAMPLE
from daskpca.inputs.tables.columns import values_of
from daskpca.inputs.time import joining, times
from daskpca.inputs.wording import as_floats, listing

_WHO = "The data and the scores"


class Paired(NamedTuple):
    data: Labelled
    series: xr.DataArray
    """Over the sample dimensions, and then over its own. NaN at samples that only the data has."""
    samples: tuple[Hashable, ...]

    @property
    def own_dims(self) -> tuple[Hashable, ...]:
        return self.series.dims[len(self.samples) :]

    @property
    def own_coords(self) -> xr.Coordinates:
        coords = coords_within(self.series, self.own_dims)
        return coords.drop_vars(
            [n for n, c in coords.coords.items() if not c.dims and n != COMPONENT]
        ).coords

    @property
    def matrix(self) -> np.ndarray:
        """A row for each sample, and a column for each series."""
        n = np.prod(self.series.shape[: len(self.samples)])
        values = self.series.to_numpy().reshape(n, -1).astype(np.float64)
        gaps = ~np.isfinite(values)
        if (gaps != gaps[:, :1]).any():
            raise ValueError(
                "The series have gaps at different samples. Map on one at a time, or leave out "
                "the samples at which any has a gap."
            )
        return np.where(gaps, np.nan, values)


def labelled_series(scores: Any) -> xr.DataArray:
    """In memory, with its samples first unless it has names for its dimensions."""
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
    are_scores = list(table.columns) == score_names(table.shape[1])
    names = (
        component_coords(table.shape[1]) if are_scores else index_coords(table.columns, COMPONENT)
    )
    return series.assign_coords(names)


def pair(data: Labelled, series: xr.DataArray, base_period: tuple | None) -> Paired:
    """The samples that both have and, for the data's own baseline, those of the base period."""
    series = joining.named_alike(data, series)
    samples = tuple(dim for dim in series.dims if dim in data.dims and dim != COMPONENT)
    if not samples:
        raise ValueError(
            f"{_WHO} share no dimension: they have {listing(data.dims)} and "
            f"{listing(series.dims)}. Rename the one that counts the samples."
        )
    own, theirs = joining.shared_samples(data, series, samples, _WHO)
    wanted = {dim: _with_base(data[dim], own[dim], base_period) for dim in samples}
    series = series.isel(theirs).drop_vars([n for d in samples for n in _index_names(series, d)])
    series = series.assign_coords(own).reindex(wanted).drop_vars(samples)
    return Paired(joining.taken(data, wanted), series.transpose(*samples, ...), samples)


def _index_names(series: xr.DataArray, dim: Hashable) -> list[Hashable]:
    return list(series.xindexes.get_all_coords(dim)) if dim in series.xindexes else []


def _with_base(labels: xr.DataArray, places: np.ndarray, period: tuple | None) -> np.ndarray:
    if period is None or not times.are_dates(dates := times.as_index(labels)):
        return places
    return np.union1d(places, np.flatnonzero(times.within(dates, period)))
