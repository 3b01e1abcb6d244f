"""Weights that are named by a text: a method, or a variable of the sources or of another file."""

from typing import Any

import xarray as xr

from daskpca.inputs import cf
from daskpca.inputs.files import datasets_in
from daskpca.inputs.grids import areas
from daskpca.inputs.phrases import listing
from daskpca.inputs.weights import Sizes
from daskpca.jobs.sources import Sources

_METHODS = ("area", "coslat")


def weight_files(weights: Any) -> list[str]:
    """Return the file that a text such as "grid.nc:area" names, as a list of one or none."""
    if isinstance(weights, str) and ":" in weights:
        return [weights.rpartition(":")[0]]
    return []


def open_weights(weights: Any, sources: Sources) -> Any:
    """Return the estimator's ``weights``, with the name of a variable replaced by its values.

    A variable of cell sizes weights the variance by them. Any other multiplies the values.
    """
    if not isinstance(weights, str) or weights in _METHODS:
        return weights
    name = weights.rpartition(":")[2]
    known = []
    for path in weight_files(weights) or sources.paths:
        for dataset in datasets_in(path, sources.storage_options):
            if name in dataset.variables:
                variable = _without_time(cf.with_grid(dataset, [name])[name])
                return Sizes(variable) if areas.is_size(variable, dataset) else variable
            known += list(dataset.data_vars)
    raise ValueError(
        f"--weights names no variable {name!r}, among {listing(dict.fromkeys(known))}. Give area, "
        "coslat, a variable of the input, or FILE:VARIABLE."
    )


def _without_time(variable: xr.DataArray) -> xr.DataArray:
    """Drop the single time that CDO and some models give even to a constant field."""
    time = cf.find_time(variable)
    if time and variable.sizes[time] == 1:
        return variable.isel({time: 0}, drop=True)
    return variable
