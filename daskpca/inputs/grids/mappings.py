"""Grid mappings: what the numbers on a rotated, projected or HEALPix grid mean on the Earth."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs import units
from daskpca.inputs.coords import attribute, mapping_names, with_grid_mapping

ROTATED = "rotated_latitude_longitude"

_DECLARING = {"grid_mapping_name", "crs_wkt", "spatial_ref", "proj4", "epsg_code", "grid_name"}
_SYNONYMS = {
    "spatial_ref": "crs_wkt",
    "grid_name": "grid_mapping_name",
    "healpix_order": "indexing_scheme",
    "epsg_code": "epsg",
}
# The parameters that move the grid, unlike those of the Earth's figure and the descriptions.
_PLACING = re.compile(
    r"pole|origin|central|parallel|false_|perspective|azimuth|sweep|zone|nside|level"
    r"|^(grid_mapping_name|crs_wkt|indexing_scheme|epsg|crs|proj4|cen_l..|truelat.|stand_lon|d[xy])$"
)
_PROJECTED = re.compile(
    r"lambert|stereo|mercator|albers|azimuthal|sinusoidal|geostationary|orthographic|perspective"
    r"|healpix|^utm|^(proj(cs|crs))\b|reduced_gg|rotated_ll"
    r"|\+proj=(?!longlat|latlong|ob_tran)|^(epsg:)?(2\d{3,4}|3\d{3,4}|5070|693\d)$",
    re.IGNORECASE,
)
_PARAMETER = r'PARAMETER\["([^"]*)",\s*([-+.\deE]+)'
_WRF_PROJECTIONS = {1: "lambert_conformal_conic", 2: "polar_stereographic", 3: "mercator"}
_WRF_DOMAIN = ("CEN_LAT", "CEN_LON", "TRUELAT1", "TRUELAT2", "STAND_LON", "DX", "DY")


def declares_mapping(variable: xr.DataArray) -> bool:
    """Return whether a variable has the attributes of a grid mapping."""
    return not _DECLARING.isdisjoint(variable.attrs)


def placing_attrs(array: xr.DataArray) -> dict[str, str]:
    """Return the attributes that name an array's grid mapping or CRS, for a result on its map."""
    names = attribute(array, "grid_mapping")
    if not names:  # arithmetic loses the name, and keeps the coordinate
        found = [str(name) for name, coord in array.coords.items() if declares_mapping(coord)]
        names = found[0] if len(found) == 1 else ""
    crs = {"crs": array.attrs["crs"]} if isinstance(array.attrs.get("crs"), str) else {}
    return with_grid_mapping(crs, names, array.coords)


def with_wrf_mapping(dataset: xr.Dataset) -> xr.Dataset:
    """Return the Dataset with a grid mapping made from WRF's global attributes, if it has them."""
    number = next(iter(np.ravel(dataset.attrs.get("MAP_PROJ", 0))))
    name = _WRF_PROJECTIONS.get(number)
    if name is None:
        return dataset
    domain = {key.lower(): dataset.attrs[key] for key in _WRF_DOMAIN if key in dataset.attrs}
    return dataset.assign_coords(wrf_domain=((), 0, {"grid_mapping_name": name, **domain}))


def parameters(attrs: Mapping, coords: xr.Dataset) -> dict[str, Any]:
    """Return the parameters of the mappings that ``attrs`` names, or else that ``coords`` has.

    Arithmetic can lose the name and keep the coordinate. Some readers put the system in an
    attribute of the variable itself, or in a scalar coordinate ``epsg``.
    """
    names = mapping_names(str(attrs.get("grid_mapping", "")))
    found = [coords[name] for name in names if name in coords.coords]
    if not found:
        found = [coord for coord in coords.coords.values() if declares_mapping(coord)]
    own = {key: attrs[key] for key in ("crs", "GRIB_gridType") if key in attrs}
    if "epsg" in coords.coords and coords["epsg"].size == 1:
        own["epsg"] = coords["epsg"].item()
    for mapping in reversed(found):  # so that the first mapping has the last word
        for key, value in mapping.attrs.items():
            if isinstance(key, str):
                own[_SYNONYMS.get(key, key)] = value
    return own


