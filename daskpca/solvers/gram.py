"""The method of snapshots: the n × n Gram matrix of the samples, then the loadings."""

import math

import numpy as np

from daskpca.blocks import Reader
from daskpca.errors import ToleranceError
from daskpca.linalg import singular_pairs
from daskpca.request import Request
from daskpca.result import Spectrum
from daskpca.solvers.covariance import EIGEN_ROUNDING
from daskpca.solvers.dense import leading_eigenpairs
from daskpca.solvers.records import Solution
from daskpca.solvers.slabs import GramFactorFold, GramFold, first_pass, with_loadings
from daskpca.solvers.tsqr import singular_spectrum


def solve(reader: Reader, request: Request) -> Solution:
    moments, samples, gram = first_pass(reader, request, GramFold)
    scaling = request.scaling(moments)
    values, vectors = leading_eigenpairs(gram, None if request.k is None else request.k + 1)
    del gram
    variances = values * scaling.total
    found = Spectrum(variances, vectors, np.full(len(values), EIGEN_ROUNDING * variances[0]))
    try:
        found.require_tolerance(request, scaling, "gram")
    except ToleranceError:
        _, _, factor = first_pass(reader, request, GramFactorFold)
        deviations, vectors = singular_pairs(factor * math.sqrt(scaling.total))
        found = singular_spectrum(deviations * math.sqrt(scaling.total), vectors)
    return Solution(moments, with_loadings(reader, request, moments, samples, found))
