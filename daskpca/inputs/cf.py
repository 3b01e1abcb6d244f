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
_VARIANT_LABEL = re.compile(r"r\d+i\d+p\d+(f\d+)?")  # a member in CMIP, such as r1i1p1f1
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
# Attributes that describe the input's range or its companion variables, which a result lacks.
_STALE = re.compile(
    r"(actual|unpacked_valid)_range|STATISTICS_\w+|bounds|climatology|coordinates|cell_measures"
    r"|ancillary_variables"
)


def find_time(data: Labelled) -> Hashable | None:
    """Return the time dimension, by name, type or attributes; None unless there is exactly one."""

    def has_dates(dim: Hashable) -> bool:
        index = data.indexes.get(dim)
        return dim in data.coords and (
            data[dim].dtype.kind == "M" or isinstance(index, xr.CFTimeIndex)
        )

    def is_described_as_time(dim: Hashable) -> bool:
        coord = data[dim]
        return (
            attribute(coord, "axis") == "T"
            or attribute(coord, "standard_name") == "time"
            or " since " in attribute(coord, "units")
        )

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
    """Return whether this is one of the usual names for time."""
    return str(name).lower() in _TIME_NAMES


def is_instantaneous(data: Labelled) -> bool:
    """Return whether ``cell_methods`` says that the values are of moments, and not of periods."""
    arrays = [data] if isinstance(data, xr.DataArray) else [data[name] for name in features(data)]
    methods = [attribute(array, "cell_methods") for array in arrays]
    return bool(methods) and all(re.search(r"time\w*: *point", text) for text in methods)


def is_lead(coord: xr.DataArray) -> bool:
    """Return whether a coordinate is the time from the start of a forecast to its valid time."""
    return (
        attribute(coord, "standard_name") == "forecast_period"
        or (coord.dtype.kind == "m" and coord.name == "step")
        or bool(re.fullmatch(r"lead(_?time)?", str(coord.name)))
    )


def time_of_single_map(data: Labelled) -> Hashable | None:
    """Return the name of the scalar time if the data is one 2-D map, and otherwise None."""
    coords = data.coords.values()
    spanned = {dim for coord in coords if geography.is_geographic(coord) for dim in coord.dims}
    times = [c.name for c in coords if not c.dims and names_time(c.name)]
    return times[0] if times and len(spanned) == 2 and spanned == set(data.dims) else None


def is_ensemble(coord: xr.DataArray) -> bool:
    """Return whether a coordinate counts repeats of one field: members, models or lead times."""
    may_be_text = coord.dtype.kind in "OUT"  # objects, or either of NumPy's kinds of string
    return bool(
        _ENSEMBLE.fullmatch(str(coord.name))
        or attribute(coord, "standard_name") == "realization"
        or attribute(coord, "axis") == "E"
        or is_lead(coord)
        or (may_be_text and _VARIANT_LABEL.fullmatch(str(coord.to_numpy()[0])))
    )


def ensemble_dims(data: Labelled, dims: Collection[Hashable]) -> list[Hashable]:
    """Return which of ``dims`` run over an ensemble, judged by their names and coordinates."""

    def labels(dim: Hashable) -> list[xr.DataArray]:
        along = [coord for coord in data.coords.values() if coord.dims == (dim,)]
        # A station may have a number or a model, so other coordinates must be more explicit.
        explicit = [c for c in along if c.name not in ("number", "model", "run", "experiment")]
        return [data[dim], *explicit]

    return [dim for dim in dims if data.sizes[dim] > 1 and any(map(is_ensemble, labels(dim)))]


def other_level(own: xr.Coordinates, others: xr.Coordinates) -> Hashable | None:
    """Return the name of a scalar depth, height or pressure in which the two differ, if any."""
    for name, coord in own.items():
        other = others.get(name, coord)
        both_numbers = {coord.dtype.kind, other.dtype.kind} <= set("iuf")
        is_level = both_numbers and not (coord.dims or other.dims) and is_vertical(coord)
        if is_level and not np.isclose(coord, other, equal_nan=True):
            return name
    return None


def is_vertical(coord: xr.DataArray) -> bool:
    """Return whether a coordinate is a depth, height or pressure, by its name or attributes."""
    names = r"p?lev(el)?|(depth|height|altitude|pressure|isobaric)\w*"
    named = re.fullmatch(names, str(coord.name))
    stated = attribute(coord, "axis") == "Z" or "positive" in coord.attrs
    return bool(named) or stated or units.is_pressure(attribute(coord, "units"))


