"""Converts a fitted model to labelled Datasets and back. Stores and pickles both hold those."""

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
# Fields of `Fitted` that are stored as they are. Older formats lack some of them.
_FIT_ATTRIBUTES = (
    "n_left_out",
    "n_dropped",
    "filled",
    "seasonal",
    "kept_passes",
    "weight_unit",
    "baseline_from",
)
_GROUP = "group"
# The dimension that a variable has before those of its field.
_LEADING_DIMS = {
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
    """Return the root of a result: the variables that users look at.

    A stream that has not been decomposed has only its weights.
    """
    taken = _result_names(fitted, layout)
    if scores is not None:
        scores = make_way(scores, taken - {COMPONENT})
        taken |= _conflicting_names(layout, scores)
    layout = layout.making_way(taken)
    root = xr.Dataset(
        _feature_variables(fitted, layout), coords_within(layout.coords, layout.coords.dims).coords
    )
    root = root.assign_coords(_group_labels(layout.grouping))
    parameters = {**parameters, **_parameters_as_fitted(fitted.request, layout)}
    root.attrs = {
        "parameters": json.dumps(parameters, default=as_json),
        "solver": fitted.solver,
        "n_passes": fitted.n_passes,
        "n_samples": fitted.n_samples,
        FORMAT_ATTRIBUTE: FORMAT,
    }
    model = fitted.decomposition
    if model is not None:
        units = "1" if fitted.request.standardize else layout.common_units
        root = root.assign(_component_variables(model, units))
        root = root.assign_coords(component_coords(len(model.axes)))
        root.attrs |= {"error_estimate": model.error, "total_variance": model.total_variance}
    return root if scores is None else root.assign(scores=scores)


def to_groups(fitted: Fitted, layout: Layout) -> dict[str, xr.Dataset]:
    """Return the subgroups of a result, which hold what a model needs beyond its root."""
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
        **{name: getattr(fitted, name) for name in ("resolution", "in_time", *_FIT_ATTRIBUTES)},
        "validation": [list(pair) for pair in fitted.validation],
        "kept_bytes": list(map(float, fitted.kept_bytes)),
    }
    if layout.grouping:  # its keys are coordinates of the root
        model.attrs["grouping"] = {k: v for k, v in vars(layout.grouping).items() if k != "keys"}
    groups = {"model": model}
    if fitted.summary:
        groups["summary"] = _summary_group(fitted.summary, layout.size)
    return groups


def from_datasets(root: xr.Dataset, groups: Groups) -> tuple[Fitted, Layout, dict[str, Any]]:
    """Return the model, the layout and the parameters that a root and its subgroups hold.

    Among the parameters, weights that the user gave as an array are the word "given".
    """
    if name := root.attrs.get(ESTIMATOR):
        raise ValueError(
            f"This is of two fields. Load it with {name}.from_zarr or {name}.from_netcdf."
        )
    if "model" not in groups:
        raise ValueError(
            "This store holds transformed data, and no model. Give the result of a fit."
        )
    facts = groups["model"].attrs
    parameters = json.loads(root.attrs["parameters"])
    weighting = facts.get("weighting", in_words(parameters["weights"]))  # new in format 3
    layout = dataclasses.replace(_read_layout(root, facts), weighting=weighting)
    if parameters["weights"] is None:
        weights = np.ones(layout.size)
    else:
        weights = _read_flat(root, layout, "weights")
    model = None
    if "empty" in groups["model"]:  # a stream may be stored before it is decomposed
        model = _read_decomposition(root, groups["model"], layout)
    fit_attributes = {name: facts[name] for name in _FIT_ATTRIBUTES if name in facts}
    fit_attributes.setdefault("filled", 1 - facts.get("observed", 1.0))
    fitted = Fitted(
        request=Request.of(parameters, weights, parameters["random_state"]),
        solver=root.attrs["solver"],
        n_passes=root.attrs["n_passes"],
        n_samples=root.attrs["n_samples"],
        resolution=facts["resolution"],
        baseline=_read_baseline(root, groups["model"], layout),
        # Format 1 lacks the rest of the facts.
        kept_bytes=tuple(facts.get("kept_bytes", (0, 0))),
        validation=tuple(map(tuple, facts.get("validation", ()))),
        in_time=facts.get("in_time", layout.is_xarray),
        **fit_attributes,
        summary=_read_summary(groups["summary"], model) if "summary" in groups else None,
        decomposition=model,
    )
    return fitted, layout, parameters


