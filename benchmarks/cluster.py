"""Memory and scheduling on a cluster of two 1 GB workers, and what that says of a large one.

python -m benchmarks.cluster            # 20 GB, and 5,000 to 50,000 chunks
python -m benchmarks.cluster --gigabytes 1 --chunks 200 400
"""

import argparse
import contextlib
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import distributed
import numpy as np
import psutil

from daskpca import PCA

FEATURES, COMPONENTS, WORKERS = 256, 20, 2
CHUNK_ROWS, TINY_ROWS = 32_768, 4
CHUNK_BYTES = CHUNK_ROWS * FEATURES * 4
WIDTHS = 100 / np.arange(1, FEATURES + 1, dtype=np.float32)

KINDS: dict[str, Callable[[da.Array], da.Array]] = {
    "lazy": lambda X: X,
    "persisted": lambda X: X.persist(),
}


class Run(NamedTuple):
    chunks: int
    seconds: float
    tasks: int
    client_seconds: float
    scheduler_seconds: float
    scheduler_peak: float
    variance: float


def generated(chunks: int, rows: int) -> da.Array:
    """Independent uniform features near 280, whose variances are ``WIDTHS**2 / 12``."""

    def chunk(block_id: tuple[int, int]) -> np.ndarray:
        values = np.random.default_rng(block_id).random((rows, FEATURES), np.float32)
        values *= WIDTHS
        values += 280
        return values

    meta = np.empty((0, 0), np.float32)
    return da.map_blocks(chunk, chunks=((rows,) * chunks, (FEATURES,)), meta=meta)


@contextlib.contextmanager
def _dask(command: str, folder: str, *options: str) -> Iterator[None]:
    places = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    arguments = [command, f"--scheduler-file={folder}/scheduler.json", *places, *options]
    env = os.environ | {"DASK_LOGGING__DISTRIBUTED": "critical", "DASK_TEMPORARY_DIRECTORY": folder}
    with subprocess.Popen([sys.executable, "-m", "dask", *arguments], env=env) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def cluster(memory: str) -> Iterator[distributed.Client]:
    """A fresh one, warmed by a small fit, so that imports are in no measurement."""
    limits = [f"--nworkers={WORKERS}", "--nthreads=1", f"--memory-limit={memory}"]
    with (
        tempfile.TemporaryDirectory() as folder,
        _dask("scheduler", folder, "--port=0"),
        _dask("worker", folder, *limits),
        distributed.Client(scheduler_file=str(Path(folder, "scheduler.json"))) as client,
    ):
        client.wait_for_workers(WORKERS, timeout=300)
        client.run(PCA)
        PCA(COMPONENTS).fit(generated(50, TINY_ROWS))
        yield client


@contextlib.contextmanager
def _memory_of(pids: Iterable[int]) -> Iterator[list[int]]:
    """Samples of the resident size of the largest of these processes."""
    processes, samples, over = list(map(psutil.Process, pids)), [], threading.Event()

    def sample() -> None:
        while not (samples and over.wait(0.05)):
            samples.append(max(process.memory_info().rss for process in processes))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(sample)
        try:
            yield samples
        finally:
            over.set()


def _spilled_bytes(dask_worker: distributed.Worker) -> float:
    return dask_worker.data.cumulative_metrics["disk-write", "bytes"]


def _tasks_done(client: distributed.Client) -> int:
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def measure(client: distributed.Client, X: da.Array) -> Run:
    def clocks() -> np.ndarray:
        scheduler = client.run_on_scheduler(time.process_time)
        return np.array([time.perf_counter(), _tasks_done(client), time.process_time(), scheduler])

    distributed.wait(X)
    before = clocks()
    with _memory_of([client.run_on_scheduler(os.getpid)]) as memory:
        variance = PCA(COMPONENTS, progress=False).fit(X).explained_variance_[0]
    seconds, tasks, *processor_seconds = clocks() - before
    return Run(X.npartitions, seconds, int(tasks), *processor_seconds, max(memory), variance)


def scaling(kind: str, counts: list[int]) -> list[Run]:
    """Of chunks so small that only their number matters. The counts must rise."""
    # With 50,000 persisted chunks, Dask's records of the tasks would fill workers of 1 GB.
    with cluster("4GB") as client:
        idle = psutil.Process(client.run_on_scheduler(os.getpid)).memory_info().rss
        runs = [measure(client, KINDS[kind](generated(count, TINY_ROWS))) for count in counts]
    runs = [run._replace(scheduler_peak=run.scheduler_peak - idle) for run in runs]
    for run in runs:
        print(
            f"{kind:<10}{run.chunks:>8,}{run.tasks:>9,}{run.seconds:>9.1f}"
            f"{run.scheduler_seconds:>13.2f}{run.scheduler_seconds / run.chunks * 1e3:>10.3f}"
            f"{run.scheduler_peak / 1e6:>14.0f}{run.scheduler_peak / run.chunks / 1e3:>10.1f}",
            flush=True,
        )
    return runs


