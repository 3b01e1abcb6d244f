"""DataArrays and Datasets as a matrix: which dimensions are samples, which variables features."""

from collections.abc import Hashable, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from daskpca.arrays import Array
from daskpca.blocks import Matrix
from daskpca.blocks.matrix import Sliced
from daskpca.labels import cf
from daskpca.labels.inputs import XarrayInput
from daskpca.labels.layout import Field, Layout, Places, coords_within
from daskpca.labels.matching import listing

Labelled = xr.DataArray | xr.Dataset


def require_numbers(dtype: np.dtype, what: str, shown: Any = None) -> None:
    if dtype.kind in "biuf":
        return
    kinds = {"c": "complex numbers", "M": "dates", "m": "durations"}
    held = kinds.get(dtype.kind, "text or other objects")
    preface = "Complex data not supported. " if dtype.kind == "c" else ""
    raise ValueError(
        f"{preface}{what} holds {held} ({shown or dtype}), and features must be real numbers. "
        "Leave it out, or convert it."
    )


def read(data: Labelled, sample_dims: Hashable | Sequence[Hashable] | None) -> XarrayInput:
    if isinstance(data, xr.Dataset):
        data = data.set_coords(cf.grid_variables(data))
        data = data[cf.data_variables(data)]
    samples = _sample_dims(data, sample_dims)
    # A variable that is the same in every sample, such as a mask or an area, is no feature.
    arrays = [array for array in _arrays(data) if set(array.dims) & set(samples)]
    if not arrays:
        raise ValueError(f"No data variable runs along {listing(samples)}. Check sample_dims.")
    feature_dims = [tuple(dim for dim in array.dims if dim not in samples) for array in arrays]
    return _input(data, arrays, samples, feature_dims)


def read_like(data: Labelled, layout: Layout) -> XarrayInput:
    """The model's variables; all dimensions that are not its features are samples."""
    if isinstance(data, xr.Dataset):
        data = data.set_coords(cf.grid_variables(data))
    if not layout.is_xarray:
        return read(data, next(iter(data.dims), None) if len(data.dims) == 2 else None)
    arrays = _model_variables(data, layout)
    for array, field in zip(arrays, layout.fields, strict=True):
        if lacking := [dim for dim in field.dims if dim not in array.dims]:
            raise ValueError(
                f"The data lacks the dimension(s) {listing(lacking)} that the model was fitted "
                f"on. It has {listing(array.dims)}: rename them, or use the model's grid."
            )
        if not cf.same_units(field.units, units := str(array.attrs.get("units", ""))):
            raise ValueError(
                f"The data's units are {units!r}, and the model was fitted on {field.units!r}. "
                "Convert the data or, if the two are the same, set its units attribute to match."
            )
    samples = [
        dim
        for array, f in zip(arrays, layout.fields, strict=True)
        for dim in array.dims
        if dim not in f.dims
    ]
    return _input(data, arrays, tuple(dict.fromkeys(samples)), [f.dims for f in layout.fields])


def _arrays(data: Labelled) -> list[xr.DataArray]:
    return [data] if isinstance(data, xr.DataArray) else list(data.data_vars.values())


def _model_variables(data: Labelled, layout: Layout) -> list[xr.DataArray]:
    names = [field.name for field in layout.fields]
    if isinstance(data, xr.DataArray):
        there = {names[0] if len(names) == 1 else data.name: data}
    else:
        there = {name: data[name] for name in cf.data_variables(data)}
        if names == [None] and len(there) == 1:
            return list(there.values())
    if lacking := [name for name in names if name not in there]:
        raise ValueError(
            f"The data lacks the variable(s) {listing(lacking)} that the model was fitted on. "
            f"It has {listing(there)}."
        )
    return [there[name] for name in names]


def _sample_dims(
    data: Labelled, given: Hashable | Sequence[Hashable] | None
) -> tuple[Hashable, ...]:
    if given is not None:
        dims = tuple(dict.fromkeys(given)) if isinstance(given, list | tuple) else (given,)
        if not dims or any(dim not in data.dims for dim in dims):
            raise ValueError(
                f"sample_dims={given!r} must name dimensions of the data, which has "
                f"{listing(data.dims)}."
            )
        return dims
    if (time := cf.find_time(data)) is not None:
        return (time,)
    firsts = {array.dims[0] if 1 <= array.ndim <= 2 else None for array in _arrays(data)}
    if len(firsts) == 1 and None not in firsts:
        return tuple(firsts)
    raise ValueError(
        f"It is not clear which of the dimensions {listing(data.dims)} count the samples, as no "
        "single one is time. Name them with sample_dims."
    )


def _input(
    data: Labelled,
    arrays: list[xr.DataArray],
    samples: tuple[Hashable, ...],
    feature_dims: list[tuple[Hashable, ...]],
) -> XarrayInput:
    lazy = any(array.chunks for array in arrays)
    arrays = [_checked(array, samples) for array in arrays]
    fields = tuple(_field(array, dims) for array, dims in zip(arrays, feature_dims, strict=True))
    coords = coords_within(data, [dim for dims in feature_dims for dim in dims]).compute()
    is_dataset = isinstance(data, xr.Dataset)
    layout = Layout("dataset" if is_dataset else "dataarray", fields, coords, samples)
    places = Places(_field(arrays[0], samples), fields, dict(data.indexes))
    parts = [
        _values(array, samples, field.dims) for array, field in zip(arrays, fields, strict=True)
    ]
    matrix = Matrix.of(parts, max(1, len(samples)), places, lazy)
    return XarrayInput(layout, matrix, tuple(arrays), dict(data.attrs) if is_dataset else None)


def _checked(array: xr.DataArray, samples: tuple[Hashable, ...]) -> xr.DataArray:
    what = "The array" if array.name is None else f"Variable {array.name!r}"
    require_numbers(array.dtype, what)
    if lacking := [dim for dim in samples if dim not in array.dims]:
        raise ValueError(
            f"{what} lacks the sample dimension(s) {listing(lacking)} that other variables have. "
            "Leave it out, or broadcast it."
        )
    if empty := [dim for dim, size in array.sizes.items() if size == 0 and dim not in samples]:
        raise ValueError(f"{what} has no features: {listing(empty)} is empty. Check the selection.")
    return cf.unpacked(array)


def _field(array: xr.DataArray, dims: tuple[Hashable, ...]) -> Field:
    attrs = cf.lasting_attrs(array.attrs)
    if "grid_mapping" in array.encoding:
        attrs["grid_mapping"] = array.encoding["grid_mapping"]
    return Field(array.name, dims, tuple(array.sizes[dim] for dim in dims), attrs)


def _values(array: xr.DataArray, samples: tuple, features: tuple) -> Array:
    values = _unloaded(array).transpose([array.dims.index(dim) for dim in (*samples, *features)])
    values = values if samples else values[None]
    return values if features else values[..., None]


def _unloaded(array: xr.DataArray) -> Array:
    """The array's values, without loading a large file that was opened without Dask."""
    from_file = {"source", "preferred_chunks"} & set(array.encoding)
    if array.chunks or not from_file or array.nbytes < 2**26:
        return array.data
    stored = array.encoding.get("preferred_chunks", {})
    previous = [min(stored.get(dim, size), size) for dim, size in array.sizes.items()]
    previous[0] = previous[0] if stored else 1  # a contiguous file is read along its first axis
    chunks = da.core.normalize_chunks(
        "auto", array.shape, limit=2**25, dtype=array.dtype, previous_chunks=tuple(previous)
    )
    return Sliced(array.variable, np.asarray).chunked(chunks)
