"""Fits straight from a bucket, beside the same analysis by hand. Run it as a module.

The bucket is ``bucket_server``. "By hand" is xarray on obstore with 64 requests at once, and then
NumPy and scikit-learn in memory.
"""

import argparse
import logging
import multiprocessing.util
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from benchmarks.datasets import fields
from benchmarks.datasets.fields import DAILY_FILES, Daily
from benchmarks.datasets.matrices import FOLDER, worst_error
from benchmarks.harness.bucket_server import serving, take_tally
from benchmarks.harness.measure import Measurement, interleaved, measure, print_table

Work = Callable[[], Any]

LAYOUTS = ("single steps", "steps of 50", "shards")
ARCO = FOLDER / "arco-era5.zarr"
ARCO_STEPS, ARCO_VARIABLES = 1_323_648, 270
_AT_ONCE = 64


def _model() -> Any:
    import daskpca

    return daskpca.PCA(fields.K, weights="coslat", anomalies="month")


def _point_s3_at(url: str) -> dict:
    """s3fs's options for the server. Any request that lost them would also go there."""
    import s3fs  # noqa: F401 (its import is not timed)

    os.environ.update(AWS_ENDPOINT_URL=url, AWS_EC2_METADATA_DISABLED="true")
    return {"anon": True, "endpoint_url": url}


def _obstore(url: str) -> Any:
    from obstore.store import HTTPStore

    return HTTPStore(url, client_options={"allow_http": True})


def by_open(sources: Any, s3_at: str | None = None) -> Work:
    import aiohttp  # noqa: F401 (its import is not timed)

    import daskpca

    model, options = _model(), _point_s3_at(s3_at) if s3_at else None
    return lambda: model.fit(daskpca.open(sources, storage_options=options)).explained_variance_


def by_xarray(url: str, on_obstore: bool = False) -> Work:
    import aiohttp  # noqa: F401 (its import is not timed)

    model = _model()
    store = zarr.storage.ObjectStore(_obstore(url), read_only=True) if on_obstore else url
    return lambda: model.fit(xr.open_zarr(store)["sst"]).explained_variance_


def on_workers(url: str) -> Work:
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    client = distributed.Client(n_workers=2, threads_per_worker=1, **options)
    multiprocessing.util.Finalize(None, client.close, exitpriority=1)
    client.run(_import_clients)
    return by_open(url)


def _import_clients() -> None:
    import aiohttp  # noqa: F401

    _model()


def scores(url: str) -> Work:
    import daskpca

    data = daskpca.open(url)
    model = _model().fit(data[:400])
    return lambda: model.transform(data).compute().shape


def _analysis_by_hand(field: xr.DataArray) -> np.ndarray:
    from sklearn.decomposition import PCA

    model = PCA(fields.K, random_state=0, copy=False)
    return model.fit(fields.anomalies_by_hand(field.load())).explained_variance_


def by_hand(url: str) -> Work:
    import sklearn.decomposition  # noqa: F401 (its import is not timed)

    zarr.config.set({"async.concurrency": _AT_ONCE})
    store = zarr.storage.ObjectStore(_obstore(url), read_only=True)
    return lambda: _analysis_by_hand(xr.open_zarr(store, chunks=None)["sst"])


def files_by_hand(url: str, names: list[str], downloads: bool) -> Work:
    """``open_mfdataset`` on remote files or, with ``downloads``, on copies of them in memory."""
    import io
    from concurrent.futures import ThreadPoolExecutor

    import fsspec
    import sklearn.decomposition  # noqa: F401 (its import is not timed)

    store = _obstore(url)

    def opened(name: str) -> Any:
        if downloads:
            return io.BytesIO(store.get(name).bytes())
        return fsspec.open(f"{url}/{name}").open()

    def work() -> np.ndarray:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            files = list(pool.map(opened, names))
        return _analysis_by_hand(xr.open_mfdataset(files, engine="h5netcdf")["sst"])

    return work


def store_arco() -> None:
    """The metadata and the coordinates of ARCO-ERA5, and four days of two of its variables."""
    if ARCO.exists():
        return
    partial = ARCO.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    times = pd.date_range("1900", periods=ARCO_STEPS, freq="h")
    coords = {
        "time": times,
        "level": np.linspace(100, 1000, 37).astype(int),
        "latitude": np.linspace(90, -90, 721, dtype=np.float32),
        "longitude": np.arange(1440, dtype=np.float32) / 4,
    }
    xr.Dataset(coords=coords).to_zarr(partial, zarr_format=2, consolidated=False)
    group = zarr.open_group(partial, mode="a")
    first = times.get_loc("2020-01-01 00:00")
    waves = np.sin(np.add.outer(np.arange(721) / 40, np.arange(1440) / 90), dtype=np.float32)
    for number in range(ARCO_VARIABLES):
        dims = [dim for dim in coords if dim != "level" or number % 10 == 2]
        shape = [len(coords[dim]) for dim in dims]
        array = group.create_array(
            f"v{number}",
            shape=shape,
            chunks=[1, *shape[1:]],
            dtype="f4",
            fill_value=np.nan,
            compressors=numcodecs.Blosc("lz4"),
            attributes={"_ARRAY_DIMENSIONS": dims, "units": "K"},
        )
        for hour in range(96 if number < 2 else 0):
            array[first + hour] = np.roll(waves, 7 * hour, axis=number).round(2)
    zarr.consolidate_metadata(partial)
    partial.rename(ARCO)


