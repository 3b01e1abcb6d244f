"""A cluster beside threads on the same two cores, and the grid of ERA5 under a memory cap."""

import functools
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from benchmarks.datasets import fields, reanalysis
from benchmarks.datasets.fields import Daily
from benchmarks.datasets.matrices import SQUARE, TALL, WIDE, K, Matrix
from benchmarks.datasets.reanalysis import Reanalysis
from benchmarks.harness import contenders
from benchmarks.harness.contenders import Work
from benchmarks.harness.measure import Measurement, interleaved, measure, print_ratios, print_table
from benchmarks.harness.workers import OnWorkers, on_workers

ROOMY = "8GB"  # for each of two workers
NO_DISK = "/dev/shm"  # a folder in memory, where a fit puts no scratch files


class Job(NamedTuple):
    name: str
    data: Any
    work: tuple
    """What prepares it, and the arguments."""
    peer: tuple = ()
    fields: int = 1


def _mca(first: Daily, second: Daily) -> Work:
    import daskpca

    model = daskpca.MCA(fields.K, weights="coslat", anomalies="month")
    return lambda: model.fit(*(daskpca.open(f.sources) for f in (first, second))).singular_values_


def _svd_compressed(values_of: Callable[[], da.Array], k: int, iterations: int) -> Work:
    """Dask's own randomised SVD, of the centred values.

    They are persisted on a cluster. On threads each step reads them again, or memory would run out.
    """

    def work() -> np.ndarray:
        values = values_of()
        on_cluster = dask.config.get("scheduler", None) == "dask.distributed"
        if on_cluster:
            values = values.persist()
        centred = values - values.mean(axis=0).compute()
        _, deviations, axes = da.linalg.svd_compressed(
            centred, k, n_power_iter=iterations, seed=0, compute=not on_cluster
        )
        return dask.compute(deviations, axes)[0] ** 2 / (len(values) - 1)

    return work


def _jobs(quick: bool) -> list[Job]:
    steps = 730 if quick else Daily("steps of 100").days
    daily, single = Daily("steps of 100", steps), Daily("single steps", steps)
    other = daily._replace(seed=1)
    other.store()

    def of_matrix(name: str, matrix: Matrix, with_peer: bool) -> Job:
        peer = (_svd_compressed, matrix.open, K, 4) if with_peer else ()
        return Job(f"{name}, {matrix}", matrix, (contenders.daskpca, matrix.path), peer)

    jobs = [
        Job("daily field with anomalies", daily, (contenders.daskpca_field, daily)),
        Job("the same, one step a chunk", single, (contenders.daskpca_field, single)),
        Job("the same, by `xr.open_zarr`", single, (contenders.daskpca_field, single, True)),
        Job("MCA of two daily fields", daily, (_mca, daily, other), fields=2),
    ]
    if not quick:
        matrices = ("square", SQUARE, True), ("tall", TALL, False), ("wide", WIDE, True)
        jobs += [of_matrix(*one) for one in matrices]
    return jobs


def _on_cluster(workers: int, memory: str, *work: Any) -> Callable[[], OnWorkers]:
    return lambda: on_workers(workers, memory, *work)


def _seconds(found: Measurement) -> float:
    """Without the time that a cluster takes to start."""
    return found.outcome.seconds if isinstance(found.outcome, OnWorkers) else found.seconds


def _beside_threads(job: Job, repeats: int) -> list[str]:
    job.data.store()
    ways = {"threads": job.work, "workers": (_on_cluster, 2, ROOMY, *job.work)}
    if job.peer:
        ways["peer"] = (_on_cluster, 2, ROOMY, *job.peer)
    found = interleaved(ways, repeats, _seconds)
    threads, workers = _seconds(found["threads"]), _seconds(found["workers"])
    on_eight = measure(_on_cluster, 8, "2GB", *job.work).outcome
    size = job.fields * job.data.nbytes
    copies = [f"{run.sent / size:.2f}" for run in (found["workers"].outcome, on_eight)]
    peer = f"{_seconds(found['peer']) / workers:.1f}" if job.peer else ""
    return [job.name, f"{threads:.1f}", f"{workers:.1f}", f"{workers / threads:.2f}", peer, *copies]


