"""A fitted model as labelled Datasets, and back: the content of a store, and of a pickle."""

import dataclasses
import json
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from daskpca.inputs.coords import (
    COMPONENT,
    component_coords,
    coords_within,
    described,
    make_way,
    names_in,
    stand_in,
    with_grid_mapping,
)
from daskpca.inputs.layout import Field, Layout
from daskpca.inputs.time.sample_groups import Grouping
from daskpca.inputs.units import ratio, squared
from daskpca.inputs.weights import in_words
from daskpca.model.baseline import Baseline
from daskpca.model.decomposition import Decomposition
from daskpca.model.fitted import Fitted
from daskpca.model.preprocessing import Preprocessing
from daskpca.model.request import Request
from daskpca.model.summary import Summary
from daskpca.numerics.moments import Moments
from daskpca.numerics.tiles import Mass
from daskpca.store.format_version import FORMAT, FORMAT_ATTRIBUTE

Groups = Mapping[str, xr.Dataset]

ESTIMATOR = "estimator"
"""The attribute that names the class of a result of two fields."""

_UNITS = ("units", "units_metadata")
_PER_FEATURE = ("components", "center", "scale", "weights")
_OF_BASELINE = ("climatology", "trend_offset", "trend")
_OF_HARMONICS = tuple(f"{wave}_{number}" for number in (1, 2, 3) for wave in ("cosine", "sine"))
_TALLIES = (
    *("n_left_out", "n_dropped", "filled", "seasonal"),
    *("kept_passes", "weight_unit", "baseline_from"),
)
_GROUP = "group"
_LEADING = {
    **dict.fromkeys(["components", "patterns"], (COMPONENT,)),
    **dict.fromkeys(["climatology", *_OF_HARMONICS], (_GROUP,)),
}
_PER_COMPONENT = ("explained_variance", "explained_variance_ratio", "singular_values")


def to_root(
    fitted: Fitted,
    layout: Layout,
    parameters: Mapping[str, Any],
    scores: xr.DataArray | None = None,
) -> xr.Dataset:
    """What users look at. A stream that has not been decomposed has only its weights."""
    groups = _group_labels(layout.grouping)
    names = [*_PER_FEATURE, "patterns", *(_OF_BASELINE if layout.grouping else ())]
    if layout.grouping and layout.grouping.harmonics:
        names += _OF_HARMONICS
    if fitted.request.missing == "mean":
        names.append("gap_value")
    taken = {_stored_name(layout.kind, field, name) for field in layout.fields for name in names}
    taken |= {*_PER_COMPONENT, COMPONENT, "scores", *groups, *([_GROUP] if layout.grouping else [])}
    if scores is not None:
        scores = make_way(scores, taken - {COMPONENT})
        taken |= _disputed(layout, scores)
    layout, model = layout.making_way(taken), fitted.decomposition
    root = xr.Dataset(
        _feature_variables(fitted, layout), coords_within(layout.coords, layout.coords.dims).coords
    )
    root = root.assign_coords(groups)
    root.attrs = {
        "parameters": json.dumps(
            {**parameters, **_as_fitted(fitted.request, layout)}, default=as_json
        ),
        "solver": fitted.solver,
        "n_passes": fitted.n_passes,
        "n_samples": fitted.n_samples,
        FORMAT_ATTRIBUTE: FORMAT,
    }
    if model is not None:
        units = "1" if fitted.request.standardize else layout.common_units
        root = root.assign(_component_variables(model, units)).assign_coords(
            component_coords(len(model.axes))
        )
        root.attrs |= {"error_estimate": model.error, "total_variance": model.total_variance}
    return root if scores is None else root.assign(scores=scores)


def to_groups(fitted: Fitted, layout: Layout) -> dict[str, xr.Dataset]:
    """What a model needs beyond its root."""
    model = _model_group(fitted.decomposition) if fitted.decomposition else xr.Dataset()
    if fitted.decomposition and fitted.base_mean is not None:
        model["sample_mean"] = ("live_feature", fitted.decomposition.preprocessing.mean)
    model.attrs |= {
        "kind": layout.kind,
        "sample_dims": list(layout.sample_dims),
        "column_levels": list(layout.column_levels),
        "widths": dict(layout.widths),
        "weighting": layout.weighting,
        "coords": list(layout.coords.coords),
        "fields": [
            {"name": f.name, "dims": list(f.dims), "attrs": dict(f.attrs)} for f in layout.fields
        ],
        **{name: getattr(fitted, name) for name in ("resolution", "in_time", *_TALLIES)},
        "validation": [list(pair) for pair in fitted.validation],
        "kept_bytes": list(map(float, fitted.kept_bytes)),
    }
    if grouping := layout.grouping:
        model.attrs["grouping"] = {k: v for k, v in vars(grouping).items() if k != "keys"}
    summary = {"summary": _summary_group(fitted.summary, layout.size)} if fitted.summary else {}
    return {"model": model, **summary}


