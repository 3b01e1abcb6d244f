"""Which two dimensions of a field make a picture, and what the others are set to."""

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.plotting.geography import find_position

LAG = "lag"


def plane_dims(field: xr.DataArray) -> set[Hashable]:
    """Those of latitude and longitude, or else the two longest, with the lag as a last resort."""
    if position := find_position(field):
        return {dim for coordinate in position for dim in coordinate.dims}
    return set(sorted(field.dims, key=lambda dim: (dim != LAG, field.sizes[dim]))[-2:])


def strongest(
    field: xr.DataArray, keep: Collection[Hashable] = ()
) -> tuple[xr.DataArray, list[str]]:
    """The map or image with the largest values, and where it lies along the other dimensions."""
    if field.size > 1:
        field = field.squeeze([d for d in field.dims if field.sizes[d] == 1 and d not in keep])
    plane = plane_dims(field) | set(keep)
    others = [dim for dim in field.dims if dim not in plane]
    if not others:
        return field, []
    power = (field**2).sum(plane).transpose(*others).to_numpy()
    best = dict(zip(others, np.unravel_index(power.argmax(), power.shape), strict=True))
    return field.isel(best), [level_name(field[dim][at]) for dim, at in best.items()]


def level_name(label: xr.DataArray) -> str:
    return f"{label.name} = {text(label.to_numpy()[()])} {label.attrs.get('units', '')}".rstrip()


def text(value: object) -> str:
    if isinstance(value, np.timedelta64):
        return str(pd.Timedelta(value)).removesuffix(" 00:00:00")
    return f"{value:g}" if isinstance(value, np.floating) else str(value)
