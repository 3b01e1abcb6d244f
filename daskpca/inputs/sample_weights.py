"""Turns the user's weights on the samples into one number for each row of the matrix."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs.kinds.base import Input
from daskpca.inputs.phrases import listing, number_type
from daskpca.inputs.tables.columns import values_of
from daskpca.inputs.time.axis import SampleAxis
from daskpca.inputs.time.joins import Side, named_alike, places_in

_WHO = "The data and sample_weight"


def resolve(given: Any, data: Input) -> np.ndarray:
    """Return ``sample_weight`` as one checked number for each row of the matrix.

    Labelled weights are matched to labelled data by label, and all others by position.
    """
    if hasattr(given, "compute"):
        given = given.compute()
    if isinstance(given, xr.DataArray | pd.Series) and data.samples is not None:
        match = _on_rows if data.index is not None else _on_dimensions
        given = match(given, data.samples)
    if isinstance(given, pd.Series):
        given = values_of(given.to_frame())[:, 0]
    values = np.ma.asarray(given)
    shape = data.matrix.sources[0].shape[: data.matrix.sample_ndim]
    number_type(values.dtype, "sample_weight")
    if values.shape not in ((), shape, (data.matrix.n,)):
        raise ValueError(f"sample_weight has shape {values.shape}, and the samples have {shape}.")
    numbers = np.ma.filled(values.astype(np.float64), np.nan)
    flat = np.broadcast_to(numbers.ravel(), data.matrix.nominal_n)
    if not (np.isfinite(flat) & (flat >= 0)).all():
        raise ValueError(
            "sample_weight must be finite and not negative. A weight of zero leaves a sample out."
        )
    return flat


def _on_dimensions(weights: xr.DataArray | pd.Series, samples: SampleAxis) -> np.ndarray:
    """Return the weights matched by label to xarray data, in the shape of its sample dimensions.

    Weights may run along only some of the dimensions, such as the members.
    """
    if isinstance(weights, pd.Series):
        names = set(weights.index.names)
        weights = xr.DataArray(weights)
        if names <= set(samples.dims):
            weights = weights.unstack()
    weights = named_alike(samples.labels, weights)
    if foreign := [dim for dim in weights.dims if dim not in samples.dims]:
        raise ValueError(
            f"sample_weight runs along {listing(foreign)}, and only {listing(samples.dims)} "
            "count the samples."
        )
    axis = SampleAxis.of(weights, weights.dims)
    places = {dim: _places(Side(samples, dim), Side(axis, dim)) for dim in weights.dims}
    if lacking := [dim for dim, found in places.items() if (found < 0).any()]:
        raise ValueError(
            f"sample_weight lacks some of the data's labels along {listing(lacking)}. "
            "A weight of zero leaves a sample out."
        )
    return weights.variable[places].set_dims(dict(samples.labels.sizes)).to_numpy()


def _on_rows(weights: xr.DataArray | pd.Series, samples: SampleAxis) -> Any:
    """Return the weights in the order of a table's rows, matched by index if they have one."""
    if isinstance(weights, xr.DataArray):
        if not weights.indexes:
            return weights
        weights = weights.to_series()
    axis = SampleAxis.of_table(weights.index)
    places = _places(Side(samples, samples.dims[0]), Side(axis, axis.dims[0]))
    if (places < 0).any():
        raise ValueError(
            "sample_weight is matched to the rows by its index, which lacks some of their labels. "
            "To match by position, pass sample_weight.to_numpy()."
        )
    return weights.iloc[places]


def _places(samples: Side, weights: Side) -> np.ndarray:
    """Return the position of each sample among the weights along one dimension, or -1.

    Weights are made for the data. So if they have all of its time stamps, equal stamps match, and
    the periods that they stand for need no comparing.
    """
    own, given = samples.labels, weights.labels
    if own is not None and given is not None and weights.axis.periods is None:
        if given.equals(own):
            return np.arange(len(own))
        if given.is_unique:
            places = given.get_indexer(own)
            if (places >= 0).all():
                return places
    return places_in(samples, weights, _WHO)