class CostModel(NamedTuple):
    """The client and the scheduler work through chunks and tasks; the workers share the bytes.

    The terms are added, though they overlap in part.
    """

    chunk_seconds: float
    task_seconds: float
    byte_seconds: float
    chunk_memory: float
    task_memory: float
    tasks_per_byte: float

    @classmethod
    def of(cls, lazy: Run, persisted: Run, sample: Run) -> "CostModel":
        """Lazy chunks make few tasks, and persisted ones a task each."""
        size = sample.chunks * CHUNK_BYTES
        model = cls(
            (lazy.client_seconds + lazy.scheduler_seconds) / lazy.chunks,
            persisted.scheduler_seconds / persisted.tasks,
            0,
            lazy.scheduler_peak / lazy.chunks,
            persisted.scheduler_peak / persisted.tasks,
            sample.tasks / size,
        )
        working = sample.seconds - model.seconds(size, WORKERS)
        return model._replace(byte_seconds=working * WORKERS / size)

    def seconds(self, size: float, workers: int, chunk_bytes: float = CHUNK_BYTES) -> float:
        serial = self.chunk_seconds / chunk_bytes + self.task_seconds * self.tasks_per_byte
        return size * (serial + self.byte_seconds / workers)

    def scheduler_memory(self, size: float, chunk_bytes: float) -> float:
        return size * (self.chunk_memory / chunk_bytes + self.task_memory * self.tasks_per_byte)


def large_fit(chunks: int) -> tuple[Run, Run]:
    """A fifth of the data, for the cost model, and then all of it."""
    with cluster("1GB") as client:
        processes = client.run(os.getpid)
        sample = measure(client, generated(math.ceil(chunks / 5), CHUNK_ROWS))
        with _memory_of(processes.values()) as memory:
            run = measure(client, generated(chunks, CHUNK_ROWS))
        restarts = len(processes.items() - client.run(os.getpid).items())
        peak, spilled = max(memory), client.run(_spilled_bytes).values()
    print(
        f"\n{chunks * CHUNK_BYTES / 1e9:.1f} GB of float32 in {chunks:,} chunks, "
        f"{FEATURES} features, k = {COMPONENTS}, on {WORKERS} workers of 1 GB\n"
        f"  time            {run.seconds:.1f} s\n"
        f"  worker's peak   {peak / 1e6:.0f} MB\n"
        f"  spilled         {sum(spilled) / 1e6:.0f} MB\n"
        f"  restarts        {restarts}\n"
        f"  first variance  {run.variance:.2f}, of a population with {WIDTHS[0] ** 2 / 12:.2f}"
    )
    if restarts or any(spilled):
        sys.exit("The workers did not stay within their memory.")
    return sample, run


def report(model: CostModel, run: Run) -> None:
    predicted = model.seconds(run.chunks * CHUNK_BYTES, WORKERS)
    size, workers, chunk_bytes = 10e12, 100, 4 * CHUNK_BYTES
    seconds = model.seconds(size, workers, chunk_bytes)
    print(
        "\nCost model, from the largest counts of chunks and a fifth of the data\n"
        f"  time = {model.chunk_seconds * 1e3:.2f} ms × chunks"
        f" + {model.task_seconds * 1e3:.2f} ms × tasks"
        f" + {model.byte_seconds * 1e9:.2f} s × GB / workers,"
        f" with {model.tasks_per_byte * 1e9:.1f} tasks for each GB\n"
        f"  scheduler's memory = {model.chunk_memory / 1e3:.1f} kB × chunks"
        f" + {model.task_memory / 1e3:.1f} kB × tasks\n"
        f"  for the run above it predicts {predicted:.1f} s; measured {run.seconds:.1f} s"
        f" ({predicted / run.seconds - 1:+.0%})\n"
        f"\nEstimate, not measured: 10 TB in chunks of {chunk_bytes / 1e6:.0f} MB,"
        f" on {workers} such workers\n"
        f"  {seconds / 60:.1f} minutes, and {model.scheduler_memory(size, chunk_bytes) / 1e9:.1f}"
        " GB more on the scheduler than when idle,\n"
        f"  if storage gives each worker its chunks as fast as they were generated here:"
        f" {size / seconds / 1e9:.0f} GB/s in all"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=20)
    parser.add_argument("--chunks", type=int, nargs="+", default=[5_000, 50_000])
    options = parser.parse_args()
    print("input       chunks    tasks   wall s  scheduler s  ms/chunk  scheduler MB  kB/chunk")
    largest = {kind: scaling(kind, sorted(options.chunks))[-1] for kind in KINDS}
    sample, run = large_fit(math.ceil(options.gigabytes * 1e9 / CHUNK_BYTES))
    report(CostModel.of(largest["lazy"], largest["persisted"], sample), run)


if __name__ == "__main__":
    main()
