"""The areas of a grid's cells: as stated, else from their bounds, else from their spacing."""

import re
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import cf, units
from daskpca.inputs.coords import L, Labelled, attribute, coords_within
from daskpca.inputs.grids import geography, regions
from daskpca.inputs.grids.feature_matches import OtherGridError, Sides, shared_positions
from daskpca.inputs.grids.grid import Grid

_BESIDE = "daskpca_grid"
"""The key in the encoding of a latitude or longitude under which its file's bounds are left."""

POLE = 90.001
"""A latitude of this size or more is no latitude. The excess over 90 allows for rounding."""

_SIZE_NAME = re.compile(
    r"(cell_?|grid_?)?(area|volume|thickness)(cell[ao]|_?\w{0,4})?|[tuv](area|vol)"
    r"|(vol|thk|mass)cello",
    re.IGNORECASE,
)
_SIZE_STANDARD_NAMES = ("cell_area", "cell_thickness", "ocean_volume", "sea_water_volume")
_EQUAL_AREA = re.compile(r"healpix|equal_area|albers|sinusoidal", re.IGNORECASE)


def with_bounds_of(field: xr.DataArray, dataset: xr.Dataset) -> xr.DataArray:
    """Return the variable with a record of its cells' bounds, which a DataArray cannot hold.

    The bounds lie in the encoding of its coordinates, which arithmetic and ``where`` keep.
    """
    dataset = cf.with_grid(dataset)
    angles = [
        name
        for name, coord in field.coords.items()
        if coord.dims and name in dataset.variables and geography.is_geographic(coord)
    ]
    bounds_names = (_bounds_name(angle, dataset) for angle in angles)
    corners = [name for name in bounds_names if name is not None]
    if not corners:
        return field
    bounds = dataset.drop_vars(set(dataset.variables) - {*angles, *corners}).drop_encoding()
    if all(name in dataset.indexes for name in angles):
        # Bounds of axes are small. Once loaded, they tie no weights made from latitude to the file.
        bounds = steady(bounds).compute()
    coords = {name: field[name].variable.copy(deep=False) for name in angles}
    for coord in coords.values():
        coord.encoding = {**coord.encoding, _BESIDE: bounds}
    return field.assign_coords(coords)


def measure_name(attrs: dict) -> str | None:
    """Return the variable that ``cell_measures`` names as the cells' areas, if any."""
    found = re.search(r"area\s*:\s*(\S+)", str(attrs.get("cell_measures", "")))
    return found[1] if found else None


def is_size(array: xr.DataArray, dataset: xr.Dataset) -> bool:
    """Return whether a variable holds cells' areas, volumes or thicknesses, by its metadata."""
    measures = {word for a in dataset.values() for word in attribute(a, "cell_measures").split()}
    own_units = attribute(array, "units")
    return (
        array.name in measures
        or attribute(array, "standard_name") in _SIZE_STANDARD_NAMES
        or units.is_area(own_units)
        or units.is_volume(own_units)
        or bool(_SIZE_NAME.fullmatch(str(array.name)))
    )


def as_weights(areas: np.ndarray) -> np.ndarray:
    """Return the root of each area over the mean area.

    Weights multiply values, so weighting the variance by area takes the root.
    """
    with np.errstate(invalid="ignore"):
        return np.sqrt(areas / np.nanmean(areas))


def of_cells(grid: Grid, given: Labelled) -> xr.DataArray:
    """Return the areas of a grid's cells, over some of its dimensions.

    ``given`` is the data that the grid came from, which may hold the areas or the bounds.
    """
    name = measure_name(dict(grid.attrs))
    if name in grid.coords.coords:
        return grid.coords[name]
    angles = [given[c.name] for c in (*grid.position, *grid.rotated_position) if c is not None]
    beside = given if isinstance(given, xr.Dataset) else given.coords.to_dataset()
    remembered = [angle.encoding[_BESIDE] for angle in angles if _BESIDE in angle.encoding]
    if remembered and name not in beside.variables:
        covering = _covering(remembered[0], grid)
        if covering is not None:
            beside = covering
    areas = _from_variables(beside, grid)
    if areas is None and angles:
        areas = _from_file(angles[0].encoding.get("source"), grid)
    if areas is not None:
        return areas
    # With decode_coords="all", arithmetic loses cell_measures and keeps the coordinate.
    unnamed = [c for c in grid.coords.coords.values() if c.dims and _is_area(c)]
    if len(unnamed) == 1:
        return unnamed[0]
    why = (
        f" finds no areas for the cells of {grid.owner}: its grid is not regular in latitude and "
        "longitude, and comes with neither cell_measures nor bounds. Fit the whole Dataset, or "
        "what daskpca.open gives. Or name the areas: --weights FILE:VARIABLE, or in Python "
        "weights=np.sqrt(area / area.mean())."
    )
    raise ValueError(Message(Option("weights", "area"), why))


