"""Marks for the tests that need what only some operating systems have."""

import sys

import pytest

linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="needs /proc, or Linux's limits on memory"
)
posix_only = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX's signals, permissions, names or scratch files"
)
