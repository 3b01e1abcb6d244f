"""The values and attributes of a plain array in the types that NetCDF has, and back."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import dask.array as da
import numpy as np

SECONDS = "seconds since 1970-01-01"

_TICKS_PER_SECOND = {
    SECONDS: 1,
    f"milli{SECONDS}": 10**3,
    f"micro{SECONDS}": 10**6,
    f"nano{SECONDS}": 10**9,
}
_NAT = np.iinfo(np.int64).min
# What is written for the types that NetCDF lacks: booleans, float16 and NumPy's strings.
_SUBSTITUTE_TYPES = {"|b1": "i1", "<f2": "f4", "T": "O"}
_LEGAL_ATTRIBUTE = re.compile(r"[^\W_][^/\x00-\x1f\x7f]{0,200}(?<!\s)")


def type_code(values: Any) -> str:
    """Return NumPy's code for the type of the values, in this machine's byte order."""
    return "T" if values.dtype.kind == "T" else values.dtype.newbyteorder("=").str


def ticks_per_second(code: str, attrs: Mapping) -> int | None:
    """Return the resolution of a plain array of NumPy's dates, or None for any other array."""
    units = attrs.get("units")
    if np.dtype(code) != np.int64 or not isinstance(units, str):
        return None
    return _TICKS_PER_SECOND.get(units)


def stored(values: Any, attrs: Mapping) -> tuple[Any, dict]:
    """Return the values in a type that NetCDF has, and attributes to match. Dates are seconds."""
    code = type_code(values)
    ticks = ticks_per_second(code, attrs)
    if ticks is not None:
        whole, rest = np.divmod(values, ticks)
        seconds = np.where(values == _NAT, np.nan, whole + rest / ticks)
        return seconds, {**attrs, "units": SECONDS}
    if values.dtype.kind == "b":
        attrs = {**attrs, "dtype": "bool"}  # by which xarray gives it back
    return values.astype(_SUBSTITUTE_TYPES.get(code, code), copy=False), dict(attrs)


def restored(values: Any, code: str, attrs: Mapping) -> np.ndarray | da.Array:
    """Return what `stored` or `as_characters` was given. Dates are exact to a microsecond."""
    if not isinstance(values, da.Array):
        values = np.asarray(values)
    if values.dtype == "S1":
        values = np.array([row.tobytes().rstrip(b"\0").decode() for row in values], dtype=object)
    ticks = ticks_per_second(code, attrs)
    if ticks is None:
        return values.astype(code)
    whole, rest = np.divmod(np.nan_to_num(values), 1)
    microseconds = np.round(rest * 1e6).astype(np.int64)
    counts = whole.astype(np.int64) * ticks + microseconds * ticks // 10**6
    return np.where(np.isnan(values), _NAT, counts)


def as_characters(labels: np.ndarray) -> np.ndarray:
    """Return text labels as a matrix of bytes, with a row for each.

    CDO skips every variable along an axis whose labels are NetCDF-4's strings.
    """
    return np.array([label.encode() for label in labels], dtype=bytes)[:, None].view("S1")


def set_attributes(target: Any, attrs: Mapping[str, Any]) -> None:
    """Set on a file or a variable each attribute whose name NetCDF allows."""
    for key, value in attrs.items():
        if _LEGAL_ATTRIBUTE.fullmatch(key):
            target.setncattr(key, _attribute(value))


def has_only(target: Any, attrs: Mapping[str, Any], added: Collection[str]) -> bool:
    """Return whether each attribute of the target is as in `attrs`, or is named in `added`."""
    for key in set(target.ncattrs()).difference(added):
        if key not in attrs:
            return False
        if np.ravel(target.getncattr(key)).tolist() != np.ravel(_attribute(attrs[key])).tolist():
            return False
    return True


def _attribute(value: Any) -> Any:
    """Return numbers and text as they are, and anything else as JSON."""
    items = value if isinstance(value, list) else [value]
    if isinstance(value, str) or (items and all(map(_is_number, items))):
        return value
    return json.dumps(value)


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**63)
