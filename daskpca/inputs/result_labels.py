"""Labels for results that have no container of their own."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from daskpca.inputs.coords import COMPONENT, component_coords, index_coords, make_way, storable
from daskpca.inputs.layout import FEATURE, SAMPLE, Layout
from daskpca.numerics.arrays import Array


def score_names(k: int) -> list[str]:
    return [f"pca{i}" for i in range(k)]


def labelled_matrix(
    values: Array, name: str, index: pd.Index | None = None, columns: pd.Index | None = None
) -> xr.Dataset:
    """Samples by components if ``name`` is "scores", and otherwise by features."""
    if values.ndim > 2 and name == "scores":
        dims = [*(f"{SAMPLE}_{axis}" for axis in range(values.ndim - 1)), COMPONENT]
        return storable(
            xr.DataArray(values, component_coords(values.shape[-1]), dims, name)
        ).to_dataset()
    if values.ndim != 2:
        raise ValueError(f"Scores are a matrix of samples by components, not {values.ndim}-D.")
    if name == "scores":
        across, coords = COMPONENT, component_coords(values.shape[1])
    else:
        across = FEATURE
        coords = xr.Coordinates() if columns is None else index_coords(columns, FEATURE)
    taken = {name, COMPONENT, FEATURE, *coords}
    is_named = index is not None and isinstance(index.name, str) and index.name not in taken
    rows = index.name if index is not None and is_named else SAMPLE
    array = storable(xr.DataArray(values, coords, (rows, across), name))
    array = array if index is None else array.assign_coords(index_coords(index, rows, taken))
    return make_way(array, [name]).to_dataset()


def labelled_maps(values: Array, layout: Layout, attrs: Sequence[dict]) -> Any:
    """One row for each component, in the kind of container that was fitted."""
    if layout.is_xarray:
        layout = layout.making_way({COMPONENT})
        parts, numbers = layout.unflatten(values), component_coords(len(values))
        return layout.label(parts, attrs, (COMPONENT,), numbers)
    if layout.columns is None:
        return layout.unflatten(values)[0]
    return pd.DataFrame(values, score_names(len(values)), layout.columns)
