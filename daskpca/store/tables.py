"""Scores as CSV, Parquet or .npy, written batch by batch."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.lib import format as npy

from daskpca.engine.writing import blocks
from daskpca.errors import require
from daskpca.inputs.coords import COMPONENT
from daskpca.inputs.export import score_names
from daskpca.inputs.files.location import Location
from daskpca.inputs.layout import SAMPLE
from daskpca.inputs.tables import arrow, vectors
from daskpca.store.tagged import is_cftime

_MARK = b"daskpca"
_FORMULA = r"^(?=\s*[=+\-@]|[\t\r])"  # what a spreadsheet would run


@dataclass
class Rows:
    """Tables with a row for each sample: its labels, and then its scores."""

    tables: Iterable[pd.DataFrame]
    sizes: dict[str, int]
    """Of the scores. Where the samples are counted on the way, it is right only at the end."""

    @classmethod
    def of_array(cls, scores: xr.DataArray, progress: bool | None) -> "Rows":
        sizes = {str(dim): size for dim, size in scores.sizes.items()}
        return cls(
            _tables(scores if scores.ndim > 1 else scores.expand_dims(SAMPLE), progress), sizes
        )

    @classmethod
    def of_tables(cls, parts: Iterable[pd.DataFrame], k: int) -> "Rows":
        def tables() -> Iterator[pd.DataFrame]:
            for part in parts:
                sizes[SAMPLE] += len(part)
                names = [f"input_{n}" if n in part.columns else n for n in part.index.names]
                yield (
                    part.reset_index(drop=True)
                    if arrow.counts_rows(part.index)
                    else part.rename_axis(names).reset_index()
                )
            if not sizes[SAMPLE]:
                raise ValueError("The input has no rows. Check the files.")

        sizes = {SAMPLE: 0, COMPONENT: k}
        return cls(tables(), sizes)

    @property
    def k(self) -> int:
        return self.sizes[COMPONENT]


def _tables(scores: xr.DataArray, progress: bool | None) -> Iterator[pd.DataFrame]:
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


def write_csv(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(rows.tables):
            header = [re.sub(_FORMULA, "'", str(name)) for name in table.columns]
            options = {"index": False, "lineterminator": "\n", "quoting": csv.QUOTE_NONNUMERIC}
            table.apply(_as_cells).to_csv(file, header=not number and header, **options)


def _as_cells(column: pd.Series) -> pd.Series:
    """Text that would be taken for a formula gets the apostrophe that marks it as text."""
    if column.dtype.kind in "biufmM":
        return column
    return column.astype("string").str.replace(re.compile(_FORMULA), "'", regex=True)


def write_parquet(path: Path, rows: Rows, vector: str | None) -> None:
    with ExitStack() as stack:
        writer = None
        for table in rows.tables:
            if vector is not None:
                packed = vectors.as_column(np.ascontiguousarray(table.iloc[:, -rows.k :]))
                table = table.iloc[:, : -rows.k].assign(**{vector: packed})
            batch = arrow.from_pandas(table)
            if writer is None:
                schema, parquet = (
                    batch.schema.with_metadata({_MARK: b"scores"}),
                    require("pyarrow.parquet", "parquet"),
                )
                labels = schema.names[
                    : -rows.k if vector is None else -1
                ]  # scores neither repeat nor shrink
                options = {
                    "use_dictionary": labels,
                    "compression": dict.fromkeys(labels, "snappy") or "none",
                }
                writer = stack.enter_context(parquet.ParquetWriter(path, schema, **options))
            writer.write_table(batch.cast(writer.schema))


def write_npy(path: Path, rows: Rows) -> None:
    """The scores alone."""
    header = {"fortran_order": False, "descr": "<f8"}
    with path.open("wb") as file:
        # NumPy leaves room in the header for the first length to grow.
        npy.write_array_header_1_0(file, header | {"shape": tuple(rows.sizes.values())})
        for table in rows.tables:
            values = np.ascontiguousarray(table.iloc[:, -rows.k :])
            header["descr"] = npy.dtype_to_descr(values.dtype)
            file.write(values.data)
        file.seek(0)
        npy.write_array_header_1_0(file, header | {"shape": tuple(rows.sizes.values())})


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
