"""Chooses which variables of xarray data are the features, and which dimensions the samples."""

import copy
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import cf, units
from daskpca.inputs.coords import Labelled, attribute, with_plain_indexes
from daskpca.inputs.grids import rasters, regions
from daskpca.inputs.layout import SAMPLE, Field, Layout
from daskpca.inputs.phrases import listing, number_type, title
from daskpca.inputs.storage import bands
from daskpca.limits import require_within_limit
from daskpca.numerics.arrays import float_type

Dims = tuple[Hashable, ...]


class Selection(NamedTuple):
    """The variables of ``data`` to read, the sample dimensions, and each variable's other ones."""

    data: Labelled
    arrays: list[xr.DataArray]
    samples: Dims
    feature_dims: list[Dims]


def to_fit(data: Labelled, sample_dims: Any, is_batch: bool = False) -> Selection:
    """Return the variables and dimensions to fit. A batch of a stream may be a single map."""
    require_within_limit(len(data) if isinstance(data, xr.Dataset) else 1, "variables")
    data = prepared(data)
    if isinstance(data, xr.Dataset):
        data = data[cf.features(data)]
        if not data.data_vars:
            raise ValueError("The Dataset has no data variables. Check the selection.")
    if is_batch and sample_dims is None:
        sample_dims = cf.time_of_single_map(data)
    samples = _default_samples(data) if sample_dims is None else _named_samples(data, sample_dims)
    if selected := [dim for dim in samples if dim not in data.dims]:
        data = data.expand_dims(selected)
    # A variable that is the same in every sample, such as a mask or an area, is no feature.
    arrays = [_checked(array, samples) for array in _arrays(data) if set(array.dims) & set(samples)]
    feature_dims = [tuple(dim for dim in array.dims if dim not in samples) for array in arrays]
    return Selection(data, arrays, samples, feature_dims)


def like(data: Labelled, layout: Layout) -> Selection:
    """Return the model's variables in new data. All but its feature dimensions are samples."""
    data = regions.cropped_to(prepared(data, layout.variables), layout)
    arrays = _model_variables(data, layout)
    found: list[Hashable] = []
    for array, field in zip(arrays, layout.fields, strict=True):
        _require_like(array, field)
        found += [dim for dim in array.dims if dim not in (*field.dims, *found)]
    # Transposing the data must not transpose its scores.
    samples = layout.sample_dims if set(found) == set(layout.sample_dims) else tuple(found)
    arrays = [_checked(array, samples) for array in arrays]
    return Selection(data, arrays, samples, [field.dims for field in layout.fields])


def require_fitted(data: Labelled, layout: Layout) -> None:
    """Refuse data that is another variable, or at another level, than the model was fitted on.

    Maps project their data, so another field would be mapped on scores of its own.
    """
    if not layout.is_xarray:
        return
    difference = _difference_from_fitted(data, layout)
    if difference:
        raise ValueError(
            f"The model was fitted on {listing(layout.variables)}, and this data {difference}. To "
            "map another field on the model's scores, give those as "
            "scores=model.transform(fitted). To project it as if it were the fitted variable, "
            "rename or relabel it so."
        )


def _difference_from_fitted(data: Labelled, layout: Layout) -> str | None:
    """Return how the data's level or name differs from the model's, in words; else None."""
    if level := cf.other_level(layout.coords.coords, data.coords):
        return f"is at another {level!r}"
    if isinstance(data, xr.DataArray) and len(layout.fields) == 1:
        fitted = layout.fields[0].name
        if None not in (data.name, fitted) and data.name != fitted:
            return f"is {data.name!r}"
    return None


def require_same_level(batch: Layout, layout: Layout) -> None:
    """Refuse a batch at another depth, height or pressure than the model's earlier samples."""
    if name := cf.other_level(layout.coords.coords, batch.coords.coords):
        raise ValueError(
            f"This batch is at another {name!r} than the model's samples. Give a batch of the "
            "same level or, to pool the levels, drop that coordinate."
        )


def prepared(data: Labelled, wanted: tuple[Hashable, ...] = ()) -> Labelled:
    """Return the data with plain indexes, and with what describes its grid as coordinates.

    The ``wanted`` variables stay data variables.
    """
    data = with_plain_indexes(data)  # type: ignore[type-var]
    if isinstance(data, xr.DataArray):
        return data
    return cf.with_grid(bands.with_attributes_of_bands(data), wanted)


