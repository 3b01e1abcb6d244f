"""Whole jobs, from files to files. The ``daskpca`` command calls these, and nothing else.

A job refuses an output that it may not write before it reads anything, and reads its sources once.
"""

from daskpca.jobs.fits import Sign, fit, fit_two_fields
from daskpca.jobs.maps import map_field
from daskpca.jobs.resources import Resources
from daskpca.jobs.results import describe, draw, load
from daskpca.jobs.sources import Sources
from daskpca.jobs.transforms import transform

__all__ = [
    "Resources",
    "Sign",
    "Sources",
    "describe",
    "draw",
    "fit",
    "fit_two_fields",
    "load",
    "map_field",
    "transform",
]