def arco_plan(url: str, variables: list[str], sel: dict) -> Work:
    import daskpca

    model = daskpca.PCA(3)
    return lambda: model.plan(daskpca.open(url, variables=variables, sel=sel))


def _compare(title: str, field: Daily, url: str, jobs: dict[str, tuple], repeats: int) -> None:
    found = interleaved({name: (_counted, url, *job) for name, job in jobs.items()}, repeats)
    true = field.true_variances()
    first = next(iter(found.values()))
    rows = [_row(name, one, first, true) for name, one in found.items()]
    header = [title, "Seconds (range)", "Speed-up", "Peak, GB", "Requests", "MB", "Error"]
    print_table(header, rows)


def _counted(url: str, prepare: Callable[..., Work], *arguments: Any) -> Work:
    """The work, with the server's tally beside its outcome."""
    work = prepare(*arguments)
    take_tally(url)
    return lambda: (work(), take_tally(url))


def _row(name: str, one: Measurement, first: Measurement, true: np.ndarray) -> list[str]:
    outcome, tally = one.outcome
    is_fit = isinstance(outcome, np.ndarray)
    return [
        name,
        one.timing,
        f"{first.seconds / one.seconds:.2f}" if is_fit else "",
        f"{one.peak_memory / 1e9:.2f}",
        f"{tally.requests:,}",
        f"{tally.bytes / 1e6:,.0f}",
        f"{worst_error(outcome, true):.0e}" if is_fit else "",
    ]


def run_zarr(url: str, field: Daily, repeats: int) -> None:
    field.store()
    store = f"{url}/{field.path.name}"
    jobs = {
        "by hand": (by_hand, store),
        "`daskpca.open`": (by_open, store),
        "`xr.open_zarr`": (by_xarray, store),
        "`daskpca.open` from a local disk": (by_open, field.path),
    }
    if field.stored_as == "single steps":  # where the client matters most
        jobs |= {
            "`xr.open_zarr` on obstore": (by_xarray, store, True),
            "`daskpca.open` on s3fs": (by_open, f"s3://{field.path.name}", url),
            "`daskpca.open` on two workers": (on_workers, store),
            "`transform`": (scores, store),
        }
    _compare(field.stored_as, field, url, jobs, repeats)


def run_netcdf(url: str, field: Daily, repeats: int) -> None:
    field.store()
    folder = f"{url}/{field.path.name}"
    names = [Path(path).name for path in field.sources]
    jobs = {
        "`open_mfdataset`, by hand": (files_by_hand, folder, names, False),
        "the same after downloading them all": (files_by_hand, folder, names, True),
        "`daskpca.open`": (by_open, [f"{folder}/{name}" for name in names]),
        "`daskpca.open` of a pattern, on s3fs": (by_open, f"s3://{field.path.name}/*.nc", url),
        "`daskpca.open` from a local disk": (by_open, field.sources),
    }
    _compare(f"{len(names)} NetCDF files", field, url, jobs, repeats)


def run_arco(url: str) -> None:
    store_arco()
    days = {"time": slice("2020-01-01", "2020-01-04")}
    region = {"level": 500, "lat": slice(20, 80), "lon": slice(-90, 40)}
    cases = {
        "four days of two variables": (["v0", "v1"], days),
        "four days of one level of a region": (["v2"], region | days),
    }
    rows = []
    for name, arguments in cases.items():
        found = measure(arco_plan, f"{url}/{ARCO.name}", *arguments)
        plan = found.outcome
        fetched = f"{plan.bytes_to_fetch / 1e6:,.0f} MB in {plan.requests:,} requests"
        rows.append([name, found.timing, f"{found.peak_memory / 1e9:.2f}", fetched])
    print_table(["Planning in ARCO-ERA5", "Seconds", "Peak, GB", "To fetch"], rows)


def run(quick: bool, only: list[str] | None = None) -> None:
    repeats = 1 if quick else 3
    parts = only or [*LAYOUTS, "netcdf", "arco"]
    with serving(FOLDER) as url:
        for layout in filter(parts.__contains__, LAYOUTS):
            run_zarr(url, Daily(layout, 400) if quick else Daily(layout), repeats)
        if "netcdf" in parts:
            run_netcdf(url, Daily(DAILY_FILES, 60 if quick else 365), repeats)
        if "arco" in parts and not quick:
            run_arco(url)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bucket", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="short records, measured once")
    parser.add_argument("--only", choices=[*LAYOUTS, "netcdf", "arco"], action="append")
    options = parser.parse_args()
    run(options.quick, options.only)
