"""Pictures of a fitted model and its scores. They need the ``plot`` extra (matplotlib).

Components are numbered from 1, as in the ``component`` coordinate.
"""

from daskpca.plotting.fields.maps import map
from daskpca.plotting.lag_panels import lags
from daskpca.plotting.patterns import components
from daskpca.plotting.scores.biplots import biplot
from daskpca.plotting.scores.lines import series
from daskpca.plotting.scores.points import scatter
from daskpca.plotting.summary_page import summary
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