def with_grid(dataset: xr.Dataset, data: Collection[Hashable] = ()) -> xr.Dataset:
    """Return the Dataset with the variables that describe its grid set as coordinates.

    The variables named in ``data`` stay data variables.
    """
    arrays = dataset.data_vars.values()
    named = {name for array in arrays for name in mapping_names(attribute(array, "grid_mapping"))}
    named |= {name for array in arrays for name in str(array.attrs.get("coordinates", "")).split()}
    exempt = {*bounds(dataset), *data}
    time = find_time(dataset)
    describing = []
    for name, array in dataset.data_vars.items():
        if name in exempt:
            continue
        if (
            name in named
            or (array.size == 1 and mappings.declares_mapping(array))
            or geography.is_position(array, time in array.dims, dataset)
        ):
            describing.append(name)
    return mappings.with_wrf_mapping(dataset.set_coords(describing))


def features(dataset: xr.Dataset) -> list[Hashable]:
    """Return the names of the variables to fit: no bounds, and none that only qualify others."""
    corners = bounds(dataset)
    names = [name for name in dataset.data_vars if name not in corners]
    companions = _companions(dataset, names)
    primary = [n for n in names if n not in companions and not _ancillary_marks(dataset[n])]
    if primary:
        names = primary
    fields = [dataset[name] for name in names if dataset[name].ndim > 1]
    if not fields or any(attribute(field, "units") for field in fields):
        # A climate model's own time counter has no units, so it is refused later beside these.
        return names
    return [name for name in names if dataset[name].ndim > 1 or not _CLOCKS.fullmatch(str(name))]


def _companions(dataset: xr.Dataset, names: list[Hashable]) -> set[Hashable]:
    """Return the names that these variables list as ancillary variables or as cell measures."""
    found: set[Hashable] = set()
    for name in names:
        for key in _COMPANIONS:
            words = attribute(dataset[name], key).replace(",", " ").split()
            found.update(word for word in words if word != name)
    return found


def all_features(dataset: xr.Dataset) -> xr.Dataset:
    """Return a copy without the attributes that make ``features`` leave a variable out.

    This is for variables that the user chose by name.
    """
    dataset = dataset.copy()
    for array in dataset.data_vars.values():
        for key in (*_COMPANIONS, *_ancillary_marks(array)):
            array.attrs.pop(key, None)
    return dataset


def _ancillary_marks(array: xr.DataArray) -> list[str]:
    """Return the names of the attributes that mark a variable as a flag, count or uncertainty."""
    return [key for key, mark in _ANCILLARY.items() if re.fullmatch(mark, attribute(array, key))]


def bounds_name(coord: xr.DataArray) -> str:
    """Return the name of the variable that a coordinate gives as its bounds; empty if none."""
    return attribute(coord, "bounds") or attribute(coord, "climatology")


def usual_bounds_names(name: Hashable) -> list[str]:
    """Return the usual names of a coordinate's bounds, for when arithmetic lost the attribute."""
    after = [f"{name}_{word}" for word in ("bnds", "bounds", "bound", "vertices")]
    return [*after, f"bounds_{name}", f"vertices_{name}"]


def corner_dim(corners: xr.DataArray, coord: xr.DataArray, dataset: xr.Dataset) -> Hashable | None:
    """Return the dimension along which some bounds list the ends or the corners of each cell.

    It is not always the only extra one: ``concat`` and ``where`` give bounds the dimensions of the
    data too.
    """
    described = bounds(dataset)
    data = [
        array
        for name, array in dataset.data_vars.items()
        if name not in described and not _BOUNDS_NAME.fullmatch(str(name))
    ]
    others = [dim for dim in corners.dims if dim not in coord.dims]
    own = [dim for dim in others if not any(dim in array.dims for array in data)]
    candidates = own or others
    return candidates[-1] if candidates else None


def bounds(dataset: xr.Dataset) -> set[Hashable]:
    """Return the names of the data variables that hold the bounds of cells or periods."""
    named = {
        attribute(variable, key)
        for variable in dataset.variables.values()
        for key in ("bounds", "climatology")
    }
    found = set()
    for name, array in dataset.data_vars.items():
        # Selecting and averaging lose the attribute; the short last axis of corners remains.
        has_corners = array.ndim > 0 and 0 < array.shape[-1] <= 8
        if name in named or (has_corners and _BOUNDS_NAME.fullmatch(str(name))):
            found.add(name)
    return found


def lasting_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return the attributes of a variable that are also true of its reconstruction."""
    return {k: v for k, v in decoded_attrs(attrs).items() if not _STALE.fullmatch(str(k))}
