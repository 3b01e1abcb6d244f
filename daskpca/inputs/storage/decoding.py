"""Stored values to numbers, with NaN for all that the source marks as not data.

xarray undoes ``_FillValue``, ``missing_value`` and packing when it opens a file, and moves them
to the encoding. It leaves netCDF's default fill, a raster's ``nodata`` and ``valid_range``. One
``Decoding`` does whatever is left to do, so every way in gives the same numbers.
"""

import base64
import math
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from daskpca.numerics.arrays import NETCDF_FILL, float_type

OutOfRange = Literal["refuse", "mask", "ignore"]

_MARKER = re.compile(
    r"(_|gdal_|code)?(fill|missing|no_?data|data_ignore)_?(val(ue)?s?)?", re.IGNORECASE
)
_PACKING = ("scale_factor", "add_offset", "_Unsigned")
_RANGE = ("valid_range", "valid_min", "valid_max")

# netCDF's default fills for whole numbers. Its guide says to assume none for single bytes.
_NETCDF_INTEGER_FILLS = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
}


def describes_storage(key: Any) -> bool:
    """Whether an attribute of this name is about stored values, and false of decoded ones."""
    return key in _PACKING or key in _RANGE or bool(_MARKER.fullmatch(str(key)))


def decoded_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes that hold after decoding. A raster's tag stays, and says NaN."""
    tags = {"nodata": math.nan} if "nodata" in attrs else {}
    return {key: value for key, value in attrs.items() if not describes_storage(key)} | tags


@dataclass(frozen=True)
class ValidRange:
    low: float
    high: float
    stated: str
    """The attributes as the source has them, and whose they are, for the error."""
    mask: bool

    def outside(self, values: np.ndarray, missing: np.ndarray) -> np.ndarray:
        found = ((values < self.low) | (values > self.high)) & ~missing
        if self.mask or not found.any():
            return found
        raise ValueError(
            f"{self.stated}, and holds values outside it, such as {values[found][0]:g}. They may "
            "be missing data, or the range may be wrong. To mask them, use data.where(...) on "
            "the xarray data, or --valid-range mask. To ignore the range, delete that attribute, "
            "or use --valid-range ignore. daskpca.open takes these as valid_range."
        )


@dataclass(frozen=True)
class Decoding:
    """A function of a chunk. Markers and the range are in the units in which the chunk comes."""

    dtype: np.dtype
    """Of the decoded values."""
    source_dtype: np.dtype
    markers: tuple[Any, ...]
    half_step: float
    """Of values that were unpacked already, which equal a marker only to within this."""
    valid: ValidRange | None
    scale: Any
    offset: Any

    def __call__(self, chunk: np.ndarray) -> np.ndarray:
        chunk = chunk.astype(self.source_dtype, copy=False)
        missing = np.zeros(chunk.shape, dtype=bool)
        for marker in self.markers:
            missing |= abs(chunk - marker) <= self.half_step if self.half_step else chunk == marker
        if self.valid:
            missing |= self.valid.outside(chunk, missing)
        values = chunk.astype(self.dtype)
        np.copyto(values, np.nan, where=missing)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values


def decoding_for(
    dtype: np.dtype, attrs: Mapping, encoding: Mapping, what: str, outside: OutOfRange = "refuse"
) -> Decoding | None:
    """What is left to do to values of this type; None if nothing is.

    ``encoding`` is xarray's. Arithmetic drops it and keeps ``attrs``, so only values with a
    ``dtype`` there are as the file has them, and are held to its valid range.
    """
    if dtype.kind not in "iuf":
        return None
    pending = _Packing(dtype, attrs)
    if pending.scales and dtype.kind == "f" and "dtype" not in encoding:
        raise ValueError(
            f"{what} has the attribute scale_factor or add_offset, and holds floats that were "
            "computed from the stored numbers, so they may be unpacked already. Unpack them "
            "yourself if they are not, and delete those attributes."
        )
    undone = _Packing(np.dtype(encoding.get("dtype", dtype)), encoding)
    packing = pending if pending.is_set else undone
    markers = [packing.stored(number) for number in _markers(packing, attrs, encoding)]
    valid = None
    if "dtype" in encoding and outside != "ignore":
        valid = _valid_range(packing, attrs, what, outside == "mask", unpacked=not pending.is_set)
    if not (markers or valid or pending.is_set):
        return None
    if packing.dtype.kind == "f":
        markers.append(NETCDF_FILL)
    half_step = 0.0
    if undone.scales and not pending.is_set:
        markers = [undone.unpack(marker) for marker in markers]
        half_step = undone.half_step
    kinds = [number.dtype for number in (pending.scale, pending.offset) if number is not None]
    decoded = float_type(pending.dtype, *kinds)
    return Decoding(
        decoded, pending.dtype, tuple(markers), half_step, valid, pending.scale, pending.offset
    )


