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
    """The fitted modes of two fields."""

    fields: Sequence[Fitted]
    """Each field as a model of its own, which gives that field's scores."""
    values: np.ndarray
    """The covariance of each pair of scores."""
    shares: np.ndarray
    """Each value's square, as a share of the sum of all the squares."""
    share_error: float
    """The relative standard error of the shares; 0 if they are exact."""
    error: float
    n_passes: int


def side_model(
    own: Preprocessing, axes: np.ndarray, variances: np.ndarray, total: float
) -> Decomposition:
    """Return one field's axes and variances as a decomposition, which can give its scores."""
    k = len(axes)
    return Decomposition(
        preprocessing=own,
        axes=axes,
        variances=variances,
        empty=np.zeros(k, bool),
        autocorrelation=np.zeros(k),
        total_variance=total,
        residual_variance=max(total - float(variances.sum()), 0.0),
        next_variance=0.0,
        error=0.0,
    )


def canonical(fields: Sequence[Fitted], covariance: np.ndarray, k: int) -> Coupled:
    """Return the k modes of canonical correlation (Hotelling, 1936).

    ``covariance`` is the joint covariance of the scores of the two fields' PCAs.
    """
    models = [field.decomposition for field in fields if field.decomposition]
    x, y = slice(len(models[0].axes)), slice(len(models[0].axes), None)
    whitening = [_whitening(covariance[part, part]) for part in (x, y)]
    left, values, right = np.linalg.svd(whitening[0] @ covariance[x, y] @ whitening[1].T)
    mixings = [left.T[:k] @ whitening[0], right[:k] @ whitening[1]]
    loadings = [m @ covariance[part, part] for m, part in zip(mixings, (x, y), strict=True)]
    flips = signs(loadings[0] @ models[0].axes)[:, None]
    sides = []
    for field, model, mixing, loading in zip(fields, models, mixings, loadings, strict=True):
        axes, dual = (flips * rows @ model.axes for rows in (mixing, loading))
        side = side_model(model.preprocessing, axes, np.ones(k), model.total_variance)
        side = dataclasses.replace(side, dual=dual)
        request = field.request._replace(n_components=k)
        sides.append(dataclasses.replace(field, request=request, decomposition=side, summary=None))
    return Coupled(
        fields=sides,
        values=values[:k].clip(max=1),
        shares=values[:k] ** 2 / (values @ values),
        share_error=0.0,
        error=max(model.error for model in models),
        n_passes=max(field.n_passes for field in fields),
    )


def _whitening(covariance: np.ndarray) -> np.ndarray:
    """Return rows that take scores, however unequal, to uncorrelated ones of variance 1."""
    spreads = np.sqrt(covariance.diagonal())
    values, vectors = top_eigenpairs(covariance / spreads / spreads[:, None])
    return vectors / spreads / np.sqrt(values)[:, None]