def _is_area(coord: xr.DataArray) -> bool:
    is_stated = attribute(coord, "standard_name") == "cell_area"
    return is_stated or units.is_area(attribute(coord, "units"))


def _covering(beside: xr.Dataset, grid: Grid) -> xr.Dataset | None:
    """Return a file's variables cropped to a grid; None if the data has since been regridded."""
    beside = regions.cropped(beside, grid)
    angles = [c for c in (*grid.position, *grid.rotated_position) if c is not None]
    dims = [dim for dim in grid.dims if any(dim in angle.dims for angle in angles)]
    if not set(dims) <= set(beside.dims):
        return None
    try:
        shared_positions(grid.along(dims), Grid.of(beside, dims), Sides())
    except OtherGridError:
        return None
    return beside


def _from_file(path: object, grid: Grid) -> xr.DataArray | None:
    """Return the areas from the NetCDF file that xarray read the variable from, if it tells."""
    if not (isinstance(path, str) and Path(path).is_file()):
        return None
    with xr.open_dataset(path, decode_times=False) as file:
        beside = _covering(cf.with_grid(file), grid)
        areas = None if beside is None else _from_variables(beside, grid)
        return None if areas is None else areas.load()


def _from_variables(beside: xr.Dataset, grid: Grid) -> xr.DataArray | None:
    """Return the areas by the first rule that the grid and the variables ``beside`` it allow."""
    name = measure_name(dict(grid.attrs))
    if name in beside.variables and set(steady(beside[name]).dims) <= set(grid.dims):
        return steady(beside[name])
    if grid.projection and _EQUAL_AREA.search(grid.projection):
        return xr.DataArray(1.0)
    lat, lon = grid.position
    if lat is not None:
        checked_latitude(lat)
    areas = _within_bounds(lat, lon, beside)
    if areas is not None:
        return areas
    if grid.rotated_position[0] is not None:
        lat, lon = grid.rotated_position
    if lat is None:
        return None
    if grid.projection:
        return _between_centres(lat, lon) if lon is not None and lat.ndim == 2 else None
    if lat.ndim == 1 and (lon is None or lon.dims != lat.dims):
        north = _edges(lat, beside)
        east = None if lon is None else _edges(lon, beside)
        return _of_bands(north, east)
    return None


def checked_latitude(latitude: xr.DataArray) -> xr.DataArray:
    """Return a latitude in degrees. Numbers beyond the poles, or maybe in radians, are refused."""
    degrees = geography.in_degrees(latitude)
    known = np.unique(degrees.to_numpy()[np.isfinite(degrees.to_numpy())])
    beyond = known[np.abs(known) >= POLE]
    otherwise = 'Or state the areas of the cells as cell_measures, for weights of "area".'
    # One such value in a list of positions is a fill value, which may well lie over land.
    fill_values_allowed = 0 if latitude.name in latitude.dims else 1
    if len(beyond) > fill_values_allowed:
        raise ValueError(
            f"The latitude {latitude.name!r} reaches {beyond[np.abs(beyond).argmax()]:g}°, beyond "
            f"±90°, so it gives no weights. Correct it. {otherwise}"
        )
    is_small = len(known) > 1 and np.abs(known).max() < np.pi / 2 + 1e-6
    if is_small and (known % 0.25).any() and not attribute(latitude, "units"):
        raise ValueError(
            f"The latitude {latitude.name!r} has no units and lies within ±π/2, so it may be in "
            f'radians or in degrees. Give it units="radians" or units="degrees_north". {otherwise}'
        )
    return degrees


def steady(array: L) -> L:
    """Return the array at its first time, if it has any. Joining files repeats a grid in time."""
    time = cf.find_time(array)
    return array if time is None else array.isel({time: 0}, drop=True)


def _bounds_name(angle: Hashable, beside: xr.Dataset) -> Hashable | None:
    if angle not in beside.variables:
        return None
    names = (cf.bounds_name(beside[angle]), *cf.usual_bounds_names(angle))
    return next((name for name in names if name in beside.variables), None)


