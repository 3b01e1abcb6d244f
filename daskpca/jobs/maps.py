"""The job that maps a field on the scores of a stored model."""

from typing import Any

import numpy as np
import xarray as xr
import zarr

from daskpca.credentials import redact
from daskpca.inputs.coords import COMPONENT, component_coords, index_coords, make_way
from daskpca.inputs.layout import FEATURE
from daskpca.inputs.time.series import of_unknown_stamping
from daskpca.jobs.places import checked_output
from daskpca.jobs.resources import DEFAULT, Resources, on_device, running_on
from daskpca.jobs.results import load_pca
from daskpca.jobs.sources import Sources, opened
from daskpca.model.statistics.maps import Statistic
from daskpca.store.format_version import FORMAT_ATTRIBUTE
from daskpca.store.outputs import Sizes, sizes_in

_VARIABLE_NAMES: dict[Statistic, str] = {
    "regression": "regression",
    "correlation": "correlation",
    "significance": "p_value",
}
_FIRST_FORMAT_WITH_PERIODS = 3


def map_field(
    result: str,
    sources: Sources,
    output: str,
    *,
    overwrite: bool = False,
    resources: Resources = DEFAULT,
) -> Sizes:
    """Write a field's regression, correlation and p-value on stored scores, from one read.

    Parameters
    ----------
    result : path or URL
        A stored PCA with its scores.
    sources : Sources
        The files of the field.
    output : path or URL
        NetCDF or Zarr.
    overwrite, resources
        As for ``fit``.

    Returns
    -------
    dict
        The size along each dimension of each variable that was written.
    """
    options = sources.storage_options
    target = checked_output(output, [result, *sources.paths], overwrite, options)
    with load_pca(result, options) as (model, stored):
        if "scores" not in stored:
            raise ValueError(f"{redact(result)} holds no scores. Fit it without --no-scores.")
        # Each of zarr's threads would hold on to the memory in which it has decoded a chunk.
        with zarr.config.set({"async.concurrency": 1}):
            scores = _without_scalar_coords(stored["scores"]).load()
    data = on_device(opened(sources), resources)
    if stored.attrs[FORMAT_ATTRIBUTE] < _FIRST_FORMAT_WITH_PERIODS:
        scores = of_unknown_stamping(scores, data)
    with running_on(resources):
        dataset = _as_dataset(model._maps(data, scores, list(_VARIABLE_NAMES)))
        target.write(dataset)
    return sizes_in(dataset)


def _without_scalar_coords(scores: xr.DataArray) -> xr.DataArray:
    """Drop the scalar coordinates of the grid, which every variable of a store has."""
    return scores.drop_vars([name for name, coord in scores.coords.items() if not coord.dims])


def _as_dataset(maps: list[Any]) -> xr.Dataset:
    """Return the three maps, of any kind of container, as the variables of one Dataset."""
    variables: dict[str, xr.DataArray] = {}
    for name, values in zip(_VARIABLE_NAMES.values(), maps, strict=True):
        if isinstance(values, xr.Dataset):
            variables |= {f"{own}_{name}": array for own, array in values.data_vars.items()}
        elif isinstance(values, xr.DataArray):
            variables[name] = values
        else:
            variables[name] = _labelled_matrix(values)
    return xr.Dataset({name: make_way(array, variables) for name, array in variables.items()})


def _labelled_matrix(values: Any) -> xr.DataArray:
    array = xr.DataArray(np.asarray(values), component_coords(len(values)), (COMPONENT, FEATURE))
    columns = getattr(values, "columns", None)
    return array if columns is None else array.assign_coords(index_coords(columns, FEATURE))
