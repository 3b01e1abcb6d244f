"""A process that was started with a low trim threshold reuses memory only while tasks run."""

import json
import os
import platform
import subprocess
import sys

import pytest

from daskpca.engine.executors import allocator

PROGRAM = """
import json, resource, threading
from daskpca.engine.executors import allocator
from daskpca.thresholds import thresholds

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        b"x" * 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

def in_a_task():
    with allocator.reusing_freed_memory():
        counts.append(faults())

def in_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()

thresholds.idle_seconds = 0
counts = []
in_a_thread(in_a_task)
for thread in threading.enumerate():
    if isinstance(thread, threading.Timer):
        thread.join()
in_a_thread(lambda: counts.append(faults()))
print(json.dumps(counts))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the limits are glibc's")
def test_page_faults_are_saved_in_a_task_and_not_after_it():
    env = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, check=True)
    during, after = json.loads(done.stdout)
    assert 10 * during < after


def test_the_process_that_starts_the_workers_is_left_alone(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")  # as Dask's nanny does
    assert allocator._lowered_limits() is None
