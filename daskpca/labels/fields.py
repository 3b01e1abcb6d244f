"""DataArrays and Datasets as a matrix: which dimensions are samples, which variables features."""

import copy
from collections.abc import Hashable, Iterable

import dask.array as da
import numpy as np
import xarray as xr

from daskpca.arrays import Array, float_type
from daskpca.blocks import Matrix
from daskpca.blocks.matrix import Sliced
from daskpca.labels import cf, grids
from daskpca.labels.coords import Labelled
from daskpca.labels.inputs import XarrayInput
from daskpca.labels.layout import Field, Layout
from daskpca.labels.wording import Places, listing, number_type

Dims = tuple[Hashable, ...]
SampleDims = Hashable | Iterable[Hashable] | None

_LOADED_BYTES = 64 * 2**20  # a larger variable of a file is read a chunk at a time


def read(data: Labelled, sample_dims: SampleDims, is_batch: bool = False) -> XarrayInput:
    if isinstance(data, xr.Dataset):
        data = data.set_coords(cf.grid_variables(data))
        data = data[cf.data_variables(data)]
        if not data.data_vars:
            raise ValueError("The Dataset has no data variables. Check the selection.")
    if is_batch and sample_dims is None:
        sample_dims = cf.time_of_single_map(data)
    samples = _default_samples(data) if sample_dims is None else _named_samples(data, sample_dims)
    if selected := [dim for dim in samples if dim not in data.dims]:
        data = data.expand_dims(selected)
    # A variable that is the same in every sample, such as a mask or an area, is no feature.
    arrays = [array for array in _arrays(data) if set(array.dims) & set(samples)]
    feature_dims = [tuple(dim for dim in array.dims if dim not in samples) for array in arrays]
    return _input(data, arrays, samples, feature_dims)


def read_like(data: Labelled, layout: Layout) -> XarrayInput:
    """The model's variables; all dimensions that are not its features are samples."""
    if isinstance(data, xr.Dataset):
        data = data.set_coords(cf.grid_variables(data))
    arrays = _model_variables(data, layout)
    samples: list[Hashable] = []
    for array, field in zip(arrays, layout.fields, strict=True):
        _require_like(array, field)
        samples += [dim for dim in array.dims if dim not in (*field.dims, *samples)]
    # Transposing the data must not transpose its scores.
    ordered = layout.sample_dims if set(samples) == set(layout.sample_dims) else tuple(samples)
    return _input(data, arrays, ordered, [field.dims for field in layout.fields])


def _require_like(array: xr.DataArray, field: Field) -> None:
    if lacking := [dim for dim in field.dims if dim not in array.dims]:
        raise ValueError(
            f"{_title(array)} lacks the dimension(s) {listing(lacking)} that the model was fitted "
            f"on. It has {listing(array.dims)}: rename them, or use the model's grid."
        )
    if not cf.same_units(field.units, units := str(array.attrs.get("units", ""))):
        raise ValueError(
            f"{_title(array)} has units {units!r}, and the model was fitted on {field.units!r}. "
            "Convert the data or, if the two are the same, set its units attribute to match."
        )


def _title(array: xr.DataArray) -> str:
    return "The array" if array.name is None else f"Variable {array.name!r}"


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


def _named_samples(data: Labelled, given: SampleDims) -> Dims:
    """A scalar coordinate counts too: it is what selecting one sample leaves of a dimension."""
    dims = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    known = {*data.dims, *(name for name, coord in data.coords.items() if not coord.dims)}
    if not dims or not all(isinstance(dim, Hashable) and dim in known for dim in dims):
        raise ValueError(
            f"sample_dims={given!r} must name dimensions of the data, which has "
            f"{listing(data.dims)}."
        )
    return tuple(dict.fromkeys(dims))


def _default_samples(data: Labelled) -> Dims:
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
    data: Labelled, arrays: list[xr.DataArray], samples: Dims, feature_dims: list[Dims]
) -> XarrayInput:
    lazy = any(array.chunks for array in arrays)
    arrays = [_checked(array, samples) for array in arrays]
    fields = tuple(_field(array, dims) for array, dims in zip(arrays, feature_dims, strict=True))
    coords = grids.grid_coords(data, samples, [dim for dims in feature_dims for dim in dims])
    is_dataset = isinstance(data, xr.Dataset)
    layout = Layout("dataset" if is_dataset else "dataarray", fields, coords, samples)
    places = Places(_field(arrays[0], samples), fields, dict(data.indexes))
    parts = [
        _values(array, samples, field.dims) for array, field in zip(arrays, fields, strict=True)
    ]
    matrix = Matrix.of(parts, max(1, len(samples)), places, lazy)
    return XarrayInput(layout, matrix, tuple(arrays), dict(data.attrs) if is_dataset else None)


def _checked(array: xr.DataArray, samples: Dims) -> xr.DataArray:
    what = _title(array)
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
    return cf.unpacked(array)


def _field(array: xr.DataArray, dims: Dims) -> Field:
    attrs = copy.deepcopy(cf.lasting_attrs(array.attrs))
    if "grid_mapping" in array.encoding:
        attrs["grid_mapping"] = array.encoding["grid_mapping"]
    return Field(array.name, dims, tuple(array.sizes[dim] for dim in dims), attrs)


def _values(array: xr.DataArray, samples: Dims, features: Dims) -> Array:
    values = _unloaded(array).transpose([array.dims.index(dim) for dim in (*samples, *features)])
    values = values if samples else values[None]
    return values if features else values[..., None]


def _unloaded(array: xr.DataArray) -> Array:
    """The array's values, without loading a large file that was opened without Dask."""
    from_file = {"source", "preferred_chunks"} & set(array.encoding)
    if array.chunks or not from_file or array.nbytes < _LOADED_BYTES:
        return array.data
    stored = array.encoding.get("preferred_chunks", {})
    previous = [min(stored.get(dim, size), size) for dim, size in array.sizes.items()]
    previous[0] = previous[0] if stored else 1  # a contiguous file is read along its first axis
    chunks = da.core.normalize_chunks(
        "auto", array.shape, limit=2**25, dtype=array.dtype, previous_chunks=tuple(previous)
    )
    meta = np.empty((0,) * array.ndim, array.dtype)  # netCDF4 cannot read every empty slice
    return Sliced(array.variable, np.asarray).chunked(chunks, meta)
