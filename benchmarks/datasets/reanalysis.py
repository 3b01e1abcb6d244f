"""A field on the grid of ERA5, one step in each chunk."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numcodecs
import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.datasets.matrices import FOLDER, Matrix

K = 40
_DISTINCT_STEPS = 2_190


class Reanalysis(NamedTuple):
    """The planted modes of ``Matrix``, as six-hourly maps in Zarr 2 with Blosc.

    Steps beyond the 2,190th are links to the earlier chunks, so that a long record takes no more
    room on disk than a short one.
    """

    steps: int = _DISTINCT_STEPS
    shape: tuple[int, int] = (721, 1440)

    def __str__(self) -> str:
        return "{:,} × {} × {:,}".format(self.steps, *self.shape)

    @property
    def nbytes(self) -> int:
        return 4 * self.steps * self.shape[0] * self.shape[1]

    @property
    def path(self) -> Path:
        return FOLDER / "reanalysis-{}x{}x{}.zarr".format(self.steps, *self.shape)

    def store(self) -> None:
        if self.path.exists():
            return
        partial = self.path.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        is_long = self.steps > _DISTINCT_STEPS
        encoding = {"chunks": (1, *self.shape), "compressors": numcodecs.Blosc("lz4", 5)}
        self._dataset().to_zarr(
            partial, zarr_format=2, encoding={"t": encoding}, compute=not is_long
        )
        if is_long:
            short = self._replace(steps=_DISTINCT_STEPS)
            short.store()
            for step in range(self.steps):
                (partial / f"t/{step}.0.0").hardlink_to(short.path / f"t/{step % short.steps}.0.0")
        partial.rename(self.path)

    def _dataset(self) -> xr.Dataset:
        rows, columns = self.shape
        values = (
            Matrix(self.steps, rows * columns, (10, -1)).lazy().reshape(self.steps, *self.shape)
        )
        coords = {
            "time": pd.date_range("2000", periods=self.steps, freq="6h"),
            "latitude": np.linspace(90, -90, rows),
            "longitude": np.arange(columns) * 360 / columns,
        }
        return xr.Dataset({"t": (tuple(coords), values, {"units": "K"})}, coords)
