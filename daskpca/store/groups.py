"""Converts a Dataset to a *plain* group, of only numbers, text and JSON, and back.

xarray opens a plain group without daskpca. Whatever had to change on the way is recorded in the
group's *recipe*, which is its attribute `RECIPE`.
"""

import json
import re
import sys
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from daskpca.store import attributes, values
from daskpca.store.format_version import FORMAT, FORMAT_ATTRIBUTE
from daskpca.store.tagged_json import tag, untag

RECIPE = "daskpca_labels"

# Characters that a file system or URL forbids, names that Zarr reserves, and hidden files.
_UNSAFE = re.compile(r'[/\\:*?"<>|#\x00-\x1f]|^[. ]|[. ]$')
_LONGEST_NAME_BYTES = 200


class PlainArray(NamedTuple):
    """A variable as it is stored: numbers or text, with attributes that JSON can hold."""

    dims: tuple[str, ...]
    values: np.ndarray | da.Array
    attrs: dict[str, Any]


class PlainGroup(NamedTuple):
    """A Dataset as it is stored: plain arrays under safe names, and attributes with its recipe."""

    arrays: dict[str, PlainArray]
    attrs: dict[str, Any]


Contents = tuple[xr.Dataset, dict[str, xr.Dataset]]
"""The root of a result, and its subgroups by their names."""


def plain_groups(root: xr.Dataset, groups: Mapping[str, xr.Dataset]) -> dict[str, PlainGroup]:
    """Return every group of a result in plain form, keyed by its name. The root's name is empty."""
    stamped = root.assign_attrs({FORMAT_ATTRIBUTE: FORMAT})
    others = {name: to_plain(group) for name, group in groups.items()}
    return {"": to_plain(stamped, list(groups)), **others}


def to_plain(dataset: xr.Dataset, subgroups: Collection[str] = ()) -> PlainGroup:
    """Return the Dataset as numbers, text and JSON under safe names. Lazy numbers stay lazy."""
    stacked = {
        dim: index
        for dim, index in dataset.indexes.items()
        if isinstance(index, pd.MultiIndex) and dim in dataset.dims
    }
    keys = _safe_keys(dataset, reserved={"zarr.json", *subgroups})
    contents = _contents(dataset, [name for name in dataset.variables if name not in stacked])
    stored = {keys[name] for name in contents}
    arrays = {}
    recipes = {}
    for name, content in contents.items():
        variable = dataset.variables[name]
        key = keys[name]
        dims = tuple(keys[dim] for dim in variable.dims)
        arrays[key], recipes[key] = _plain_array(dims, content, variable.attrs, stored)

    coords = [keys[name] for name in dataset.coords if name in contents]
    auxiliary = " ".join(key for key in coords if arrays[key].dims != (key,))
    added = {RECIPE: ""}  # reserves the name; the recipe is filled in last
    if auxiliary:
        added["coordinates"] = auxiliary
    attrs, attrs_recipe = attributes.to_plain(dataset.attrs, added)
    recipe = {
        "variables": recipes,
        "coords": coords,
        "names": {key: tag(name) for name, key in keys.items() if key != name},
        "stacked": {
            keys[dim]: {keys[level.name]: level.is_monotonic_increasing for level in index.levels}
            for dim, index in stacked.items()
        },
        "attrs": attrs_recipe,
        "groups": list(subgroups),
    }
    return PlainGroup(arrays, attrs | {RECIPE: json.dumps(recipe)})


def from_plain(plain: xr.Dataset) -> xr.Dataset:
    """Return the Dataset that `to_plain` was given, from its group opened with no decoding."""
    recipe = recipe_of(plain.attrs)
    names = {key: key for key in (*plain.dims, *plain.variables)}
    names |= {key: untag(name) for key, name in recipe["names"].items()}
    variables = {
        key: _restored_variable(plain.variables[key], recipe["variables"][key], names)
        for key in recipe["variables"]
        if key in plain.variables
    }
    stacked = []
    for dim, is_sorted in recipe["stacked"].items():
        if dim in plain.dims:
            levels = {names[key]: variables.pop(key) for key in is_sorted}
            stacked.append(_multi_index(names[dim], levels, is_sorted.values()))
    dataset = xr.Dataset(
        {names[key]: v for key, v in variables.items() if key not in recipe["coords"]},
        {names[key]: v for key, v in variables.items() if key in recipe["coords"]},
        attributes.from_plain(plain.attrs, recipe["attrs"]),
    )
    for coords in stacked:
        dataset = dataset.assign_coords(coords)
    return dataset


