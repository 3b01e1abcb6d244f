"""Labels for results that have no container of their own."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from daskpca.inputs.coords import COMPONENT, component_coords, index_coords, make_way, storable
from daskpca.inputs.layout import FEATURE, SAMPLE, Layout
from daskpca.numerics.arrays import Array


def score_names(k: int) -> list[str]:
    """Return the names of ``k`` columns of scores, as scikit-learn's PCA has them."""
    return [f"pca{i}" for i in range(k)]


def labelled_matrix(
    values: Array, name: str, index: pd.Index | None = None, columns: pd.Index | None = None
) -> xr.Dataset:
    """Return a Dataset of samples by components if ``name`` is "scores", else by features."""
    if values.ndim > 2 and name == "scores":
        dims = [*(f"{SAMPLE}_{axis}" for axis in range(values.ndim - 1)), COMPONENT]
        array = xr.DataArray(values, component_coords(values.shape[-1]), dims, name)
        return storable(array).to_dataset()
    if values.ndim != 2:
        raise ValueError(f"Scores are a matrix of samples by components, not {values.ndim}-D.")
    if name == "scores":
        column_dim = COMPONENT
        coords = component_coords(values.shape[1])
    else:
        column_dim = FEATURE
        coords = xr.Coordinates() if columns is None else index_coords(columns, FEATURE)
    taken = {name, COMPONENT, FEATURE, *coords}
    row_dim = SAMPLE
    if index is not None and isinstance(index.name, str) and index.name not in taken:
        row_dim = index.name
    array = storable(xr.DataArray(values, coords, (row_dim, column_dim), name))
    if index is not None:
        array = array.assign_coords(index_coords(index, row_dim, taken))
    return make_way(array, [name]).to_dataset()


def labelled_maps(values: Array, layout: Layout, attrs: Sequence[dict]) -> Any:
    """Return a row of values for each component, in the kind of container that was fitted."""
    if layout.is_xarray:
        layout = layout.making_way({COMPONENT})
        numbers = component_coords(len(values))
        return layout.label(layout.unflatten(values), attrs, (COMPONENT,), numbers)
    if layout.columns is None:
        return layout.unflatten(values)[0]
    return pd.DataFrame(values, score_names(len(values)), layout.columns)
