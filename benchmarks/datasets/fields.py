"""A daily sea temperature field, in the ways that people store one, and its true variances."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from benchmarks.datasets.matrices import FOLDER, variances

K, PATTERNS, LAND = 10, 150, 0.3
LAYOUTS = {
    "steps of 100": {"chunks": (100, 180, 360)},
    "steps of 50": {"chunks": (50, 180, 360)},
    "single steps": {"chunks": (1, 180, 360)},
    "tiles": {"chunks": (365, 45, 90)},
    "shards": {"chunks": (1, 180, 360), "shards": (365, 180, 360)},
}
NETCDF, DAILY_FILES = "packed NetCDF", "a NetCDF file for each day"
_FILE_NAMES = {NETCDF: "%Y.nc", DAILY_FILES: "%Y%m%d.nc"}


class Daily(NamedTuple):
    """Smooth red-noise patterns of falling size, white noise and the seasons, near 280 K."""

    stored_as: str
    days: int = 4383
    seed: int = 0
    """Each seed has its own patterns and land. Half of the weather is shared by all."""

    def __str__(self) -> str:
        return f"daily field, {self.days:,} × 180 × 360, {self.stored_as}"

    @property
    def path(self) -> Path:
        return FOLDER / f"daily-{self.days}-{self.seed}-{self.stored_as.replace(' ', '-')}"

    @property
    def nbytes(self) -> int:
        return 4 * self.days * 180 * 360

    @property
    def sources(self) -> list[str]:
        return sorted(map(str, self.path.glob("*.nc"))) or [str(self.path)]

    def generate(self) -> xr.DataArray:
        random = np.random.default_rng(self.seed)
        noise = random.standard_normal((PATTERNS + 1, 180, 360), dtype=np.float32)
        relief, *patterns = gaussian_filter(noise, (0, 6, 6), mode="wrap").reshape(len(noise), -1)
        sizes = 0.8 / np.std(patterns) / np.sqrt(np.arange(1, PATTERNS + 1))
        own, shared = (
            r.normal(size=(self.days, PATTERNS)) for r in (random, np.random.default_rng(1000))
        )
        weather = lfilter([0.3], [1, -0.95], (own + shared) / np.sqrt(2), axis=0)
        time = pd.date_range("2000-01-01", periods=self.days)
        lat, lon = np.arange(-89.5, 90), np.arange(0.5, 360)
        scores = np.column_stack([weather * sizes, np.cos(2 * np.pi * time.dayofyear / 365.25)])
        maps = np.vstack([*patterns, np.repeat(8 * np.sin(np.radians(lat)), 360)])
        values = scores.astype(np.float32) @ maps.astype(np.float32)
        for day in values:
            day += 280 + 0.3 * random.standard_normal(len(day), dtype=np.float32)
        values[:, relief < np.quantile(relief, LAND)] = np.nan
        coords = {"time": time, "lat": lat, "lon": lon}
        return xr.DataArray(values.reshape(-1, 180, 360), coords, name="sst", attrs={"units": "K"})

    def store(self) -> None:
        if self.path.exists():
            return
        field, partial = self.generate(), self.path.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        if self.stored_as in _FILE_NAMES:
            partial.mkdir(parents=True)
            packing = {"scale_factor": np.float32(0.002), "add_offset": np.float32(280)}
            encoding = {**packing, "dtype": "int16", "_FillValue": -32768, "zlib": True}
            for name, part in field.groupby(field.time.dt.strftime(_FILE_NAMES[self.stored_as])):
                part.to_netcdf(partial / name, encoding={"sst": encoding})
        else:
            field.to_zarr(partial, encoding={"sst": LAYOUTS[self.stored_as]})
        partial.rename(self.path)

    def open(self) -> xr.DataArray:
        if self.stored_as in _FILE_NAMES:
            return xr.open_mfdataset(self.sources)["sst"]
        return xr.open_zarr(self.path)["sst"]

    def true_variances(self) -> np.ndarray:
        """Of the monthly anomalies, weighted by the root of the cosine of latitude."""
        cache = self.path.with_suffix(".json")
        if not cache.exists():
            field = self.open().load().astype(np.float64)
            cache.write_text(json.dumps(variances(anomalies_by_hand(field), K).tolist()))
        return np.array(json.loads(cache.read_text()))


def anomalies_by_hand(field: xr.DataArray) -> np.ndarray:
    """The weighted monthly anomalies of the ocean cells, as a careful NumPy user gets them."""
    values, months = field.to_numpy().reshape(len(field), -1), field.time.dt.month.to_numpy()
    ocean = ~np.isnan(values[0])
    values = values.compress(ocean, axis=1)
    for month in np.unique(months):
        values[months == month] -= values[months == month].mean(axis=0)
    weights = np.repeat(np.sqrt(np.cos(np.radians(field.lat.to_numpy()))), field.sizes["lon"])
    values *= weights[ocean].astype(values.dtype)
    return values