def projection(attrs: Mapping, coords: xr.Dataset) -> str | None:
    """Return the evidence that a grid is projected, in words; None if there is none.

    The areas of a projected grid's cells do not follow latitude.
    """
    found = parameters(attrs, coords)
    if name := str(found.get("grid_mapping_name", "")):
        return None if name.endswith("latitude_longitude") else name
    # Taking a variable out of its Dataset leaves only the mapping's name, and the axes.
    texts = [str(found.get(key, "")) for key in ("crs_wkt", "crs", "GRIB_gridType", "epsg")]
    for text in (*texts, *mapping_names(str(attrs.get("grid_mapping", "")))):
        if _PROJECTED.search(text):
            return text.partition(",")[0]
    for axis in coords.coords.values():
        horizontal = attribute(axis, "axis") in ("X", "Y") or axis.name in ("x", "y", "xc", "yc")
        in_metres = horizontal and units.is_length(attribute(axis, "units"))
        if in_metres or attribute(axis, "standard_name").startswith("projection_"):
            return f"the axis {axis.name!r}"
    return "WRF's south_north" if "south_north" in coords.dims else None


def difference(own: Mapping[str, Any], other: Mapping[str, Any]) -> tuple[str, Any, Any] | None:
    """Return a parameter by which two mappings place a grid differently, and its two values."""
    for key in filter(_PLACING.search, sorted(own.keys() & other.keys(), reverse=True)):
        first, second = own[key], other[key]
        if key == "crs_wkt":
            first, second = _identities(str(first), str(second))
        if not _same(key, first, second):
            return key, first, second
    return None


def _identities(*texts: str) -> list[Any]:
    """Return a comparable form of each of two well-known texts (WKT).

    One system has many such texts. Their EPSG codes, or else their parameters, are the same.
    """
    if all(re.match(r"\s*GEO[GD]C", text) and "DERIVING" not in text for text in texts):
        return ["latitude and longitude"] * 2
    codes = [re.findall(r'"EPSG",\s*"?(\d+)"?\s*\]\s*\]\s*$', text) for text in texts]
    if all(codes):
        return [f"EPSG:{code}" for (code,) in codes]
    own, other = (
        {name.lower(): float(number) for name, number in re.findall(_PARAMETER, text)}
        for text in texts
    )
    if not (own and other):
        return list(texts)
    differing = (n for n in own if n in other and not _same(n, own[n], other[n]))
    name = next((n for n in differing if "parallel" not in n), None)
    # Dialects of the text name the parameters differently, and then only their values compare.
    if not name:
        return [list(own.values()), list(other.values())]
    return [f"{name} {own[name]}", f"{name} {other[name]}"]


def _same(key: str, own: Any, other: Any) -> bool:
    """Return whether two values of a parameter agree: numbers nearly, and text in spelling."""
    first, second = (pd.to_numeric(np.ravel(value), errors="coerce") for value in (own, other))
    if np.isnan([*first, *second]).any():
        return _spelling(own) == _spelling(other)
    apart = np.subtract.outer(first, second, dtype=np.float64)
    if "lon" in key:
        apart = (apart + 180) % 360 - 180
    # Parallels come in either order, and one may be given twice.
    differs = np.abs(apart) > 1e-4 + 1e-6 * np.abs(second)
    return not (differs.all(axis=0).any() or differs.all(axis=1).any())


def _spelling(text: Any) -> str:
    """Return the text in lower case without spaces or "epsg:", and with "nested" as "nest"."""
    return re.sub(r"\s|^epsg:|(?<=^nest)ed$", "", str(text).lower())