def _result_names(fitted: Fitted, layout: Layout) -> set[Hashable]:
    """Return the names that the root needs for itself, which the input's labels must not have."""
    taken: set[Hashable] = {*_PER_COMPONENT, COMPONENT, "scores"}
    per_feature = [*_PER_FEATURE, "patterns"]
    if layout.grouping:
        taken |= {_GROUP, *_group_labels(layout.grouping)}
        per_feature += _OF_BASELINE
        if layout.grouping.harmonics:
            per_feature += _OF_HARMONICS
    if fitted.request.missing == "mean":
        per_feature.append("gap_value")
    for field in layout.fields:
        taken.update(_stored_name(layout.kind, field, name) for name in per_feature)
    return taken


def _parameters_as_fitted(request: Request, layout: Layout) -> dict[str, Any]:
    """Return the parameters that the fit used. The estimator's may have been set anew since."""
    grouping = layout.grouping or Grouping((), None, False)
    return {
        "n_components": request.n_components,
        "center": request.center,
        "standardize": request.standardize,
        "tol": request.tol,
        "missing": request.missing,
        "max_passes": None if request.max_passes == math.inf else request.max_passes,
        "random_state": request.seed,
        **grouping.parameters,
    }


def as_json(value: Any) -> Any:
    """Return a value that JSON lacks as a number, a list or text, for ``json.dumps(default=)``."""
    if isinstance(value, np.generic):
        return value.item()
    return list(value) if isinstance(value, Iterable) else str(value)


def _stored_name(layout_kind: str, field: Field, name: str) -> Hashable:
    """Return the name of one field's variable, which starts with the field's name in a Dataset."""
    return f"{field.name}_{name}" if layout_kind == "dataset" else name


def _conflicting_names(layout: Layout, scores: xr.DataArray) -> set[Hashable]:
    """Return the names, such as member, that the features and the scores label differently."""
    of_features = layout.coords.variables
    of_scores = scores.coords.variables
    feature_dims = {dim for field in layout.fields for dim in field.dims}
    shared = names_in(scores) & {*of_features, *feature_dims}
    in_both = shared & of_features.keys() & of_scores.keys()
    return shared - {name for name in in_both if of_features[name].equals(of_scores[name])}


def _feature_arrays(fitted: Fitted) -> dict[str, np.ndarray]:
    """Return, by name, each array whose last axis runs over all the features."""
    arrays = {"weights": fitted.request.weights}
    if model := fitted.decomposition:
        preprocessing = model.preprocessing
        arrays = {
            "components": preprocessing.full_width(model.components[:, preprocessing.columns]),
            "center": fitted.center,
            "scale": preprocessing.full_width(preprocessing.scale),
            "weights": preprocessing.full_width(preprocessing.weights),
            "patterns": model.patterns,
        }
        if preprocessing.gap_values is not None:
            arrays["gap_value"] = preprocessing.full_width(preprocessing.gap_values)
    if baseline := fitted.baseline:
        arrays["climatology"] = baseline.means
        if len(baseline.trend):
            arrays["trend_offset"], arrays["trend"] = baseline.trend
        if baseline.harmonics is not None:
            arrays.update(zip(_OF_HARMONICS, baseline.harmonics.swapaxes(0, 1), strict=True))
    return arrays


def _feature_variables(fitted: Fitted, layout: Layout) -> dict[Hashable, xr.Variable]:
    """Return a variable for each array of features and each field, in the shape of the field."""
    standardize = fitted.request.standardize is True
    variables = {}
    for name, array in _feature_arrays(fitted).items():
        for field, values in zip(layout.fields, layout.unflatten(array.copy()), strict=True):
            attrs = _feature_attributes(name, field, standardize, layout.grouping)
            variables[_stored_name(layout.kind, field, name)] = xr.Variable(
                (*_LEADING_DIMS.get(name, ()), *field.dims),
                values,
                with_grid_mapping(attrs, field.grid_mapping, layout.coords.coords),
            )
    return variables


def _feature_attributes(
    name: str, field: Field, standardize: bool, grouping: Grouping | None
) -> dict[str, str]:
    """Return the long name and the units of one field's variable of this name."""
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
    """Return the coordinates that label the groups of a climatology, such as group_month."""
    if grouping is None:
        return {}
    named = zip(grouping.by, grouping.keys, strict=True)
    return {f"{_GROUP}_{name}": (_GROUP, labels) for name, labels in named}


def _read_baseline(root: xr.Dataset, group: xr.Dataset, layout: Layout) -> Baseline | None:
    if layout.grouping is None:
        return None
    means = _read_flat(root, layout, "climatology")
    trend = []
    if layout.grouping.detrend:
        trend = [_read_flat(root, layout, "trend_offset"), _read_flat(root, layout, "trend")]
    # With a base period the center is the mean over that, and the mean of all is stored beside it.
    base_mean = _read_flat(root, layout, "center") if "sample_mean" in group else None
    harmonics = None
    if layout.grouping.harmonics:
        harmonics = np.stack([_read_flat(root, layout, name) for name in _OF_HARMONICS], axis=1)
    return Baseline(means, np.reshape(trend, (-1, layout.size)), base_mean, harmonics)


