"""Time, bytes read and peak memory of one piece of work, in a process of its own. Linux only."""

import itertools
import math
import multiprocessing
import operator
import re
import time
import warnings
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_REPEATED_SECONDS = 25  # a longer job is run once


class Measurement(NamedTuple):
    seconds: float
    bytes_read: int
    peak_memory: int
    """Of the whole process, with its imports."""
    outcome: Any
    fastest: float = math.nan
    slowest: float = math.nan

    @property
    def timing(self) -> str:
        if self.slowest > self.fastest:
            return f"{self.seconds:.1f} ({self.fastest:.1f}–{self.slowest:.1f})"
        return f"{self.seconds:.1f}"


def measure(prepare: Callable[..., Callable[[], Any]], *arguments: Any) -> Measurement:
    """``prepare(*arguments)`` returns the work, and only that is timed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, prepare, arguments).result()


def interleaved(
    jobs: dict[Hashable, tuple],
    repeats: int,
    seconds: Callable[[Measurement], float] = operator.attrgetter("seconds"),
) -> dict[Any, Measurement]:
    """Each job's run of median time. They take turns, so that a slow spell hits all alike."""
    runs: dict[Hashable, list[Measurement]] = {name: [] for name in jobs}
    for name, job in list(jobs.items()) * repeats:
        if not runs[name] or runs[name][0].seconds < _REPEATED_SECONDS:
            found = measure(*job)
            runs[name].append(found._replace(seconds=seconds(found)))
    return {name: _median(own) for name, own in runs.items()}


def _median(runs: list[Measurement]) -> Measurement:
    runs = sorted(runs, key=lambda run: run.seconds)
    return runs[len(runs) // 2]._replace(fastest=runs[0].seconds, slowest=runs[-1].seconds)


def _measure(prepare: Callable[..., Callable[[], Any]], arguments: tuple) -> Measurement:
    warnings.simplefilter("ignore")
    work, process = prepare(*arguments), psutil.Process()
    read, start = process.io_counters().read_chars, time.perf_counter()
    outcome = work()
    seconds = time.perf_counter() - start
    return Measurement(seconds, process.io_counters().read_chars - read, peak_memory(), outcome)


def peak_memory() -> int:
    # getrusage would report the parent's peak if that was higher.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    """In Markdown."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(row) + " |", flush=True)
    print(flush=True)


def print_ratios(title: str, found: dict[str, Measurement]) -> None:
    """Each time over the first one."""
    first = next(iter(found.values()))
    rows = [
        [
            name,
            one.timing,
            f"{one.seconds / first.seconds:.2f}",
            f"{one.peak_memory / 1e9:.2f}",
        ]
        for name, one in found.items()
    ]
    print_table([title, "Seconds (range)", "Over the first", "Peak, GB"], rows)
