"""What a model would be if the gaps in its data had been observed.

Filled values are expectations, so they vary less than what they stand for. Taken at face value
they shrink the noise, which lets the next filling overfit, which shrinks the noise again. The
E step of probabilistic PCA (Tipping and Bishop, 1999) adds their variance back. Here that is done
on average, for gaps that are spread evenly, so that it needs only their share and no pass.
"""

import dataclasses
import math

import numpy as np
from scipy.optimize import brentq

from daskpca.model.decomposition import Decomposition


def as_if_complete(model: Decomposition) -> Decomposition:
    """With the variance that the gaps hide added to the components and to the residual."""
    k, others = len(model.variances), model.residual_rank
    rows, columns = model.preprocessing.degrees_of_freedom, model.preprocessing.dimension
    if model.observed == 1 or others < 1 or model.residual_variance == 0:
        return model
    seen, unseen = model.observed, 1 - model.observed
    cost = (rows + columns - k) / (max(rows, columns) - k)  # of a component's parameters

    def signal(noise: float) -> np.ndarray:
        """Each component's variance above the noise, in units of it.

        With a share f observed, a variance of t times the noise shows in the filled data as
        t² / (t + (1 - f) / f) times the noise. This solves that for t, and gives t - 1.
        """
        ratio = model.variances / noise
        return np.maximum((ratio + np.sqrt(ratio * (ratio + 4 * unseen / seen))) / 2 - 1, 0)

    def excess(log_noise: float) -> float:
        """Observed residual minus that expected at this noise variance; its root is the estimate.

        Components too weak to stand out count as noise.
        """
        noise = math.exp(log_noise)
        shown = model.residual_variance / noise - others * seen
        shown += np.minimum(model.variances / noise - seen, 0).sum()
        return shown + cost * unseen * (1 - 1 / (1 + seen * signal(noise))).sum()

    least = model.residual_variance / (others + k)
    most = 2 * model.total_variance / seen
    noise = math.exp(brentq(excess, math.log(least), math.log(most)))
    variances, residual = noise * (1 + signal(noise)), noise * others
    total = float(variances.sum() + residual)
    return dataclasses.replace(
        model, variances=variances, residual_variance=residual, total_variance=total, observed=1.0
    )


def understatement(model: Decomposition) -> np.ndarray:
    """By what factor filling has shrunk each variance of a model and, last, all later ones."""
    shrunk, whole = (
        np.append(r.variances, r.residual_variance) for r in (model, as_if_complete(model))
    )
    return np.divide(whole, shrunk, out=np.ones_like(whole), where=shrunk > 0)


def restored(model: Decomposition, factors: np.ndarray) -> Decomposition:
    """A decomposition of filled data, corrected by the filling model's ``understatement``."""
    k = len(model.variances)
    each = factors[np.minimum(np.arange(k + 1), len(factors) - 1)]
    *variances, following = np.minimum.accumulate(each * [*model.variances, model.next_variance])
    residual = model.residual_variance * factors[-1]
    return dataclasses.replace(
        model,
        variances=np.array(variances),
        next_variance=float(following),
        residual_variance=float(residual),
        total_variance=float(sum(variances) + residual),
        error=math.inf,
    )
