"""Pictures of a fitted model and its scores. They need the ``plot`` extra (matplotlib).

Components are numbered from 1, as in the ``component`` coordinate.
"""

from daskpca.plotting.page import summary
from daskpca.plotting.patterns import components
from daskpca.plotting.scores import scatter, series
from daskpca.plotting.variance import convergence, scree

__all__ = ["components", "convergence", "scatter", "scree", "series", "summary"]
