"""Converts attributes to strict JSON that xarray will not decode values by, and back."""

import math
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from daskpca.store.tagged_json import tag, untag
from daskpca.store.values import readable

# On opening, xarray would mask, scale or cast the values by these, or swallow the attribute.
_DECODING_ATTRIBUTES = {
    "_ARRAY_DIMENSIONS",
    "_Encoding",
    "_FillValue",
    "_Unsigned",
    "add_offset",
    "coordinates",
    "dtype",
    "missing_value",
    "scale_factor",
}
# These name another variable.
_REFERENCES = ("bounds", "climatology", "grid_mapping")


def to_plain(
    attrs: Mapping[Any, Any], added: Mapping[str, Any], misleading: Collection[str] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the attributes to store, including `added`, and the recipe that undoes the changes.

    An attribute that is `misleading`, or whose name is reserved or taken, is stored under its name
    with the prefix "original_".
    """
    stored: dict[str, Any] = {}
    changed = {}
    for key, value in attrs.items():
        name = readable(key)
        if name in _DECODING_ATTRIBUTES or name in added or name.lower().startswith("_nc"):
            name = f"original_{name}"
        while name in stored or name in misleading or (name != key and name in attrs):
            name = f"original_{name}"
        stored[name] = _as_json(value)
        exact = _tag_or_fallback(value, stored[name])
        if name != key or exact != stored[name]:
            changed[name] = [_tag_or_fallback(key, name), exact]
    for key, value in added.items():
        stored[f"original_{key}" if key in misleading else key] = value
    added_names = list(stored)[len(attrs) :]

    recipe: dict[str, Any] = {}
    if changed:
        recipe["changed"] = changed
    if added_names:
        recipe["added"] = added_names
    return stored, recipe


def from_plain(stored: Mapping[str, Any], recipe: Mapping[str, Any]) -> dict[Any, Any]:
    """Return the attributes that `to_plain` was given, without those that it added."""
    changed = recipe.get("changed", {})
    added = recipe.get("added", ())
    attrs = {}
    for name, value in stored.items():
        if name in added:
            continue
        if name in changed:
            name, value = untag(changed[name])
        attrs[name] = value
    return attrs


def misleading(values: Any, attrs: Mapping[Any, Any], variables: Collection[str]) -> set[str]:
    """Return the keys that name an absent variable, or give dates that xarray cannot decode."""
    found = {key for key in _REFERENCES if key in attrs and str(attrs[key]) not in variables}
    units = attrs.get("units")
    if isinstance(units, str) and "since" in units and not _decodes_quietly(values, attrs):
        found.add("units")
    return found


def _decodes_quietly(values: Any, attrs: Mapping[Any, Any]) -> bool:
    """Return whether xarray decodes the values as dates with no error and no warning."""
    if not isinstance(values, np.ndarray):  # lazy: finding out would cost a pass
        return False
    cf = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", xr.SerializationWarning)
        warnings.simplefilter("always", UserWarning)  # cftime's
        try:
            xr.decode_cf(xr.Dataset({"dates": ("n", values.ravel(), cf)})).load()
        except (ValueError, TypeError, OverflowError, ImportError):
            return False
    return not caught


def _as_json(value: Any) -> Any:
    """Return the nearest value that strict JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "mM":
            value = value.astype(str)
        value = value.tolist()
    if isinstance(value, Mapping):
        return {readable(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_as_json(item) for item in value]
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    return readable(value)


def _tag_or_fallback(value: Any, fallback: Any) -> Any:
    """Return the value as tagged JSON, or the fallback if the value's type cannot be stored.

    An attribute of an unknown type is no reason to refuse a result.
    """
    try:
        return tag(value)
    except TypeError:
        return tag(fallback)
