"""Gradient ascent on the projected variance: by mini-batches first, then by the full gradient."""

import math

import numpy as np

from daskpca.blocks import Reader
from daskpca.linalg import Directions
from daskpca.request import Request
from daskpca.solvers import sketch
from daskpca.solvers.implicit import ImplicitCovariance
from daskpca.solvers.iteration import Iteration
from daskpca.solvers.records import Solution, Summary
from daskpca.solvers.ritz import ascent

# Random vectors beside the sketch's find a direction that every batch was too weak in.
_SCOUTS = 4


def solve(reader: Reader, request: Request) -> Solution:
    summary = request.checked(sketch.extend(reader, request, None))
    scaling = request.scaling(summary.moments)
    moments, rough = summary.moments, sketch.spectrum(summary, request)
    k = request.choose(rough.nonzero(scaling), scaling)
    rough = rough._replace(history=(float(rough.variances[:k].sum()),))
    settled = rough.meets(request, scaling)
    if settled or reader.passes >= (request.max_passes or math.inf):
        return Solution(moments, rough, summary._replace(history=rough.history), settled)

    operator = ImplicitCovariance(reader, request, moments)
    directions = Directions(scaling.active, request.seed)
    iteration = Iteration(ascent, _width, operator, directions, reader, request, scaling, guess=k)
    found = iteration.run([rough.axes[: sketch.sketch_width(k)]])
    found = found._replace(history=rough.history + found.history)
    # The converged vectors are a better sketch for later batches than the first pass left.
    lengths = np.sqrt(np.maximum(found.variances, 0) * (moments.n - 1))[:, None]
    rows = lengths * found.axes / np.where(scaling.active, scaling.gain, np.inf)
    summary = Summary(moments, rows[: sketch.sketch_width(k)], history=found.history)
    return Solution(moments, found, summary, iteration.converged)


def _width(k: int) -> int:
    return sketch.sketch_width(k) + _SCOUTS
