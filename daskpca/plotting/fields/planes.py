"""The plane of a field: which two dimensions make its picture, and what the others are set to."""

import math
from collections.abc import Collection, Hashable

import numpy as np
import xarray as xr

from daskpca.inputs.grids.rasters import pixel_dims
from daskpca.plotting import labels, ticks
from daskpca.plotting.fields.positions import find_position

LAG = "lag"


def plane_dims(field: xr.DataArray) -> set[Hashable]:
    """The dimensions to draw: a map's, or else the two longest, with the lag as a last resort."""
    on_map = map_dims(field)
    if on_map:
        return on_map
    return set(sorted(field.dims, key=lambda dim: (dim != LAG, field.sizes[dim]))[-2:])


def map_dims(field: xr.DataArray) -> set[Hashable]:
    """The dimensions of latitude and longitude, or of y and x; none if the field has neither."""
    position = find_position(field)
    if position:
        return {dim for coordinate in position for dim in coordinate.dims}
    return set(pixel_dims(field) or ())


def coarser(field: xr.DataArray, dims: Collection[Hashable], most: int) -> xr.DataArray:
    """Every so many rows and columns of a plane, so that about ``most`` cells remain."""
    cells = math.prod(field.sizes[dim] for dim in dims)
    stride = math.ceil(math.sqrt(cells / most))
    return field.isel({dim: slice(None, None, stride) for dim in dims})


def strongest(
    field: xr.DataArray, keep: Collection[Hashable] = ()
) -> tuple[xr.DataArray, list[str]]:
    """The map or image with the largest values, and in words where along the other dimensions."""
    if field.size > 1:
        field = field.squeeze([d for d in field.dims if field.sizes[d] == 1 and d not in keep])
    plane = plane_dims(field) | set(keep)
    others = [dim for dim in field.dims if dim not in plane]
    if not others:
        return field, []
    power = (field**2).sum(plane).transpose(*others).to_numpy()
    best = dict(zip(others, np.unravel_index(power.argmax(), power.shape), strict=True))
    return field.isel(best), [level_name(field, dim, place) for dim, place in best.items()]


def level_name(field: xr.DataArray, dim: Hashable, place: int | np.integer) -> str:
    """One place along a dimension in words, such as "depth = 50 m"."""
    coordinate = ticks.best_coordinate(field, dim)
    if coordinate is None:
        return f"{dim} = {place}"
    return labels.of_level(coordinate[place])
