"""Speeds up EM, which creeps where gaps are large, by going on in the direction of its last step.

This is Nesterov's momentum with the adaptive restart of O'Donoghue and Candès (2015). The point
that moves is the mean and the loadings, √λ times the axes.
"""

import dataclasses

import numpy as np

from daskpca.fitting.gaps.spectrum import principal_axes
from daskpca.model.decomposition import Decomposition


def ahead(
    before: Decomposition | None,
    filled_from: Decomposition | None,
    after: Decomposition,
    streak: int,
) -> tuple[Decomposition, int]:
    """Return the model to fill from next, and for how many steps the momentum has built up.

    ``before`` and ``after`` are the last two passes' models, and ``filled_from`` led to ``after``.
    """
    if before is None or filled_from is None or before.axes.shape != after.axes.shape:
        return after, 0
    point = _point(after)
    step = point - _matched_point(before, after, point)
    if filled_from is not before:
        correction = point - _matched_point(filled_from, after, point)
        if np.vdot(step, correction) <= 0:  # it has overshot
            return after, 0
    share = (streak + 1) / (streak + 4)
    step *= share
    point += step
    deviations, axes = principal_axes(point[1:], np.eye(len(after.axes)))
    residual = after.residual_variance
    if residual and before.residual_variance:
        residual *= np.clip(residual / before.residual_variance, 0.5, 2) ** share
    own = after.preprocessing
    moved = dataclasses.replace(
        after,
        preprocessing=dataclasses.replace(own, mean=own.mean + own.back(point[0])),
        axes=axes,
        variances=deviations**2,
        residual_variance=residual,
        total_variance=float(deviations @ deviations + residual),
    )
    return moved, streak + 1


def _point(model: Decomposition) -> np.ndarray:
    """Return a model as a point: zeros for its mean, which is the origin, and its loadings."""
    point = np.zeros((len(model.axes) + 1, model.axes.shape[1]))
    np.multiply(model.axes, np.sqrt(model.variances)[:, None], out=point[1:])
    return point


def _matched_point(model: Decomposition, like: Decomposition, its_point: np.ndarray) -> np.ndarray:
    """Return a model's point in the units of another, and rotated to match it (Procrustes)."""
    own, other = model.preprocessing, like.preprocessing
    axes = model.axes * own.back(other.factor)
    deviations = np.sqrt(model.variances)
    left, _, right = np.linalg.svd(its_point[1:] @ axes.T * deviations)
    point = np.empty_like(its_point)
    point[0] = (own.mean - other.mean) * other.factor
    np.matmul(left @ right * deviations, axes, out=point[1:])
    return point
