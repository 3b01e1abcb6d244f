"""The datasets of an HDF5 file at a URL, as sources or as values."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from daskpca.engine.sources import Hdf5Source, SlicedSource, Source
from daskpca.engine.sources.formats.hdf5_files import fill_value_of
from daskpca.engine.sources.places import Region
from daskpca.errors import require
from daskpca.inputs.files.remote.blocks import RemoteFile
from daskpca.inputs.storage.locks import NETCDF_LOCK

_MOST_COORDINATE_BYTES = 2**24
_NAMING_COORDINATES = ("coordinates", "bounds", "climatology")


def datasets_in(group: Any) -> dict[str, Any]:
    """The datasets of an h5py group that have a shape, by their names."""
    members = members_of(group)
    return {name: own for name, own in members.items() if getattr(own, "shape", None) is not None}


def members_of(group: Any) -> dict[str, Any]:
    """What an h5py group holds, without links to other files: h5py would seek those in this one."""
    external = require("h5py", "netcdf").ExternalLink
    names = [name for name in group if not isinstance(group.get(name, getlink=True), external)]
    return {name: group.get(name) for name in names}


def coordinates_among(datasets: Mapping[str, Any], attrs: Iterable[Mapping]) -> set[str]:
    """The datasets to read at once: text, and small ones that describe others."""
    named: set[str] = set()
    for own in attrs:
        for key in filter(own.__contains__, _NAMING_COORDINATES):
            text = own[key]
            named.update((text.decode() if isinstance(text, bytes) else str(text)).split())
    found = set()
    for name, dataset in datasets.items():
        is_small = math.prod(dataset.shape) * dataset.dtype.itemsize <= _MOST_COORDINATE_BYTES
        if dataset.dtype.kind in "OS" or (is_small and (dataset.ndim < 2 or name in named)):
            found.add(name)
    return found


def source_of(
    file: RemoteFile, dataset: Any, shape: tuple[int, ...], is_wanted: bool = True
) -> Source:
    """The source for a dataset, in this shape. Listing its chunks is spared unless it is wanted."""
    origin = file.origin(dataset.name)
    direct = Hdf5Source.of(dataset, origin) if is_wanted and shape == dataset.shape else None
    return direct or SlicedSource(_Reopened(file, dataset, shape), dataset.chunks, origin)


class _Reopened:
    """A dataset that h5py reads. It is opened for each read, so that a worker can have it too."""

    def __init__(self, file: RemoteFile, dataset: Any, shape: tuple[int, ...]) -> None:
        self._file = file
        self._name = dataset.name
        self.shape = shape
        self.dtype = dataset.dtype

    def __getitem__(self, region: Region) -> np.ndarray:
        with NETCDF_LOCK, require("h5py", "netcdf").File(self._file.open()) as opened:
            return padded(opened[self._name], region, self.shape)


def padded(dataset: Any, region: Region, shape: tuple[int, ...]) -> np.ndarray:
    """A region of a dataset, which netCDF pads to the ``shape`` of its unlimited dimensions."""
    _require_own_values(dataset)
    is_text = dataset.dtype.kind == "O"
    values = np.asarray((dataset.asstr() if is_text else dataset)[region])
    values = values.astype(str if is_text else values.dtype.newbyteorder("="), copy=False)
    if shape == dataset.shape:
        return values
    lengths = [len(range(size)[part]) for size, part in zip(shape, region, strict=True)]
    whole = np.full(lengths, "" if is_text else fill_value_of(dataset), values.dtype)
    whole[tuple(map(slice, values.shape))] = values
    return whole


def _require_own_values(dataset: Any) -> None:
    """Refuse a dataset that points to other files. HDF5 would read local ones, or crash."""
    if dataset.is_virtual or dataset.external:
        raise ValueError(
            f"The values of {dataset.name} lie in other files or datasets, which are not followed "
            "from a URL. Open those instead, or download them together with this file."
        )
