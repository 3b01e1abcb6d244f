"""Converts an array of any dtype to numbers or text that xarray understands, and back."""

import json
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from daskpca.errors import require
from daskpca.store.tagged_json import is_cftime, object_array, tag, untag

Values: TypeAlias = np.ndarray | ExtensionArray

_TEXT = np.dtypes.StringDType()
_CF_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


class Plain(NamedTuple):
    """Storable values, the CF attributes that explain them, and the recipe that restores them."""

    values: Any
    attrs: dict[str, str]
    recipe: dict[str, Any]


def is_numeric(dtype: Any) -> bool:
    """Return whether a dtype is of numbers or booleans, which Zarr holds as they are."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc"


def to_plain(values: Values) -> Plain:
    """Return an array of any dtype as numbers or text."""
    if isinstance(values, ExtensionArray):
        return _extension_to_plain(values)
    if is_numeric(values.dtype):
        return Plain(values, {}, {})
    if values.dtype.kind in "mM":
        return _times_to_plain(values)
    if _is_one_calendar(values):
        return _cftime_to_plain(values)
    return _objects_to_plain(values)


def from_plain(plain: np.ndarray, recipe: dict[str, Any]) -> Values:
    """Return the array that `to_plain` was given."""
    if "extension" in recipe:
        array = from_plain(plain, recipe["of"])
        return _extension_from_plain(array, _described_dtype(recipe["extension"]))
    if "cftime" in recipe:
        return np.asarray(require("cftime", "netcdf").num2date(plain, **recipe["cftime"]))
    if "legend" in recipe:
        legend = {text: untag(value) for text, value in recipe["legend"].items()}
        items = [legend.get(text, text) for text in plain.ravel().tolist()]
        plain = object_array(items).reshape(plain.shape)
    return plain.astype(recipe.get("dtype", plain.dtype))


def readable(value: Any) -> str:
    """Return any value as text for a person, with escapes for what UTF-8 cannot hold."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).encode(errors="backslashreplace").decode()


def _times_to_plain(values: np.ndarray) -> Plain:
    """Return dates or durations as whole ticks of their own resolution, so none is rounded."""
    units = _CF_UNITS[np.datetime_data(values.dtype)[0]]
    if values.dtype.kind == "M":
        attrs = {"units": f"{units} since 1970-01-01", "calendar": "proleptic_gregorian"}
    else:
        attrs = {"units": units, "dtype": values.dtype.name}
    return Plain(values.astype("int64"), attrs, {"dtype": values.dtype.name})


def _cftime_to_plain(values: np.ndarray) -> Plain:
    """Return cftime dates as seconds since the first day, which suits later appends too."""
    first = values.flat[0]
    step = "microseconds" if any(date.microsecond for date in values.flat) else "seconds"
    units = f"{step} since {first.year:04}-{first.month:02}-{first.day:02}"
    dates = xr.Variable("date", values.ravel(), encoding={"units": units, "dtype": np.int64})
    counts = xr.coders.CFDatetimeCoder().encode(dates)
    return Plain(counts.values.reshape(values.shape), counts.attrs, {"cftime": counts.attrs})


def _is_one_calendar(values: np.ndarray) -> bool:
    return all(map(is_cftime, values.flat)) and len({date.calendar for date in values.flat}) == 1


def _objects_to_plain(values: np.ndarray) -> Plain:
    """Return objects as text, with a legend of the texts that stand for something else."""
    items = values.ravel().tolist()
    dtype = {"U": values.dtype.str, "S": values.dtype.str, "T": "T"}.get(values.dtype.kind, "O")
    if _are_all_text(items):
        return Plain(
            np.array(items, _TEXT).reshape(values.shape), {}, {"dtype": dtype, "legend": {}}
        )
    literal = {item for item in items if isinstance(item, str) and readable(item) == item}
    legend: dict[str, Any] = {}
    stand_ins: dict[str, str] = {}

    def text_of(item: Any) -> str:
        if isinstance(item, str) and item in literal:
            return item
        tagged = tag(item)
        identity = json.dumps(tagged)  # tells 1 from 1.0 and True, and NaN equals NaN
        if identity not in stand_ins:  # 1 and "1" must not end up as one label
            text = readable(item)
            while text in literal or text in legend:
                text += "'"
            stand_ins[identity] = text
            legend[text] = tagged
        return stand_ins[identity]

    texts = np.array([text_of(item) for item in items], dtype=_TEXT).reshape(values.shape)
    return Plain(texts, {}, {"dtype": dtype, "legend": legend})


def _are_all_text(items: list) -> bool:
    """Return whether all items are strings that UTF-8 holds, at the speed of one long string."""
    try:
        "".join(items).encode()
    except (TypeError, UnicodeEncodeError):
        return False
    return True


def _extension_to_plain(values: ExtensionArray) -> Plain:
    """Return a pandas array in plain form, by way of the nearest NumPy array."""
    attrs = {}
    if isinstance(values, pd.arrays.PeriodArray):
        array = np.asarray(values.to_timestamp())
        attrs["period"] = values.freqstr
    elif isinstance(values.dtype, pd.DatetimeTZDtype):
        array = np.asarray(pd.DatetimeIndex(values).tz_convert(None))
        attrs["time_zone"] = "UTC"
    elif values.isna().any():  # NumPy would round whole numbers to floats
        array = np.asarray(values.astype(object))
    else:
        array = np.asarray(values)
    plain = to_plain(array)
    recipe = {"extension": _describe_dtype(values.dtype), "of": plain.recipe}
    return Plain(plain.values, plain.attrs | attrs, recipe)


def _extension_from_plain(array: Values, dtype: Any) -> Values:
    if isinstance(dtype, pd.PeriodDtype):
        return pd.DatetimeIndex(array).to_period(dtype.freq).array
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.DatetimeIndex(array, tz="UTC").astype(dtype).array
    return pd.array(array, dtype=dtype) if isinstance(dtype, ExtensionDtype) else array


def _describe_dtype(dtype: Any) -> Any:
    """Return a pandas dtype as JSON: its name, or the categories of a categorical one."""
    if isinstance(dtype, pd.CategoricalDtype):
        categories = dtype.categories
        return [tag(categories.tolist()), _describe_dtype(categories.dtype), dtype.ordered]
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA:
        return f"string[{dtype.storage}]"
    try:
        pd.api.types.pandas_dtype(str(dtype))
    except (TypeError, NotImplementedError):  # its name would not bring it back
        return f"datetime64[{dtype.unit}, UTC]" if isinstance(dtype, pd.DatetimeTZDtype) else "O"
    return str(dtype)


def _described_dtype(description: Any) -> Any:
    """Return the dtype that `_describe_dtype` was given."""
    if isinstance(description, str):
        return pd.api.types.pandas_dtype(description)
    categories, dtype, ordered = description
    return pd.CategoricalDtype(
        pd.Index(object_array(untag(categories)), _described_dtype(dtype)), ordered
    )