def from_datasets(root: xr.Dataset, groups: Groups) -> tuple[Fitted, Layout, dict[str, Any]]:
    """The model, its layout and its parameters, in which weights that were given are "given"."""
    if name := root.attrs.get(ESTIMATOR):
        raise ValueError(
            f"This is of two fields. Load it with {name}.from_zarr or {name}.from_netcdf."
        )
    if "model" not in groups:
        raise ValueError(
            "This store holds transformed data, and no model. Give the result of a fit."
        )
    facts, parameters = groups["model"].attrs, json.loads(root.attrs["parameters"])
    weighting = facts.get("weighting", in_words(parameters["weights"]))  # new in format 3
    layout = dataclasses.replace(_layout(root, facts), weighting=weighting)
    weights = (
        np.ones(layout.size) if parameters["weights"] is None else _flat(root, layout, "weights")
    )
    model = _decomposition(root, groups["model"], layout) if "empty" in groups["model"] else None
    fitted = Fitted(
        request=Request.of(parameters, weights, parameters["random_state"]),
        solver=root.attrs["solver"],
        n_passes=root.attrs["n_passes"],
        n_samples=root.attrs["n_samples"],
        resolution=facts["resolution"],
        baseline=_baseline(root, groups["model"], layout),
        # Format 1 lacks the rest of the facts.
        kept_bytes=tuple(facts.get("kept_bytes", (0, 0))),
        validation=tuple(map(tuple, facts.get("validation", ()))),
        in_time=facts.get("in_time", layout.is_xarray),
        **{"filled": 1 - facts.get("observed", 1.0)}
        | {n: facts[n] for n in _TALLIES if n in facts},
        summary=_summary(groups["summary"], model) if "summary" in groups else None,
        decomposition=model,
    )
    return fitted, layout, parameters


def _as_fitted(request: Request, layout: Layout) -> dict[str, Any]:
    """Parameters may have been set anew since the fit."""
    return {
        **{
            name: getattr(request, name)
            for name in ("n_components", "center", "standardize", "tol")
        },
        "missing": request.missing,
        "max_passes": None if request.max_passes == math.inf else request.max_passes,
        "random_state": request.seed,
        **(layout.grouping or Grouping((), None, False)).parameters,
    }


