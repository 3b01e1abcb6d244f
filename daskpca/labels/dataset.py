"""A model as labelled Datasets, and back: the content of a result store."""

import dataclasses
import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from daskpca.labels.coords import (
    COMPONENT,
    component_coords,
    coords_within,
    described,
    make_way,
    names_in,
    stand_in,
    with_grid_mapping,
)
from daskpca.labels.layout import Field, Layout
from daskpca.labels.units import squared
from daskpca.moments import Moments
from daskpca.result import Result
from daskpca.solvers import Summary

_UNITS = ("units", "units_metadata")
_PER_FEATURE = ("components", "center", "scale", "weights")
_PER_COMPONENT = ("explained_variance", "explained_variance_ratio", "singular_values")


def _stored_name(layout_kind: str, field: Field, name: str) -> str:
    return f"{field.name}_{name}" if layout_kind == "dataset" else name


def to_dataset(
    result: Result, layout: Layout, parameters: Mapping[str, Any], scores: xr.DataArray | None
) -> xr.Dataset:
    taken = _own_names(layout)
    if scores is not None:
        scores = make_way(scores, taken - {COMPONENT})
        taken |= _disputed(layout, scores)
    layout = layout.making_way(taken)
    variables = {
        **_feature_variables(result, layout, parameters["standardize"]),
        **_component_variables(result, "1" if parameters["standardize"] else layout.common_units),
    }
    dataset = xr.Dataset(variables, coords_within(layout.coords, layout.coords.dims).coords)
    dataset = dataset.assign_coords(component_coords(len(result.axes)))
    if scores is not None:
        dataset = dataset.assign(scores=scores)
    return dataset.assign_attrs(
        parameters=json.dumps(parameters),
        solver=result.solver,
        n_passes=result.passes,
        error_estimate=result.error,
        n_samples=result.n_samples,
        total_variance=result.total_variance,
    )


def _own_names(layout: Layout) -> set[Hashable]:
    names = {_stored_name(layout.kind, f, name) for f in layout.fields for name in _PER_FEATURE}
    return {*names, *_PER_COMPONENT, COMPONENT, "scores"}


def _disputed(layout: Layout, scores: xr.DataArray) -> set[Hashable]:
    """Names, such as member, that mean one thing in the fitted data and another in the scores."""
    own, other = layout.coords.variables, scores.coords.variables
    shared = names_in(scores) & {*own, *(dim for field in layout.fields for dim in field.dims)}
    return {n for n in shared if not (n in own and n in other and own[n].equals(other[n]))}


def _feature_variables(result: Result, layout: Layout, standardize: bool) -> dict[str, xr.Variable]:
    components = np.where(result.live, result.components, np.nan)
    arrays = (components, result.mean.copy(), result.scale.copy(), result.weights.copy())
    variables = {}
    for field, *parts in zip(layout.fields, *map(layout.unflatten, arrays), strict=True):
        subject = field.attrs.get("long_name", field.name)
        of = "" if subject is None else f" of {subject}"
        own_units = {key: field.attrs[key] for key in _UNITS if field.attrs.get(key)}
        descriptions = (
            described(f"principal components (EOFs){of}", "1"),
            {"long_name": f"value subtracted from each feature{of}", **own_units},
            described(f"divisor of each feature{of}", field.units if standardize else "1"),
            described(f"weight of each feature{of}", "1"),
        )
        for name, part, attrs in zip(_PER_FEATURE, parts, descriptions, strict=True):
            variables[_stored_name(layout.kind, field, name)] = xr.Variable(
                (COMPONENT, *field.dims) if name == "components" else field.dims,
                part,
                with_grid_mapping(attrs, field.grid_mapping, layout.coords.coords),
            )
    return variables


def _component_variables(result: Result, units: str | None) -> dict[str, xr.Variable]:
    variances = result.component_variances
    columns = (
        (variances.copy(), described("explained variance", squared(units))),
        (variances / result.total_variance, described("fraction of the variance explained", "1")),
        (result.singular_values, described("singular value", units)),
    )
    return {n: xr.Variable(COMPONENT, *c) for n, c in zip(_PER_COMPONENT, columns, strict=True)}


