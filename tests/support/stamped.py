"""Small fields of means, stamped in the ways in which models and tools stamp them.

The stored models in data/ were fitted on these values: the formulas must not change.
"""

import numpy as np
import xarray as xr


def values(n, seed=0):
    """Six cells with a yearly cycle of 12 steps, a trend, and noise."""
    t, x = np.ix_(range(n), range(6))
    noise = (7 * t * t * t + 13 * t * x + 29 * t * t * x * x + 5 * x + 11 * seed * t) % 101 / 25
    return 280 + noise + 5 * np.cos(np.pi * (t + x) / 6) + 0.02 * t * x


def means(at, n=48, freq="MS", start="2000-01-01", calendar="noleap", seed=0, bounds=True):
    """A Dataset whose stamps lie ``at`` the "start", "middle" or "end" of their periods."""
    edges = xr.date_range(start, periods=n + 1, freq=freq, calendar=calendar).to_numpy()
    starts, ends = edges[:-1], edges[1:]
    stamps = {"start": starts, "middle": starts + (ends - starts) / 2, "end": ends}[at]
    data = xr.Dataset(
        {"ts": (("time", "x"), values(n, seed), {"units": "K"})}, {"time": stamps, "x": range(6)}
    )
    if bounds:
        data["time_bnds"] = ("time", "nbnd"), np.column_stack([starts, ends])
        data["time"].attrs["bounds"] = "time_bnds"
    return data


def saved(data, path):
    """Writes NetCDF or Zarr, with the time and its bounds in the same units."""
    data = data.copy()
    data["time"].encoding |= {"units": "days since 2000-01-01", "dtype": "f8"}
    if str(path).endswith(".zarr"):
        data.to_zarr(path, consolidated=False)
    else:
        data.to_netcdf(path)
    return path


def forecasts(leads=(3,), n=48):
    """As cfgrib gives them: ``time`` is the start. The values are those of the valid month."""
    months = xr.date_range("2000-01-01", periods=n + max(leads), freq="MS").to_numpy()
    valid = np.arange(n)[:, None] + leads
    coords = {
        "time": ("time", months[:n], {"standard_name": "forecast_reference_time"}),
        "step": ("step", list(leads)),
        "valid_time": (("time", "step"), months[valid], {"standard_name": "time"}),
        "x": range(6),
    }
    data = values(len(months))[valid]
    return xr.DataArray(data, coords, ("time", "step", "x"), "ts", {"units": "K"})


def less_means(matrix, groups, in_base=True):
    """Each row less the mean of its group, taken over the rows ``in_base``."""
    matrix, groups = np.asarray(matrix).reshape(len(groups), -1), np.asarray(groups)
    return np.array(
        [
            row - matrix[(groups == g) & in_base].mean(0)
            for row, g in zip(matrix, groups, strict=True)
        ]
    )
