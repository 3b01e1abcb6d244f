"""The groups of a remote NetCDF-4 or HDF5 file as Datasets, as the netCDF library would give them.

That library reads no file object, and h5netcdf takes most of the time of a fit of many small files.
The conventions are those of "The NetCDF-4 Format" in the NetCDF User's Guide.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from daskpca.errors import require
from daskpca.inputs.files import bare
from daskpca.inputs.files.remote import hdf5
from daskpca.inputs.files.remote.blocks import RemoteFile
from daskpca.inputs.storage import description
from daskpca.inputs.storage.locks import NETCDF_LOCK

_NO_VARIABLE = b"This is a netCDF dimension but not a netCDF variable"
_NAMED_LIKE_A_DIMENSION = "_nc4_non_coord_"
_OF_THE_FORMAT = {
    "CLASS",
    "DIMENSION_LIST",
    "NAME",
    "REFERENCE_LIST",
    "_NCProperties",
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
    "_nc3_strict",
}


def open_root(file: RemoteFile, wanted: Collection[Hashable]) -> xr.Dataset:
    """The root group, undecoded. Only the ``wanted`` variables, if any, need the direct route."""
    with NETCDF_LOCK, require("h5py", "netcdf").File(file.open()) as opened:
        return _dataset(file, opened, wanted, itertools.count())


def open_tree(file: RemoteFile) -> xr.DataTree:
    """All the groups of a file, undecoded."""
    numbers = itertools.count()
    with NETCDF_LOCK, require("h5py", "netcdf").File(file.open()) as opened:
        groups = {group.name: _dataset(file, group, (), numbers) for group in _groups(opened)}
    return xr.DataTree.from_dict(groups)


def _groups(group: Any, above: tuple = ()) -> Iterator[Any]:
    """A group and those below it, in the order in which netCDF numbers their nameless axes."""
    lineage = (*above, group)
    for item in hdf5.members_of(group).values():
        if hasattr(item, "values") and item not in lineage:  # a link may lead back up
            yield from _groups(item, lineage)
    yield group


def _dataset(
    file: RemoteFile, group: Any, wanted: Collection[Hashable], numbers: Iterator[int]
) -> xr.Dataset:
    datasets = {name: own for name, own in hdf5.datasets_in(group).items() if _is_variable(own)}
    nameless = _NamelessAxes(numbers)
    dims = {name: _dimensions(dataset, nameless) for name, dataset in datasets.items()}
    sizes: dict[str, int] = defaultdict(int)
    for name, dataset in datasets.items():
        for dim, size in zip(dims[name], dataset.shape, strict=True):
            sizes[dim] = max(sizes[dim], size)

    attrs = {name: _attributes(dataset) for name, dataset in datasets.items()}
    coordinates = hdf5.coordinates_among(datasets, attrs.values())
    variables = {}
    for key, dataset in datasets.items():
        name = key.removeprefix(_NAMED_LIKE_A_DIMENSION)
        shape = tuple(sizes[dim] for dim in dims[key])
        encoding = _encoding(dataset, dims[key])
        if key in coordinates:
            values = hdf5.padded(dataset, (slice(None),) * len(shape), shape)
            variables[name] = xr.Variable(dims[key], values, attrs[key], encoding)
        else:
            source = hdf5.source_of(file, dataset, shape, name in wanted or not wanted)
            variables[name] = bare.lazy_variable(dims[key], source, attrs[key], encoding)
    coords = {name: own for name, own in variables.items() if name in own.dims}
    data = {name: own for name, own in variables.items() if name not in coords}
    return xr.Dataset(data, xr.Coordinates(coords, indexes={}), _attributes(group))


def _is_variable(dataset: Any) -> bool:
    """Whether it holds numbers or text, and does not merely stand for a dimension."""
    is_text = require("h5py", "netcdf").check_string_dtype(dataset.dtype) is not None
    if not (is_text or dataset.dtype.kind in "biuf"):
        return False
    name = dataset.attrs.get("NAME")
    return not (isinstance(name, bytes) and name.startswith(_NO_VARIABLE))


class _NamelessAxes:
    """Names the axes of plain HDF5. Those of one size share a name, unless they are one array's."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        self._by_size: dict[int, list[str]] = defaultdict(list)

    def name(self, size: int, taken: Collection[str]) -> str:
        for name in self._by_size[size]:
            if name not in taken:
                return name
        self._by_size[size].append(f"phony_dim_{next(self._numbers)}")
        return self._by_size[size][-1]


def _dimensions(dataset: Any, nameless: _NamelessAxes) -> tuple[str, ...]:
    """The names of a dataset's axes, which are those of the scales that are attached to them."""
    if dataset.is_scale and dataset.ndim == 1:
        return (_base_name(dataset),)
    if dataset.is_scale and "_Netcdf4Coordinates" in dataset.attrs:  # a scale can have no scales
        names = _names_by_number(dataset.parent)
        return tuple(names[number] for number in dataset.attrs["_Netcdf4Coordinates"])
    dims: list[str] = []
    for axis, size in zip(dataset.dims, dataset.shape, strict=True):
        dims.append(_base_name(axis[0]) if len(axis) else nameless.name(size, dims))
    return tuple(dims)


def _names_by_number(group: Any) -> dict[int, str]:
    """The dimensions that a group has or inherits."""
    names = {} if group.name == "/" else _names_by_number(group.parent)
    for name, dataset in hdf5.datasets_in(group).items():
        if dataset.is_scale and "_Netcdf4Dimid" in dataset.attrs:
            names[int(dataset.attrs["_Netcdf4Dimid"])] = name
    return names


def _base_name(dataset: Any) -> str:
    return dataset.name.rpartition("/")[2]


def _encoding(dataset: Any, dims: tuple[str, ...]) -> dict[str, Any]:
    encoding = description.hdf5_encoding(dataset)
    if dataset.dtype.kind in "biuf":
        encoding["dtype"] = dataset.dtype.newbyteorder("=")
    if dataset.chunks:
        encoding["preferred_chunks"] = dict(zip(dims, dataset.chunks, strict=True))
    return encoding


def _attributes(item: Any) -> dict[str, Any]:
    """The attributes that hold numbers or text. A list of one value becomes that value."""
    stored = item.attrs
    attrs = {}
    for name in stored:
        if name not in _OF_THE_FORMAT:
            value = _attribute(stored[name])
            if value is not None:
                attrs[name] = value
    return attrs


def _attribute(value: Any) -> Any:
    if isinstance(value, require("h5py", "netcdf").Empty):
        return np.empty(0, value.dtype) if value.dtype.kind in "iuf" else ""
    values = np.ravel(value)
    if values.dtype.kind in "iuf":
        values = values.astype(values.dtype.newbyteorder("="))
        return values[0] if len(values) == 1 else values
    texts = [
        one.decode(errors="replace") if isinstance(one, bytes) else one for one in values.tolist()
    ]
    if not all(isinstance(text, str) for text in texts):
        return None
    return texts[0] if len(texts) == 1 else texts
