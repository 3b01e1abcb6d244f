"""Draws a job from a seed: values, masks, a container with its chunks, options and limits."""

import dataclasses
from dataclasses import dataclass

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from scipy import sparse

import daskpca

RANK = 4
NOISE = 1.0
FILL_VALUE = 127

ARRAYS = ["numpy", "masked", "sparse", "dask", "dask of sparse", "zarr"]
FIELDS = ["DataArray", "lazy DataArray", "Dataset", "lazy Dataset", "opened Zarr", "opened NetCDF"]
TABLES = ["pandas", "Dask DataFrame"]
WITH_DATES = [*FIELDS, "pandas"]
WITH_MASKED_INTEGERS = ["masked", *FIELDS]


def small_thresholds(random):
    """Some thresholds, so low that small data takes the paths of large jobs."""
    candidates = {
        "strip_bytes": 1,
        "most_strip_bytes": 4_000,
        "most_tile_rows": 7,
        "threaded_values": 100,
        "task_bytes": 2_000,
        "task_chunks": 2,
        "graph_bytes": 0,
        "few_features": 8,
        "few_on_one_side": 4,
        "few_samples": 8,
        "small_factor_values": 0,
        "most_block_bytes": 1_000,
        "reserved_share": 1,  # no memory is free, so what is kept goes to disk
        "float32_values": 0,
        "filled_in_float32_values": 0,
        "rows_with_kept_coordinates": 0,
        "most_kept_bytes": 0,
        "kept_for_scores_bytes": 0,
    }
    return {name: value for name, value in candidates.items() if random.random() < 0.35}


def one_of(random, *choices):
    return choices[random.integers(len(choices))]


