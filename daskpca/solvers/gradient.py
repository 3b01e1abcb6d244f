"""Gradient ascent on the projected variance: by mini-batches first, then by the full gradient."""

import math

import numpy as np

from daskpca.engine import Reader
from daskpca.model.decomposition import Spectrum
from daskpca.model.request import Request
from daskpca.model.summary import Summary
from daskpca.numerics.arrays import EPS
from daskpca.numerics.linalg import Directions, singular_pairs
from daskpca.numerics.subspace import Ascent
from daskpca.solvers.base import Cost, Solution, Strategy, StreamingSolver
from daskpca.solvers.centring import Centring
from daskpca.solvers.covariance_products import ImplicitCovariance
from daskpca.solvers.iteration import Iteration, assumptions, products_flops
from daskpca.solvers.problem import Problem
from daskpca.solvers.sketch import SketchFold, sketch_width

# Random vectors beside the sketch's find a direction that every batch was too weak in.
_SPARE_VECTORS = 4


class Gradient(StreamingSolver):
    """A solver that sketches the data in one pass, and refines that by LOBPCG if it must."""

    name = "gradient"
    iterative = True

    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        block = min(sketch_width(problem.k), problem.p) * problem.p
        flops = 2 * products_flops(problem, 7, _width(problem.k), problem.p)
        return Cost(
            passes=7,
            least_passes=1,
            flops=flops,
            per_task=6 * block,
            held=6 * block,
            solving=11 * block,
            assumptions=assumptions(problem),
            traffic=10 * block,
        )

    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Solution:
        request = problem.request
        summary = self.extend(reader, request, None)
        scaling = request.checked_scaling(summary.moments if summary else None)
        assert summary is not None
        moments = summary.moments
        first = self.spectrum(summary, request)
        k = request.choose(first.nonzero(scaling), scaling)
        first = first._replace(history=(float(first.variances[:k].sum()),))
        settled = first.meets(request, scaling)
        if settled or not reader.can_read():
            return Solution(moments, first, summary._replace(history=first.history), settled)

        operator = ImplicitCovariance(reader, Centring(reader.matrix, request, moments))
        directions = Directions(scaling.active, request.seed)
        iteration = Iteration(Ascent, _width, operator, directions, request, strategy, scaling)
        state = iteration.run(iteration.start(first.axes[: sketch_width(k)], guess=k))
        found = iteration.spectrum(state)
        found = found._replace(history=first.history + found.history)
        # The converged vectors are a better sketch for later batches than the first pass left.
        lengths = np.sqrt(np.maximum(found.variances, 0)) * math.sqrt(
            scaling.mass.degrees_of_freedom
        )
        rows = scaling.back(lengths[:, None] * found.axes)[: sketch_width(k)]
        sketch = Summary(moments, rows, history=found.history)
        return Solution(moments, found, sketch, state.converged)

    def extend(self, reader: Reader, request: Request, previous: Summary | None) -> Summary | None:
        return reader.read(SketchFold, request, previous=previous)

    def spectrum(self, summary: Summary, request: Request) -> Spectrum:
        """Return the eigenpairs of the sketch.

        The sketch never holds more than the scatter, so the variance that it lost bounds every
        error.
        """
        scaling = request.scaling(summary.moments)
        rows = (summary.matrix * scaling.to_covariance).compress(scaling.active, axis=1)
        deviations, axes = singular_pairs(rows)
        variances = deviations**2
        lost = max(scaling.total - variances.sum(), 0) + 64 * EPS * scaling.total
        return Spectrum(
            variances, scaling.with_inactive(axes), np.full(len(variances), lost), summary.history
        )

    def fixed_by_summary(self, old: Request, new: Request) -> str | None:
        """Return "center" or "n_components" if the sketch cannot follow a change of it.

        A sketch is either centred or not, and has rows for only so many components.
        """
        if new.center != old.center:
            return "center"
        if old.whole_spectrum or new.whole_spectrum:
            return None if old.whole_spectrum else "n_components"
        fewer = (new.k or 0) <= (old.k or 0) and (new.fraction or 0) <= (old.fraction or 0)
        return None if fewer else "n_components"


def _width(k: int) -> int:
    """Return how many vectors the ascent iterates on."""
    return sketch_width(k) + _SPARE_VECTORS
