"""PCA and EOF analysis of data larger than memory."""

import importlib.metadata

from daskpca import accessor as accessor  # registers .pca on xarray's objects
from daskpca.errors import InputChangedError, ToleranceError, TooLargeError
from daskpca.estimator import PCA
from daskpca.gpu import to_gpu
from daskpca.plan import Plan

__all__ = ["PCA", "InputChangedError", "Plan", "ToleranceError", "TooLargeError", "to_gpu"]
__version__ = importlib.metadata.version("daskpca")
