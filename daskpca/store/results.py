"""Reads a stored result, in Zarr or NetCDF."""

from collections.abc import Iterator
from contextlib import contextmanager

from zarr.abc.store import Store

from daskpca.credentials import StorageOptions, redacting
from daskpca.inputs.files.location import StorePath, locate
from daskpca.store.formats import netcdf
from daskpca.store.formats.zarr import parent_groups, stored_result
from daskpca.store.groups import Contents
from daskpca.store.outputs import NETCDF, suffix_of
from daskpca.store.places import StorePrefix


@contextmanager
def reading(path: StorePath, storage_options: StorageOptions = None) -> Iterator[Contents]:
    """Yield the root and the subgroups of a result in either format. Large values stay lazy."""
    with redacting(path, storage_options):
        location = locate(path, storage_options)
        is_file = location.is_file() if location.url is None else suffix_of(location) == NETCDF
    read = reading_netcdf if is_file else reading_zarr
    with read(path, storage_options) as contents:
        yield contents


@contextmanager
def reading_zarr(
    store: StorePath | Store, storage_options: StorageOptions = None, group: str | None = None
) -> Iterator[Contents]:
    """Yield the root and the subgroups of a Zarr result.

    Raises FileNotFoundError if nothing is there, and ValueError for anything but a whole result.
    """
    with redacting(store, storage_options):
        root = StorePrefix(store) if isinstance(store, Store) else locate(store, storage_options)
        place = parent_groups.lineage(root, parent_groups.names_in(group))[-1]
        with stored_result.reading(place) as contents:
            yield contents


@contextmanager
def reading_netcdf(path: StorePath, storage_options: StorageOptions = None) -> Iterator[Contents]:
    """Yield the root and the subgroups of a NetCDF result, which is downloaded if it is remote."""
    with redacting(path, storage_options):
        location = locate(path, storage_options)
        if not location.is_file():
            raise FileNotFoundError(
                f"There is no file at {location}. A folder is for PCA.from_zarr."
            )
        with location.downloaded() as file:
            yield netcdf.read(file, location)
