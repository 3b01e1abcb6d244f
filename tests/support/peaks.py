"""Jobs whose peak memory is measured, each in a process of its own. Linux only."""

import re
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
import psutil
import xarray as xr
import zarr
from clusters import processes
from scipy import sparse

import daskpca
from daskpca import PCA
from daskpca.cli import main


class Job(NamedTuple):
    shape: tuple
    chunks: tuple
    kind: str
    parameters: dict
    cap: str | None = None
    dtype: str = "f4"

    def __str__(self):
        words = [self.kind, self.shape, self.chunks, *self.parameters.values(), self.cap or ""]
        return "-".join(map(str, words)).replace(" ", "")


def generated(job):
    """Modes of falling size under noise, with a tenth missing if the job allows gaps."""
    (_, p), modes = job.shape, 24
    axes = np.random.default_rng(0).standard_normal((modes, p), dtype="f4")
    axes /= np.arange(1, modes + 1, dtype="f4")[:, None]

    def chunk(block_info):
        (top, bottom), (left, right) = block_info[None]["array-location"]
        if job.kind == "sparse":
            return sparse_rows(bottom - top, p, seed=top)
        scores = np.random.default_rng([1, top]).standard_normal((bottom - top, modes), dtype="f4")
        values = np.random.default_rng([2, top, left]).random((bottom - top, right - left), "f4")
        if job.parameters.get("missing"):
            values[values < 0.1] = np.nan
        values *= np.float32(4 if isinstance(job.parameters["n_components"], float) else 0.1)
        values += scores @ axes[:, left:right]
        if job.kind == "field":
            values[:, -left % 3 :: 3] = np.nan
        return values.astype(job.dtype, copy=False)

    meta = (sparse.csr_array if job.kind == "sparse" else np.empty)((0, 0), dtype=job.dtype)
    return da.map_blocks(chunk, chunks=da.core.normalize_chunks(job.chunks, job.shape), meta=meta)


def sparse_rows(n, p, seed):
    """With every third value stored, and no larger array on the way."""
    columns = np.arange(0, p, 3, dtype="i4")
    values = np.random.default_rng(seed).random(n * len(columns), "f4")
    starts = np.arange(n + 1, dtype="i4") * len(columns)
    return sparse.csr_array((values, np.tile(columns, n), starts), shape=(n, p))


def store(job, path):
    values = generated(job)
    if job.kind in ("zarr", "array"):
        array = zarr.create_array(path, shape=job.shape, chunks=values.chunksize, dtype=job.dtype)
        values.store(array, lock=False)
    elif job.kind == "field":
        time = pd.date_range("2000", periods=len(values))
        field = xr.Dataset({"v": (("time", "x"), values)}, {"time": time})
        field.to_zarr(path, consolidated=False)


def opened(job, path):
    if job.kind == "array":
        values, array = np.empty(job.shape, job.dtype), zarr.open_array(path)
        for top in range(0, len(values), job.chunks[0]):
            values[top : top + job.chunks[0]] = array[top : top + job.chunks[0]]
        return values
    if job.kind == "field":
        return xr.open_zarr(path, consolidated=False).v
    return daskpca.open(path) if job.kind == "zarr" else generated(job)


def peak():
    """Since the last call."""
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    Path("/proc/self/clear_refs").write_text("5")
    return 1024 * kilobytes


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, processes) as pool:
        return pool.submit(function, *arguments).result()


def measured(job, folder, later=()):
    """The plan, and the peaks of the fit and of what comes ``later``."""
    store(job, folder / "x.zarr")
    return in_own_process(_measured, job, folder, later)


def _measured(job, folder, later):
    warnings.simplefilter("ignore")
    dask.config.set({"daskpca.memory": job.cap, "num_workers": 2})
    X, model = opened(job, folder / "x.zarr"), PCA(**job.parameters)
    steps = {
        "fit": lambda: model.fit(X),
        "transform": lambda: np.asarray(model.transform(X)),
        "denoise": lambda: float(model.denoise(X).sum()),
        "maps": lambda: np.asarray(model.correlation(X)),
        "significance": lambda: model.significance(X, model.transform(X).compute()),
        "save": lambda: model.to_zarr(folder / "out.zarr", X),
    }
    plan, peaks = model.plan(X), {}
    for name in ("fit", *later):
        peak()
        steps[name]()
        peaks[name] = peak()
    return plan, peaks


def limit_addresses(room, kind="RLIMIT_AS"):
    used = psutil.Process().memory_info()
    limit = room + (used.vms if kind == "RLIMIT_AS" else used.data)
    psutil.Process().rlimit(getattr(psutil, kind), (limit, limit))


def plan_under_ulimit(room, kind):
    """How much memory the plan finds beyond what the process has."""
    limit_addresses(room, kind)
    return PCA(2).plan(da.ones((100, 4))).available_memory - psutil.Process().memory_info().rss


def refusal_under_caps(way, path):
    limit_addresses(10**9)
    psutil.Process().rlimit(psutil.RLIMIT_CPU, (10, 10))
    try:
        if way == "features":
            return PCA(2).fit(da.zeros((100, 10**9), chunks=(1, 10**7), dtype="f4"))
        if way == "model":
            return PCA.from_zarr(path)
        return PCA(2).fit(zarr.open(path) if way == "array" else daskpca.open(path))
    except ValueError as error:
        return str(error)


def peak_of_denoising(side):
    """What a small field in side × side chunks adds to the process."""
    values = np.random.default_rng(0).normal(size=(12, 2 * side, 2 * side))
    field = xr.DataArray(values, dims=("time", "y", "x"))
    model, before = PCA(3).fit(field), psutil.Process().memory_info().rss
    peak()
    model.denoise(field.chunk(y=2, x=2)).compute()
    return peak() - before


def peak_of_command(line):
    peak()
    main(line.split(), standalone_mode=False)
    return peak()