class _Packing:
    """How numbers are stored: ``stored * scale + offset``, in a type that may be unsigned."""

    def __init__(self, dtype: np.dtype, attrs: Mapping) -> None:
        unsigned = dtype.kind == "i" and _text(attrs.get("_Unsigned")).lower() == "true"
        self.declared = dtype.newbyteorder("=")
        self.dtype = np.dtype(f"u{dtype.itemsize}") if unsigned else self.declared
        self.scale, self.offset = (next(iter(_numbers(attrs.get(k))), None) for k in _PACKING[:2])
        self.scales = self.scale is not None or self.offset is not None
        self.is_set = self.scales or unsigned

    @property
    def half_step(self) -> float:
        return abs(self.unpack(1) - self.unpack(0)) / 2 if self.dtype.kind in "iu" else 0.0

    @np.errstate(over="ignore")
    def stored(self, number: Any) -> Any:
        """An attribute in the stored type: 1e20 in float64 does not equal itself in float32."""
        if self.dtype.kind == "f":
            return self.dtype.type(number)
        wraps = self.dtype != self.declared and -math.inf < number < 0
        return int(number) + 2 ** (8 * self.dtype.itemsize) if wraps else number

    def unpack(self, stored: Any) -> float:
        return float(stored) * float(1 if self.scale is None else self.scale) + float(
            self.offset or 0
        )

    def pack(self, value: Any) -> float:
        return (float(value) - self.unpack(0)) / (self.unpack(1) - self.unpack(0))


def _markers(packing: _Packing, attrs: Mapping, encoding: Mapping) -> list[Any]:
    """The stored values that mean no data, and that xarray has not made NaN already."""
    found = [n for key in attrs if _MARKER.fullmatch(str(key)) for n in _numbers(attrs[key])]
    found += [n for n in _numbers(encoding.get("missing_value")) if packing.stored(n) != n]
    if "_FillValue" not in attrs and encoding.get("_FillValue") is None:
        found += filter(_is_customary_marker, _numbers(encoding.get("fill_value")))
        code = packing.declared.str[1:]
        from_netcdf = "dtype" in encoding and not {"fill_value", "rasterio_dtype"} & set(encoding)
        if from_netcdf and code in _NETCDF_INTEGER_FILLS:
            found.append(_NETCDF_INTEGER_FILLS[code])
        elif from_netcdf and packing.scales and packing.dtype.kind == "f":
            found.append(NETCDF_FILL)
    return [number for number in found if not np.isnan(number)]


def _is_customary_marker(fill: Any) -> bool:
    """Whether what Zarr or HDF5 gives for unwritten values means no data. Usually it is 0."""
    nines = re.fullmatch(r"-9{2,}\.9*0*|9{4,}\.9*0*", f"{fill:.3f}")
    return bool(nines) or abs(float(fill)) >= 2**31 - 1 or fill in (-32768, -32767, 65535)


def _valid_range(
    packing: _Packing, attrs: Mapping, what: str, mask: bool, unpacked: bool
) -> ValidRange | None:
    stated = {key: numbers for key in _RANGE if (numbers := _numbers(attrs.get(key)))}
    if not stated:
        return None
    both = stated.get("valid_range") or [-math.inf, math.inf]
    ends = [*stated.get("valid_min", both)[:1], *stated.get("valid_max", both)[-1:]]
    # CF states the range in packed units. Decimals beside packed integers are in real ones.
    in_real_units = packing.dtype.kind != "f" and all(
        isinstance(end, float | np.floating) for end in ends
    )
    ends = [packing.pack(end) if in_real_units else packing.stored(end) for end in ends]
    low, high = np.add(sorted(ends), [-0.5, 0.5] if packing.half_step else 0)
    if unpacked:
        low, high = sorted(map(packing.unpack, (low, high)))
    shown = " and ".join(f"{key}={np.squeeze(attrs[key]).tolist()}" for key in stated)
    return ValidRange(float(low), float(high), f"{what} has {shown}", mask)


def _numbers(attribute: Any) -> list[Any]:
    """Of an attribute that is a number, several, or their text; none of anything else."""
    if isinstance(attribute, str | bytes):
        return _parsed(_text(attribute))
    values = np.ravel(attribute)
    return list(values) if values.dtype.kind in "iuf" else []


def _parsed(text: str) -> list[Any]:
    try:
        if text.endswith("="):  # JSON has no NaN, so xarray writes a float's bytes in base 64
            return [np.float64(struct.unpack("<d", base64.b64decode(text))[0])]
        return [np.float64(word) for word in re.split(r"[\s,]+", text.strip())]
    except (ValueError, struct.error):
        return []


def _text(attribute: Any) -> str:
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else str(attribute)
