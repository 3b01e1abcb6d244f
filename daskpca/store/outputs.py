"""Writes a result in the format that its name asks for."""

import functools
import os
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath
from types import MappingProxyType
from typing import Any, NamedTuple

import xarray as xr
from zarr.abc.store import Store

from daskpca.credentials import StorageOptions, redacting
from daskpca.errors import require
from daskpca.inputs import kind_of
from daskpca.inputs.files.location import Location, StorePath, locate
from daskpca.store import commit, refusals
from daskpca.store.formats import (
    csv_files,
    geotiff,
    netcdf,
    npy_files,
    parquet_files,
    parquet_shards,
    single_files,
)
from daskpca.store.formats.rows import Rows
from daskpca.store.formats.zarr import parent_groups, store_writer
from daskpca.store.groups import plain_groups
from daskpca.store.places import Place, StorePrefix

ZARR = ".zarr"
NETCDF = ".nc"
CSV = ".csv"
PARQUET = ".parquet"
SHARDS = ".parquet/"
NPY = ".npy"
GEOTIFF = ".tif"

FILE_FORMATS: dict[str, single_files.FileFormat] = {
    NETCDF: netcdf,
    CSV: csv_files,
    PARQUET: parquet_files,
    NPY: npy_files,
    GEOTIFF: geotiff,
}
_SYNONYMS = {".nc4": NETCDF, ".parq": PARQUET, ".pq": PARQUET, ".tiff": GEOTIFF}
_NOT_WRITTEN = re.compile(
    r"\.(cdf|netcdf|h5|h5ad|hdf[45]?|gri?b2?|jp2|vrt|tsv|txt|json|xlsx?|arrow|feather|npz|mat|pkl"
    r"|pickle|joblib|png|pdf|svg|jpe?g|zip|gz|tar)"
)
# The module that a format needs, and the extra that installs it.
_REQUIRED_PACKAGES = {
    NETCDF: ("netCDF4", "netcdf"),
    PARQUET: ("pyarrow", "parquet"),
    SHARDS: ("pyarrow", "parquet"),
    GEOTIFF: ("rioxarray", "geotiff"),
}

Sizes = dict[str, dict[str, int]]
"""The size along each dimension, for each variable."""


