"""The attributes that say how values are stored, and the numbers in them."""

import base64
import math
import re
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

PACKING = ("scale_factor", "add_offset", "_Unsigned")
BAND_PACKING = ("scales", "offsets")
RANGE = ("valid_range", "valid_min", "valid_max")

_MARKER = re.compile(
    r"(_|gdal_|code)?(fill|missing|no_?data|data_ignore)_?(val(ue)?s?)?", re.IGNORECASE
)


def names_marker(key: Any) -> bool:
    """Return whether an attribute of this name holds stored values that mean "no data"."""
    return bool(_MARKER.fullmatch(str(key)))


def describes_storage(key: Any) -> bool:
    """Return whether an attribute of this name may be about stored values."""
    return key in (*PACKING, *BAND_PACKING, *RANGE) or names_marker(key)


def is_packed_by_band(attrs: Mapping) -> bool:
    """Return whether ``scales`` or ``offsets`` is rioxarray's list of each band's packing.

    Other data uses those names too, but only rioxarray always gives both halves of the packing.
    """
    has_scale = "scales" in attrs or "scale_factor" in attrs
    has_offset = "offsets" in attrs or "add_offset" in attrs
    is_raster = (has_scale and has_offset) or "AREA_OR_POINT" in attrs
    return is_raster and any(numbers_in(attrs.get(key)) for key in BAND_PACKING)


def decoded_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return the attributes that hold after decoding. A raster's ``nodata`` stays, as NaN."""
    unrelated = () if is_packed_by_band(attrs) else BAND_PACKING
    kept = {key: attrs[key] for key in attrs if key in unrelated or not describes_storage(key)}
    if "nodata" in attrs:
        kept["nodata"] = math.nan
    return kept


def numbers_in(attribute: Any) -> list[Any]:
    """Return the numbers in an attribute that is one, several or their text; otherwise none."""
    if isinstance(attribute, str | bytes):
        return _parse_numbers(text_of(attribute))
    try:
        values = np.ravel(attribute)
    except ValueError:  # lists of unequal lengths
        return []
    return list(values) if values.dtype.kind in "iuf" else []


def text_of(attribute: Any) -> str:
    """Return an attribute as text, also if it is bytes."""
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else str(attribute)


def _parse_numbers(text: str) -> list[Any]:
    try:
        if text.endswith("="):  # JSON has no NaN, so xarray writes a float's bytes in base 64
            return [np.float64(struct.unpack("<d", base64.b64decode(text))[0])]
        return [np.float64(word) for word in re.split(r"[\s,]+", text.strip())]
    except (ValueError, struct.error):
        return []
