"""Time, bytes read and peak memory of one piece of work, in a process of its own. Linux only."""

import multiprocessing
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import psutil


class Measurement(NamedTuple):
    seconds: float
    bytes_read: int
    peak_memory: int
    """Of the whole process, with its imports."""
    outcome: Any


def measure(prepare: Callable[..., Callable[[], Any]], *arguments: Any) -> Measurement:
    """``prepare(*arguments)`` returns the work, and only that is timed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, prepare, arguments).result()


def _measure(prepare: Callable[..., Callable[[], Any]], arguments: tuple) -> Measurement:
    warnings.simplefilter("ignore")
    work, process = prepare(*arguments), psutil.Process()
    read, start = process.io_counters().read_chars, time.perf_counter()
    outcome = work()
    seconds = time.perf_counter() - start
    return Measurement(seconds, process.io_counters().read_chars - read, _peak_memory(), outcome)


def _peak_memory() -> int:
    # getrusage would report the parent's peak if that was higher.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """In Markdown."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