def _reanalysis(
    data: Reanalysis, memory: str | None, with_scores: bool, scratch: str | None = None
) -> Callable[[], int]:
    """The work gives the number of reads."""
    import daskpca

    def work() -> int:
        model = daskpca.PCA(reanalysis.K, anomalies="month" if with_scores else None)
        with dask.config.set({"daskpca.memory": memory, "temporary-directory": scratch}):
            field = daskpca.open(data.path)
            if with_scores:
                model.fit_transform(field).compute()
            else:
                model.fit(field)
        return model.n_passes_

    return work


def _flat(data: Reanalysis) -> da.Array:
    return da.from_zarr(data.path / "t", chunks=(10, -1, -1)).reshape(data.steps, -1)


def run_under_a_cap(quick: bool) -> None:
    short = Reanalysis(200, (181, 360)) if quick else Reanalysis()
    long = short._replace(steps=800 if quick else 8_766)
    plain, full = "k = 40", "with anomalies and scores"
    jobs = {
        (short, f"{plain}, under 3 GB"): (_reanalysis, short, "3GB", False),
        (short, f"{plain}, under 1.5 GB"): (_reanalysis, short, "1.5GB", False),
        (short, f"{plain}, under 3 GB, no scratch"): (_reanalysis, short, "3GB", False, NO_DISK),
        (short, f"{full}, under 3 GB"): (_reanalysis, short, "3GB", True),
        (short, f"{full}, on two workers of 3 GB"): (
            *(_on_cluster, 2, "3GB"),
            *(_reanalysis, short, None, True),
        ),
        (short, "`svd_compressed`, 2 iterations"): (
            *(_svd_compressed, functools.partial(_flat, short)),
            *(reanalysis.K, 2),
        ),
        (long, f"{plain}, under 4 GB"): (_reanalysis, long, "4GB", False),
    }
    rows = (_capped_row(data, name, work) for (data, name), work in jobs.items())
    print_table(["Data", "Job", "Seconds", "Peak, GB", "Reads", "Restarts and pauses"], rows)


def _capped_row(data: Reanalysis, name: str, work: tuple) -> list[str]:
    data.store()
    found = measure(*work)
    outcome, peak, faults = found.outcome, found.peak_memory, ""
    if isinstance(outcome, OnWorkers):
        outcome, peak, faults = (
            outcome.outcome,
            outcome.peak,
            str(outcome.restarts + outcome.pauses),
        )
    reads = str(outcome) if isinstance(outcome, int) else ""
    return [str(data), name, f"{_seconds(found):.0f}", f"{peak / 1e9:.2f}", reads, faults]


def _parquet_of(matrix: Matrix, folder: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    for number, block in enumerate(matrix.lazy().blocks):
        rows = pa.FixedSizeListArray.from_arrays(block.compute().ravel(), matrix.p)
        pq.write_table(pa.table({"x": rows}), f"{folder}/{number:03}.parquet")


def _parquet_by_daskpca(folder: str) -> Work:
    import daskpca

    return lambda: daskpca.PCA(K).fit(daskpca.open(f"{folder}/*.parquet")).explained_variance_


def _parquet_by_spark(folder: str) -> Work:
    from pyspark.ml.feature import PCA
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql import SparkSession

    settings = {"spark.driver.memory": "8g", "spark.driver.host": "127.0.0.1"}
    settings |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()

    def work() -> None:
        rows = spark.read.parquet(folder).select(array_to_vector("x").alias("x"))
        PCA(k=K, inputCol="x").fit(rows)

    return work


def _beside_others(quick: bool) -> None:
    tall, daily = TALL._replace(n=100_000 if quick else 1_000_000), _jobs(quick)[0].data
    with tempfile.TemporaryDirectory() as folder:
        _parquet_of(tall, folder)
        ways = {"daskpca": (_parquet_by_daskpca, folder), "Spark": (_parquet_by_spark, folder)}
        print_ratios(f"{tall} in Parquet", interleaved(ways, 1 if quick else 3))
    ways = {"daskpca": (contenders.daskpca_field, daily), "xeofs": (contenders.xeofs_field, daily)}
    print_ratios(str(daily), interleaved(ways, 1 if quick else 3))


def run(quick: bool) -> None:
    header = ["Work", "Threads, s", "Two workers, s", "Workers over threads"]
    header += ["`svd_compressed` over workers", "Copies sent by 2 workers", "By 8"]
    print_table(header, (_beside_threads(job, 1 if quick else 3) for job in _jobs(quick)))
    _beside_others(quick)
