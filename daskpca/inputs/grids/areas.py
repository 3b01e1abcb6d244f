"""The areas of a grid's cells: as stated, else from their bounds, else from their spacing."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import cf, units
from daskpca.inputs.coords import Labelled, attribute, coords_within
from daskpca.inputs.grids import geography, mappings
from daskpca.inputs.layout import Field

BESIDE = "daskpca_grid"
"""The key in a variable's encoding under which ``daskpca.open`` leaves the rest of its grid."""

POLE = 90.001

_SIZE_NAME = re.compile(
    r"(cell_?|grid_?)?(area|volume|thickness)(cell[ao]|_?\w{0,4})?|[tuv](area|vol)"
    r"|(vol|thk|mass)cello",
    re.IGNORECASE,
)
_SIZE_STANDARD_NAMES = ("cell_area", "cell_thickness", "ocean_volume", "sea_water_volume")
_EQUAL_AREA = re.compile(r"healpix|equal_area|albers|sinusoidal", re.IGNORECASE)


def beside(data: Labelled, name: Hashable) -> xr.Dataset:
    """What may describe the cells of a variable. A DataArray cannot hold bounds by itself."""
    array = data.get(name, data) if isinstance(data, xr.Dataset) else data
    own = data if isinstance(data, xr.Dataset) else data.coords.to_dataset()
    return array.encoding.get(BESIDE, own)


def describing(dataset: xr.Dataset) -> xr.Dataset:
    """The variables of a file that may bound its cells. None is read."""
    dataset, corners = cf.with_grid(dataset), cf.bounds(dataset)
    return dataset.drop_vars([name for name in dataset.data_vars if name not in corners])


def measure_name(attrs: dict) -> str | None:
    found = re.search(r"area\s*:\s*(\S+)", str(attrs.get("cell_measures", "")))
    return found[1] if found else None


def is_size(array: xr.DataArray, dataset: xr.Dataset) -> bool:
    """Whether a variable holds cells' areas, volumes or thicknesses, by what its file says."""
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
    """Weights multiply values, so weighting the variance by area takes its root."""
    with np.errstate(invalid="ignore"):
        return np.sqrt(areas / np.nanmean(areas))


def of_cells(field: Field, coords: xr.Dataset, grid: xr.Dataset) -> xr.DataArray:
    """Over some of the field's dimensions. They may cover more than the field does."""
    coords = coords_within(coords, field.dims)
    name = measure_name(dict(field.attrs))
    if name in coords.coords or (
        name in grid.variables and set(steady(grid[name]).dims) <= set(field.dims)
    ):
        return coords[name] if name in coords.coords else steady(grid[name])
    projection = mappings.projection(field.attrs, coords)
    if projection and _EQUAL_AREA.search(projection):
        return xr.DataArray(1.0)
    lat, lon = _position(coords, rotated=False)
    if lat is not None:
        checked_latitude(lat)
    if (areas := _within_bounds(lat, lon, grid)) is not None:
        return areas
    lat, lon = (
        rotated if (rotated := _position(coords, rotated=True))[0] is not None else (lat, lon)
    )
    if lat is not None and lon is not None and projection and lat.ndim == 2:
        return _between_centres(lat, lon)
    if (
        lat is not None
        and not projection
        and lat.ndim == 1
        and (lon is None or lon.dims != lat.dims)
    ):
        return _of_bands(_edges(lat, grid), None if lon is None else _edges(lon, grid))
    whose = "the data" if field.name is None else repr(field.name)
    raise ValueError(
        Message(
            Option("weights", "area"),
            f" finds no areas for the cells of {whose}: its grid is not regular in latitude and "
            "longitude, and comes with neither cell_measures nor bounds. Fit the whole Dataset, or "
            "what daskpca.open gives before any arithmetic. Or name the areas: --weights "
            "FILE:VARIABLE, or in Python weights=np.sqrt(area / area.mean()).",
        )
    )


def checked_latitude(latitude: xr.DataArray) -> xr.DataArray:
    """In degrees, unless its numbers cannot be those of a latitude or may be radians."""
    degrees = geography.in_degrees(latitude)
    known = np.unique(degrees.to_numpy()[np.isfinite(degrees.to_numpy())])
    beyond = known[np.abs(known) >= POLE]
    otherwise = 'Or state the areas of the cells as cell_measures, for weights of "area".'
    # One such value in a list of positions is a fill value, which may well lie over land.
    if len(beyond) > (latitude.name not in latitude.dims):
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


def _position(coords: xr.Dataset, rotated: bool) -> list[xr.DataArray | None]:
    varying = [c for c in coords.coords.values() if c.dims and geography.is_rotated(c) == rotated]
    kinds = geography.is_latitude, geography.is_longitude
    return [next(iter(geography.best(varying, kind)), None) for kind in kinds]


