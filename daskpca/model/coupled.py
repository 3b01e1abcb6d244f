"""Modes that two fields share: of most covariance, or of most correlation."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskpca.model.decomposition import Decomposition
from daskpca.model.fitted import Fitted
from daskpca.model.preprocessing import Preprocessing
from daskpca.numerics.linalg import signs, top_eigenpairs


class Coupled(NamedTuple):
    fields: Sequence[Fitted]
    """Each as a model of its own, which gives that field's scores."""
    values: np.ndarray
    """The covariance of each pair of scores."""
    shares: np.ndarray
    """Of the sum of all their squares."""
    share_error: float
    """The relative standard error of those; 0 if they are exact."""
    error: float
    n_passes: int


def side_model(
    own: Preprocessing, axes: np.ndarray, variances: np.ndarray, total: float
) -> Decomposition:
    k, rest = len(axes), max(total - float(variances.sum()), 0.0)
    return Decomposition(
        own, axes, variances, np.zeros(k, bool), np.zeros(k), total, rest, 0.0, 0.0
    )


def canonical(fields: Sequence[Fitted], covariance: np.ndarray, k: int) -> Coupled:
    """Canonical correlation (Hotelling, 1936), from the joint covariance of two PCAs' scores."""
    models = [field.decomposition for field in fields if field.decomposition]
    x, y = slice(len(models[0].axes)), slice(len(models[0].axes), None)
    whitening = [_whitening(covariance[part, part]) for part in (x, y)]
    left, values, right = np.linalg.svd(whitening[0] @ covariance[x, y] @ whitening[1].T)
    mixings = [left.T[:k] @ whitening[0], right[:k] @ whitening[1]]
    loadings = [m @ covariance[part, part] for m, part in zip(mixings, (x, y), strict=True)]
    flips, sides = signs(loadings[0] @ models[0].axes)[:, None], []
    for field, model, mixing, loading in zip(fields, models, mixings, loadings, strict=True):
        axes, dual = (flips * rows @ model.axes for rows in (mixing, loading))
        side = side_model(model.preprocessing, axes, np.ones(k), model.total_variance)
        side = dataclasses.replace(side, dual=dual)
        request = field.request._replace(n_components=k)
        sides.append(dataclasses.replace(field, request=request, decomposition=side, summary=None))
    error, passes = max(model.error for model in models), max(field.n_passes for field in fields)
    return Coupled(
        sides, values[:k].clip(max=1), values[:k] ** 2 / (values @ values), 0.0, error, passes
    )


def _whitening(covariance: np.ndarray) -> np.ndarray:
    """Rows that take scores to uncorrelated ones of variance 1, however unequal theirs are."""
    spreads = np.sqrt(covariance.diagonal())
    values, vectors = top_eigenpairs(covariance / spreads / spreads[:, None])
    return vectors / spreads / np.sqrt(values)[:, None]
