"""Single labels, names and attribute values as strict JSON that remembers their types.

Text, whole numbers, finite floats, booleans, None and lists are themselves. Anything else is
``{tag: payload}``. Only the types listed here are ever built, so reading runs no stored code.
"""

import datetime as dt
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd

from daskpca.errors import require

_CFTIME_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


class _Codec(NamedTuple):
    """How the values of one type become a payload that `tag` can hold, and are built again."""

    type: type
    take_apart: Callable[[Any], Any]
    build: Callable[[Any], Any]


def _array_payload(array: np.ndarray | np.generic) -> list:
    """Return an array or a scalar as a list of its type, its shape and its flat items."""
    if array.dtype.kind in "VT":  # records and variable-width strings, which dtype.str cannot name
        array = np.asarray(array).astype(object)
    # tolist() turns dates into different types at different resolutions.
    holds_times = array.dtype.kind in "mM"
    items = array.astype("int64") if holds_times else array
    return [array.dtype.str, list(array.shape), items.ravel().tolist()]


def _build_array(payload: list) -> np.ndarray:
    dtype, shape, items = payload
    return object_array(items).astype(dtype).reshape(shape)


# A subclass comes before its base.
_CODECS = {
    "scalar": _Codec(np.generic, _array_payload, lambda payload: _build_array(payload)[()]),
    "array": _Codec(np.ndarray, _array_payload, _build_array),
    "float": _Codec(float, repr, float),
    "complex": _Codec(complex, repr, complex),
    "bytes": _Codec(bytes, bytes.hex, bytes.fromhex),
    "tuple": _Codec(tuple, list, tuple),
    "set": _Codec(set, list, set),
    "frozenset": _Codec(frozenset, list, frozenset),
    "dict": _Codec(Mapping, lambda mapping: [list(item) for item in mapping.items()], dict),
    "path": _Codec(PurePath, str, Path),
    "decimal": _Codec(Decimal, str, Decimal),
    "uuid": _Codec(UUID, str, UUID),
    "NA": _Codec(type(pd.NA), lambda _: None, lambda _: pd.NA),
    "NaT": _Codec(type(pd.NaT), lambda _: None, lambda _: pd.NaT),
    "Timestamp": _Codec(pd.Timestamp, pd.Timestamp.isoformat, pd.Timestamp),
    "Timedelta": _Codec(pd.Timedelta, pd.Timedelta.to_timedelta64, pd.Timedelta),
    "Period": _Codec(
        pd.Period, lambda p: [p.ordinal, p.freqstr], lambda p: pd.Period(ordinal=p[0], freq=p[1])
    ),
    "Interval": _Codec(
        pd.Interval, lambda i: [i.left, i.right, i.closed], lambda i: pd.Interval(*i)
    ),
    "datetime": _Codec(dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": _Codec(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": _Codec(dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": _Codec(
        dt.timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda t: dt.timedelta(*t)
    ),
}


def tag(value: Any) -> Any:
    """Return the value as JSON. Raises TypeError for a type that `untag` could not build."""
    if value is None or isinstance(value, str | int):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, list):
        return [tag(item) for item in value]
    if is_cftime(value):
        fields = [getattr(value, name) for name in _CFTIME_FIELDS]
        return {"cftime": [fields, value.calendar, value.has_year_zero]}
    for name, codec in _CODECS.items():
        if isinstance(value, codec.type) and not isinstance(value, np.longdouble | np.clongdouble):
            return {name: tag(codec.take_apart(value))}
    raise TypeError(
        f"The label {value!r}, of type {type(value).__name__}, cannot be stored. "
        "Replace it with text, a number, a date or a tuple of these."
    )


def untag(json: Any) -> Any:
    """Return the value that `tag` was given."""
    if isinstance(json, list):
        return [untag(item) for item in json]
    if not isinstance(json, dict):
        return json
    ((name, payload),) = json.items()
    if name == "cftime":
        fields, calendar, has_year_zero = payload
        cftime = require("cftime", "netcdf")
        return cftime.datetime(*fields, calendar=calendar, has_year_zero=has_year_zero)
    return _CODECS[name].build(untag(payload))


def is_cftime(value: Any) -> bool:
    """Return whether a value is a cftime date, without importing that optional package."""
    return type(value).__module__.partition(".")[0] == "cftime"


def object_array(items: list) -> np.ndarray:
    """Return a 1-D array of the items, even where they are tuples."""
    return np.fromiter(items, dtype=object, count=len(items))
