"""The solvers, each a function from a reader and a request to a solution."""

from collections.abc import Callable
from typing import NamedTuple

from daskpca.blocks import Reader
from daskpca.request import Request
from daskpca.result import Spectrum
from daskpca.solvers import covariance, gradient, gram, krylov, sketch, tsqr
from daskpca.solvers.records import Solution, Summary

__all__ = ["SOLVERS", "STREAMS", "Solution", "Summary"]

SOLVERS: dict[str, Callable[[Reader, Request], Solution]] = {
    "covariance": covariance.solve,
    "tsqr": tsqr.solve,
    "gram": gram.solve,
    "krylov": krylov.solve,
    "gradient": gradient.solve,
}


class Stream(NamedTuple):
    """The two halves of a solver whose summary can take in more samples."""

    extend: Callable[[Reader, Request, Summary | None], Summary | None]
    spectrum: Callable[[Summary, Request], Spectrum]


STREAMS = {
    "covariance": Stream(covariance.extend, covariance.spectrum),
    "tsqr": Stream(tsqr.extend, tsqr.spectrum),
    "gradient": Stream(sketch.extend, sketch.spectrum),
}
