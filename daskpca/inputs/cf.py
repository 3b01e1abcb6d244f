"""What the CF conventions, and common habit, say about dimensions and variables."""

import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from daskpca.inputs import units
from daskpca.inputs.coords import Labelled, attribute, mapping_names
from daskpca.inputs.grids import geography, mappings
from daskpca.inputs.storage.attributes import decoded_attrs

_TIME_NAMES = {"time", "t", "times", "valid_time", "time_counter", "date", "datetime", "ocean_time"}
_ENSEMBLE = re.compile(
    r"(ens(emble)?_?)?mem(ber)?s?(_id|_number)?|ens(emble)?s?|reali[sz]ations?|number|runs?"
    r"|n_?ens|ens(emble)?_?(\d|index|id)|perturbation_?number|gcms?|(?-i:M)"
    r"|models?|source_id|variant_label|scenarios?|experiment(_id)?|simulations?",
    re.IGNORECASE,
)
_VARIANT_LABEL = re.compile(r"r\d+i\d+p\d+(f\d+)?")
_CLOCKS = re.compile(r"(mc)?date|datesec|mcsec|[nm][ds]cur|nsteph?|itimestep|xtime", re.IGNORECASE)
_BOUNDS_NAME = re.compile(r".*_(bnds|bounds|vertices)|(bounds|vertices)_.*")
_COMPANIONS = ("ancillary_variables", "cell_measures")
_ANCILLARY = {
    **dict.fromkeys(["flag_values", "flag_masks", "flag_meanings"], "(?s).+"),
    # The modifiers of CF's appendix C, and the standard names that have replaced some of them.
    "standard_name": r"(.* )?(standard_error|number_of_observations|detection_minimum"
    r"|\w*(status|quality)_flag)",
    "coverage_content_type": "qualityInformation",
    "long_name": r"(?i)(estimated )?(error standard deviation|standard error|uncertainty) of .*",
}
# They describe the input's range or its companions, which a result lacks.
_STALE = re.compile(
    r"(actual|unpacked_valid)_range|STATISTICS_\w+|bounds|climatology|coordinates|cell_measures"
    r"|ancillary_variables"
)


def find_time(data: Labelled) -> Hashable | None:
    """The time dimension, by name, else by type, else by attributes; None unless there is one."""

    def has_dates(dim: Hashable) -> bool:
        index = data.indexes.get(dim)
        return dim in data.coords and (
            data[dim].dtype.kind == "M" or isinstance(index, xr.CFTimeIndex)
        )

    def is_described_as_time(dim: Hashable) -> bool:
        axis, name, units = (
            attribute(data[dim], key) for key in ("axis", "standard_name", "units")
        )
        return axis == "T" or name == "time" or " since " in units

    tests = (
        lambda dim: str(dim).lower() == "time",
        has_dates,
        is_described_as_time,
        names_time,
        lambda dim: "time" in data.coords and data["time"].dims == (dim,),
    )
    for test in tests:
        if found := [dim for dim in data.dims if test(dim)]:
            return found[0] if len(found) == 1 else None
    return None


def names_time(name: Hashable) -> bool:
    return str(name).lower() in _TIME_NAMES


def is_instantaneous(data: Labelled) -> bool:
    """Whether ``cell_methods`` says that the values are of single moments, and not of periods."""
    arrays = [data] if isinstance(data, xr.DataArray) else [data[name] for name in features(data)]
    methods = [attribute(array, "cell_methods") for array in arrays]
    return bool(methods) and all(re.search(r"time\w*: *point", text) for text in methods)


def is_lead(coord: xr.DataArray) -> bool:
    """Whether this is the time from the start of a forecast to when it is valid."""
    return (
        attribute(coord, "standard_name") == "forecast_period"
        or (coord.dtype.kind == "m" and coord.name == "step")
        or bool(re.fullmatch(r"lead(_?time)?", str(coord.name)))
    )


def time_of_single_map(data: Labelled) -> Hashable | None:
    """The scalar time of data that has only the two dimensions of a map, if it is such."""
    coords = data.coords.values()
    spanned = {dim for coord in coords if geography.is_geographic(coord) for dim in coord.dims}
    times = [c.name for c in coords if not c.dims and names_time(c.name)]
    return times[0] if times and len(spanned) == 2 and spanned == set(data.dims) else None


def is_ensemble(coord: xr.DataArray) -> bool:
    """Whether this counts repeats of the same field: members, models, or leads of a forecast."""
    return bool(
        _ENSEMBLE.fullmatch(str(coord.name))
        or attribute(coord, "standard_name") == "realization"
        or attribute(coord, "axis") == "E"
        or is_lead(coord)
        or (coord.dtype.kind in "OUT" and _VARIANT_LABEL.fullmatch(str(coord.to_numpy()[0])))
    )


def ensemble_dims(data: Labelled, dims: Collection[Hashable]) -> list[Hashable]:
    """Those of these dimensions that are an ensemble's, by their name or by a coordinate's."""

    def labels(dim: Hashable) -> list[xr.DataArray]:
        along = [coord for coord in data.coords.values() if coord.dims == (dim,)]
        # A station may have a number or a model, so other coordinates must be more explicit.
        explicit = [c for c in along if c.name not in ("number", "model", "run", "experiment")]
        return [data[dim], *explicit]

    return [dim for dim in dims if data.sizes[dim] > 1 and any(map(is_ensemble, labels(dim)))]


