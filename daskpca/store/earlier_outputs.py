"""Adds the samples that have arrived since to an earlier output of the same model."""

import abc
import itertools
import json
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import kind_of
from daskpca.inputs.files.location import Location
from daskpca.inputs.phrases import listing
from daskpca.store import commit, outputs, refusals
from daskpca.store.commit import folders
from daskpca.store.formats import csv_files, netcdf, parquet_files, parquet_shards, single_files
from daskpca.store.formats.rows import Rows
from daskpca.store.formats.seals import Seal
from daskpca.store.formats.zarr import appends, stored_result
from daskpca.store.formats.zarr.group_seals import ZarrSeal
from daskpca.store.groups import Contents, PlainGroup, plain_groups
from daskpca.store.outputs import Output, Sizes
from daskpca.store.places import is_vacant

_BATCH_VALUES = 2**20


def origin_of(root: xr.Dataset, product: str, baseline: str | None = None) -> int:
    """Return the *origin* of an output: a checksum of the model and of what is made with it.

    ``product`` names what is made, such as "scores". ``baseline`` names one that was used instead
    of the model's. The checksum is of the stored values, so it is the same in any format and any
    version.
    """
    whiten = json.loads(root.attrs["parameters"]).get("whiten", False)
    origin = zlib.crc32(f"{product} {whiten}".encode())
    if baseline is not None:
        origin = zlib.crc32(baseline.encode(), origin)
    for name in sorted(map(str, root.data_vars)):
        if name != "scores" and not name.endswith("patterns"):
            for values in _in_batches(root[name].variable):
                values = np.nan_to_num(values.astype("<f8", order="C"), copy=False)
                origin = zlib.crc32(values.data, origin)
    return origin


