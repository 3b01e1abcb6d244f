"""GeoTIFF files as one lazy raster over (band, y, x), labelled as rioxarray labels one."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from daskpca.engine.sources import SourceArray
from daskpca.errors import Message, Option, require
from daskpca.inputs import units
from daskpca.inputs.files.concurrency import side_by_side
from daskpca.inputs.files.formats import Found
from daskpca.inputs.files.rasters import scenes
from daskpca.inputs.files.rasters.files import RasterFile
from daskpca.inputs.files.rasters.headers import Header, read_header
from daskpca.inputs.files.selection import Selection
from daskpca.inputs.grids.rasters import BAND, DIMS
from daskpca.inputs.storage import stored_arrays
from daskpca.inputs.storage.description import FORMAT, Format


def open_rasters(
    sources: Sequence[Found],
    sample_dims: Sequence[Hashable],
    concat_dim: Hashable | None,
    selection: Selection,
) -> xr.DataArray:
    """The ``selection`` of one file, of a file for each band, or of a mosaic of either.

    Along a ``concat_dim``, files of the same pixels are stacked instead.
    """
    require("rioxarray", "geotiff")
    is_remote = any(source.remote for source in sources)
    headers = list(side_by_side(_header_of, sources, is_remote))
    first = headers[0]
    each = [scenes.scene_of(header, first) for header in headers]
    if concat_dim in (None, BAND):
        whole = scenes.mosaic_of(each, joins_bands=concat_dim == BAND)
        raster = xr.DataArray(SourceArray(whole.source), {BAND: whole.bands}, DIMS)
    elif concat_dim in DIMS:
        raise ValueError(Message("A mosaic needs no ", Option("concat_dim"), ". Leave it out."))
    else:
        whole = each[0]
        source, labels = scenes.stack_of(each, concat_dim)
        coords = {concat_dim: labels, BAND: whole.bands}
        raster = xr.DataArray(SourceArray(source), coords, (concat_dim, *DIMS))
    transform = first.transform @ first.transform.translation(*reversed(whole.corner))
    raster = _selected(_with_axes(raster, first, transform), selection, sample_dims)
    raster = stored_arrays.on_dask(raster, sample_dims or set(raster.dims) - {BAND})
    raster.attrs = _common_units(headers)
    raster.encoding = {FORMAT: Format.RASTER}
    return _with_grid_mapping(raster, first, transform)


def _header_of(source: Found) -> Header:
    return read_header(RasterFile.of(source))


def _with_axes(raster: xr.DataArray, header: Header, transform: Any) -> xr.DataArray:
    """With the centres of the pixels as x and y, where those run along its rows and columns."""
    if not header.is_upright:
        return raster
    x = transform.c + transform.a * (np.arange(raster.sizes["x"]) + 0.5)
    y = transform.f + transform.e * (np.arange(raster.sizes["y"]) + 0.5)
    axes = xr.Dataset(coords={"y": y, "x": x})
    if header.crs:
        axes = axes.rio.write_crs(header.crs).rio.write_coordinate_system()
    return raster.assign_coords(y=axes["y"].variable, x=axes["x"].variable)


def _selected(
    raster: xr.DataArray, selection: Selection, sample_dims: Sequence[Hashable]
) -> xr.DataArray:
    """The selection, with all its dimensions. Bands that have names are chosen by number too."""
    if "x" not in raster.coords and selection.labels.keys() & {"x", "y"}:
        why = " goes by the x and y of a map, and this raster's rows do not run along one. "
        raise ValueError(Message(Option("sel"), why, "Cut it with `rio clip` or gdal_translate."))
    labels = {
        name: [wanted] if isinstance(wanted, str) else wanted
        for name, wanted in selection.labels.items()
    }
    names = raster[BAND].to_numpy()
    asked = [label for label in labels.get(BAND, ()) if label is not None]
    is_by_number = any(label.isdigit() and label not in names for label in asked)
    if names.dtype.kind == "i" or not is_by_number:
        return selection._replace(labels=labels).applied_to(raster, sample_dims)
    numbered = raster.assign_coords({BAND: np.arange(1, len(names) + 1)})
    chosen = selection._replace(labels=labels).applied_to(numbered, sample_dims)
    return chosen.assign_coords({BAND: names[chosen[BAND].to_numpy() - 1]})


def _with_grid_mapping(raster: xr.DataArray, header: Header, transform: Any) -> xr.DataArray:
    """With the CRS and the transform in the coordinate ``spatial_ref``, if it has either."""
    if header.control_points:
        return raster.rio.write_gcps(header.control_points, header.crs)
    if header.is_upright:  # a selection may have moved the corner
        left = raster["x"].item(0) - transform.a / 2
        top = raster["y"].item(0) - transform.e / 2
        column, row = ~transform @ (left, top)
        transform = transform @ transform.translation(round(column), round(row))
    if header.crs:
        raster = raster.rio.write_crs(header.crs)
    if transform.is_identity:
        return raster
    return raster.rio.write_transform(transform)


def _common_units(headers: list[Header]) -> dict[str, str]:
    """The attribute ``units``, if all the bands state the same."""
    first, *others = [band.units for header in headers for band in header.bands]
    are_same = all(other and units.same(first, other) for other in others)
    return {"units": first} if first and are_same else {}
