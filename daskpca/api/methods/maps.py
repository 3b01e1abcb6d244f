"""Maps of data on a model's own scores, or of any field on any series, with their labels."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.api.methods.transforms import Model
from daskpca.engine import dask_arrays
from daskpca.fitting.map_passes import Mapped, Mapping, map_field
from daskpca.inputs import Input, Layout, kind_of, units
from daskpca.inputs.coords import COMPONENT, component_coords, described, names_in
from daskpca.inputs.layout import SAMPLE, Order
from daskpca.inputs.result_labels import labelled_maps, score_names
from daskpca.inputs.time.sample_groups import Grouping
from daskpca.inputs.time.series import Paired, labelled_series, pair
from daskpca.model.baseline import Timing
from daskpca.model.projection import Projector
from daskpca.model.statistics import maps


class Maps:
    """The methods that map data on scores, for an estimator that has ``_maps``."""

    _maps: Callable[[Any, Any, Sequence[maps.Statistic]], list[Any]]

    def regression(self, X: Any, scores: Any = None) -> Any:
        """Each feature's change, in its own units, for one unit of each score.

        This reads ``X`` once, or twice if it must lose its own seasons or trend and neither memory
        nor local disk can keep it. Without ``scores``, the map of a lazy array or field is lazy.
        Lazy ``scores`` take a read of their own data. See :ref:`eof:maps`.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            Without ``scores``, the fitted variable, at any samples. With them, any field or
            table on any grid, which loses its own seasons and trend as the fitted data did.
        scores : DataArray, DataFrame, Series or array, optional
            This model's, or any other series. Only the samples that both have count.

        Returns
        -------
        a map for each score, with the name and the grid of ``X``
        """
        return self._maps(X, scores, ["regression"])[0]

    def correlation(self, X: Any, scores: Any = None) -> Any:
        """Each feature's correlation with each score.

        Parameters
        ----------
        X, scores
            As for ``regression``.

        Returns
        -------
        a map for each score, with the name and the grid of ``X``
        """
        return self._maps(X, scores, ["correlation"])[0]

    def significance(self, X: Any, scores: Any = None) -> Any:
        """The two-sided p-value of each feature's correlation with each score.

        Where the samples are times, it allows for their serial correlation. It reads what
        ``regression`` does, and is never lazy.

        Parameters
        ----------
        X, scores
            As for ``regression``.

        Returns
        -------
        a map for each score, with the name and the grid of ``X``
        """
        return self._maps(X, scores, ["significance"])[0]


_VALUES_FOR_A_LABEL = 6  # those of the data and of the series, and what joins them


def patterns(model: Model) -> Any:
    title = "pattern, per standard deviation of its score"
    attrs = [described(title, field.units) for field in model.layout.fields]
    return labelled_maps(model.decomposition.patterns, model.layout, attrs)


def variance_share(model: Model, data: Any) -> xr.DataArray:
    new, order = model.matched_at_once(data)
    own = model.decomposition.preprocessing
    factor = own.full_width(own.factor, 0.0)
    sums = map_field(_mapping_on_own_scores(model, new, order, whiten=False)).sums
    shares = maps.variance_shares(sums, factor if order is None else factor[order])
    attrs = described("share of the variance of the data", "1")
    return xr.DataArray(shares, component_coords(len(shares)), [COMPONENT], "variance_share", attrs)


def on_own_scores(model: Model, data: Any, statistic: maps.Statistic) -> Any:
    """Return a map of the fitted variable on its own scores, which are found on the way.

    The map of lazy data is lazy, unless it is of significance or of a table.
    """
    kind_of(data).require_fitted_variable(data, model.layout)
    new, order = model.matched_at_once(data)
    job = _mapping_on_own_scores(model, new, order, model.whiten)
    finish = functools.partial(
        _in_model_order, statistic, maps.undefined_in(model.decomposition), order
    )
    values: Any
    if statistic == "significance":
        values = finish(map_field(job._replace(runs=_runs(new))))
    elif new.matrix.lazy and model.layout.kind != "table":
        reader = job.staged(job.reader(), model.anomalies(new, order))
        shape = len(model.decomposition.axes), model.layout.size
        later = functools.partial(_of_sums, finish, new.matrix.p)
        values = dask_arrays.lazy_array(
            reader.read_later(maps.MapFold, *job.operands()), later, shape
        )
    else:
        values = finish(map_field(job))
    attrs = _described(statistic, model.layout, model.score_units)
    return labelled_maps(values, model.layout.shared_with(new.layout), attrs)


def on_series(
    data: Any,
    scores: Any,
    statistics: Sequence[maps.Statistic],
    like: Grouping | None,
    progress: bool | None,
) -> list[Any]:
    """Return a map for each statistic of any data on any series, from one read.

    The data loses its own baseline, which is found by the grouping ``like``.
    """
    series = labelled_series(scores)
    labelled = kind_of(data).labelled(data)
    paired = pair(
        _placeholder(data) if labelled is None else labelled, series, like.period if like else None
    )
    own = data if labelled is None else paired.data
    new = kind_of(own).read(own, None if labelled is None else paired.samples)
    runs = _runs(new) if "significance" in statistics else None
    timing = _timing(new, paired, like) if like else None
    columns = paired.matrix
    mapped = map_field(
        Mapping(
            new.matrix,
            functools.partial(maps.at_rows, columns),
            columns.shape[1],
            new.places,
            progress,
            timing,
            runs,
            series_values=columns.nbytes / 8 + _VALUES_FOR_A_LABEL * len(columns),
        )
    )
    found = []
    for statistic in statistics:
        values: Any = mapped.statistic(statistic).reshape(
            *paired.series.shape[len(paired.samples) :], -1
        )
        if labelled is not None:
            attrs = _described(statistic, new.layout, series.attrs.get("units") or "1")
            values = _labelled(values, new.layout, paired, attrs)
            if labelled is not data:
                values = _as_table(values, data)
        found.append(values)
    return found


def _mapping_on_own_scores(model: Model, new: Input, order: Order, whiten: bool) -> Mapping:
    options: dict[str, Any] = {
        "order": order,
        "whiten": whiten,
        "missing": model.fitted.request.missing,
        "counts": model.counts,
    }
    projector = Projector(model.decomposition, dtype=new.matrix.dtype, **options)
    job = Mapping(
        new.matrix,
        projector.whole,
        projector.width,
        new.places,
        model.progress,
        model.anomalies(new, order),
        series_values=1.5 * model.decomposition.axes.size,
    )
    if job.in_float32:
        return job
    return job._replace(series=Projector(model.decomposition, **options).whole)


def _runs(new: Input) -> np.ndarray | None:
    """Return the runs of consecutive times, which significance needs, or refuse without them."""
    if new.runs is not None and not new.runs.size:
        raise ValueError(
            "Significance allows for serial correlation, and needs the order of the times. Give "
            "scores=model.transform(X), which reads them."
        )
    return new.runs


def _of_sums(finish: Any, width: int, sums: maps.MapSums | None) -> np.ndarray:
    """Return the finished map from the sums of a lazy pass."""
    return finish(Mapped(maps.over_all(sums, width)))


def _in_model_order(
    statistic: maps.Statistic, undefined: np.ndarray, order: Order, mapped: Mapped
) -> np.ndarray:
    """Return a statistic with its columns in the model's order, and NaN where it is undefined."""
    values = mapped.statistic(statistic)
    if order is not None:
        in_order = np.full((len(values), undefined.shape[-1]), np.nan)
        in_order[:, order] = values
        values = in_order
    return np.where(undefined, np.nan, values)


