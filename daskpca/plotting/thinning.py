"""Scores in any container and of any size, as a DataArray that is small enough to draw."""

import itertools
import math
from collections.abc import Hashable
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from dask import is_dask_collection

from daskpca.inputs import kind_of
from daskpca.thresholds import thresholds

CLASSES = "(classes)"
"""The coordinate that carries the classes through the thinning."""


def labelled(scores: Any) -> xr.DataArray:
    """The scores with a numbered ``component`` dimension, as lazy as they came."""
    if not isinstance(scores, xr.DataArray):
        scores = kind_of(scores).to_xarray(scores, "scores")["scores"]
    if "component" in scores.coords and not scores["component"].dims:
        scores = scores.expand_dims("component")
    if "component" not in scores.dims or scores.ndim < 2 or not scores.size:
        raise ValueError(
            "Scores need samples and a 'component' dimension, as PCA.transform gives them; "
            f"these have {dict(scores.sizes)}."
        )
    if "component" not in scores.coords:
        scores = scores.assign_coords(component=np.arange(1, scores.sizes["component"] + 1))
    return scores.transpose(..., "component")


def with_classes(scores: xr.DataArray, classes: Any) -> xr.DataArray:
    """Attach the class of each sample: a coordinate's name, a DataArray, or values in order."""
    if isinstance(classes, str):
        classes = scores[classes]
    if is_dask_collection(classes) and hasattr(classes, "index"):
        classes = classes.compute()
    if isinstance(classes, pd.Series) and (rows := scores.indexes.get(scores.dims[0])) is not None:
        classes = _by_label(classes, rows)
    if isinstance(classes, xr.DataArray):
        return scores.assign_coords({CLASSES: classes.reset_coords(drop=True)})
    values, shape = _as_array(classes), scores.shape[:-1]
    if values.size != math.prod(shape):
        raise ValueError(
            f"classes has {values.size} values for {math.prod(shape)} samples. Give one for each."
        )
    return scores.assign_coords({CLASSES: (scores.dims[:-1], values.reshape(shape))})


def _by_label(classes: pd.Series, rows: pd.Index) -> pd.Series:
    if classes.index.equals(rows) or (
        isinstance(classes.index, pd.RangeIndex) and not rows.isin(classes.index).all()
    ):
        return classes
    if not (classes.index.is_unique and rows.isin(classes.index).all()):
        raise ValueError(
            "classes is matched to the scores by its index, which lacks or repeats some of their "
            "labels. To match by position, pass classes.to_numpy()."
        )
    return classes.reindex(rows)


def thinned(scores: xr.DataArray, numbers: list[int]) -> tuple[xr.DataArray, dict[Hashable, int]]:
    """Load these components of evenly spaced samples; give the stride of each dimension too."""
    strides, room = {}, float(thresholds.plotted_samples)
    dims = sorted(scores.dims[:-1], key=scores.sizes.__getitem__)
    for left, dim in zip(range(len(dims), 0, -1), dims, strict=True):
        strides[dim] = _stride(scores.sizes[dim], int(room ** (1 / left)))
        room /= math.ceil(scores.sizes[dim] / strides[dim])
    every = {dim: slice(None, None, stride) for dim, stride in strides.items()}
    return scores.isel(every).sel(component=numbers).compute(), strides


def _stride(size: int, most: int) -> int:
    """One that shares no factor with the usual cycles, so that it does not show only Januaries."""
    strides = itertools.count(math.ceil(size / most))
    return next(stride for stride in strides if math.gcd(stride, 2 * 3 * 5 * 7 * 73) == 1)


def _as_array(values: Any) -> Any:
    """A NumPy or Dask array of known shape. Lengths that Dask does not know cost one read."""
    if isinstance(values, zarr.Array):
        return da.from_zarr(values)
    if isinstance(values, da.Array):
        return values.copy().compute_chunk_sizes() if math.isnan(values.size) else values
    return np.asarray(values)
