"""The only layer that builds Dask graphs or computes them."""

from daskpca.blocks.fold import Fold
from daskpca.blocks.matrix import Matrix
from daskpca.blocks.reader import Reader
from daskpca.blocks.runtime import Machine, stream_to

__all__ = ["Fold", "Machine", "Matrix", "Reader", "stream_to"]
