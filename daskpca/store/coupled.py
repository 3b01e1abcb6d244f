"""The result of two fields as labelled Datasets. Each field's model is a group of its own."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import xarray as xr

from daskpca.inputs.coords import COMPONENT, described, names_in
from daskpca.store.schema import Groups

PREFIXES = ("x", "y")
_OF_ONE_FIELD = ["singular_values", "explained_variance", "explained_variance_ratio"]
_COLUMNS = {
    "singular_values": "covariance of the pair of scores",
    "squared_covariance_fraction": "fraction of the squared covariance",
    "correlations": "correlation of the pair of scores",
}


def to_root(
    fields: Sequence[xr.Dataset], scores: Sequence[xr.DataArray], facts: Mapping[str, Any]
) -> xr.Dataset:
    """Each field's variables after its prefix. Coordinates get one only where the two differ."""
    parts = _told_apart([field.drop_vars(_OF_ONE_FIELD) for field in fields])
    parts += _told_apart([own.to_dataset(name="scores") for own in scores])
    named = [
        part.rename({name: f"{prefix}_{name}" for name in part.data_vars})
        for prefix, part in zip(PREFIXES * 2, parts, strict=False)
    ]
    root = xr.merge(named, compat="override", join="exact", combine_attrs="override")
    for name, title in _COLUMNS.items():
        root[name] = (COMPONENT, facts[name], described(title, None if "values" in name else "1"))
    root["squared_covariance_fraction"].attrs["relative_standard_error"] = facts["fraction_error"]
    for key, variable in root.data_vars.items():
        if str(key).endswith("_components"):
            variable.attrs["long_name"] = f"vectors that give the scores of {str(key)[0].upper()}"
    return root.drop_attrs(deep=False).assign_attrs(
        {n: v for n, v in facts.items() if n not in _COLUMNS}
    )


def facts_of(root: xr.Dataset) -> dict[str, Any]:
    return {**root.attrs, **{name: root[name].to_numpy() for name in _COLUMNS}}


def nested(name: str, root: xr.Dataset, groups: Groups) -> dict[str, xr.Dataset]:
    """A model of one field, as groups of a larger result."""
    return {name: root, f"{name}_model": groups["model"]}


def unnested(name: str, groups: Groups) -> tuple[xr.Dataset, Groups]:
    return groups[name], {"model": groups[f"{name}_model"]}


def _told_apart(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    if len(parts) < 2 or (
        parts[0].sizes == parts[1].sizes and parts[0].coords.equals(parts[1].coords)
    ):
        return parts
    shared: set[Hashable] = names_in(parts[0]) & names_in(parts[1]) - {COMPONENT}
    return [
        part.rename({name: f"{prefix}_{name}" for name in shared})
        for prefix, part in zip(PREFIXES, parts, strict=True)
    ]