def _described(statistic: maps.Statistic, layout: Layout, per: str | None) -> list[dict]:
    """Return the name and the units of a map, for each field. ``per`` is the scores' unit."""
    if statistic == "regression":
        return [
            described("regression on the scores", units.ratio(f.units, per)) for f in layout.fields
        ]
    what = "correlation" if statistic == "correlation" else "p-value of the correlation"
    return [described(f"{what} with the scores", "1")] * len(layout.fields)


def _placeholder(data: Any) -> xr.DataArray:
    """Return a stand-in for a matrix without labels, which has only its count of rows."""
    n = kind_of(data).read(data).matrix.n
    if n is None:
        raise ValueError(
            "The number of samples is unknown. Call compute_chunk_sizes() on the array."
        )
    return xr.DataArray(np.zeros(n), dims=[SAMPLE])


def _timing(new: Input, paired: Paired, like: Grouping) -> Timing:
    """Return the data's own groups and times. Labels that it lacks are taken from the scores."""
    samples = Grouping.required(new.samples)
    own, series = samples.labels.coords, paired.series
    lent = {name: series[name].variable for name in like.by if name in {*series.coords} - {*own}}
    samples = dataclasses.replace(samples, labels=samples.labels.assign_coords(lent))
    return Grouping.of(samples, like.parameters).timing_of_fit(samples)


def _labelled(values: np.ndarray, layout: Layout, paired: Paired, attrs: list[dict]) -> Any:
    layout = layout.making_way({*paired.own_dims, *names_in(paired.own_coords.to_dataset())})
    return layout.label(layout.unflatten(values), attrs, paired.own_dims, paired.own_coords)


def _as_table(values: xr.DataArray, data: Any) -> pd.DataFrame | pd.Series:
    """Return maps of a table's columns as a pandas table, with a row for each series."""
    columns = values[values.dims[-1]].to_index().set_names(getattr(data.columns, "names", [None]))
    if values.ndim == 1:
        return pd.Series(values.to_numpy(), columns)
    rows = values[values.dims[0]].to_index().rename(None)
    are_scores = rows.equals(pd.RangeIndex(1, len(rows) + 1))
    return pd.DataFrame(values.to_numpy(), score_names(len(rows)) if are_scores else rows, columns)
