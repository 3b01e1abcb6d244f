"""The value of --weights: a method's name, or a variable of the input or of another file."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from daskpca.cli.shared_options import Setting
from daskpca.inputs import cf
from daskpca.inputs.files import datasets_in
from daskpca.inputs.grids import areas
from daskpca.inputs.phrases import listing
from daskpca.inputs.weights import Sizes

_METHODS = (None, "area", "coslat")


def weight_files(text: str | None) -> list[str]:
    return [text.rpartition(":")[0]] if text and ":" in text else []


def open_weights(text: str | None, sources: Sequence[str], setting: Setting) -> Any:
    """A variable of cell sizes weights the variance by them. Any other multiplies the values."""
    if text is None or text in _METHODS:
        return text
    name, known = text.rpartition(":")[2], []
    paths = weight_files(text) or sources
    for dataset in (one for path in paths for one in datasets_in(path, setting.storage_options)):
        if name in dataset.variables:
            variable = _steady(cf.with_grid(dataset, [name])[name])
            return Sizes(variable) if areas.is_size(variable, dataset) else variable
        known += list(dataset.data_vars)
    raise ValueError(
        f"--weights names no variable {name!r}, among {listing(dict.fromkeys(known))}. Give area, "
        "coslat, a variable of the input, or FILE:VARIABLE."
    )


def _steady(variable: xr.DataArray) -> xr.DataArray:
    """CDO and some models give even a constant field a time of its own."""
    time = cf.find_time(variable)
    return variable.isel({time: 0}, drop=True) if time and variable.sizes[time] == 1 else variable
