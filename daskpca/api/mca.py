"""The estimators of two fields: of their covariance, and of their correlation."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskpca.api import pairs
from daskpca.api.coupled import TwoFields
from daskpca.engine.checkpoints.journal import Journal
from daskpca.errors import Message, Option
from daskpca.fitting import canonical, two_fields
from daskpca.model.coupled import Coupled
from daskpca.solvers.problem import Problem
from daskpca.solvers.registry import CROSS_SOLVERS

_USUAL_PCA = 20


class MCA(TwoFields):
    """Maximum covariance analysis: the SVD of two fields' cross-covariance, of any size.

    See :doc:`coupled`.

    Parameters
    ----------
    n_components : int
        How many modes to keep.
    solver : {"auto", "covariance", "gram", "krylov"}
        For few features in one field, for few samples, and for neither.
    center, standardize, whiten, weights, sample_dims, anomalies, base_period, detrend, missing
        As for ``PCA``: one value for both fields, or a pair, as in ``weights=("area", None)``.
        With "impute", a field's gaps are first filled by its own ``PCA("cv")``.
    tol : float
        The largest relative error of any singular value.
    max_passes, random_state, progress, checkpoint
        As for ``PCA``.

    Attributes
    ----------
    singular_values_ : ndarray
        The covariance of each pair of scores, which divides by ``n_samples_ - 1``.
    squared_covariance_fraction_ : ndarray
        Each squared singular value, over the sum of all of them.
    fraction_error_ : float
        0 where those are exact. With "krylov" the sum is estimated, and this is its relative
        standard error.
    correlations_ : ndarray
        Of each pair of scores.
    x_components_, y_components_ : ndarray of shape (n_components, features of that field)
        Unit vectors over the weighted features; 0 at masked ones. The largest loading in X is
        positive.
    n_components_, n_samples_, n_passes_, solver_, error_estimate_
        As for ``PCA``.

    References
    ----------
    Bretherton, Smith and Wallace (1992), J. Climate 5, 541-560.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 3)) * [3, 1, 1]
    >>> MCA(1).fit(X, 2 * X[:, :2]).correlations_.round(2)
    array([1.])
    """

    __module__ = "daskpca"
    _measure = "covariance"

    def __init__(
        self,
        n_components: int = 2,
        *,
        solver: str = "auto",
        center: Any = True,
        standardize: Any = False,
        whiten: Any = False,
        weights: Any = None,
        sample_dims: Any = None,
        anomalies: Any = None,
        base_period: Any = None,
        detrend: Any = False,
        missing: Any = "mask",
        tol: float = 1e-6,
        max_passes: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool | None = None,
        checkpoint: str | os.PathLike | None = None,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.center = center
        self.standardize = standardize
        self.whiten = whiten
        self.weights = weights
        self.sample_dims = sample_dims
        self.missing = missing
        self.anomalies = anomalies
        self.base_period = base_period
        self.detrend = detrend
        self.max_passes = max_passes
        self.random_state = random_state
        self.progress = progress
        self.checkpoint = checkpoint

    def _problems(self, of_fields: Sequence[Problem]) -> list[Problem]:
        if self.solver not in ("auto", *CROSS_SOLVERS):
            known = ", ".join(f'"{name}"' for name in ("auto", *CROSS_SOLVERS))
            raise ValueError(Message(Option("solver", self.solver), f" is not one of {known}."))
        return [two_fields.side_by_side(*of_fields)]

    def _run(self, problems: Sequence[Problem], journal: Journal | None) -> Coupled:
        return two_fields.fit(problems[0], journal)


class CCA(TwoFields):
    """Canonical correlation analysis of two fields' leading principal components.

    Its methods are those of ``MCA``. See :ref:`coupled:canonical correlation`.

    Parameters
    ----------
    n_components : int
        How many modes to keep.
    n_pca : int, float, a pair of these, or None
        How many components of each field take part, or the fraction of its variance. Many, beside
        the samples, give high correlations by chance. By default 20, or all of fewer features, or
        a tenth of the samples if that is less; but never fewer than ``n_components``.
    solver, tol, max_passes, random_state, progress, checkpoint
        As for ``PCA``, for the fit of each field.
    center, standardize, whiten, weights, sample_dims, anomalies, base_period, detrend, missing
        As for ``MCA``.

    Attributes
    ----------
    correlations_, singular_values_ : ndarray
        Both are the canonical correlations.
    x_components_, y_components_ : ndarray of shape (n_components, features of that field)
        The canonical weights, which give scores of variance 1. ``patterns`` has the maps to show.
    squared_covariance_fraction_ : ndarray
        Each squared correlation, over the sum of all of them.
    fraction_error_, n_components_, n_samples_, n_passes_, solver_, error_estimate_
        As for ``MCA``.

    References
    ----------
    Barnett and Preisendorfer (1987), Monthly Weather Review 115, 1825-1850.
    """

    __module__ = "daskpca"
    _measure = "correlation"

    def __init__(
        self,
        n_components: int = 2,
        n_pca: Any = None,
        *,
        solver: str = "auto",
        center: Any = True,
        standardize: Any = False,
        whiten: Any = False,
        weights: Any = None,
        sample_dims: Any = None,
        anomalies: Any = None,
        base_period: Any = None,
        detrend: Any = False,
        missing: Any = "mask",
        tol: float = 1e-6,
        max_passes: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool | None = None,
        checkpoint: str | os.PathLike | None = None,
    ) -> None:
        self.n_pca = n_pca
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.center = center
        self.standardize = standardize
        self.whiten = whiten
        self.weights = weights
        self.sample_dims = sample_dims
        self.missing = missing
        self.anomalies = anomalies
        self.base_period = base_period
        self.detrend = detrend
        self.max_passes = max_passes
        self.random_state = random_state
        self.progress = progress
        self.checkpoint = checkpoint

    def _problems(self, of_fields: Sequence[Problem]) -> list[Problem]:
        problems = []
        for problem, count in zip(of_fields, pairs.as_pair("n_pca", self.n_pca), strict=True):
            request = problem.request._replace(n_components=self._count(count, problem))
            problems.append(dataclasses.replace(problem, request=request, with_scores=True))
        return problems

    def _count(self, asked: Any, problem: Problem) -> int | float:
        """Return how many components of a field to keep. A count yields to a smaller field."""
        n, p = problem.matrix.nominal_n, problem.matrix.p
        if asked is None:
            return min(max(min(_USUAL_PCA, n // 10), int(self.n_components)), n, p)
        if isinstance(asked, int | np.integer) and asked >= 1:
            return min(int(asked), n, p)
        if isinstance(asked, float) and 0 < asked < 1:
            return asked
        allowed = " is not possible. Give a count, a fraction between 0 and 1, or a pair of these."
        raise ValueError(Message(Option("n_pca", self.n_pca), allowed))

    def _run(self, problems: Sequence[Problem], journal: Journal | None) -> Coupled:
        return canonical.fit(problems, int(self.n_components), journal)
