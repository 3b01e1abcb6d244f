"""Matches new data that has only some of a model's features. The model takes the rest as gaps."""

import dataclasses
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from daskpca.inputs.coords import Indexers, Labelled
from daskpca.inputs.grids.feature_matches import points_in
from daskpca.inputs.grids.grid import Grid
from daskpca.inputs.layout import Field, Layout, Order
from daskpca.inputs.phrases import Places


class Overlap(NamedTuple):
    """The features of a model that some new data also has, and their layout."""

    layout: Layout
    features: np.ndarray
    """The position of each shared feature among the model's features."""

    @classmethod
    def of(cls, data: Labelled, model: Layout) -> "Overlap | None":
        """Return the overlap, matched by names and labels; None if it is all or nothing."""
        arrays = _arrays_by_name(data, model)
        indexers: Indexers = {}
        for field in model.fields:
            array = arrays.get(field.name)
            if array is not None and set(field.dims) <= set(array.dims):
                indexers |= points_in(model.grid_of(field), Grid.of(array, field.dims))
        if not arrays or (len(arrays) == len(model.fields) and not indexers):
            return None
        fields = []
        features = []
        for field, offset in model.with_offsets():
            if field.name in arrays:
                numbers = _feature_numbers(field, indexers)
                fields.append(dataclasses.replace(field, shape=numbers.shape))
                features.append(offset + numbers.ravel())
        coords = model.coords.isel(indexers, missing_dims="ignore")
        layout = dataclasses.replace(model, fields=tuple(fields), coords=coords)
        return cls(layout, np.concatenate(features))

    def in_model(self, order: Order) -> np.ndarray:
        """Convert positions among the overlap's features to positions among the model's."""
        return self.features if order is None else self.features[order]


def _arrays_by_name(data: Labelled, model: Layout) -> dict[Hashable, xr.DataArray]:
    """Return the model's variables that the data has. A model of one takes any DataArray."""
    names = [field.name for field in model.fields]
    if isinstance(data, xr.Dataset):
        return {name: data[name] for name in names if name in data.data_vars}
    if len(names) == 1:
        return {names[0]: data}
    return {data.name: data} if data.name in names else {}


def _feature_numbers(field: Field, indexers: Indexers) -> np.ndarray:
    """Return the flat positions of the features that the indexers select, in their shape."""
    numbers = xr.Variable(field.dims, np.arange(field.size).reshape(field.shape))
    return numbers.isel(indexers, missing_dims="ignore").to_numpy()


def require_half(model: Layout, order: Order) -> None:
    """Refuse data that lacks over half of the features that the model uses."""
    if order is None or model.may_lack is None:
        return
    lacking = model.may_lack.copy()
    lacking[order] = False
    count = int(lacking.sum())
    total = int(model.may_lack.sum())
    if 2 * count > total:
        example = Places(None, model.fields, dict(model.coords.indexes)).feature(lacking.argmax())
        raise ValueError(
            f"The data lacks {count:,} of the model's {total:,} features, such as {example}. Up to "
            "half may be gaps. Check that it labels them as the model does, or fit on the "
            "features that both have."
        )