def draw_chunks(random, size):
    """The lengths of up to four chunks: even, uneven, or with one of a single line."""
    way = one_of(random, "whole", "even", "uneven", "last alone")
    if way == "whole" or size == 1:
        return (size,)
    if way == "even":
        length = -(-size // int(random.integers(2, 5)))
        ends = np.arange(length, size, length)
    elif way == "uneven":
        ends = np.unique(random.integers(1, size, 3))
    else:
        ends = [size - 1]
    return tuple(np.diff([0, *ends, size]).tolist())


@dataclass
class Data:
    """Monthly maps, as a matrix in float64 and as the container that daskpca is given."""

    container: str
    dtype: str
    chunks: tuple
    """Along time, latitude and longitude."""
    values: np.ndarray = dataclasses.field(repr=False)
    """Samples by features, with NaN where there is none."""
    whole: np.ndarray = dataclasses.field(repr=False)
    """The same without the scattered gaps."""
    unit: float = 1.0
    """What the values have been multiplied by."""

    @property
    def shape(self):
        return tuple(sum(lengths) for lengths in self.chunks)

    @property
    def dates(self):
        return pd.date_range("2000-01-01", periods=len(self.values), freq="MS", name="time")

    @property
    def latitudes(self):
        return np.linspace(-50, 70, self.shape[1])

    def with_gaps(self, random, features, share):
        """With more gaps in these features. Each of them keeps its first two years."""
        gaps = (random.random(self.values.shape) < share) & features
        gaps[:24] = False
        return dataclasses.replace(self, values=np.where(gaps, np.nan, self.values))

    def with_other_values(self, random):
        """With the same gaps, and each feature's values among them in another order."""
        values = self.values.copy()
        for feature in values.T:
            feature[~np.isnan(feature)] = random.permutation(feature[~np.isnan(feature)])
        return dataclasses.replace(self, values=values, whole=values)

    def as_counts(self):
        """With no value below 0."""
        least = np.nanmin(self.whole)
        values, whole = ((own - least).clip(max=126) for own in (self.values, self.whole))
        return dataclasses.replace(self, values=values, whole=whole)

    def as_dosages(self):
        """Between 0 and 2. A constant feature becomes a fixed site."""
        least, unit = np.nanmin(self.whole), 2 / (np.nanmax(self.whole) - np.nanmin(self.whole))
        varies = np.fmax.reduce(self.whole) > np.fmin.reduce(self.whole)
        values, whole = (
            ((own - least) * unit * varies).astype(self.dtype).astype(float).clip(max=2)
            for own in (self.values, self.whole)
        )
        return dataclasses.replace(self, values=values, whole=whole, unit=unit)

    def given(self, folder):
        """The container. Its files go into the folder, which must be new."""
        folder.mkdir()
        if self.container in FIELDS:
            return self._field(folder)
        if self.container in TABLES:
            return self._table()
        return self._array(folder)

    def feature_weights(self, weights):
        """A weight for each feature, in the form that this container takes."""
        if self.container not in FIELDS:
            return weights
        grid = self._labelled(np.broadcast_to(weights, self.values.shape)).isel(time=0, drop=True)
        if "Dataset" in self.container:
            return dict(_as_two_variables(grid))
        return grid

    def _stored(self):
        """The values in their own type. Integers have a fill value where floats have NaN."""
        if np.dtype(self.dtype).kind == "f":
            return self.values.astype(self.dtype)
        return np.nan_to_num(self.values, nan=FILL_VALUE).astype(self.dtype)

    def _array(self, folder):
        values = self._stored()
        chunks = self.chunks[0], tuple(rows * self.shape[2] for rows in self.chunks[1])
        if self.container == "masked":
            return np.ma.masked_array(values, np.isnan(self.values))
        if self.container == "sparse":
            return sparse.csr_array(values)
        if self.container == "dask":
            return da.from_array(values, chunks)
        if self.container == "dask of sparse":
            return da.from_array(values, chunks).map_blocks(sparse.csr_matrix)
        if self.container == "zarr":
            even = tuple(lengths[0] for lengths in chunks)
            return zarr.create_array(folder / "data.zarr", data=values, chunks=even)
        return values

    def _table(self):
        names = [f"cell{number}" for number in range(self.values.shape[1])]
        table = pd.DataFrame(self._stored(), self.dates, names)
        if self.container == "pandas":
            return table
        return dd.from_pandas(table, len(self.chunks[0]))

    def _labelled(self, values):
        coords = {
            "time": self.dates,
            "lat": ("lat", self.latitudes, {"units": "degrees_north"}),
            "lon": ("lon", 10.0 * np.arange(self.shape[2]), {"units": "degrees_east"}),
        }
        return xr.DataArray(values.reshape(self.shape), coords, list(coords), "sst")

    def _field(self, folder):
        field = self._labelled(self._stored())
        if field.dtype.kind != "f":
            field.attrs["_FillValue"] = field.dtype.type(FILL_VALUE)
        even = tuple(lengths[0] for lengths in self.chunks)
        if self.container == "opened Zarr":
            encoding = {"sst": {"chunks": even}}
            field.to_zarr(folder / "sst.zarr", encoding=encoding, consolidated=False)
            return daskpca.open(folder / "sst.zarr")
        if self.container == "opened NetCDF":
            field.to_netcdf(folder / "sst.nc", encoding={"sst": {"chunksizes": even, "zlib": True}})
            return daskpca.open(folder / "sst.nc")
        if "lazy" in self.container:
            field = field.chunk(dict(zip(field.dims, self.chunks, strict=True)))
        if "Dataset" in self.container:
            return _as_two_variables(field)
        return field


def _as_two_variables(field):
    """The southernmost latitude and the rest, which keeps the features in their order."""
    south = field.isel(lat=0, drop=True)
    return xr.Dataset({"south": south, "north": field.isel(lat=slice(1, None))})


def as_matrix(result):
    """Any result as a float64 matrix with a row for each sample."""
    if isinstance(result, xr.Dataset):
        return np.hstack([as_matrix(result["south"]), as_matrix(result["north"])])
    if hasattr(result, "compute"):
        result = result.compute()
    return np.ma.filled(np.ma.asarray(result, np.float64), np.nan).reshape(len(result), -1)


def draw_data(random, modes, seasonal):
    """Data whose variance is in these time series, and also in seasons and a trend if asked."""
    n = len(modes)
    container = one_of(random, *ARRAYS, *FIELDS, *TABLES)
    if seasonal:
        container = one_of(random, *WITH_DATES)
    shape = (n, int(random.integers(4, 8)), one_of(random, 4, 7, 20))
    chunks = tuple(draw_chunks(random, size) for size in shape)
    dtype = one_of(random, "float64", "float64", "float32", "float32", "int16", "int8", "uint8")

    values = _draw_values(random, modes, shape[1] * shape[2], seasonal, dtype)
    data = Data(container, dtype, chunks, values, values)
    if can_have_gaps(data):
        values[:, _draw_land(random, chunks)] = np.nan
        values[_draw_missing_samples(random, chunks[0])] = np.nan
    return data


def can_have_gaps(data):
    return np.dtype(data.dtype).kind == "f" or data.container in WITH_MASKED_INTEGERS


def draw_modes(random):
    """A few time series of unlike variance, over four to eight years."""
    n = int(random.integers(48, 97))
    return random.standard_normal((n, RANK)) * [8, 6, 4.5, 3]


def _draw_values(random, modes, p, seasonal, dtype):
    n = len(modes)
    values = modes @ random.standard_normal((RANK, p)) + NOISE * random.standard_normal((n, p))
    if seasonal:
        values += np.outer(np.cos(np.arange(n) * np.pi / 6), random.normal(0, 3, p))
        values += np.outer(np.linspace(-1, 1, n), random.normal(0, 3, p))
    if random.random() < 0.3:
        values[:, random.integers(p)] = 3
    if np.dtype(dtype).kind == "f":
        return (values + one_of(random, 0, 280)).astype(dtype).astype(np.float64)
    if dtype == "uint8":
        return (values + 63).round().clip(0, FILL_VALUE - 1)
    return values.round().clip(-100, 100)


def _draw_land(random, chunks):
    """Features that are always missing: none, a few, or a whole chunk that leaves enough."""
    land = np.zeros((sum(chunks[1]), sum(chunks[2])), dtype=bool)
    if random.random() < 0.5:
        land[_one_chunk(random, chunks[1]), _one_chunk(random, chunks[2])] = True
    if np.count_nonzero(~land) < 14:
        land[:] = False
    if random.random() < 0.4:
        land.flat[random.integers(land.size, size=2)] = True
    return land.ravel()


def _draw_missing_samples(random, lengths):
    """Samples without any value: none, a few, or a whole short chunk."""
    missing = np.zeros(sum(lengths), dtype=bool)
    way = one_of(random, "none", "none", "few", "chunk")
    if way == "few":
        missing[random.integers(len(missing), size=2)] = True
    if way == "chunk":
        missing[_one_chunk(random, lengths)] = True
    if missing.sum() > 10:
        missing[:] = False
    return missing


def _one_chunk(random, lengths):
    number = random.integers(len(lengths))
    return slice(sum(lengths[:number]), sum(lengths[: number + 1]))


def draw_time_options(random):
    """Options for anomalies; none in about half of the draws."""
    options = {}
    if random.random() < 0.5:
        return options
    if random.random() < 0.7:
        options["anomalies"] = one_of(random, "month", "season", "harmonics")
    if random.random() < 0.5:
        options["base_period"] = one_of(random, ("2000", "2002"), ("2000-07", "2003-09"))
    if random.random() < 0.5:
        options["detrend"] = True
    return options


def draw_scaling(random, data, others):
    """Data that suits them, options that scale the features, and the weights that those mean."""
    options = {
        "center": bool(random.random() < 0.8),
        "standardize": bool(random.random() < 0.4),
        "whiten": bool(random.random() < 0.3),
    }
    has_anomalies = others.keys() & {"anomalies", "base_period", "detrend"}
    if not has_anomalies and random.random() < 0.4:
        is_float = np.dtype(data.dtype).kind == "f"
        options["standardize"] = one_of(random, "poisson", "binomial") if is_float else "poisson"
        data = data.as_dosages() if is_float else data.as_counts()
    weights = np.ones(data.values.shape[1])
    way = one_of(random, "none", "given", "coslat")
    if way == "given":
        weights = random.uniform(0.5, 2, len(weights))
        weights[random.integers(len(weights))] = 0
        options["weights"] = data.feature_weights(weights)
    if way == "coslat" and data.container in FIELDS and "Dataset" not in data.container:
        weights = np.repeat(np.sqrt(np.cos(np.deg2rad(data.latitudes))), data.shape[2])
        options["weights"] = "coslat"
    return data, options, weights


def draw_sample_weights(random, n):
    if random.random() < 0.7:
        return None
    weights = random.uniform(0.5, 3, n) * one_of(random, 1, 1e-3)
    weights[random.integers(n, size=2)] = 0
    return weights


def draw_limits(random):
    """Dask's configuration for the job."""
    limits = {"num_workers": one_of(random, 1, 2, 3)}
    if random.random() < 0.4:
        limits["daskpca.memory"] = one_of(random, "310 MB", "400 MB", "2 GB")
    return limits