def _in_batches(variable: xr.Variable) -> Iterator[np.ndarray]:
    """Yield the variable's values in order, some rows at a time."""
    if variable.size <= _BATCH_VALUES:
        yield variable.to_numpy()
        return
    step = max(_BATCH_VALUES * len(variable) // variable.size, 1)
    for top in range(0, len(variable), step):
        yield variable[top : top + step].to_numpy()


class EarlierOutput(abc.ABC):
    """An output to append to, which is unchanged and was made by the model now applied."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.location = output.location

    @abc.abstractmethod
    def labels(self, name: str) -> pd.Index | None:
        """Return the stored samples' labels of this name, or None if they have none."""

    @abc.abstractmethod
    def append(self, result: Any, name: str, dim: str, vector: str | None) -> Sizes:
        """Append scores or data, as `name` says, along `dim`. Return the sizes of what was added.

        In Parquet the scores are one column named `vector`, if that is given.
        """

    def require_comparable(self, coord: xr.DataArray) -> None:
        """Refuse labels that look like the stored ones, and may mean something else."""
        if " since " in str(coord.attrs.get("units")):
            raise ValueError(
                f"The source's {coord.name!r} counts {coord.attrs['units']}, which a table does "
                "not record, so its samples cannot be told from those that are there. Write to "
                ".nc or .zarr."
            )

    def _require_origin(self, origin: int | None) -> None:
        """Refuse the output unless its stored origin is that of the model now applied."""
        if origin == self.output.origin:
            return
        if origin:
            why = "holds the output of another model, or of other options"
        else:
            why = "does not say which model made it"
        raise ValueError(
            Message(
                f"{self.location} {why}, so nothing is appended. Give the model that made it, "
                "choose another path, or write all of it again with ",
                Option("overwrite", True),
                ".",
            )
        )

    def _replacement_file(self, seal: Seal | None) -> AbstractContextManager[Path]:
        """Give a path for the longer file, which then replaces the earlier one.

        ``seal`` is the checksum of the earlier file and of its model, as it was when opened. If it
        differs by then, somebody else has written there, and the replacement is refused.
        """
        form = outputs.FILE_FORMATS[self.output.format]

        def check(_: Path) -> None:
            if single_files.seal_of(self.location, form) != seal:
                raise refusals.written_meanwhile(self.location)

        return single_files.sealed(self.location, form, self.output.origin, check)


@contextmanager
def earlier_output(output: Output) -> Iterator[EarlierOutput | None]:
    """Yield the output that there is to append to, or None if nothing is there yet."""
    form = output.format
    location = output.location
    if form == outputs.NPY:
        raise ValueError(
            f"{location} is a .npy file, which has no labels to tell new samples by. To append, "
            "end the name in .zarr, .nc, .parquet or .csv."
        )
    if form == outputs.GEOTIFF:
        raise ValueError(
            f"{location} is a GeoTIFF, which holds one image and cannot grow. Write a file for "
            "each scene, or give all of them as a mosaic."
        )
    with output.redacting():
        commit.check_reachable(location)
        if survivor := folders.survivor(location):
            raise FileNotFoundError(
                f"An overwrite of {location} was cut short, and the earlier output survives at "
                f"{survivor}: rename it back, or delete it."
            )
        if is_vacant(location):
            output.check(only_scores=True)
            yield None
        elif form == outputs.ZARR:
            yield _EarlierZarr(output)
        elif form == outputs.NETCDF:
            seal = single_files.seal_of(location, netcdf)
            if seal is None and not netcdf.is_dispensable(location, None):
                raise refusals.left_alone(location, refusals.NOT_OURS)
            with location.downloaded() as path:
                yield _EarlierNetcdf(output, netcdf.read(path, location), seal)
        elif form == outputs.SHARDS:
            yield _EarlierShards(output)
        else:
            yield _EarlierTable(output)


class _EarlierDataset(EarlierOutput):
    """An earlier output that holds a Dataset, in Zarr or NetCDF."""

    def __init__(self, output: Output, contents: Contents, seal: Seal | ZarrSeal | None) -> None:
        super().__init__(output)
        self.root, self.groups = contents
        if seal is not None and "model" in self.groups:  # the result of a fit
            self._require_origin(origin_of(self.root, "scores"))
            if "scores" not in self.root:
                raise ValueError(
                    f"{self.location} holds no scores to append to. Choose another path."
                )
        else:
            self._require_origin(None if seal is None else seal.origin)

    def labels(self, name: str) -> pd.Index | None:
        return self.root.indexes.get(name)

    def require_comparable(self, coord: xr.DataArray) -> None:
        if coord.name in self.root.coords:
            _require_same_time_encoding(self.root[coord.name], coord, self.location)

    def append(self, result: Any, name: str, dim: str, vector: str | None) -> Sizes:
        new = kind_of(result).to_xarray(result, name)
        longer = _joined(self.root, new, dim, self.location)
        self._write(plain_groups(longer, self.groups), dim)
        return outputs.sizes_in(new)

    @abc.abstractmethod
    def _write(self, longer: dict[str, PlainGroup], dim: str) -> None:
        """Replace the stored groups with these, which have more samples along `dim`."""


class _EarlierZarr(_EarlierDataset):
    """An earlier Zarr store, which grows in place."""

    def __init__(self, output: Output) -> None:
        self._stored = stored_result.untouched(output.location)
        self._stored.require_whole()
        if self._stored.root.metadata.zarr_format != 3:
            raise ValueError(f"{output.location} is in Zarr 2, to which daskpca does not append.")
        stored = stored_result.StoredResult.at(output.location)
        super().__init__(output, stored.datasets(), self._stored.seal)

    def _write(self, longer: dict[str, PlainGroup], dim: str) -> None:
        seal = self._stored.seal
        assert seal is not None
        appends.append(self.location, seal, longer[""], dim, self.output.progress)


class _EarlierNetcdf(_EarlierDataset):
    """An earlier NetCDF file. It is written anew, since growing in place may damage it."""

    def __init__(self, output: Output, contents: Contents, seal: Seal | None) -> None:
        super().__init__(output, contents, seal)
        self._seal = seal

    def _write(self, longer: dict[str, PlainGroup], dim: str) -> None:
        with self._replacement_file(self._seal) as path:
            netcdf.write(path, longer, self.output.progress)


class _EarlierTable(EarlierOutput):
    """An earlier CSV or Parquet file. It is written anew, with the new rows after the old."""

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._is_csv = output.format == outputs.CSV
        form = outputs.FILE_FORMATS[output.format]
        self._seal = single_files.seal_of(self.location, form)
        if self._seal is None and not form.is_dispensable(self.location, None):
            raise refusals.left_alone(self.location, refusals.NOT_OURS)
        self._require_origin(None if self._seal is None else self._seal.origin)

    def labels(self, name: str) -> pd.Index | None:
        if self._is_csv:
            return csv_files.labels(self.location, name)
        return parquet_files.labels(self.location, name)

    def append(self, result: Any, name: str, dim: str, vector: str | None) -> Sizes:
        """Replace the file by one with its rows and then the result's. Return the sizes added."""
        rows = Rows.of(result, self.output.progress)
        with self._replacement_file(self._seal) as path:
            if self._is_csv:
                csv_files.write(path, rows.tables(), rows.k, earlier=self.location)
            else:
                new = (parquet_files.as_arrow(table, rows.k, vector) for table in rows.tables())
                tables = itertools.chain(parquet_files.row_groups(self.location), new)
                parquet_files.write(path, tables, like=self.location)
        return {name: rows.sizes}


class _EarlierShards(EarlierOutput):
    """An earlier folder of Parquet shards.

    The new rows go into one more shard, because only one file can appear all at once.
    """

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        seals = parquet_shards.untouched(self.location)
        self._names = list(seals)
        for seal in seals.values():
            self._require_origin(seal.origin)

    def labels(self, name: str) -> pd.Index | None:
        first, *others = (parquet_files.labels(self.location / own, name) for own in self._names)
        return None if first is None else first.append(others)

    def append(self, result: Any, name: str, dim: str, vector: str | None) -> Sizes:
        """Write the result's rows as one more shard. Return the sizes added."""
        rows = Rows.of(result, self.output.progress)
        last = self._names[-1]
        shard = self.location / parquet_shards.name_after(last)

        def check(_: Path) -> None:
            if set(filter(parquet_shards.is_shard, self.location.entries())) != set(self._names):
                raise refusals.written_meanwhile(self.location)

        with single_files.sealed(shard, parquet_files, self.output.origin, check) as path:
            tables = (parquet_files.as_arrow(table, rows.k, vector) for table in rows.tables())
            parquet_files.write(path, tables, like=self.location / last)
        return {name: rows.sizes}


def _joined(old: xr.Dataset, new: xr.Dataset, dim: str, location: Location) -> xr.Dataset:
    """Return the old Dataset with the new one's samples after its own. The values stay lazy."""
    along = [name for name, variable in old.variables.items() if dim in variable.dims]
    if lacking := [name for name in along if name not in new.variables]:
        raise ValueError(
            f"{location} has {listing(lacking)} for each sample, and the new samples do not. Give "
            "sources like the earlier ones, or choose another path."
        )
    for name, coord in old.drop_dims(dim).coords.items():
        if name in new.coords and not coord.variable.equals(new[name].variable):
            raise ValueError(
                f"The new samples have another {name!r} than those in {location}. Give sources "
                "like the earlier ones, or choose another path."
            )
    longer = {}
    for name in along:
        stored = _without_index(old[name].variable)
        if name in old.data_vars and stored.chunks is None:
            stored = stored.chunk("auto")
        _require_same_time_encoding(old[name], new[name], location)
        added = _without_index(new[name].variable).transpose(*stored.dims)
        added = _in_type_of(stored, added, name, location)
        longer[name] = xr.Variable.concat([stored, added], dim)
    coords = {name: longer.pop(name) for name in along if name in old.coords}
    return old.drop_dims(dim).assign_coords(coords).assign(longer)


def _without_index(variable: xr.Variable) -> xr.Variable:
    """Return the variable with its labels in an array, since not all indexes can be joined."""
    if not isinstance(variable, xr.IndexVariable):
        return variable
    index = variable.to_index()
    if isinstance(index.dtype, pd.DatetimeTZDtype):
        return xr.Variable(variable.dims, index.array, variable.attrs)
    return xr.Variable(variable.dims, index.to_numpy(), variable.attrs)


def _in_type_of(old: xr.Variable, new: xr.Variable, name: Any, location: Location) -> xr.Variable:
    """Return the new values in the type of the old. Refuse labels that the cast would change."""
    if old.dtype.kind not in "biufmM" or new.dtype == old.dtype:
        return new
    cast = new.astype(old.dtype)
    is_computed = new.chunks is not None or new.ndim > 1
    may_be_rounded = is_computed and old.dtype.kind == "f"
    if not may_be_rounded and not cast.equals(new):
        raise ValueError(
            f"{location} holds {name!r} as {old.dtype}, which cannot hold that of the new samples. "
            "Choose another path, or write all of it again."
        )
    return cast


def _require_same_time_encoding(old: xr.DataArray, new: xr.DataArray, location: Location) -> None:
    if _time_encoding(old) != _time_encoding(new):
        raise ValueError(
            f"{old.name!r} is {_time_encoding(old)} in {location}, and {_time_encoding(new)} in "
            "the new samples. Give sources like the earlier ones, or choose another path."
        )


def _time_encoding(array: xr.DataArray) -> str:
    """Return in words how the array's values count time, or "no date" if they do not."""
    if array.dtype.kind == "M":
        return "dates"
    if array.dtype == object and array.size:
        first = array.values.flat[0]
        if hasattr(first, "calendar"):
            return f"dates of the calendar {first.calendar!r}"
    units = str(array.attrs.get("units"))
    return units if " since " in units else "no date"
