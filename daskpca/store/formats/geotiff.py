"""The scores of pixels as a GeoTIFF file, with a band for each component.

GDAL lays out a file of uncompressed TIFF tiles, and daskpca fills them. rasterio would do that too,
but does not report a write that fails when GDAL empties its cache, as on a full disk. The seal
follows the end of the TIFF data, where no reader looks.
"""

import itertools
import math
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import dask.array as da
import numpy as np
import xarray as xr

from daskpca.engine.sources.places import Overlap, overlaps, put_places, take_places
from daskpca.engine.write_tasks import Region, computed_chunks
from daskpca.errors import require
from daskpca.inputs.coords import COMPONENT
from daskpca.inputs.files.location import Location
from daskpca.inputs.grids import geography
from daskpca.inputs.grids.rasters import pixel_dims
from daskpca.inputs.phrases import listing
from daskpca.inputs.result_labels import score_names
from daskpca.store import refusals
from daskpca.store.formats import seals

_TILE = 256
_TILE_MULTIPLE = 16
_SPACING_TOLERANCE = 1e-2
"""How far, in pixels, a centre may lie from an even grid, as after rounding to float32."""
_STATED_TOLERANCE = 1e-6
"""How far, in pixels, a centre may lie from where the stated transform puts it."""
_OTHER_FORMATS = "End the name in .nc or .zarr."

find_slot = seals.slot_at_end


def is_dispensable(location: Location, replacement: Path | None) -> bool:
    """Return False, since no version of daskpca has written a GeoTIFF without a seal."""
    return False


def check_sidecars(location: Location) -> None:
    """Refuse a path beside which GDAL would find the overviews or the mask of another image."""
    for suffix in (".ovr", ".msk"):
        if location.fs.exists(location.root + suffix):
            why = f"GDAL would show it in place of the new values of {location}"
            raise refusals.left_alone(f"{location}{suffix}", why)


def write(path: Path, scores: xr.DataArray, progress: bool | None) -> None:
    """Write the scores of one image, block by block, with room for a seal."""
    image = _as_image(scores)
    tile = tuple(
        min(_TILE, _TILE_MULTIPLE * math.ceil(n / _TILE_MULTIPLE)) for n in image.shape[:2]
    )
    offsets = _lay_out(path, image, tile)
    with path.open("r+b") as file:
        for _, region, values in computed_chunks([da.asarray(image.data)], progress):
            _fill(file, offsets, tile, region, values)
    seals.add_slot_at_end(path)


def _as_image(scores: xr.DataArray) -> xr.DataArray:
    """Return the scores over (y, x, component), and refuse any that are not of one image."""
    pixels = pixel_dims(scores)
    samples = [dim for dim in scores.dims if dim != COMPONENT]
    if pixels is None:
        raise ValueError(
            f"A GeoTIFF holds the scores of pixels, over y and x, and these are over "
            f"{listing(samples)}. End the name in .nc, .zarr, .parquet or .csv."
        )
    others = [dim for dim in samples if dim not in pixels]
    several = [dim for dim in others if scores.sizes[dim] > 1]
    if several:
        raise ValueError(
            f"A GeoTIFF holds one image, and these scores have one for each {listing(several)}. "
            f"Give or select one. Otherwise: {_OTHER_FORMATS}"
        )
    return scores.squeeze(others).transpose(*pixels, COMPONENT)


def _lay_out(path: Path, image: xr.DataArray, tile: tuple[int, ...]) -> np.ndarray:
    """Make the file with empty tiles, and return their offsets by band, row and column."""
    height, width, count = image.shape
    profile = {"height": height, "width": width, "count": count, "dtype": image.dtype.name}
    profile |= {"tiled": True, "blockysize": tile[0], "blockxsize": tile[1], "interleave": "band"}
    profile |= _georeferencing(image)
    with _opened(path, "w", **profile) as dataset:
        dataset.descriptions = score_names(count)
        dataset.units = [str(image.attrs.get("units", ""))] * count
    # If it knew of nodata from the start, GDAL would first write that into every tile.
    with _opened(path, "r+") as dataset:
        dataset.nodata = math.nan
    with _opened(path, "r") as dataset:
        if dataset.nodata is None:
            raise OSError("GDAL could not write the header of the GeoTIFF. Is the disk full?")
        if profile.get("crs") and not (dataset.crs or dataset.gcps[1]):
            raise ValueError(f"A GeoTIFF cannot hold the CRS of these scores. {_OTHER_FORMATS}")
        offsets = np.empty((count, math.ceil(height / tile[0]), math.ceil(width / tile[1])), int)
        for band, row, column in np.ndindex(offsets.shape):
            tag = f"BLOCK_OFFSET_{column}_{row}"
            offset = dataset.get_tag_item(tag, "TIFF", band + 1)
            if offset is None:
                raise OSError("GDAL could not make room for the GeoTIFF. Is the disk full?")
            offsets[band, row, column] = int(offset)
    return offsets


