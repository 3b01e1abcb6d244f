"""Writes and reads a result in the format that its name asks for."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import xarray as xr

from daskpca import store
from daskpca.credentials import StorageOptions, redacting
from daskpca.errors import require
from daskpca.inputs import kind_of
from daskpca.inputs.files.location import Location, StorePath, locate
from daskpca.store import checks, commit, files, netcdf, tables
from daskpca.store.groups import from_plain, recipe_of

_IS_OURS = {
    files.NETCDF: netcdf.is_ours,
    files.CSV: tables.is_our_csv,
    files.PARQUET: tables.is_our_parquet,
    files.NPY: tables.is_our_npy,
}
_NEEDS = {files.NETCDF: ("netCDF4", "netcdf"), files.PARQUET: ("pyarrow", "parquet")}
Contents = tuple[xr.Dataset, dict[str, xr.Dataset]]


class Output(NamedTuple):
    """A place to write to, whole or not at all."""

    path: StorePath
    overwrite: bool = False
    storage_options: StorageOptions = None
    progress: bool | None = None

    @property
    def location(self) -> Location:
        with redacting(self.path, self.storage_options):
            return locate(self.path, self.storage_options).uncached()

    @property
    def format(self) -> str | None:
        """A suffix, or None for Zarr."""
        return files.format_of(self.location)

    def check(self, only_scores: bool = False) -> None:
        """Refuse now what would otherwise be refused when the work is done."""
        location, suffix = self.location, self.format
        if suffix not in (None, files.NETCDF) and not only_scores:
            raise ValueError(
                f"{location} is named as a {suffix} file, which can hold only scores. End the name "
                "in .zarr or .nc; `daskpca transform` then writes the scores in any format."
            )
        if suffix in _NEEDS:
            require(*_NEEDS[suffix])
        with redacting(self.path, self.storage_options):
            if suffix is None:
                return commit.check_writable(location, self.overwrite)
            return files.check_writable(location, self.overwrite, _IS_OURS[suffix])

    def write(
        self, dataset: xr.Dataset, groups: Mapping[str, xr.Dataset] = MappingProxyType({})
    ) -> None:
        self.check()
        if self.format is None:
            options = self._asdict()
            return store.write(options.pop("path"), dataset, groups, **options)
        with self._file() as draft:
            return netcdf.write(draft, store.plain_groups(dataset, groups), self.progress)

    def write_scores(self, scores: Any, vector: str | None = None) -> dict[str, dict]:
        """Of any kind. Returns the sizes of what was written.

        In Parquet they are one column of this ``vector``'s name, if one is given.
        """
        kind = kind_of(scores)
        if self.format in (None, files.NETCDF):
            self.write(dataset := kind.to_xarray(scores, "scores"))
            return sizes_in(dataset)
        self.check(only_scores=True)
        if (parts := kind.to_tables(scores)) is None:
            rows = tables.Rows.of_array(kind.to_xarray(scores, "scores")["scores"], self.progress)
        else:
            rows = tables.Rows.of_tables(parts, len(scores.columns))
        with self._file() as draft:
            if self.format == files.PARQUET:
                tables.write_parquet(draft, rows, vector)
            else:
                (tables.write_csv if self.format == files.CSV else tables.write_npy)(draft, rows)
        return {"scores": rows.sizes}

    @contextmanager
    def _file(self) -> Iterator[Path]:
        check = functools.partial(self.check, only_scores=True)
        with (
            redacting(self.path, self.storage_options),
            files.transaction(self.location, check) as draft,
        ):
            yield draft


def sizes_in(dataset: xr.Dataset) -> dict[str, dict[str, int]]:
    """The dimensions and sizes of each variable."""
    return {
        str(name): {str(dim): size for dim, size in variable.sizes.items()}
        for name, variable in dataset.data_vars.items()
    }


def read_netcdf(path: StorePath) -> Contents:
    location = locate(path, None)
    if location.url is not None:
        raise ValueError(
            f"{location} is NetCDF, which is read from a file system only. Download it."
        )
    if not location.is_file():
        raise FileNotFoundError(f"There is no file at {location}. A folder is for PCA.from_zarr.")
    plain = netcdf.read(Path(location.root))
    checks.require_known_format(location, plain[""].attrs[checks.FORMAT_ATTRIBUTE])
    if lacking := set(recipe_of(plain[""].attrs)["groups"]) - set(plain):
        raise ValueError(
            f"{location} has lost its group {min(lacking)!r}, as a file that CDO has rewritten "
            "does. Give the file that daskpca wrote."
        )
    return from_plain(plain.pop("")), {name: from_plain(group) for name, group in plain.items()}


@contextmanager
def reading(path: StorePath, storage_options: StorageOptions = None) -> Iterator[Contents]:
    """A result of either format."""
    location = Output(path, storage_options=storage_options).location
    if location.is_file() if location.url is None else location.root.endswith(files.NETCDF):
        yield read_netcdf(path)
    else:
        with store.reading(path, storage_options) as contents:
            yield contents