def model_group(result: Result, layout: Layout, resolution: float) -> xr.Dataset:
    """What a model needs beyond the variables that users look at."""
    variables: dict[str, tuple] = {
        "principal_variance": (COMPONENT, result.variances),
        "empty": (COMPONENT, result.empty),
        "autocorrelation": (COMPONENT, result.autocorrelation),
        "variance_history": ("step", np.array(result.history, dtype=np.float64)),
    }
    if result.rotation is not None:
        variables["rotation"] = (("rotated", COMPONENT), result.rotation)
    attrs = {
        "kind": layout.kind,
        "sample_dims": list(layout.sample_dims),
        "column_levels": list(layout.column_levels),
        "coords": list(layout.coords.coords),
        "fields": [
            {"name": f.name, "dims": list(f.dims), "attrs": dict(f.attrs)} for f in layout.fields
        ],
        "residual_variance": result.residual_variance,
        "next_variance": result.next_variance,
        "resolution": resolution,
        "n_left_out": result.n_left_out,
        "filled": result.filled,
    }
    if result.observed < 1:
        attrs["observed"] = result.observed
    return xr.Dataset(variables, attrs=attrs)


def from_datasets(root: xr.Dataset, model: xr.Dataset) -> tuple[Result, Layout]:
    layout = _layout(root, model.attrs)

    def flat(name: str) -> np.ndarray:
        lead = (root.sizes[COMPONENT],) if name == "components" else ()
        parts = (root[_stored_name(layout.kind, field, name)].to_numpy() for field in layout.fields)
        return np.concatenate([part.reshape(*lead, -1) for part in parts], axis=-1)

    components = np.nan_to_num(flat("components"))
    rotation = model["rotation"].to_numpy() if "rotation" in model else None
    # The first stores lack these three, and claim a bound for filled data.
    unknown = np.full(len(components), np.nan if layout.is_xarray else 0.0)
    filled = model.attrs.get("filled", 1 - model.attrs.get("observed", 1.0))
    result = Result(
        autocorrelation=np.asarray(model.get("autocorrelation", unknown)),
        n_left_out=model.attrs.get("n_left_out", 0),
        filled=filled,
        axes=components if rotation is None else np.linalg.solve(rotation, components),
        variances=model["principal_variance"].to_numpy(),
        empty=model["empty"].to_numpy(),
        mean=flat("center"),
        scale=flat("scale"),
        weights=flat("weights"),
        n_samples=root.attrs["n_samples"],
        total_variance=root.attrs["total_variance"],
        residual_variance=model.attrs["residual_variance"],
        next_variance=model.attrs["next_variance"],
        solver=root.attrs["solver"],
        passes=root.attrs["n_passes"],
        error=np.inf if filled else root.attrs["error_estimate"],
        history=tuple(model["variance_history"].to_numpy().tolist()),
        rotation=rotation,
        observed=model.attrs.get("observed", 1.0),
    )
    return result, layout


def _layout(root: xr.Dataset, attrs: Mapping) -> Layout:
    fields = []
    originals: dict[Hashable, Hashable] = {}  # by their stored names
    for stored in attrs["fields"]:
        field = Field(stored["name"], tuple(stored["dims"]), (), stored["attrs"])
        center = root[_stored_name(attrs["kind"], field, "center")]
        fields.append(dataclasses.replace(field, shape=center.shape))
        originals |= dict(zip(center.dims, field.dims, strict=True))
    for name in attrs["coords"]:
        made_way = stand_in(name) in root.coords and stand_in(name) not in attrs["coords"]
        originals[stand_in(name) if made_way else name] = name
    others = [name for name in root.coords if name not in originals]
    coords = root.coords.to_dataset().drop_vars(others).compute().drop_encoding()
    coords = coords.rename({n: originals[n] for n in names_in(coords) if originals[n] != n})
    levels = tuple(attrs.get("column_levels", ()))
    return Layout(attrs["kind"], tuple(fields), coords, tuple(attrs["sample_dims"]), levels)


def summary_group(summary: Summary) -> xr.Dataset:
    moments = summary.moments
    return xr.Dataset(
        {
            "live": ("feature", moments.live),
            "origin": ("live_feature", moments.origin),
            "offset": ("live_feature", moments.offset),
            "squares": ("live_feature", moments.squares),
            "matrix": (("row", "live_feature"), summary.matrix),
            "rounding": ("live_feature", np.broadcast_to(summary.rounding, moments.origin.shape)),
        },
        attrs={"n_samples": moments.n, "relative_rounding": summary.relative_rounding},
    )


def summary_from(group: xr.Dataset, history: tuple[float, ...]) -> Summary:
    live, origin, offset, squares, matrix, rounding = (
        group[name].to_numpy()
        for name in ("live", "origin", "offset", "squares", "matrix", "rounding")
    )
    moments = Moments(group.attrs["n_samples"], live, origin, offset, squares)
    return Summary(moments, matrix, rounding, group.attrs["relative_rounding"], history)