def _bounds(angle: xr.DataArray, beside: xr.Dataset) -> xr.DataArray | None:
    """Return the bounds of a latitude or longitude in degrees, with the corners last."""
    if (name := _bounds_name(angle.name, beside)) is None:
        return None
    corners = steady(beside[name])
    corner = cf.corner_dim(corners, angle, beside)
    if corner is None or not set(angle.dims) <= set(corners.dims):
        return None
    # Dataset.where spreads the bounds of one axis over the others, and masks them with the data.
    if spread := [dim for dim in corners.dims if dim not in (*angle.dims, corner)]:
        corners = corners.max(spread)
    corners = corners.transpose(*angle.dims, ...)
    degrees = geography.in_degrees(corners.assign_attrs(units=attribute(angle, "units")))
    return degrees.assign_coords(coords_within(beside, angle.dims).coords)


def _within_bounds(
    lat: xr.DataArray | None, lon: xr.DataArray | None, beside: xr.Dataset
) -> xr.DataArray | None:
    """Return the areas of cells whose bounds are polygons on the sphere; None if they are not.

    Each area is the sum of the triangles that fan out from the first corner.
    """
    if lat is None or lon is None or set(lat.dims) != set(lon.dims):
        return None
    north, east = _bounds(lat, beside), _bounds(lon, beside)
    if north is None or east is None or north.shape[-1] < 3:
        return None
    corners = geography.on_sphere(east.to_numpy(), north.to_numpy())
    a, b, c = corners[..., :1, :], corners[..., 1:-1, :], corners[..., 2:, :]
    # The solid angle of a triangle, by Van Oosterom and Strackee (1983).
    volume = np.vecdot(a, np.cross(b - a, c - a))
    angles = 2 * np.arctan2(volume, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
    return north[..., 0].copy(data=np.abs(np.nansum(angles, axis=-1))).drop_attrs(deep=False)


def _edges(angle: xr.DataArray, beside: xr.Dataset) -> xr.DataArray:
    """Return the two ends of each cell along an axis: its bounds, or halfway to its neighbours."""
    if (stated := _bounds(angle, beside)) is not None:
        return stated
    degrees = geography.in_degrees(angle).to_numpy()
    order = np.argsort(degrees)
    steps = np.diff(degrees[order], append=degrees.min() + 360)
    if geography.is_longitude(angle) and steps.max() > 1.01 * steps[-1]:
        # A region across the end of the range starts after the gap.
        order = np.roll(order, -1 - int(steps.argmax()))
    ordered = np.unwrap(degrees[order], period=360)
    below, above = _half_steps(ordered)
    pairs = np.column_stack([ordered - below, ordered + above])[np.argsort(order)]
    return xr.DataArray(pairs, dims=(*angle.dims, "ends"))


def _half_steps(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each cell reaches below and above its centre.

    At an end of the axis or at a hole in it, a cell reaches as far as it does the other way.
    """
    steps = np.diff(ordered)
    padded = np.pad(steps, 1, constant_values=np.nan)
    before, after = padded[:-2], padded[2:]
    is_hole = steps > np.fmax(before, after) * np.where(np.isnan(before + after), 3, 1.5)
    padded[1:-1][is_hole] = np.nan
    below, above = padded[:-1] / 2, padded[1:] / 2
    below, above = np.where(np.isnan(below), above, below), np.where(np.isnan(above), below, above)
    usual = np.median(steps) / 2 if len(steps) else 0.5
    return np.nan_to_num(below, nan=usual), np.nan_to_num(above, nan=usual)


def _of_bands(north: xr.DataArray, east: xr.DataArray | None) -> xr.DataArray:
    """Return the areas of a regular grid's cells, from their edges in latitude and longitude."""
    sines = north.copy(data=np.sin(np.radians(north.to_numpy().clip(-90, 90))))
    heights = abs(sines[..., 1] - sines[..., 0])
    if east is None:
        return heights
    widths = abs(east[..., 1] - east[..., 0])
    return heights * widths.where((widths <= 180) | (widths == 360), 360 - widths)


def _between_centres(lat: xr.DataArray, lon: xr.DataArray) -> xr.DataArray:
    """Return the areas of a projected grid's cells, from the distances between their centres.

    A projection is smooth, so the steps to the neighbours span each cell.
    """
    east, north = (
        geography.in_degrees(angle).transpose(*lat.dims).to_numpy() for angle in (lon, lat)
    )
    up, across = np.gradient(geography.on_sphere(east, north), axis=(0, 1))
    return xr.DataArray(np.linalg.norm(np.cross(up, across), axis=-1), dims=lat.dims)
