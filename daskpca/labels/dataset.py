"""A model as labelled Datasets, and back: the content of a result store."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from daskpca.labels import cf
from daskpca.labels.layout import COMPONENT, Field, Layout, component_coords, with_grid_mapping
from daskpca.moments import Moments
from daskpca.result import Result
from daskpca.solvers import Summary

_PER_FEATURE = ("components", "center", "scale", "weights")
_PER_COMPONENT = ("explained_variance", "explained_variance_ratio", "singular_values")


def described(long_name: str, units: str | None) -> dict[str, str]:
    """Units that are not known are left out rather than guessed."""
    return {"long_name": long_name} if units is None else {"long_name": long_name, "units": units}


def _stored_name(layout_kind: str, field: Field, name: str) -> str:
    return f"{field.name}_{name}" if layout_kind == "dataset" else name


def to_dataset(
    result: Result, layout: Layout, parameters: Mapping[str, Any], scores: xr.DataArray | None
) -> xr.Dataset:
    renames = _renames(layout)
    coords = layout.coords.rename(
        {old: new for old, new in renames.items() if _uses(layout.coords, old)}
    )
    variables = {
        **_feature_variables(result, layout, parameters["standardize"], renames),
        **_component_variables(result, "1" if parameters["standardize"] else layout.common_units),
    }
    dataset = xr.Dataset(variables, coords.coords).assign_coords(
        component_coords(len(result.axes)).coords
    )
    if scores is not None:
        clashing = {
            old: new for old, new in renames.items() if old != COMPONENT and _uses(scores, old)
        }
        scores = scores.rename(clashing)
        dataset = dataset.drop_vars(_superseded(layout, scores)).assign(scores=scores)
    return dataset.assign_attrs(
        parameters=json.dumps(parameters),
        solver=result.solver,
        n_passes=result.passes,
        error_estimate=result.error,
        n_samples=result.n_samples,
        total_variance=result.total_variance,
    )


def _uses(data: xr.Dataset | xr.DataArray, name: Hashable) -> bool:
    return name in data.coords or name in data.dims


def _superseded(layout: Layout, scores: xr.DataArray) -> list[Hashable]:
    """Scalar coordinates of the fitted data, such as its member, that the scores have their own of."""
    scalars = [name for name, coord in layout.coords.coords.items() if not coord.dims]
    return [name for name in scalars if _uses(scores, name) and name not in _taken(layout)]


def _taken(layout: Layout) -> set[Hashable]:
    names = {_stored_name(layout.kind, f, name) for f in layout.fields for name in _PER_FEATURE}
    return {*names, *_PER_COMPONENT, COMPONENT, "scores"}


def _renames(layout: Layout) -> dict[Hashable, Hashable]:
    """The input's coordinates make way for the result's own names."""
    return {name: f"input_{name}" for name in _taken(layout)}


def _feature_variables(
    result: Result, layout: Layout, standardize: bool, renames: Mapping
) -> dict[str, xr.Variable]:
    components = np.where(result.live, result.components, np.nan)
    arrays = (components, result.mean.copy(), result.scale.copy(), result.weights.copy())
    variables = {}
    for field, *parts in zip(layout.fields, *map(layout.unflatten, arrays), strict=True):
        subject = field.attrs.get("long_name", field.name)
        of = "" if subject is None else f" of {subject}"
        descriptions = (
            described(f"principal components (EOFs){of}", "1"),
            described(f"value subtracted from each feature{of}", field.units),
            described(f"divisor of each feature{of}", field.units if standardize else "1"),
            described(f"weight of each feature{of}", "1"),
        )
        dims = tuple(renames.get(dim, dim) for dim in field.dims)
        for name, part, attrs in zip(_PER_FEATURE, parts, descriptions, strict=True):
            variables[_stored_name(layout.kind, field, name)] = xr.Variable(
                (COMPONENT, *dims) if name == "components" else dims,
                part,
                with_grid_mapping(attrs, field, layout.coords.coords),
            )
    return variables


def _component_variables(result: Result, units: str | None) -> dict[str, xr.Variable]:
    variances = result.component_variances
    columns = (
        (variances.copy(), described("explained variance", cf.squared(units))),
        (variances / result.total_variance, described("fraction of the variance explained", "1")),
        (result.singular_values, described("singular value", units)),
    )
    return {n: xr.Variable(COMPONENT, *c) for n, c in zip(_PER_COMPONENT, columns, strict=True)}


def model_group(result: Result, layout: Layout, resolution: float) -> xr.Dataset:
    """What a model needs beyond the variables that users look at."""
    variables = {
        "principal_variance": (COMPONENT, result.variances),
        "empty": (COMPONENT, result.empty),
        "variance_history": ("step", np.array(result.history, dtype=np.float64)),
    }
    if result.rotation is not None:
        variables["rotation"] = (("rotated", COMPONENT), result.rotation)  # type: ignore[assignment]
    attrs = {
        "kind": layout.kind,
        "sample_dims": list(layout.sample_dims),
        "coords": list(layout.coords.coords),
        "fields": [
            {"name": f.name, "dims": list(f.dims), "attrs": dict(f.attrs)} for f in layout.fields
        ],
        "residual_variance": result.residual_variance,
        "next_variance": result.next_variance,
        "resolution": resolution,
    }
    return xr.Dataset(variables, attrs=attrs)


def from_datasets(root: xr.Dataset, model: xr.Dataset) -> tuple[Result, Layout]:
    layout = _layout(root, model.attrs)

    def flat(name: str) -> np.ndarray:
        lead = (root.sizes[COMPONENT],) if name == "components" else ()
        parts = (root[_stored_name(layout.kind, field, name)].to_numpy() for field in layout.fields)
        return np.concatenate([part.reshape(*lead, -1) for part in parts], axis=-1)

    components = np.nan_to_num(flat("components"))
    rotation = model["rotation"].to_numpy() if "rotation" in model else None
    result = Result(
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
        error=root.attrs["error_estimate"],
        history=tuple(model["variance_history"].to_numpy().tolist()),
        rotation=rotation,
    )
    return result, layout


def _layout(root: xr.Dataset, attrs: Mapping) -> Layout:
    fields = []
    for stored in attrs["fields"]:
        field = Field(stored["name"], tuple(stored["dims"]), (), stored["attrs"])
        shape = root[_stored_name(attrs["kind"], field, "center")].shape
        fields.append(Field(field.name, field.dims, shape, field.attrs))
    bare = Layout(attrs["kind"], tuple(fields), xr.Dataset(), tuple(attrs["sample_dims"]))
    renames = _renames(bare)
    dims = {renames.get(dim, dim) for field in fields for dim in field.dims}
    names = {renames.get(name, name) for name in attrs["coords"]}
    others = [
        n for n, coord in root.coords.items() if n not in names or not set(coord.dims) <= dims
    ]
    coords = root.coords.to_dataset().drop_vars(others).compute().drop_encoding()
    coords = coords.rename({new: old for old, new in renames.items() if _uses(coords, new)})
    return Layout(bare.kind, bare.fields, coords, bare.sample_dims)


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
        attrs={"n_samples": moments.n},
    )


def summary_from(group: xr.Dataset, history: tuple[float, ...]) -> Summary:
    live, origin, offset, squares, matrix, rounding = (
        group[name].to_numpy()
        for name in ("live", "origin", "offset", "squares", "matrix", "rounding")
    )
    moments = Moments(group.attrs["n_samples"], live, origin, offset, squares)
    return Summary(moments, matrix, rounding, history)
