"""Speeds up EM, which creeps where gaps are large, by going on in the direction of its last step.

This is Nesterov's momentum with the adaptive restart of O'Donoghue and Candès (2015). The point
that moves is the mean and the loadings, √λ times the axes.
"""

import dataclasses

import numpy as np

from daskpca.model.decomposition import Decomposition
from daskpca.numerics.linalg import singular_pairs


def ahead(
    before: Decomposition | None, filled_from: Decomposition | None, after: Decomposition, run: int
) -> tuple[Decomposition, int]:
    """The model to fill from next, and for how many steps the momentum has been building up."""
    if before is None or filled_from is None or before.axes.shape != after.axes.shape:
        return after, 0
    new = _point(after, after)
    step, correction = new - _point(before, after), new - _point(filled_from, after)
    if np.vdot(step, correction) <= 0:  # it has overshot
        return after, 0
    share = (run + 1) / (run + 4)
    shift, loadings = share * step[0], new[1:] + share * step[1:]
    deviations, axes = singular_pairs(loadings)
    own = after.preprocessing
    ratio = after.residual_variance / (before.residual_variance or 1) or 1
    residual = after.residual_variance * np.clip(ratio, 0.5, 2) ** share
    moved = dataclasses.replace(
        after,
        preprocessing=dataclasses.replace(own, mean=own.mean + own.back(shift)),
        axes=axes,
        variances=deviations**2,
        residual_variance=residual,
        total_variance=float(deviations @ deviations + residual),
    )
    return moved, run + 1


def _point(model: Decomposition, like: Decomposition) -> np.ndarray:
    """The mean and then the loadings, in the units of ``like`` and turned to match its own."""
    factor = like.preprocessing.factor
    loadings = model.preprocessing.back(np.sqrt(model.variances)[:, None] * model.axes) * factor
    if model is not like:  # orthogonal Procrustes
        left, _, right = np.linalg.svd(np.sqrt(like.variances)[:, None] * like.axes @ loadings.T)
        loadings = left @ right @ loadings
    return np.vstack([(model.preprocessing.mean - like.preprocessing.mean) * factor, loadings])
