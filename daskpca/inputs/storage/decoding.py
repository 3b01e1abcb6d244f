"""Turns stored values into numbers, with NaN for all that the source marks as not data.

daskpca's own openers leave everything to a ``Decoding``. xarray undoes ``_FillValue``,
``missing_value`` and packing when it opens a file, and moves them to the encoding. It leaves
netCDF's default fill, a raster's ``nodata`` and ``valid_range``, and a ``Decoding`` does the rest.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import dask.array as da
import numpy as np

from daskpca.engine.sources.places import Places
from daskpca.inputs.storage import genotypes, markers, ranges
from daskpca.inputs.storage.description import Description
from daskpca.inputs.storage.packing import Packing
from daskpca.inputs.storage.ranges import ValidRange
from daskpca.numerics.arrays import NETCDF_FILL

OutOfRange = Literal["refuse", "mask", "ignore"]


@dataclass(frozen=True)
class Decoding:
    """A function that masks and unpacks a chunk.

    Its markers and ranges are in the units in which the chunk comes.
    """

    packing: Packing
    """The packing that is still to be undone."""
    markers: tuple[Any, ...] = ()
    tolerance: float = 0.0
    """Values that were unpacked already equal a marker only to within this."""
    ranges: tuple[ValidRange, ...] = ()
    masks_outside: bool = False
    """Whether values outside a range are missing. Otherwise they are refused."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the decoded values.

        Integers stay integers unless they are unpacked or may be NaN.
        """
        may_mask = self.markers or (self.ranges and self.masks_outside)
        if may_mask or self.packing.rescales:
            return self.packing.unpacked_dtype
        return self.packing.dtype

    def __call__(self, chunk: np.ndarray, places: Places = ()) -> np.ndarray:
        stored = chunk.astype(self.packing.dtype, copy=False)
        missing = self._missing(stored)
        has_missing = missing.any()
        values = stored.astype(self.dtype, copy=bool(has_missing or self.packing.rescales))
        if has_missing:
            np.copyto(values, np.nan, where=missing)
        if self.packing.scale is not None:
            values *= self.packing.scale
        if self.packing.offset is not None:
            values += self.packing.offset
        return values

    def only_mark(self, stored: np.dtype) -> int | None:
        """Return the marker if decoding only masks one value of one-byte integers; else None."""
        is_as_stored = stored == self.packing.dtype and not (self.packing.rescales or self.ranges)
        if not is_as_stored or stored.itemsize != 1 or len(self.markers) != 1:
            return None
        (marker,) = self.markers
        return int(marker) if marker in range(-128, 256) else None

    def lazily(self, array: da.Array) -> da.Array:
        """Return the Dask array with each block decoded."""
        return array.map_blocks(self, dtype=self.dtype)

    def _missing(self, stored: np.ndarray) -> np.ndarray:
        """Return a mask of the values that are no data. Those out of range may be refused."""
        missing = np.zeros(stored.shape, dtype=bool)
        for marker in self.markers:
            if self.tolerance:
                missing |= abs(stored - marker) <= self.tolerance
            else:
                missing |= stored == marker
        for valid in self.ranges:
            outside = valid.outside(stored) & ~missing
            if self.masks_outside:
                missing |= outside
            elif outside.any():
                raise valid.refusal(stored[outside][0])
        return missing


def decoding_for(about: Description, what: str, outside: OutOfRange = "refuse") -> Decoding | None:
    """Return the decoding that an array still needs, or None. Errors call the array ``what``."""
    if about.dtype.kind not in "iuf":
        return None
    pending = Packing.of(about.dtype, about.attrs)
    if pending.rescales and about.dtype.kind == "f" and about.format is None:
        raise ValueError(
            f"{what} has attributes of packing (scale_factor, add_offset, scales or offsets), and "
            "holds floats that were computed from the stored numbers, so they may be unpacked "
            "already. Open the file with mask_and_scale=True. Or unpack them yourself if they are "
            "not, and delete those attributes."
        )
    undone = Packing.of(about.stored_dtype, about.encoding)
    packing = pending if pending.changes_values else undone
    not_data, valid = _not_data(about, packing, what)
    if outside == "ignore":
        valid = []
    if not (not_data or valid or pending.changes_values):
        return None
    if packing.dtype.kind == "f" and NETCDF_FILL not in not_data:
        not_data.append(NETCDF_FILL)  # which a scale would hide, and a range refuse
    tolerance = 0.0
    if undone.rescales and not pending.changes_values:
        not_data = [undone.unpack(marker) for marker in not_data]
        valid = [each.unpacked(undone) for each in valid]
        tolerance = undone.half_step
    return Decoding(pending, tuple(not_data), tolerance, tuple(valid), outside == "mask")


def _not_data(
    about: Description, packing: Packing, what: str
) -> tuple[list[Any], list[ValidRange]]:
    """Return the markers of missing values and the ranges of valid ones, in stored units."""
    found = markers.stated_markers(about, packing)
    stated = ranges.stated_range(about, packing, what)
    valid = [each for each in (stated, genotypes.range_of_calls(about, what)) if each]
    fill = markers.default_fill(about, packing)
    if fill is not None:
        if not markers.may_be_saturation(fill, about, packing):
            found.append(packing.as_stored(fill))
        elif stated is None or math.isinf(stated.high):
            valid.append(ranges.range_below_saturation(fill, what))
        elif fill > stated.high:
            found.append(fill)
    return list(dict.fromkeys(found)), valid
