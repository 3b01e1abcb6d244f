"""Reads a matrix in passes, wherever it lies and on whichever scheduler. It knows no model.

This is the only layer that builds Dask graphs or computes them.
"""

from daskpca.engine.machine import Machine
from daskpca.engine.matrix import Matrix
from daskpca.engine.passes import PassLog
from daskpca.engine.reader import Reader

__all__ = ["Machine", "Matrix", "PassLog", "Reader"]
