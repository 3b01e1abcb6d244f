"""Clusters of separate processes on loopback, and data that tells how it is read."""

import contextlib
import json
import multiprocessing
import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import dask.cli
import distributed
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from daskpca import PCA
from daskpca.thresholds import thresholds

# Forked from a server that has the libraries loaded, a process starts in a fraction of a second.
# Windows cannot fork.
START_METHOD = "spawn" if sys.platform == "win32" else "forkserver"
processes = multiprocessing.get_context(START_METHOD)
processes.set_forkserver_preload(["daskpca.cli", "dask.cli", "distributed", "hypothesis", "pytest"])

PATIENCE = 120


@pytest.fixture
def all_operands_scattered(set_thresholds):
    set_thresholds(graph_bytes=0)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def _run_dask(arguments, log, forked):
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if not forked and START_METHOD != "spawn":  # a spawned process is a fresh one already
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        os.execve(sys.executable, [sys.executable, "-m", "dask", *arguments], env)
    thresholds.retry_seconds = 0.001
    sys.argv = ["dask", *arguments]
    with threadpool_limits(1):
        dask.cli.run_cli()


class Cluster:
    """`dask scheduler`, some `dask worker`s, and a client that is Dask's default while open."""

    def __init__(self, folder, workers=2, forked=True):
        self._folder, self._forked, self._workers, self.processes = folder, forked, workers, []
        self._file = folder / "scheduler.json"

    def __enter__(self):
        try:
            self.scheduler = self._start("scheduler", "--port", "0")
            for _ in range(self._workers):
                self.add_worker()
            until(lambda: self._file.exists() and self._file.read_text().endswith("}"))
            self.address = json.loads(self._file.read_text())["address"]
            self.client = distributed.Client(self.address, timeout=PATIENCE)
            until(lambda: len(self.client.nthreads()) == self._workers)
        except BaseException:
            self._kill()
            raise
        return self

    def __exit__(self, *_):
        try:
            self.client.close()
        finally:
            self._kill()

    def add_worker(self, *more):
        options = ["--no-nanny", "--nthreads", "1", "--memory-limit", "2GB"]
        return self._start("worker", *options, *more, "--local-directory", str(self._folder))

    def _start(self, *command):
        places = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        arguments = [*command, *places, "--scheduler-file", str(self._file)]
        log = self._folder / f"{command[0]}.log"
        process = processes.Process(target=_run_dask, args=(arguments, log, self._forked))
        process.start()
        self.processes.append(process)
        return process

    def _kill(self):
        for process in self.processes:
            process.kill()
            process.join()


def is_empty(client):
    """Whether neither the scheduler nor any worker holds a task or a value."""
    held = client.run(lambda dask_worker: len(dask_worker.data) + len(dask_worker.state.executing))
    known = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return not (known or any(held.values()))


def planted(n, p, seed=0):
    """Five modes above weak noise, far from the origin."""
    random = np.random.default_rng(seed)
    signal = (random.normal(size=(n, 5)) * [9, 7, 5, 3, 2]) @ random.normal(size=(5, p))
    return 280 + signal + 0.3 * random.normal(size=(n, p))


def assert_is_the_svd(model, values):
    _, deviations, axes = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    k = model.n_components_
    assert model.n_samples_ == len(values)
    assert_allclose(model.explained_variance_, deviations[:k] ** 2 / (len(values) - 1), rtol=1e-6)
    assert_allclose(np.abs(np.sum(model.components_ * axes[:k], axis=1)), 1, rtol=1e-6)


@dataclass(eq=False)
class Logged:
    """An array that notes each read of a chunk in a file, from whichever process.

    ``meddle(chunk, first row, number of earlier reads)`` gives what is read in its place.
    """

    values: np.ndarray
    log: Path
    meddle: object = None

    def __post_init__(self):
        self.shape, self.dtype, self.ndim = self.values.shape, self.values.dtype, self.values.ndim
        self.log.touch()

    def __getitem__(self, key):
        chunk = self.values[key].copy()
        if not chunk.size:
            return chunk
        place = ",".join(str(axis.start or 0) for axis in key)
        earlier = self.reads().count(place) if self.meddle else 0
        with self.log.open("a") as file:
            file.write(f"{place} {os.getpid()}\n")
        return self.meddle(chunk, key[0].start, earlier) if self.meddle else chunk

    def chunked(self, chunks):
        return da.from_array(self, chunks, name=False, meta=self.values[(slice(0),) * self.ndim])

    def reads(self):
        return self.log.read_text().split()[::2]

    def readers(self):
        return [int(pid) for pid in self.log.read_text().split()[1::2]]


# What follows runs in other processes, which import this module and none of the tests.


def die_once(fatal_row, fatal_read, chunk, row, earlier):
    if (row, earlier) == (fatal_row, fatal_read):
        psutil.Process().kill()
    return chunk


def dawdle(chunk, _row, _earlier):
    time.sleep(0.2)
    return chunk


def fail_once(marker, chunk, row, earlier):
    """The first read fails for good, wherever the scheduler begins."""
    with contextlib.suppress(FileExistsError):
        marker.touch(exist_ok=False)
        time.sleep(0.2)
        raise PermissionError("bad sector")
    return dawdle(chunk, row, earlier)


def flicker(bad_row, failures, chunk, row, earlier):
    if row == bad_row and earlier < failures:
        raise OSError("timed out")
    return chunk


def fit_lazily(values):
    return PCA(3).fit(da.from_array(values, (10, -1)))


def drift(steady_reads, chunk, row, earlier):
    """One value changes, in its tenth digit."""
    if row == 0 and earlier >= steady_reads:
        chunk[0, 0] *= 1 + 1e-10
    return chunk


def wanted_workers(dask_scheduler):
    return dask_scheduler.adaptive_target()


def work_until_interrupted(source, path, address, pipe):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with distributed.Client(address) if address else dask.config.set(num_workers=2):
        X = source.chunked((1, -1))
        try:
            PCA(3).fit(source.values).to_zarr(path, X) if path else PCA(3, progress=True).fit(X)
        except KeyboardInterrupt:
            pipe.send(len(source.reads()))
            pipe.recv()