def steady(array: xr.DataArray) -> xr.DataArray:
    """At the first time. Joining files repeats a grid along the time."""
    time = cf.find_time(array)
    return array if time is None else array.isel({time: 0}, drop=True)


def _bounds(angle: xr.DataArray, grid: xr.Dataset) -> xr.DataArray | None:
    """In degrees, with the corners last."""
    if angle.name not in grid.variables:
        return None
    usual = [f"{angle.name}_{end}" for end in ("bnds", "bounds", "vertices")]
    usual += [f"{start}_{angle.name}" for start in ("bounds", "vertices")]
    name = next(
        (n for n in (attribute(grid[angle.name], "bounds"), *usual) if n in grid.variables), None
    )
    if name is None or set((corners := steady(grid[name])).dims[:-1]) != set(angle.dims):
        return None
    corners = corners.transpose(*angle.dims, ...)
    degrees = geography.in_degrees(corners.assign_attrs(units=attribute(angle, "units")))
    return degrees.assign_coords(coords_within(grid, angle.dims).coords)


def _within_bounds(
    lat: xr.DataArray | None, lon: xr.DataArray | None, grid: xr.Dataset
) -> xr.DataArray | None:
    """Of polygons on the sphere, as the sum of the triangles that fan out from the first corner."""
    if lat is None or lon is None or set(lat.dims) != set(lon.dims):
        return None
    north, east = _bounds(lat, grid), _bounds(lon, grid)
    if north is None or east is None or north.shape[-1] < 3:
        return None
    corners = geography.on_sphere(east.to_numpy(), north.to_numpy())
    a, b, c = corners[..., :1, :], corners[..., 1:-1, :], corners[..., 2:, :]
    # The solid angle of a triangle, by Van Oosterom and Strackee (1983).
    volume = np.vecdot(a, np.cross(b - a, c - a))
    angles = 2 * np.arctan2(volume, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
    return north[..., 0].copy(data=np.abs(np.nansum(angles, axis=-1))).drop_attrs(deep=False)


def _edges(angle: xr.DataArray, grid: xr.Dataset) -> xr.DataArray:
    """The two ends of each cell along an axis: its bounds, or halfway to its neighbours."""
    if (stated := _bounds(angle, grid)) is not None:
        return stated
    degrees = geography.in_degrees(angle).to_numpy()
    order = np.argsort(degrees)
    steps = np.diff(degrees[order], append=degrees.min() + 360)
    if geography.is_longitude(angle):  # a region across the end of the range starts after the gap
        order = (
            np.roll(order, -1 - int(steps.argmax())) if steps.max() > 1.01 * steps[-1] else order
        )
    ordered = np.unwrap(degrees[order], period=360)
    below, above = _half_steps(ordered)
    pairs = np.column_stack([ordered - below, ordered + above])[np.argsort(order)]
    return xr.DataArray(pairs, dims=(*angle.dims, "ends"))


def _half_steps(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each cell reaches down and up. At an end or a hole, as far as the other way."""
    steps = np.diff(ordered)
    beside = np.pad(steps, 1, constant_values=np.nan)
    neighbours = np.fmax(beside[:-2], beside[2:]) * np.where(
        np.isnan(beside[:-2] + beside[2:]), 3, 1.5
    )
    beside[1:-1][steps > neighbours] = np.nan
    below, above = beside[:-1] / 2, beside[1:] / 2
    usual = np.median(steps) / 2 if len(steps) else 0.5
    return tuple(
        np.nan_to_num(np.where(np.isnan(a), b, a), nan=usual)
        for a, b in [(below, above), (above, below)]
    )  # type: ignore[return-value]


def _of_bands(north: xr.DataArray, east: xr.DataArray | None) -> xr.DataArray:
    sines = north.copy(data=np.sin(np.radians(north.to_numpy().clip(-90, 90))))
    heights = abs(sines[..., 1] - sines[..., 0])
    if east is None:
        return heights
    widths = abs(east[..., 1] - east[..., 0])
    return heights * widths.where((widths <= 180) | (widths == 360), 360 - widths)


def _between_centres(lat: xr.DataArray, lon: xr.DataArray) -> xr.DataArray:
    """On a projection, which is smooth, the distances to the neighbours span each cell."""
    east, north = (
        geography.in_degrees(angle).transpose(*lat.dims).to_numpy() for angle in (lon, lat)
    )
    up, across = np.gradient(geography.on_sphere(east, north), axis=(0, 1))
    return xr.DataArray(np.linalg.norm(np.cross(up, across), axis=-1), dims=lat.dims)