def _require_like(array: xr.DataArray, field: Field) -> None:
    """Refuse an array that lacks the field's dimensions, or has other units."""
    if lacking := [dim for dim in field.dims if dim not in array.dims]:
        raise ValueError(
            f"{title(array)} lacks the dimension(s) {listing(lacking)} that the model was fitted "
            f"on. It has {listing(array.dims)}: rename them, or use the model's grid."
        )
    given = str(array.attrs.get("units", ""))
    if not units.same(field.units, given):
        raise ValueError(
            f"{title(array)} has units {given!r}, and the model was fitted on {field.units!r}. "
            "Convert the data or, if the two are the same, set its units attribute to match."
        )


def _arrays(data: Labelled) -> list[xr.DataArray]:
    return [data] if isinstance(data, xr.DataArray) else list(data.data_vars.values())


def _model_variables(data: Labelled, layout: Layout) -> list[xr.DataArray]:
    """Return the data's array for each of the model's fields. One lone array may have any name."""
    names = [field.name for field in layout.fields]
    if isinstance(data, xr.DataArray):
        available = {names[0] if len(names) == 1 else data.name: data}
    else:
        available = dict(data.data_vars)
        if names == [None]:
            features = cf.features(data)
            if len(features) == 1:
                return [available[features[0]]]
    if lacking := [name for name in names if name not in available]:
        raise ValueError(
            f"The data lacks the variable(s) {listing(lacking)} that the model was fitted on. "
            f"It has {listing(available)}."
        )
    return [available[name] for name in names]


def _named_samples(data: Labelled, given: Any) -> Dims:
    """Return the user's ``sample_dims`` as a checked tuple without repeats.

    A scalar coordinate counts too: it is what selecting one sample leaves of a dimension.
    """
    dims = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    known = {*data.dims, *(name for name, coord in data.coords.items() if not coord.dims)}
    if not dims or not all(isinstance(dim, Hashable) and dim in known for dim in dims):
        must = f" must name dimensions of the data, which has {listing(data.dims)}."
        raise ValueError(Message(Option("sample_dims", given), must))
    return tuple(dict.fromkeys(dims))


def _default_samples(data: Labelled) -> Dims:
    """Return the sample dimensions where the user names none. An ensemble is refused."""
    if rasters.is_scene(data):
        return tuple(dim for dim in data.dims if dim != rasters.BAND)
    first = _likely_sample_dim(data)
    others: list[Hashable] = []
    for array in _arrays(data):
        if first in array.dims:
            others += [dim for dim in array.dims if dim != first and dim not in others]
    if members := cf.ensemble_dims(data, others):
        template = (
            "The data is an ensemble along {}, which can be read in two ways. Give {} to pool the "
            "members as samples, as is usual, or {} to treat them as features."
        )
        ways = Option("sample_dims", [*members, first]), Option("sample_dims", [first])
        raise ValueError(Message.filled(template, listing(members), *ways))
    return (first,)


def _likely_sample_dim(data: Labelled) -> Hashable:
    """Return time or, if every variable is a matrix, the dimension that they all have first."""
    time = cf.find_time(data)
    if time is not None:
        return time
    firsts = {
        array.dims[0] if 1 <= array.ndim <= 2 or array.dims[:1] == (SAMPLE,) else None
        for array in _arrays(data)
    }
    if len(firsts) == 1 and None not in firsts:
        return firsts.pop()
    unclear = f"It is not clear which of the dimensions {listing(data.dims)} count the samples"
    raise ValueError(
        Message(unclear, ", as no single one is time. Name them with ", Option("sample_dims"), ".")
    )


def _checked(array: xr.DataArray, samples: Dims) -> xr.DataArray:
    """Return the array with a NumPy type. It must hold numbers, and have samples and features."""
    what = title(array)
    dtype = number_type(array.dtype, what)
    if not isinstance(array.dtype, np.dtype):  # a DataFrame's nullable or Arrow column
        array = array.copy(data=array.data.to_numpy(float_type(dtype), na_value=np.nan))
    if lacking := [dim for dim in samples if dim not in array.dims]:
        raise ValueError(
            f"{what} lacks the sample dimension(s) {listing(lacking)} that other variables have. "
            "Leave it out, or broadcast it."
        )
    if empty := [dim for dim, size in array.sizes.items() if size == 0 and dim not in samples]:
        raise ValueError(f"{what} has no features: {listing(empty)} is empty. Check the selection.")
    return array


def field_of(array: xr.DataArray, dims: Dims) -> Field:
    """Return the record of a variable's name, attributes and shape along ``dims``."""
    attrs = copy.deepcopy(cf.lasting_attrs(array.attrs))
    for key in ("grid_mapping", "coordinates", "cell_measures"):
        if text := attribute(array, key):
            attrs[key] = text
    return Field(array.name, dims, tuple(array.sizes[dim] for dim in dims), attrs)
