"""Reads a matrix in passes, wherever it lies and on whichever scheduler. It knows no model.

This is the only layer that builds Dask graphs or computes them.
"""

from daskpca.engine.executors import Held
from daskpca.engine.executors.blas import one_blas_thread
from daskpca.engine.machine import Machine
from daskpca.engine.matrix import Matrix
from daskpca.engine.pass_log import PassLog
from daskpca.engine.reader import Reader

__all__ = ["Held", "Machine", "Matrix", "PassLog", "Reader", "one_blas_thread"]
