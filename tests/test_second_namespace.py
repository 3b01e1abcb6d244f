"""The GPU tests, on a stand-in for CuPy that needs no GPU."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent


def test_the_gpu_tests_pass_on_the_stand_in():
    """In a process of its own, because libraries remember whether they have seen CuPy."""
    path = os.pathsep.join([str(TESTS / "stand_in"), *sys.path])
    command = [sys.executable, "-m", "pytest", "-q", str(TESTS / "test_gpu.py")]
    run = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True)
    report = run.stdout.decode()
    assert run.returncode == 0, report
    assert "skipped" not in report
