"""The user's weights on the samples as one number for each row of the matrix."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs.kinds.base import Input
from daskpca.inputs.tables.columns import values_of
from daskpca.inputs.time.joining import named_alike, shared_samples
from daskpca.inputs.wording import listing, number_type


def resolve(given: Any, data: Input) -> np.ndarray:
    """Labelled weights are matched to labelled data by label, and all others by position."""
    given = given.compute() if hasattr(given, "compute") else given
    shape = data.matrix.sources[0].shape[: data.matrix.sample_ndim]
    if isinstance(given, xr.DataArray) and data.layout.is_xarray:
        given = _on_grid(given, data.samples)
    elif isinstance(given, pd.Series) and data.layout.is_xarray:
        given = _on_grid(_as_field(given, data.samples), data.samples)
    elif data.index is not None and (
        isinstance(given, pd.Series) or getattr(given, "indexes", None)
    ):
        given = _by_index(given if isinstance(given, pd.Series) else given.to_series(), data.index)
    values = np.ma.asarray(
        values_of(given.to_frame())[:, 0] if isinstance(given, pd.Series) else given
    )
    number_type(values.dtype, "sample_weight")
    if values.shape not in ((), shape, (data.matrix.n,)):
        raise ValueError(f"sample_weight has shape {values.shape}, and the samples have {shape}.")
    flat = np.broadcast_to(
        np.ma.filled(values.astype(np.float64), np.nan).ravel(), data.matrix.nominal_n
    )
    if not (np.isfinite(flat) & (flat >= 0)).all():
        raise ValueError(
            "sample_weight must be finite and not negative. A weight of zero leaves a sample out."
        )
    return flat


def _as_field(series: pd.Series, samples: Any) -> xr.DataArray:
    field = xr.DataArray(series)
    return field.unstack() if set(series.index.names) <= set(samples.dims) else field


def _on_grid(weights: xr.DataArray, samples: Any) -> np.ndarray:
    """Weights may run along only some of the dimensions, such as the members."""
    weights = named_alike(samples, weights)
    if foreign := [dim for dim in weights.dims if dim not in samples.dims]:
        raise ValueError(
            f"sample_weight runs along {listing(foreign)}, and only {listing(samples.dims)} "
            "count the samples."
        )
    own, theirs = (
        shared_samples(samples, weights, weights.dims, "The data and sample_weight")
        if weights.dims
        else ({}, {})
    )
    if lacking := [dim for dim in own if len(own[dim]) < samples.sizes[dim]]:
        raise ValueError(
            f"sample_weight lacks some of the data's labels along {listing(lacking)}. "
            "A weight of zero leaves a sample out."
        )
    return weights.variable[theirs].set_dims(dict(samples.sizes)).to_numpy()


def _by_index(weights: pd.Series, index: pd.Index) -> pd.Series:
    if weights.index.equals(index):
        return weights
    if not (weights.index.is_unique and index.isin(weights.index).all()):
        raise ValueError(
            "sample_weight is matched to the rows by its index, which lacks or repeats some of "
            "their labels. To match by position, pass sample_weight.to_numpy()."
        )
    return weights.reindex(index)
