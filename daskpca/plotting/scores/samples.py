"""The samples to draw: scores of any container and size, as a DataArray that is small enough."""

import itertools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from dask import is_dask_collection

from daskpca.api.pca import PCA
from daskpca.inputs import kind_of
from daskpca.inputs.coords import COMPONENT
from daskpca.thresholds import thresholds

CLASSES = "(classes)"
"""The coordinate that holds each sample's class, so that it is selected with its scores."""

_USUAL_CYCLES = 2 * 3 * 5 * 7 * 73
"""The prime factors of the hours in a day, the days in a week or a year, and the months."""


class Selection(NamedTuple):
    """Evenly spaced samples, in memory."""

    scores: xr.DataArray
    strides: dict[Hashable, int]
    """Along each dimension, how far apart they were."""


def labelled(scores: Any) -> xr.DataArray:
    """The scores with a numbered ``component`` dimension last, as lazy as they came."""
    if not isinstance(scores, xr.DataArray):
        scores = kind_of(scores).to_xarray(scores, "scores")["scores"]
    if COMPONENT in scores.coords and not scores[COMPONENT].dims:
        scores = scores.expand_dims(COMPONENT)
    if COMPONENT not in scores.dims or scores.ndim < 2 or not scores.size:
        raise ValueError(
            "Scores need samples and a 'component' dimension, as PCA.transform gives them; "
            f"these have {dict(scores.sizes)}."
        )
    if COMPONENT not in scores.coords:
        scores = scores.assign_coords({COMPONENT: np.arange(1, scores.sizes[COMPONENT] + 1)})
    return scores.transpose(..., COMPONENT)


def selection(scores: xr.DataArray, numbers: list[int]) -> Selection:
    """These components of as many evenly spaced samples as a picture can show."""
    strides = {}
    room = float(thresholds.plotted_samples)
    dims = sorted(scores.dims[:-1], key=scores.sizes.__getitem__)
    for done, dim in enumerate(dims):
        fair_share = int(room ** (1 / (len(dims) - done)))
        strides[dim] = _stride(scores.sizes[dim], fair_share)
        room /= math.ceil(scores.sizes[dim] / strides[dim])
    spaced = scores.isel({dim: slice(None, None, stride) for dim, stride in strides.items()})
    return Selection(spaced.sel({COMPONENT: numbers}).compute(), strides)


def in_standard_deviations(scores: xr.DataArray, model: PCA | None) -> xr.DataArray:
    """The scores divided by the model's standard deviations, or else by their own.

    Scores that do not vary, such as a single sample's, keep their own units.
    """
    if model is None:
        spread = pd.DataFrame(scores.to_numpy().reshape(-1, scores.shape[-1])).std().to_numpy()
    elif model.whiten:
        spread = np.ones(scores.sizes[COMPONENT])
    else:
        spread = np.sqrt(model.explained_variance_[scores[COMPONENT].to_numpy() - 1])
    if not (spread > 0).all():
        return scores
    return (scores / spread).assign_attrs(units="std. dev.")


def with_classes(scores: xr.DataArray, classes: Any) -> xr.DataArray:
    """The scores with each sample's class: a coordinate's name, a DataArray, or values in order."""
    if isinstance(classes, str):
        classes = scores[classes]
    if is_dask_collection(classes) and hasattr(classes, "index"):
        classes = classes.compute()
    if isinstance(classes, pd.Series) and scores.dims[0] in scores.indexes:
        classes = _by_label(classes, scores.indexes[scores.dims[0]])
    if isinstance(classes, xr.DataArray):
        return scores.assign_coords({CLASSES: classes.reset_coords(drop=True)})
    values = _as_array(classes)
    shape = scores.shape[:-1]
    if values.size != math.prod(shape):
        raise ValueError(
            f"classes has {values.size} values for {math.prod(shape)} samples. Give one for each."
        )
    return scores.assign_coords({CLASSES: (scores.dims[:-1], values.reshape(shape))})


def _by_label(classes: pd.Series, rows: pd.Index) -> pd.Series:
    """The classes in the order of the rows. Those that are only numbered go by position."""
    if classes.index.equals(rows):
        return classes
    has_all_rows = rows.isin(classes.index).all()
    if isinstance(classes.index, pd.RangeIndex) and not has_all_rows:
        return classes
    if not (classes.index.is_unique and has_all_rows):
        raise ValueError(
            "classes is matched to the scores by its index, which lacks or repeats some of their "
            "labels. To match by position, pass classes.to_numpy()."
        )
    return classes.reindex(rows)


def _stride(size: int, most: int) -> int:
    """A step that leaves at most so many, and does not keep hitting January or noon."""
    strides = itertools.count(math.ceil(size / most))
    return next(stride for stride in strides if math.gcd(stride, _USUAL_CYCLES) == 1)


def _as_array(values: Any) -> Any:
    """A NumPy or Dask array of known shape. Lengths that Dask does not know cost one read."""
    if isinstance(values, zarr.Array):
        return da.from_zarr(values)
    if not isinstance(values, da.Array):
        return np.asarray(values)
    if math.isnan(values.size):
        return values.copy().compute_chunk_sizes()
    return values
