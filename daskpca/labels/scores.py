"""Scores that the user hands back, and maps that go with the components."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from daskpca.arrays import Array, as_matrix, densify, float_type, is_sparse, namespace
from daskpca.labels import stored, tables
from daskpca.labels.coords import COMPONENT, Labelled, component_coords, coords_within
from daskpca.labels.inputs import score_names
from daskpca.labels.layout import Layout
from daskpca.labels.wording import listing, number_type


class Scores(NamedTuple):
    values: Array
    """The sample axes, then components."""
    components: np.ndarray
    """Which of the model's those are, from 0."""
    shapes: Sequence[tuple[int, ...]]
    """In which shapes the features are wanted."""
    wrap: Callable[[Sequence[Array]], Any]


def read(scores: Any, layout: Layout, k: int) -> Scores:
    """Labelled scores may be of some of the components, in any order."""
    if isinstance(scores, xr.Dataset):
        raise TypeError('Scores are one DataArray. Take it from the Dataset: dataset["scores"].')
    if isinstance(scores, xr.DataArray):
        return _read_labelled(scores, layout, k)
    if isinstance(scores, pd.DataFrame):
        return _read_table(scores, layout, k)
    if isinstance(scores, pd.Series):  # one sample's
        row = _read_table(scores.to_frame().T, layout, k)
        return row._replace(wrap=lambda parts: row.wrap(parts).iloc[0].rename(scores.name))
    values = _as_array(scores)
    if values.ndim not in (1, 2):
        raise ValueError(f"Scores must be samples by components, and have shape {values.shape}.")
    return Scores(_floats(values), _all(values.shape[-1], k), [(layout.size,)], lambda p: p[0])


def _as_array(scores: Any) -> Array:
    if isinstance(scores, da.Array | zarr.Array):
        return scores if isinstance(scores, da.Array) else stored.bare_values(scores)
    if np.ma.isMaskedArray(scores) or is_sparse(scores):
        return densify(as_matrix(scores, scores.shape))
    return namespace(scores).asarray(scores)


def _read_table(scores: pd.DataFrame, layout: Layout, k: int) -> Scores:
    named = any(str(name).startswith("pca") for name in scores.columns)
    which = _which(scores.columns, score_names(k)) if named else _all(scores.shape[1], k)

    def wrap(parts: Sequence[Array]) -> pd.DataFrame:
        return pd.DataFrame(parts[0], scores.index.copy(), layout.columns, copy=False)

    return Scores(tables.values_of(scores), which, [(layout.size,)], wrap)


def _read_labelled(scores: xr.DataArray, layout: Layout, k: int) -> Scores:
    if COMPONENT in scores.coords and not scores[COMPONENT].dims:
        scores = scores.expand_dims(COMPONENT)
    if COMPONENT not in scores.dims:
        raise ValueError(
            f"Scores need a dimension {COMPONENT!r}, and have {listing(scores.dims)}. Rename it."
        )
    scores = scores.transpose(..., COMPONENT)
    labels, samples = scores.indexes.get(COMPONENT), scores.dims[:-1]
    which = _all(scores.shape[-1], k) if labels is None else _which(labels, range(1, k + 1))

    def wrap(parts: Sequence[Array]) -> Labelled:
        parts = [p if f.dims else p[..., 0] for p, f in zip(parts, layout.fields, strict=True)]
        coords = coords_within(scores, samples).coords
        return layout.label(parts, [field.attrs for field in layout.fields], samples, coords)

    return Scores(_floats(scores.data), which, [f.shape or (1,) for f in layout.fields], wrap)


def _floats(values: Array) -> Array:
    return values.astype(float_type(number_type(values.dtype, "The array of scores")), copy=False)


def _all(count: int, k: int) -> np.ndarray:
    if count != k:
        raise ValueError(
            f"The scores have {count} components, and the model has {k}. Use the model that "
            "made them, or truncate to get a model with fewer."
        )
    return np.arange(k)


def _which(labels: pd.Index, known: Sequence) -> np.ndarray:
    which = pd.Index(known).get_indexer(labels)
    if (which < 0).any() or labels.empty or not labels.is_unique:
        raise ValueError(
            f"The scores are of the components {listing(labels)}, and the model has "
            f"{listing(known)}. Give some of those, each once."
        )
    return which


def label_maps(values: Array, layout: Layout, attrs: Sequence[dict]) -> Any:
    """One row for each component, in the kind of container that was fitted."""
    if layout.is_xarray:
        layout = layout.making_way({COMPONENT})
        parts, numbers = layout.unflatten(values), component_coords(len(values))
        return layout.label(parts, attrs, (COMPONENT,), numbers)
    if layout.columns is None:
        return values
    return pd.DataFrame(values, score_names(len(values)), layout.columns)
