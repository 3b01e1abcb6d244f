"""A store beyond memory, small workers, very many chunks, and the cost of a checkpoint."""

import contextlib
import io
import math
import shutil
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import psutil
import xarray as xr

from benchmarks.datasets.matrices import FOLDER, TALL, K, Matrix
from benchmarks.harness.contenders import Work
from benchmarks.harness.measure import interleaved, measure, peak_memory, print_ratios, print_table


def _long_field(gigabytes: float) -> Path:
    """Hourly values on 2,304 cells, a quarter of them land. It is not compressed."""
    n, path = int(gigabytes * 1e9 / 4 / 2304), FOLDER / "beyond-memory.zarr"
    values = Matrix(n, 2304, (4_000, 2304)).lazy().reshape(n, 48, 48)
    field = xr.DataArray(
        values, {"time": pd.date_range("1700", periods=n, freq="h")}, ("time", "y", "x")
    )
    field = field.where(field.x >= 12).to_dataset(name="v")
    field.to_zarr(path, mode="w", consolidated=False, encoding={"v": {"compressors": None}})
    return path


def _command(source: Path) -> Work:
    from daskpca.cli import main

    def work() -> None:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            line = f"fit {source} {folder}/out -k 10 --anomalies month --memory 2GB"
            main([*line.split(), "--checkpoint", f"{folder}/work"], standalone_mode=False)

    return work


def _beyond_memory(quick: bool) -> list[str]:
    gigabytes = 0.5 if quick else math.ceil(psutil.virtual_memory().total / 1e9) + 1
    source = _long_field(gigabytes)
    try:
        found = measure(_command, source)
    finally:
        shutil.rmtree(source)
    job = f"`daskpca fit --anomalies month --memory 2GB`, with scores, of {gigabytes} GB"
    return [job, f"{found.seconds:.0f}", f"{found.peak_memory / 1e9:.2f}"]


def _small_workers(quick: bool) -> list[str]:
    import distributed

    from daskpca import PCA

    wide = Matrix(4_000 if quick else 80_000, 62_500, (100, 62_500))
    wide.store()
    how = {"threads_per_worker": 1, "memory_limit": "1GB", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, **how) as cluster,
        distributed.Client(cluster) as client,
    ):
        before = client.run(_process)
        start, model = time.perf_counter(), PCA(10).fit(wide.open())
        seconds, after = time.perf_counter() - start, client.run(_process)
    shutil.rmtree(wide.path)
    restarts = len({pid for pid, _ in before.values()} - {pid for pid, _ in after.values()})
    job = f"{wide} on two workers of 1 GB: {model.n_passes_} reads, {restarts} restarts"
    return [job, f"{seconds:.0f}", f"{max(peak for _, peak in after.values()) / 1e9:.2f}"]


def _process() -> tuple[int, int]:
    return psutil.Process().pid, peak_memory()


def _in_chunks(method: str, count: int) -> Work:
    from daskpca import PCA

    values = da.random.default_rng(0).normal(size=(20, count // 25, 100), chunks=(20, 2, 2))
    field = xr.DataArray(values, dims=("time", "y", "x"))
    model = PCA(3).fit(field.copy(data=np.random.default_rng(0).normal(size=field.shape)))

    def work() -> int:
        before = psutil.Process().memory_info().rss
        result = getattr(model, method)(field)
        result = result if method == "fit" else result.compute()
        return peak_memory() - before

    return work


def _many_chunks(quick: bool) -> None:
    counts, rows = (500, 5_000) if quick else (5_000, 50_000), []
    for method in ("fit", "transform", "denoise"):
        for count in counts:
            found = measure(_in_chunks, method, count)
            each = f"{1e3 * found.seconds / count:.2f}", f"{found.outcome / count / 1e3:.1f}"
            rows.append([f"`{method}`", f"{count:,}", *each])
    print_table(["Method", "Chunks", "ms for each", "kB for each"], rows)


def _checkpointed(matrix: Matrix, checkpoint: bool) -> Work:
    from daskpca import PCA

    def work() -> None:
        with tempfile.TemporaryDirectory() as folder:
            PCA(K, checkpoint=folder if checkpoint else None).fit(
                da.concatenate([da.from_zarr(matrix.path, name=str(i)) for i in range(8)])
            )

    return work


def run(quick: bool) -> None:
    print_table(["Job", "Seconds", "Peak, GB"], [_beyond_memory(quick), _small_workers(quick)])
    _many_chunks(quick)
    (tall := TALL._replace(n=100_000) if quick else TALL).store()
    jobs = {"a fit": (_checkpointed, tall, False), "with a checkpoint": (_checkpointed, tall, True)}
    print_ratios(f"Eight times {tall}", interleaved(jobs, 1 if quick else 3))