def as_json(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return list(value) if isinstance(value, Iterable) else str(value)


def _stored_name(layout_kind: str, field: Field, name: str) -> Hashable:
    return f"{field.name}_{name}" if layout_kind == "dataset" else name


def _disputed(layout: Layout, scores: xr.DataArray) -> set[Hashable]:
    """Names, such as member, that mean one thing in the fitted data and another in the scores."""
    own, other = layout.coords.variables, scores.coords.variables
    shared = names_in(scores) & {*own, *(dim for field in layout.fields for dim in field.dims)}
    return {n for n in shared if not (n in own and n in other and own[n].equals(other[n]))}


def _feature_variables(fitted: Fitted, layout: Layout) -> dict[Hashable, xr.Variable]:
    arrays = {"weights": fitted.request.weights}
    if model := fitted.decomposition:
        own = model.preprocessing
        live = (model.components[:, own.columns], own.mean, own.scale, own.weights)
        arrays = dict(zip(_PER_FEATURE, map(own.full_width, live), strict=True))
        arrays |= {"center": fitted.center, "patterns": model.patterns}
        if own.gap_values is not None:
            arrays["gap_value"] = own.full_width(own.gap_values)
    if baseline := fitted.baseline:
        arrays |= zip(_OF_BASELINE, [baseline.means, *baseline.trend], strict=False)
        if baseline.harmonics is not None:
            arrays |= zip(_OF_HARMONICS, baseline.harmonics.swapaxes(0, 1), strict=True)
    variables = {}
    for name, array in arrays.items():
        for field, part in zip(layout.fields, layout.unflatten(array.copy()), strict=True):
            attrs = _description(name, field, fitted.request.standardize is True, layout.grouping)
            variables[_stored_name(layout.kind, field, name)] = xr.Variable(
                (*_LEADING.get(name, ()), *field.dims),
                part,
                with_grid_mapping(attrs, field.grid_mapping, layout.coords.coords),
            )
    return variables


def _description(
    name: str, field: Field, standardize: bool, grouping: Grouping | None
) -> dict[str, str]:
    subject = field.attrs.get("long_name", field.name)
    of = "" if subject is None else f" of {subject}"
    own_units = {key: field.attrs[key] for key in _UNITS if field.attrs.get(key)}
    step = "day" if grouping and grouping.reckoning.startswith("days") else None
    center = described("", field.units) if grouping else own_units  # of anomalies, or of values
    if name in _OF_HARMONICS:
        wave, _, number = name.partition("_")
        return described(f"coefficient of the {wave} of annual harmonic {number}{of}", field.units)
    return {
        "climatology": {"long_name": f"mean of each group{of}", **own_units},
        "trend_offset": described(f"trend at the mean time of the fit{of}", field.units),
        "trend": described(f"linear trend of the anomalies{of}", ratio(field.units, step)),
        "components": described(f"principal components (EOFs){of}", "1"),
        "patterns": described(f"pattern{of}, per standard deviation of its score", field.units),
        "center": center | {"long_name": f"value subtracted from each feature{of}"},
        "gap_value": center | {"long_name": f"value that a gap counts as{of}"},
        "scale": described(f"divisor of each feature{of}", field.units if standardize else "1"),
        "weights": described(f"weight of each feature{of}", "1"),
    }[name]


def _group_labels(grouping: Grouping | None) -> dict[str, tuple]:
    named = zip(grouping.by, grouping.keys, strict=True) if grouping else ()
    return {f"{_GROUP}_{name}": (_GROUP, labels) for name, labels in named}


def _baseline(root: xr.Dataset, group: xr.Dataset, layout: Layout) -> Baseline | None:
    if layout.grouping is None:
        return None
    means, *trend = (
        _flat(root, layout, name) for name in _OF_BASELINE[: 1 + 2 * layout.grouping.detrend]
    )
    # With a base period the center is the mean over that, and the mean of all is stored beside it.
    base_mean = _flat(root, layout, "center") if "sample_mean" in group else None
    harmonics = None
    if layout.grouping.harmonics:
        harmonics = np.stack([_flat(root, layout, name) for name in _OF_HARMONICS], axis=1)
    return Baseline(means, np.reshape(trend, (-1, layout.size)), base_mean, harmonics)


def _grouping(root: xr.Dataset, stored: Mapping | None) -> Grouping | None:
    if not stored:
        return None
    keys = tuple(root[f"{_GROUP}_{name}"].to_numpy() for name in stored["by"])
    # The groups and the trend of format 2 are those of the stamps, whatever the bounds said.
    return Grouping(**{"by_stamps": True, **stored}, keys=keys)


def _component_variables(model: Decomposition, units: str | None) -> dict[str, xr.Variable]:
    columns = (
        (model.component_variances.copy(), described("explained variance", squared(units))),
        (model.shares, described("fraction of the variance explained", "1")),
        (model.singular_values, described("singular value", units)),
    )
    return {n: xr.Variable(COMPONENT, *c) for n, c in zip(_PER_COMPONENT, columns, strict=True)}


def _model_group(model: Decomposition) -> xr.Dataset:
    variables: dict[str, tuple] = {
        "principal_variance": (COMPONENT, model.variances),
        "empty": (COMPONENT, model.empty),
        "autocorrelation": (COMPONENT, model.autocorrelation),
        "variance_history": ("step", np.array(model.history, dtype=np.float64)),
    }
    if model.dual is not None:
        variables["dual"] = ((COMPONENT, "live_feature"), model.dual)
    if model.rotation is not None:
        variables["rotation"] = (("rotated", COMPONENT), model.rotation)
    return xr.Dataset(
        variables,
        attrs={
            name: getattr(model, name)
            for name in ("residual_variance", "next_variance", "observed", "evenness")
        },
    )


def _flat(root: xr.Dataset, layout: Layout, name: str) -> np.ndarray:
    parts = [root[_stored_name(layout.kind, field, name)].to_numpy() for field in layout.fields]
    lead = parts[0].shape[: parts[0].ndim - len(layout.fields[0].dims)]
    parts = [part.reshape(*lead, -1) for part in parts]
    # The baseline of a fine grid may take most of the memory, so one field's is not copied.
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _decomposition(root: xr.Dataset, group: xr.Dataset, layout: Layout) -> Decomposition:
    arrays = [_flat(root, layout, name) for name in _PER_FEATURE]
    columns = np.flatnonzero(~np.isnan(arrays[1]))
    components, mean, scale, weights = (array.take(columns, axis=-1) for array in arrays)
    if "sample_mean" in group:
        mean = group["sample_mean"].to_numpy()
    rotation = group["rotation"].to_numpy() if "rotation" in group else None
    # Format 1 has no serial correlation, and claims a bound for the variances of filled data.
    unknown = np.full(len(components), np.nan if layout.is_xarray else 0.0)
    observed = group.attrs.get("observed", 1.0)
    gap_values = None
    if _stored_name(layout.kind, layout.fields[0], "gap_value") in root.data_vars:
        gap_values = _flat(root, layout, "gap_value")[columns]
    n_samples = root.attrs["n_samples"]
    return Decomposition(
        Preprocessing(n_samples, layout.size, columns, mean, scale, weights, gap_values=gap_values),
        axes=components if rotation is None else np.linalg.solve(rotation, components),
        variances=group["principal_variance"].to_numpy(),
        empty=group["empty"].to_numpy(),
        autocorrelation=np.asarray(group.get("autocorrelation", unknown)),
        total_variance=root.attrs["total_variance"],
        residual_variance=group.attrs["residual_variance"],
        next_variance=group.attrs["next_variance"],
        error=math.inf if observed < 1 else root.attrs["error_estimate"],
        history=tuple(group["variance_history"].to_numpy().tolist()),
        rotation=rotation,
        dual=group["dual"].to_numpy() if "dual" in group else None,
        observed=observed,
        evenness=group.attrs.get("evenness", 1.0),
    )


def _layout(root: xr.Dataset, attrs: Mapping) -> Layout:
    fields = []
    originals: dict[Hashable, Hashable] = {}  # by their stored names
    for stored in attrs["fields"]:
        field = Field(stored["name"], tuple(stored["dims"]), (), stored["attrs"])
        weights = root[_stored_name(attrs["kind"], field, "weights")]
        fields.append(dataclasses.replace(field, shape=weights.shape))
        originals |= dict(zip(weights.dims, field.dims, strict=True))
    for name in attrs["coords"]:
        made_way = stand_in(name) in root.coords and stand_in(name) not in attrs["coords"]
        originals[stand_in(name) if made_way else name] = name
    others = [name for name in root.coords if name not in originals]
    coords = root.coords.to_dataset().drop_vars(others).compute().drop_encoding()
    coords = coords.rename({n: originals[n] for n in names_in(coords) if originals[n] != n})
    levels = tuple(attrs.get("column_levels", ()))
    samples, grouping = tuple(attrs["sample_dims"]), _grouping(root, attrs.get("grouping"))
    return Layout(
        attrs["kind"], tuple(fields), coords, samples, levels, grouping, attrs.get("widths", {})
    )


def _summary_group(summary: Summary, p: int) -> xr.Dataset:
    moments = summary.moments
    return xr.Dataset(
        {
            "live": ("feature", np.isin(np.arange(p), moments.columns)),
            **{
                name: ("live_feature", getattr(moments, name))
                for name in ("origin", "offset", "squares")
            },
            "matrix": (("row", "live_feature"), summary.matrix),
            "rounding": ("live_feature", np.broadcast_to(summary.rounding, moments.origin.shape)),
            "history": ("step", np.array(summary.history, dtype=np.float64)),
        },
        attrs={
            "n_samples": moments.n,
            "relative_rounding": summary.relative_rounding,
            "mass": list(moments.weighed or ()),
        },
    )


def _summary(group: xr.Dataset, model: Decomposition | None) -> Summary:
    live, origin, offset, squares, matrix, rounding = (
        group[name].to_numpy()
        for name in ("live", "origin", "offset", "squares", "matrix", "rounding")
    )
    mass = Mass(*group.attrs["mass"]) if group.attrs.get("mass") else None
    moments = Moments(
        group.attrs["n_samples"], np.flatnonzero(live), origin, offset, squares, 0, mass
    )
    history = model.history if model else tuple(group["history"].to_numpy().tolist())
    return Summary(moments, matrix, rounding, group.attrs["relative_rounding"], history)