def _read_grouping(root: xr.Dataset, stored: Mapping | None) -> Grouping | None:
    if not stored:
        return None
    keys = tuple(root[f"{_GROUP}_{name}"].to_numpy() for name in stored["by"])
    # The groups and the trend of format 2 are those of the stamps, whatever the bounds said.
    return Grouping(**{"by_stamps": True, **stored}, keys=keys)


def _component_variables(model: Decomposition, units: str | None) -> dict[str, xr.Variable]:
    """Return the root's variables that have one value for each component."""
    variances = model.component_variances.copy()
    return {
        "explained_variance": xr.Variable(
            COMPONENT, variances, described("explained variance", squared(units))
        ),
        "explained_variance_ratio": xr.Variable(
            COMPONENT, model.shares, described("fraction of the variance explained", "1")
        ),
        "singular_values": xr.Variable(
            COMPONENT, model.singular_values, described("singular value", units)
        ),
    }


def _model_group(model: Decomposition) -> xr.Dataset:
    """Return the subgroup with all of a decomposition that the root does not hold."""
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


def _read_flat(root: xr.Dataset, layout: Layout, name: str) -> np.ndarray:
    """Return every field's variable of this name, flattened and joined along the features."""
    arrays = [root[_stored_name(layout.kind, field, name)].to_numpy() for field in layout.fields]
    leading_shape = arrays[0].shape[: arrays[0].ndim - len(layout.fields[0].dims)]
    arrays = [array.reshape(*leading_shape, -1) for array in arrays]
    # The baseline of a fine grid may take most of the memory, so one field's is not copied.
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)


def _read_decomposition(root: xr.Dataset, group: xr.Dataset, layout: Layout) -> Decomposition:
    center = _read_flat(root, layout, "center")
    columns = np.flatnonzero(~np.isnan(center))  # the features that are not masked
    mean = center[columns]
    components = _read_flat(root, layout, "components").take(columns, axis=-1)
    scale = _read_flat(root, layout, "scale")[columns]
    weights = _read_flat(root, layout, "weights")[columns]
    if "sample_mean" in group:
        mean = group["sample_mean"].to_numpy()
    rotation = group["rotation"].to_numpy() if "rotation" in group else None
    # Format 1 has no serial correlation, and claims a bound for the variances of filled data.
    unknown = np.full(len(components), np.nan if layout.is_xarray else 0.0)
    observed = group.attrs.get("observed", 1.0)
    gap_values = None
    if _stored_name(layout.kind, layout.fields[0], "gap_value") in root.data_vars:
        gap_values = _read_flat(root, layout, "gap_value")[columns]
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


def _read_layout(root: xr.Dataset, attrs: Mapping) -> Layout:
    """Return the stored layout, with the input's own names where the root has stand-ins."""
    fields = []
    originals: dict[Hashable, Hashable] = {}  # by their stored names
    for stored in attrs["fields"]:
        field = Field(stored["name"], tuple(stored["dims"]), (), stored["attrs"])
        weights = root[_stored_name(attrs["kind"], field, "weights")]
        fields.append(dataclasses.replace(field, shape=weights.shape))
        originals |= dict(zip(weights.dims, field.dims, strict=True))
    for name in attrs["coords"]:
        was_renamed = stand_in(name) in root.coords and stand_in(name) not in attrs["coords"]
        originals[stand_in(name) if was_renamed else name] = name
    others = [name for name in root.coords if name not in originals]
    coords = root.coords.to_dataset().drop_vars(others).compute().drop_encoding()
    coords = coords.rename({n: originals[n] for n in names_in(coords) if originals[n] != n})
    return Layout(
        attrs["kind"],
        tuple(fields),
        coords,
        sample_dims=tuple(attrs["sample_dims"]),
        column_levels=tuple(attrs.get("column_levels", ())),
        grouping=_read_grouping(root, attrs.get("grouping")),
        widths=attrs.get("widths", {}),
    )


def _summary_group(summary: Summary, p: int) -> xr.Dataset:
    """Return the subgroup that lets more samples be added to a model of `p` features."""
    moments = summary.moments
    return xr.Dataset(
        {
            "live": ("feature", np.isin(np.arange(p), moments.columns)),
            "origin": ("live_feature", moments.origin),
            "offset": ("live_feature", moments.offset),
            "squares": ("live_feature", moments.squares),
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


def _read_summary(group: xr.Dataset, model: Decomposition | None) -> Summary:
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
