"""Attributes as strict JSON that plain xarray will not act on, and back."""

import math
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from daskpca.store.tagged_json import tag, untag
from daskpca.store.values import readable

# On opening, xarray would mask, scale or cast the values by these, or swallow the attribute.
_DIRECTIVES = {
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
_REFERENCES = ("bounds", "climatology", "grid_mapping")


def to_plain(
    attrs: Mapping[Any, Any], added: Mapping[str, Any], misleading: Collection[str] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes to show, with `added` among them, and the recipe that undoes the changes.

    One that is `misleading`, or is in the way, is shown as "original_" and its name.
    """
    shown: dict[str, Any] = {}
    changed = {}
    for key, value in attrs.items():
        name = readable(key)
        if name in _DIRECTIVES or name in added or name.lower().startswith("_nc"):
            name = f"original_{name}"
        while name in shown or name in misleading or (name != key and name in attrs):
            name = f"original_{name}"
        shown[name] = _stand_in(value)
        exact = _tag_or(value, shown[name])
        if name != key or exact != shown[name]:
            changed[name] = [_tag_or(key, name), exact]
    for key, value in added.items():
        shown[f"original_{key}" if key in misleading else key] = value
    extra = list(shown)[len(attrs) :]
    return shown, {part: v for part, v in (("changed", changed), ("added", extra)) if v}


def from_plain(shown: Mapping[str, Any], recipe: Mapping[str, Any]) -> dict[Any, Any]:
    changed, added = recipe.get("changed", {}), recipe.get("added", ())
    return dict(
        untag(changed[name]) if name in changed else (name, value)
        for name, value in shown.items()
        if name not in added
    )


def misleading(values: Any, attrs: Mapping[Any, Any], variables: Collection[str]) -> set[str]:
    """The attributes that name a variable which is not there, or dates that xarray cannot read."""
    found = {key for key in _REFERENCES if key in attrs and str(attrs[key]) not in variables}
    units = attrs.get("units")
    if isinstance(units, str) and "since" in units and not _decodes_quietly(values, attrs):
        found.add("units")
    return found


def _decodes_quietly(values: Any, attrs: Mapping[Any, Any]) -> bool:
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


def _stand_in(value: Any) -> Any:
    """The nearest thing that strict JSON holds."""
    if isinstance(value, np.ndarray | np.generic):
        value = (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    if isinstance(value, Mapping):
        return {readable(key): _stand_in(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_stand_in(item) for item in value]
    if value is None or isinstance(value, int):
        return value
    return value if isinstance(value, float) and math.isfinite(value) else readable(value)


def _tag_or(value: Any, stand_in: Any) -> Any:
    """An attribute of an unknown type is no reason to refuse a result."""
    try:
        return tag(value)
    except TypeError:
        return tag(stand_in)
