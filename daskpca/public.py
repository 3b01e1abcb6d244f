"""The names that ``import daskpca`` gives."""

from daskpca import jobs, pp
from daskpca.api import accessor as _accessor  # noqa: F401  (registers .pca on xarray's objects)
from daskpca.api.gpu import to_gpu
from daskpca.api.lags import lagged
from daskpca.api.mca import CCA, MCA
from daskpca.api.old_pickles import old_pickles
from daskpca.api.open_function import open
from daskpca.api.pca import PCA
from daskpca.errors import InputChangedError, ToleranceError, TooLargeError
from daskpca.fitting.planning.plan import Plan

__all__ = [
    "CCA",
    "MCA",
    "PCA",
    "InputChangedError",
    "Plan",
    "ToleranceError",
    "TooLargeError",
    "jobs",
    "lagged",
    "old_pickles",
    "open",
    "pp",
    "to_gpu",
]
