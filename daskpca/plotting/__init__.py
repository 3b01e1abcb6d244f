"""Pictures of a fitted model and its scores. They need the ``plot`` extra (matplotlib).

Components are numbered from 1, as in the ``component`` coordinate.
"""

from daskpca.plotting.arrows import biplot
from daskpca.plotting.extended import lags
from daskpca.plotting.maps import map
from daskpca.plotting.page import summary
from daskpca.plotting.patterns import components
from daskpca.plotting.scores import scatter, series
from daskpca.plotting.variance import convergence, scree

__all__ = [
    "biplot",
    "components",
    "convergence",
    "lags",
    "map",
    "scatter",
    "scree",
    "series",
    "summary",
]
