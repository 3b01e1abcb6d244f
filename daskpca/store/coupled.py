"""The result of two fields as labelled Datasets. Each field's model is a group of its own."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import xarray as xr

from daskpca.inputs.coords import COMPONENT, described, names_in
from daskpca.store.schema import Groups

PREFIXES = ("x", "y")
_OF_ONE_FIELD = ["singular_values", "explained_variance", "explained_variance_ratio"]
_PER_PAIR = {
    "singular_values": "covariance of the pair of scores",
    "squared_covariance_fraction": "fraction of the squared covariance",
    "correlations": "correlation of the pair of scores",
}


def to_root(
    fields: Sequence[xr.Dataset], scores: Sequence[xr.DataArray], facts: Mapping[str, Any]
) -> xr.Dataset:
    """Return the root of a result of two fields, given the root and any scores of each field.

    Each field's variables get its prefix. Coordinates get one only where the two fields differ.
    """
    features = _with_distinct_coords([field.drop_vars(_OF_ONE_FIELD) for field in fields])
    samples = _with_distinct_coords([own.to_dataset(name="scores") for own in scores])
    prefixed = [*_with_prefixed_variables(features), *_with_prefixed_variables(samples)]
    root = xr.merge(prefixed, compat="override", join="exact", combine_attrs="override")
    for name, long_name in _PER_PAIR.items():
        units = None if name == "singular_values" else "1"
        root[name] = (COMPONENT, facts[name], described(long_name, units))
    root["squared_covariance_fraction"].attrs["relative_standard_error"] = facts["fraction_error"]
    for key, variable in root.data_vars.items():
        if str(key).endswith("_components"):
            variable.attrs["long_name"] = f"vectors that give the scores of {str(key)[0].upper()}"
    attrs = {name: value for name, value in facts.items() if name not in _PER_PAIR}
    return root.drop_attrs(deep=False).assign_attrs(attrs)


def facts_of(root: xr.Dataset) -> dict[str, Any]:
    """Return the facts that `to_root` was given, among the root's other attributes."""
    return {**root.attrs, **{name: root[name].to_numpy() for name in _PER_PAIR}}


def nested(name: str, root: xr.Dataset, groups: Groups) -> dict[str, xr.Dataset]:
    """Return the model of one field as two groups of a larger result."""
    return {name: root, f"{name}_model": groups["model"]}


def unnested(name: str, groups: Groups) -> tuple[xr.Dataset, Groups]:
    """Return the root and the groups that `nested` was given."""
    return groups[name], {"model": groups[f"{name}_model"]}


def _with_prefixed_variables(datasets: list[xr.Dataset]) -> list[xr.Dataset]:
    return [
        dataset.rename({name: f"{prefix}_{name}" for name in dataset.data_vars})
        for prefix, dataset in zip(PREFIXES, datasets, strict=False)
    ]


def _with_distinct_coords(datasets: list[xr.Dataset]) -> list[xr.Dataset]:
    """Prefix the coordinates and dimensions that both fields have, unless all of them agree."""
    if len(datasets) < 2:
        return datasets
    x, y = datasets
    if x.sizes == y.sizes and x.coords.equals(y.coords):
        return datasets
    shared: set[Hashable] = (names_in(x) & names_in(y)) - {COMPONENT}
    return [
        dataset.rename({name: f"{prefix}_{name}" for name in shared})
        for prefix, dataset in zip(PREFIXES, datasets, strict=True)
    ]