class Output(NamedTuple):
    """A place to write to, whole or not at all.

    Call `check` before the work that leads to a write. The write itself looks again at what is
    there only when it is about to take its place.
    """

    path: StorePath | Store
    overwrite: bool = False
    storage_options: StorageOptions = None
    progress: bool | None = None
    group: str | None = None
    """The path of a Zarr result within its store."""
    origin: int = 0
    """A checksum of the model and options that make the values, for a later append to compare."""

    @property
    def location(self) -> Location:
        with self.redacting():
            return locate(self.path, self.storage_options).uncached()  # type: ignore[arg-type]

    @property
    def format(self) -> str:
        """The format, as a constant such as `CSV`. A name with no known suffix means Zarr."""
        if isinstance(self.path, Store):
            return ZARR
        suffix = suffix_of(self.location)
        if _NOT_WRITTEN.fullmatch(suffix):
            raise ValueError(
                f"{self.location} is named as a {suffix} file, which daskpca does not write. End "
                "the name in .zarr or .nc, or for scores in .parquet, .csv, .npy or .tif."
            )
        if suffix == PARQUET and os.fspath(self.path).endswith(("/", os.sep)):
            return SHARDS
        return suffix if suffix in FILE_FORMATS else ZARR

    def redacting(self) -> AbstractContextManager:
        """Return a context that keeps this output's credentials out of any error."""
        return redacting(self.path, self.storage_options)

    def check(self, only_scores: bool = False) -> None:
        """Refuse now what would otherwise be refused when the work is done."""
        self.check_format(only_scores)
        form = self.format
        with self.redacting():
            place = self._lineage[-1]
            commit.check_writable(place)
            if form == ZARR:
                parent_groups.zarr_format_within(self._lineage)
                store_writer.check(place, self.overwrite)
            elif form == SHARDS:
                parquet_shards.check(self.location, self.overwrite)
            else:
                single_files.check(self.location, FILE_FORMATS[form], self.overwrite)
            if form == GEOTIFF:
                geotiff.check_sidecars(self.location)
            commit.check_reachable(place)

    def check_format(self, only_scores: bool) -> None:
        """Refuse a format that cannot hold the result, or whose package is not installed."""
        form = self.format
        if form not in (ZARR, NETCDF) and not only_scores:
            raise ValueError(
                f"{self.location} is named as a {form} file, which can hold only scores. End the "
                "name in .zarr or .nc; `daskpca transform` then writes the scores in any format."
            )
        if form in _REQUIRED_PACKAGES:
            require(*_REQUIRED_PACKAGES[form])

    def write(
        self, dataset: xr.Dataset, groups: Mapping[str, xr.Dataset] = MappingProxyType({})
    ) -> None:
        """Write a Dataset and its subgroups as Zarr or NetCDF, streaming the lazy variables."""
        with self.redacting():
            plain = plain_groups(dataset, groups)
            if self.format == NETCDF:
                with self._sealed_file() as path:
                    netcdf.write(path, plain, self.progress)
                return
            lineage = self._lineage
            zarr_format = parent_groups.zarr_format_within(lineage)
            documents = store_writer.write(
                lineage[-1],
                plain,
                overwrite=self.overwrite,
                origin=self.origin,
                zarr_format=zarr_format,
                progress=self.progress,
            )
            parent_groups.register(
                lineage, parent_groups.names_in(self.group), documents, zarr_format
            )

    def write_scores(self, scores: Any, vector: str | None = None) -> Sizes:
        """Write scores of any kind, and return their sizes.

        In Parquet they are one column named `vector`, if that is given.
        """
        form = self.format
        if form in (ZARR, NETCDF):
            dataset = kind_of(scores).to_xarray(scores, "scores")
            self.write(dataset)
            return sizes_in(dataset)
        if form == GEOTIFF:
            dataset = kind_of(scores).to_xarray(scores, "scores")
            with self.redacting(), self._sealed_file() as path:
                geotiff.write(path, dataset["scores"], self.progress)
            return sizes_in(dataset)
        with self.redacting():
            rows = Rows.of(scores, self.progress)
            if form == SHARDS:
                parquet_shards.write(self.location, rows, vector, self.overwrite, self.origin)
            else:
                self._write_table(rows, vector)
        return {"scores": rows.sizes}

    def _write_table(self, rows: Rows, vector: str | None) -> None:
        """Write the rows as one CSV, .npy or Parquet file."""
        form = self.format
        location = self.location
        if form == NPY and location.is_file() and not npy_files.may_hold_scores(location, rows.k):
            raise refusals.left_alone(location, refusals.NOT_OURS)
        with self._sealed_file() as path:
            if form == CSV:
                csv_files.write(path, rows.tables(), rows.k, earlier=None)
            elif form == NPY:
                npy_files.write(path, rows.tables(), rows.sizes)
            else:
                tables = (parquet_files.as_arrow(table, rows.k, vector) for table in rows.tables())
                parquet_files.write(path, tables)

    def _sealed_file(self) -> AbstractContextManager[Path]:
        """Give a local path to write to. That file is then sealed, and put in its place."""
        form = FILE_FORMATS[self.format]
        check = functools.partial(single_files.check, self.location, form, self.overwrite)
        return single_files.sealed(self.location, form, self.origin, check)

    @property
    def _lineage(self) -> list[Place]:
        """The store, and each group within it down to the one that is written."""
        store = StorePrefix(self.path) if isinstance(self.path, Store) else self.location
        return parent_groups.lineage(store, parent_groups.names_in(self.group))


def suffix_of(location: Location) -> str:
    """Return the name's suffix in lower case and in its usual spelling: ".nc" for ".NC4"."""
    suffix = PurePosixPath(location.root).suffix.lower()
    return _SYNONYMS.get(suffix, suffix)


def sizes_in(dataset: xr.Dataset) -> Sizes:
    """Return the size along each dimension of each data variable."""
    return {
        str(name): {str(dim): size for dim, size in variable.sizes.items()}
        for name, variable in dataset.data_vars.items()
    }