def recipe_of(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recipe among the attributes of a plain group."""
    return json.loads(attrs[RECIPE])


def _safe_keys(dataset: xr.Dataset, reserved: set[str]) -> dict[Hashable, str]:
    """Return a distinct, safe name for each variable and dimension: its own, where possible."""
    wanted = {}
    for name in (*dataset.variables, *dataset.dims):
        key = values.readable(name).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
        key = re.sub("^__+", "_", _UNSAFE.sub("_", key)) or "_"
        if name in dataset.coords and dataset.variables[name].dims != (name,):
            key = re.sub(r"\s", "_", key)  # CF lists these with spaces between them
        wanted[name] = key
    keys = {}
    taken = set(map(_as_compared, reserved))
    # Names that are safe as they are choose first, so that they stay as they are.
    for name in sorted(wanted, key=lambda name: wanted[name] != name):
        key = wanted[name]
        copies = 1
        while _as_compared(key) in taken:
            copies += 1
            key = f"{wanted[name]}_{copies}"
        keys[name] = key
        taken.add(_as_compared(key))
    return keys


def _as_compared(key: str) -> str:
    """Return the name in the form in which this platform's file systems compare names."""
    ignores_case = sys.platform in ("darwin", "win32")
    return unicodedata.normalize("NFC", key).casefold() if ignores_case else key


def _contents(dataset: xr.Dataset, names: list[Hashable]) -> dict[Hashable, Any]:
    """Return the values of each named variable. Lazy labels are loaded, but not lazy numbers."""
    contents = {name: _content(dataset, name) for name in names}
    labels = [
        name
        for name, content in contents.items()
        if isinstance(content, da.Array) and not values.is_numeric(content.dtype)
    ]
    loaded = dask.compute(*(contents[name] for name in labels))
    return contents | dict(zip(labels, map(np.asarray, loaded), strict=True))


def _content(dataset: xr.Dataset, name: Hashable) -> Any:
    """Return the values of a variable in the kind of array that keeps their exact type."""
    variable = dataset.variables[name]
    index = dataset.indexes.get(name)
    if isinstance(index, pd.MultiIndex):
        index = index.get_level_values(name)
    # Only the index knows its pandas dtype, and only the variable the width of its text.
    if index is not None and isinstance(index.dtype, ExtensionDtype):
        is_text = variable.dtype.kind in "UT"
        return variable.values if is_text else index.array
    data = variable.data
    return data if isinstance(data, da.Array | ExtensionArray) else np.asarray(data)


def _plain_array(
    dims: tuple[str, ...], content: Any, attrs: Mapping, stored: set[str]
) -> tuple[PlainArray, dict[str, Any]]:
    """Return a variable in plain form, and its recipe. `stored` names the group's variables."""
    lazy = isinstance(content, da.Array)
    plain = values.Plain(content, {}, {}) if lazy else values.to_plain(content)
    misleading = attributes.misleading(plain.values, {**attrs, **plain.attrs}, stored)
    plain_attrs, attrs_recipe = attributes.to_plain(attrs, plain.attrs, misleading)
    recipe = {}
    if plain.recipe:
        recipe["values"] = plain.recipe
    if attrs_recipe:
        recipe["attrs"] = attrs_recipe
    return PlainArray(dims, plain.values, plain_attrs), recipe


def _restored_variable(plain: xr.Variable, recipe: dict[str, Any], names: Mapping) -> xr.Variable:
    dims = tuple(names[dim] for dim in plain.dims)
    if "values" in recipe:
        content = values.from_plain(plain.values, recipe["values"])
        if content.ndim == 1 and (content.dtype == object or isinstance(content, ExtensionArray)):
            content = pd.Index(content, dtype=content.dtype)  # or xarray would guess the dtype
        variable = xr.Variable(dims, content)
    else:
        variable = plain.to_base_variable().drop_encoding()  # still lazy
        variable.dims = dims
    variable.attrs = attributes.from_plain(plain.attrs, recipe.get("attrs", {}))
    return variable


def _multi_index(
    dim: Hashable, levels: dict[Hashable, xr.Variable], sort: Iterable[bool]
) -> xr.Coordinates:
    """Return a MultiIndex that unstacks in the order it did, such as latitude north to south.

    `sort` says for each level whether its labels were in increasing order.
    """
    labels = [level.to_index() for level in levels.values()]
    codes, uniques = zip(*map(pd.factorize, labels, sort), strict=True)
    index = pd.MultiIndex(uniques, codes, names=list(levels))
    coords = xr.Coordinates.from_pandas_multiindex(index, dim)
    for name, level in levels.items():
        coords.variables[name].attrs = level.attrs
    return coords
