"""The GPU tests, on a stand-in for CuPy that needs no GPU."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_the_gpu_tests_pass_on_the_stand_in():
    """In a process of its own, because libraries remember whether they have seen CuPy."""
    path = os.pathsep.join([str(HERE.parent / "stand_in"), *sys.path])
    command = [sys.executable, "-m", "pytest", "-q", str(HERE / "test_gpu.py")]
    # Plugins such as anndata's would take the stand-in for all of CuPy.
    env = os.environ | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(command, env=env, capture_output=True)
    report = run.stdout.decode()
    assert run.returncode == 0, report
    assert "skipped" not in report
