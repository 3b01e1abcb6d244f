"""The header of a GeoTIFF file: its grid, its bands, and how their values are stored."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskpca.inputs.files.rasters.files import RasterFile

_PROBED_SHARES = (1 / 6, 1 / 2, 5 / 6)
_PROBED_PIXELS = 64


class Band(NamedTuple):
    number: int
    """In the file, from 1."""
    description: str | None
    units: str | None
    scale: float
    offset: float


@dataclass(frozen=True, eq=False)
class Header:
    file: RasterFile
    shape: tuple[int, int]
    """Rows and columns."""
    transform: Any
    """From columns and rows to x and y; the identity if the file has none."""
    crs: Any
    control_points: list[Any]
    """Of a scene that is placed by those, and not by a transform."""
    bands: list[Band]
    """Those that hold data."""
    dtype: np.dtype
    nodata: float | None
    alpha: int | None
    """The number of the band that is 0 where a pixel has no data."""
    has_mask: bool
    """Whether a mask, in the file or beside it, tells which pixels have data."""
    block: tuple[int, int]
    """The rows and columns of a tile or a strip."""
    bands_in_block: int
    is_compressed: bool
    block_ranges: np.ndarray | None
    """Of a remote file, each block's offset and size: by band if they are apart, row and column."""

    @property
    def is_upright(self) -> bool:
        """Whether its rows run along x and its columns along y, so that those are coordinates."""
        return not self.transform.is_identity and self.transform.b == self.transform.d == 0


def read_header(file: RasterFile) -> Header:
    with file.opened() as dataset:
        _require_one_real_image(dataset, file)
        alpha = _alpha_band(dataset)
        facts = dataset.indexes, dataset.descriptions, dataset.units, dataset.scales
        bands = map(Band._make, zip(*facts, dataset.offsets, strict=True))
        flags = {flag.name for flag in dataset.mask_flag_enums[0]}
        points, crs_of_points = dataset.gcps
        is_by_pixel = dataset.interleaving.name == "pixel"
        return Header(
            file,
            dataset.shape,
            dataset.transform,
            crs=dataset.crs or crs_of_points,
            control_points=points,
            bands=[band for band in bands if band.number != alpha],
            dtype=np.dtype(dataset.dtypes[0]),
            nodata=dataset.nodata,
            alpha=alpha,
            has_mask="per_dataset" in flags and "alpha" not in flags,
            block=dataset.block_shapes[0],
            bands_in_block=dataset.count if is_by_pixel else 1,
            is_compressed=dataset.compression is not None,
            block_ranges=_block_ranges(dataset, is_by_pixel) if file.remote else None,
        )


def _require_one_real_image(dataset: Any, file: RasterFile) -> None:
    if dataset.dtypes[0].startswith("complex"):
        raise ValueError(f"{file} holds complex numbers. Fit their amplitude, or their two parts.")
    if dataset.subdatasets:
        raise ValueError(
            f"{file} has {len(dataset.subdatasets)} pages, of which GDAL would read only the "
            "first. Save them as the bands of one image, or as a file each."
        )


def _alpha_band(dataset: Any) -> int | None:
    """The band that holds transparency, if there is one.

    GDAL marks the fourth of four bands of bytes as alpha unless it is told otherwise, so that many
    a near-infrared band is marked so. Real transparency is nearly everywhere none or full.
    """
    marked = [n for n in dataset.indexes[1:] if dataset.colorinterp[n - 1].name == "alpha"]
    if not marked:
        return None
    values = np.concatenate([dataset.read(marked[0], window=w).ravel() for w in _probes(dataset)])
    values = values[values != 0]
    is_opaque = np.isin(values, (2**8 - 1, 2**16 - 1))
    return marked[0] if 2 * is_opaque.sum() >= len(values) else None


def _probes(dataset: Any) -> list[tuple[tuple[int, int], ...]]:
    """Some small windows all over an image."""
    along_axes = []
    for size in dataset.shape:
        starts = [int(share * max(size - _PROBED_PIXELS, 0)) for share in _PROBED_SHARES]
        along_axes.append([(start, min(start + _PROBED_PIXELS, size)) for start in starts])
    return list(itertools.product(*along_axes))


def _block_ranges(dataset: Any, is_by_pixel: bool) -> np.ndarray:
    """A block that was never written has the size 0."""
    pairs = zip(dataset.shape, dataset.block_shapes[0], strict=True)
    rows, columns = (math.ceil(size / length) for size, length in pairs)
    ranges = np.zeros((1 if is_by_pixel else dataset.count, rows, columns, 2), np.int64)
    for band, row, column in np.ndindex(ranges.shape[:-1]):
        tags = (f"BLOCK_{fact}_{column}_{row}" for fact in ("OFFSET", "SIZE"))
        ranges[band, row, column] = [dataset.get_tag_item(t, "TIFF", band + 1) or 0 for t in tags]
    return ranges