def other_level(own: xr.Coordinates, others: xr.Coordinates) -> Hashable | None:
    """The scalar depth, height or pressure that tells two selections apart, if one does."""
    for name, coord in own.items():
        other = others.get(name, coord)
        both_numbers = {coord.dtype.kind, other.dtype.kind} <= set("iuf")
        is_level = both_numbers and not (coord.dims or other.dims) and is_vertical(coord)
        if is_level and not np.isclose(coord, other, equal_nan=True):
            return name
    return None


def is_vertical(coord: xr.DataArray) -> bool:
    names = r"p?lev(el)?|(depth|height|altitude|pressure|isobaric)\w*"
    named = re.fullmatch(names, str(coord.name))
    stated = attribute(coord, "axis") == "Z" or "positive" in coord.attrs
    return bool(named) or stated or units.is_pressure(attribute(coord, "units"))


def with_grid(dataset: xr.Dataset, data: Collection[Hashable] = ()) -> xr.Dataset:
    """With the data variables that are really coordinates made so, but for those in ``data``."""
    arrays = dataset.data_vars.values()
    named = {name for array in arrays for name in mapping_names(attribute(array, "grid_mapping"))}
    named |= {name for array in arrays for name in str(array.attrs.get("coordinates", "")).split()}
    corners, time = bounds(dataset), find_time(dataset)
    describing = [
        name
        for name, array in dataset.data_vars.items()
        if name not in {*corners, *data}
        and (
            name in named
            or (array.size == 1 and mappings.declares_mapping(array))
            or geography.is_position(array, time in array.dims, dataset)
        )
    ]
    return mappings.with_wrf_mapping(dataset.set_coords(describing))


def features(dataset: xr.Dataset) -> list[Hashable]:
    """The data variables that hold data: no bounds, and nothing that only qualifies other data."""
    corners = bounds(dataset)
    names = [name for name in dataset.data_vars if name not in corners]
    companions: set[Hashable] = {
        word
        for name in names
        for key in _COMPANIONS
        for word in attribute(dataset[name], key).replace(",", " ").split()
        if word != name
    }
    names = [n for n in names if n not in companions and not _ancillary_marks(dataset[n])] or names
    fields = [dataset[name] for name in names if dataset[name].ndim > 1]
    if not fields or any(attribute(field, "units") for field in fields):
        return names  # among which a model's own count of time is refused, for having no units
    return [name for name in names if dataset[name].ndim > 1 or not _CLOCKS.fullmatch(str(name))]


def all_features(dataset: xr.Dataset) -> xr.Dataset:
    """Variables that were chosen by name, without the attributes that would leave one out."""
    dataset = dataset.copy()
    for array in dataset.data_vars.values():
        for key in (*_COMPANIONS, *_ancillary_marks(array)):
            array.attrs.pop(key, None)
    return dataset


def _ancillary_marks(array: xr.DataArray) -> list[str]:
    return [key for key, mark in _ANCILLARY.items() if re.fullmatch(mark, attribute(array, key))]


def bounds_name(coord: xr.DataArray) -> str:
    """The variable that a coordinate names as its bounds; empty if it names none."""
    return attribute(coord, "bounds") or attribute(coord, "climatology")


def usual_bounds_names(name: Hashable) -> list[str]:
    """What the bounds of a coordinate are mostly called. Arithmetic can lose the attribute."""
    after = [f"{name}_{word}" for word in ("bnds", "bounds", "bound", "vertices")]
    return [*after, f"bounds_{name}", f"vertices_{name}"]


def corner_dim(corners: xr.DataArray, coord: xr.DataArray, dataset: xr.Dataset) -> Hashable | None:
    """The dimension along which some bounds list the ends or the corners of each cell.

    ``concat`` and ``where`` give bounds the dimensions of the data too.
    """
    described = bounds(dataset)
    data = [
        array
        for name, array in dataset.data_vars.items()
        if name not in described and not _BOUNDS_NAME.fullmatch(str(name))
    ]
    others = [dim for dim in corners.dims if dim not in coord.dims]
    own = [dim for dim in others if not any(dim in array.dims for array in data)]
    return (own or others or [None])[-1]


def bounds(dataset: xr.Dataset) -> set[Hashable]:
    named = {
        attribute(variable, key)
        for variable in dataset.variables.values()
        for key in ("bounds", "climatology")
    }
    return {
        name
        for name, array in dataset.data_vars.items()
        # Selecting and averaging lose the attribute; the short last axis of corners remains.
        if name in named or (_BOUNDS_NAME.fullmatch(str(name)) and 0 < sum(array.shape[-1:]) <= 8)
    }


def lasting_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes of a variable that are also true of its reconstruction."""
    return {k: v for k, v in decoded_attrs(attrs).items() if not _STALE.fullmatch(str(k))}
