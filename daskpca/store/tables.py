"""Scores as CSV, Parquet or .npy, written batch by batch."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.lib import format as npy

from daskpca.engine.collections import blocks
from daskpca.errors import require
from daskpca.inputs.coords import COMPONENT
from daskpca.inputs.export import score_names
from daskpca.inputs.files.location import Location
from daskpca.inputs.layout import SAMPLE
from daskpca.store.tagged import is_cftime

_MARK = b"daskpca"
_FORMULA = r"^(?=\s*[=+\-@]|[\t\r])"  # what a spreadsheet would run


def batches(scores: xr.DataArray, progress: bool | None) -> Iterator[pd.DataFrame]:
    """A row for each sample: its labels, and then its scores."""
    scores = scores.transpose(..., COMPONENT)
    scores = scores if scores.ndim > 1 else scores.expand_dims(SAMPLE)
    names = score_names(scores.shape[-1])
    whole_rows = da.asarray(scores.data).rechunk(dict.fromkeys(range(1, scores.ndim), -1))
    for _, region, values in blocks([whole_rows], progress):
        labels = _labels(scores[region[0]].isel({COMPONENT: 0}, drop=True), names)
        yield pd.concat(
            [labels, pd.DataFrame(values.reshape(-1, len(names)), columns=names)], axis=1
        )


def _labels(samples: xr.DataArray, taken: list[str]) -> pd.DataFrame:
    """Every coordinate along the samples. Of several dimensions, one without labels is counted."""
    bare = [dim for dim in samples.dims if dim not in samples.coords and samples.ndim > 1]
    names = [n for n in (*samples.dims, *samples.coords) if n in samples.coords or n in bare]
    columns = {}
    for name in dict.fromkeys(names):
        coord, index = samples[name], samples.indexes.get(name)
        if coord.dims and not (isinstance(index, pd.MultiIndex) and name in samples.dims):
            places = xr.Variable(coord.dims, np.arange(coord.size).reshape(coord.shape))
            flat = coord.to_index() if coord.ndim == 1 else pd.Index(coord.to_numpy().ravel())
            flat = flat.get_level_values(name) if isinstance(flat, pd.MultiIndex) else flat
            label = f"input_{name}" if name in taken else str(name)
            columns[label] = _plain(flat)[places.set_dims(samples.sizes).to_numpy().ravel()]
    return pd.DataFrame(columns, index=range(samples.size))


def _plain(labels: pd.Index) -> Any:
    """Dates of other calendars, and labels of mixed types, are text."""
    is_mixed = labels.inferred_type.startswith("mixed") or (len(labels) and is_cftime(labels[0]))
    return pd.array(list(map(str, labels))) if is_mixed else labels.infer_objects().array


def write_csv(path: Path, tables: Iterable[pd.DataFrame]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(tables):
            header = [re.sub(_FORMULA, "'", str(name)) for name in table.columns]
            options = {"index": False, "lineterminator": "\n", "quoting": csv.QUOTE_NONNUMERIC}
            table.apply(_as_cells).to_csv(file, header=not number and header, **options)


def _as_cells(column: pd.Series) -> pd.Series:
    """Text that would be taken for a formula gets the apostrophe that marks it as text."""
    if column.dtype.kind in "biufmM":
        return column
    return column.astype("string").str.replace(re.compile(_FORMULA), "'", regex=True)


def write_parquet(path: Path, tables: Iterable[pd.DataFrame]) -> None:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    writer = None
    try:
        for table in tables:
            batch = arrow.Table.from_pandas(table, writer and writer.schema, preserve_index=False)
            if writer is None:
                schema = batch.schema.with_metadata({_MARK: b"scores"})
                writer = parquet.ParquetWriter(path, schema, use_dictionary=False)
            writer.write_table(batch)
    finally:
        if writer:
            writer.close()


def write_npy(path: Path, tables: Iterable[pd.DataFrame], k: int, shape: tuple | None) -> None:
    """The scores alone, which are the last ``k`` columns. ``shape`` is None if it is unknown."""
    count, header = 0, {"fortran_order": False, "shape": shape or (0, k), "descr": "<f8"}
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, header)  # which leaves room for the first length to grow
        for table in tables:
            values = np.ascontiguousarray(table.iloc[:, -k:].to_numpy())
            count, header["descr"] = count + len(values), npy.dtype_to_descr(values.dtype)
            file.write(values.data)
        assert shape is None or math.prod(shape) == count * k
        file.seek(0)
        npy.write_array_header_1_0(file, header | {"shape": shape or (count, k)})


def is_our_csv(location: Location) -> bool:
    with location.fs.open(location.root) as file:
        return b'"pca0"' in file.readline()


def is_our_parquet(location: Location) -> bool:
    try:
        with location.fs.open(location.root) as file:
            return _MARK in (require("pyarrow.parquet", "parquet").read_schema(file).metadata or {})
    except ValueError:
        return False


def is_our_npy(location: Location) -> bool:
    """The format has no place for a mark, so any array of floats counts."""
    with location.fs.open(location.root) as file:
        return re.match(rb"(?s)\x93NUMPY.{4}\{'descr': '<f[48]'", file.read(32)) is not None
