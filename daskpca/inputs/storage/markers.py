"""The stored values that mean "no data": those that attributes state, and a format's own."""

import re
from typing import Any

import numpy as np

from daskpca.inputs.storage.attributes import names_marker, numbers_in
from daskpca.inputs.storage.description import Description, Format
from daskpca.inputs.storage.packing import Packing
from daskpca.numerics.arrays import NETCDF_FILL

# The netCDF guide says to assume no default for single bytes.
_NETCDF_DEFAULT_FILLS = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
    "f4": NETCDF_FILL,
    "f8": NETCDF_FILL,
}


def stated_markers(about: Description, packing: Packing) -> list[Any]:
    """Return the markers in the attributes that xarray has not yet masked, in the stored type."""
    found = []
    for key, attribute in about.attrs.items():
        if names_marker(key):
            found += numbers_in(attribute)
    for number in numbers_in(about.encoding.get("missing_value")):
        if packing.as_stored(number) != number:  # xarray compared it as it is, and found none
            found.append(number)
    if packing.dtype != packing.declared:  # xarray misses it in a big-endian file
        found += numbers_in(about.encoding.get("_FillValue"))
    return [packing.as_stored(number) for number in found if not np.isnan(number)]


def default_fill(about: Description, packing: Packing) -> Any:
    """Return the marker that the format leaves in unwritten values, if no ``_FillValue`` is set."""
    if "_FillValue" in about.attrs or about.encoding.get("_FillValue") is not None:
        return None
    if packing.declared.kind == "u" and packing.dtype.kind == "i":
        return None  # the fill would be -1, which signed data is full of
    if about.format is Format.NETCDF:
        return _NETCDF_DEFAULT_FILLS.get(about.stored_dtype.str[1:])
    customary = filter(_is_customary, numbers_in(about.encoding.get("fill_value")))
    return next(customary, None)


def may_be_saturation(fill: Any, about: Description, packing: Packing) -> bool:
    """Return whether a default fill that nobody chose is also what a saturated sensor records."""
    if about.format is not Format.NETCDF or packing.dtype.kind != "u":
        return False
    return bool(packing.as_stored(fill) == np.iinfo(packing.dtype).max)


def note_on_default_fill(about: Description) -> str | None:
    """Return a note for the user on the default fill, if it is an integer that could be real."""
    if about.format is None or about.stored_dtype.kind not in "iu":
        return None
    packing = Packing.of(about.stored_dtype, {**about.encoding, **about.attrs})
    fill = default_fill(about, packing)
    if fill is None or may_be_saturation(fill, about, packing):
        return None
    return (
        f"The data has no _FillValue, so a stored {fill} counts as missing: {about.format} gives "
        "that for values that were never written. If it is a real value, state another _FillValue "
        "in the file, or fit what xarray opens with assign_attrs(_FillValue=numpy.nan)."
    )


def _is_customary(fill: Any) -> bool:
    """Return whether Zarr's or HDF5's fill value was chosen as a marker.

    Usually it is 0, and is data.
    """
    number = float(fill)  # a narrow type cannot hold what it is compared with
    is_nines = re.fullmatch(r"-9{2,}\.9*0*|9{4,}\.9*0*", f"{fill:.3f}")
    return bool(is_nines) or abs(number) >= 2**31 - 1 or number in (-32768, -32767, 65535)
