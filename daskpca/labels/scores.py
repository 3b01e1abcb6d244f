"""Scores that the user hands back, and maps that go with the components."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from daskpca.arrays import Array, float_type, namespace
from daskpca.blocks.containers import zarr_values
from daskpca.labels.inputs import score_names, storable
from daskpca.labels.layout import COMPONENT, Layout, component_coords, coords_within
from daskpca.labels.matching import listing


class Scores(NamedTuple):
    values: Array
    """The sample axes, then components."""
    components: np.ndarray
    """Which of the model's those are, from 0."""
    shapes: list[tuple[int, ...]]
    """In which shapes the features are wanted."""
    wrap: Callable[[Sequence[Array]], Any]


def read(scores: Any, layout: Layout, k: int) -> Scores:
    """Labelled scores may be of some of the components, in any order."""
    flat = [(layout.size,)]
    if isinstance(scores, xr.DataArray):
        return _read_labelled(scores, layout, k)
    if isinstance(scores, pd.DataFrame):
        index, named = scores.index, all(str(name).startswith("pca") for name in scores.columns)
        which = _which(scores.columns, score_names(k)) if named else _all(scores.shape[1], k)
        values = _floats(scores.to_numpy())
        return Scores(values, which, flat, lambda p: pd.DataFrame(p[0], index, layout.columns))
    if isinstance(scores, zarr.Array):
        scores = zarr_values(scores)
    values = scores if isinstance(scores, da.Array) else namespace(scores).asarray(scores)
    if values.ndim not in (1, 2):
        raise ValueError(f"Scores must be samples by components, and have shape {values.shape}.")
    return Scores(_floats(values), _all(values.shape[-1], k), flat, lambda parts: parts[0])


def _read_labelled(scores: xr.DataArray, layout: Layout, k: int) -> Scores:
    if COMPONENT in scores.coords and COMPONENT not in scores.dims:
        scores = scores.expand_dims(COMPONENT)
    if COMPONENT not in scores.dims:
        raise ValueError(f"Scores need a dimension {COMPONENT!r}, and have {listing(scores.dims)}.")
    scores = scores.transpose(..., COMPONENT)
    labels = scores.indexes.get(COMPONENT)
    which = _all(scores.shape[-1], k) if labels is None else _which(labels, range(1, k + 1))
    samples = scores.dims[:-1]

    def wrap(parts: Sequence[Array]) -> xr.DataArray | xr.Dataset:
        parts = [p if f.dims else p[..., 0] for p, f in zip(parts, layout.fields, strict=True)]
        attrs = [field.attrs for field in layout.fields]
        labelled = layout.label(parts, coords_within(scores, samples), samples, attrs)
        return labelled.map(storable) if isinstance(labelled, xr.Dataset) else storable(labelled)

    return Scores(_floats(scores.data), which, [f.shape or (1,) for f in layout.fields], wrap)


def _floats(values: Array) -> Array:
    return values.astype(float_type(values.dtype), copy=False)


def _all(count: int, k: int) -> np.ndarray:
    if count != k:
        raise ValueError(
            f"The scores have {count} components, and the model has {k}. "
            "Use truncate to get a model with fewer."
        )
    return np.arange(k)


def _which(labels: pd.Index, known: Sequence) -> np.ndarray:
    which = pd.Index(known).get_indexer(labels)
    if (which < 0).any() or not labels.is_unique:
        raise ValueError(
            f"The scores are of the components {listing(labels)}, and the model has "
            f"{listing(known)}. Use the model that made them."
        )
    return which


def label_maps(values: Array, layout: Layout, attrs: Sequence[dict]) -> Any:
    """One row for each component, in the kind of container that was fitted."""
    if layout.is_xarray:
        numbers = component_coords(len(values))
        return layout.label(layout.unflatten(values), numbers, (COMPONENT,), attrs)
    if layout.columns is None:
        return values
    return pd.DataFrame(np.asarray(values), score_names(len(values)), layout.columns)