@contextmanager
def _opened(path: Path, mode: str, **profile: Any) -> Iterator[Any]:
    """Yield rasterio's dataset. GDAL may write no sidecar, which a rename would leave behind."""
    rasterio = require("rasterio", "geotiff")
    session = rasterio.session.DummySession()
    with warnings.catch_warnings(), rasterio.Env(session=session, GDAL_PAM_ENABLED=False):
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path, mode, driver="GTiff", **profile) as dataset:
            yield dataset


def _fill(
    file: BinaryIO, offsets: np.ndarray, tile: tuple[int, ...], region: Region, values: np.ndarray
) -> None:
    """Write the scores of one region into the tiles that it touches."""
    rows, columns, bands = (range(axis.start, axis.stop) for axis in region)
    for down, across in itertools.product(overlaps(rows, tile[0]), overlaps(columns, tile[1])):
        for index, band in enumerate(bands):
            pixels = take_places(values[..., index], (down.in_wanted, across.in_wanted))
            offset = offsets[band, down.chunk, across.chunk]
            _fill_tile(file, offset, tile[1], down, across, pixels)


def _fill_tile(
    file: BinaryIO, offset: int, width: int, down: Overlap, across: Overlap, pixels: np.ndarray
) -> None:
    """Write whole rows of a tile. The columns that belong to another region stay as they are."""
    rows = np.empty((len(pixels), width), pixels.dtype)
    start = offset + down.in_chunk[0] * width * pixels.itemsize
    if pixels.shape != rows.shape:
        file.seek(start)
        file.readinto(rows.data)  # type: ignore[attr-defined]
    put_places(rows, (range(len(pixels)), across.in_chunk), pixels)
    file.seek(start)
    file.write(rows.data)


def _georeferencing(image: xr.DataArray) -> dict[str, Any]:
    """Return the CRS, and the transform or the control points, as rasterio takes them."""
    require("rioxarray", "geotiff")
    y, x, _ = image.dims
    crs = image.rio.crs
    if image.rio.get_gcps():
        return {"crs": crs, "gcps": image.rio.get_gcps()}
    stated = _stated_transform(image)
    if y not in image.coords or x not in image.coords:
        return {"crs": crs, "transform": stated}
    if crs is None and geography.is_latitude(image[y]) and not geography.is_rotated(image[y]):
        crs = "EPSG:4326"
    left, step_x = _edge_and_step(image, x, None if stated is None else (stated.c, stated.a))
    top, step_y = _edge_and_step(image, y, None if stated is None else (stated.f, stated.e))
    transform = require("rasterio", "geotiff").Affine(step_x, 0, left, 0, step_y, top)
    return {"crs": crs, "transform": transform}


def _stated_transform(image: xr.DataArray) -> Any:
    """Return the transform in the grid mapping, or None. A selection may have made it untrue."""
    mapping = image.coords.get(image.rio.grid_mapping)
    if mapping is None or "GeoTransform" not in mapping.attrs:
        return None
    numbers = map(float, str(mapping.attrs["GeoTransform"]).split())
    return require("rasterio", "geotiff").Affine.from_gdal(*numbers)


def _edge_and_step(
    image: xr.DataArray, dim: Hashable, stated: tuple[float, float] | None
) -> tuple[float, float]:
    """Return where the first pixel starts along an axis, and the size of a pixel.

    The `stated` pair is used as far as the coordinate agrees with it.
    """
    centres = image[dim].to_numpy().astype(np.float64)

    def fits(edge: float, step: float, tolerance: float) -> bool:
        expected = edge + step * (np.arange(len(centres)) + 0.5)
        return np.allclose(expected, centres, rtol=0, atol=tolerance * abs(step))

    if stated is not None:
        edge, step = stated
        for start in (edge, centres[0] - step / 2):
            if fits(start, step, _STATED_TOLERANCE):
                return start, step
    step = (centres[-1] - centres[0]) / max(len(centres) - 1, 1)
    edge = centres[0] - step / 2
    if not step or not fits(edge, step, _SPACING_TOLERANCE):
        raise ValueError(
            f"A GeoTIFF has pixels of one size, and {dim!r} gives none, as its labels are not "
            f"evenly spaced. {_OTHER_FORMATS}"
        )
    return edge, step
