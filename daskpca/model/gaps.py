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
    """Return the model with the variance that the gaps hide added to components and residual."""
    k = len(model.variances)
    others = model.residual_rank
    rows, columns = model.preprocessing.degrees_of_freedom, model.preprocessing.dimension
    if model.observed == 1 or others < 1 or model.residual_variance == 0:
        return model
    seen, unseen = model.observed, 1 - model.observed
    cost = (rows + columns - k) / (max(rows, columns) - k)  # of a component's parameters

    def signal(noise: float) -> np.ndarray:
        """Return each component's variance above the noise, in units of the noise.

        With a share f observed, a variance of t times the noise shows in the filled data as
        t² / (t + (1 - f) / f) times the noise. This solves that for t, and gives t - 1.
        """
        ratio = model.variances / noise
        return np.maximum((ratio + np.sqrt(ratio * (ratio + 4 * unseen / seen))) / 2 - 1, 0)

    def excess(log_noise: float) -> float:
        """Return the observed residual less that expected at this noise. The root is sought.

        Components too weak to stand out count as noise.
        """
        noise = math.exp(log_noise)
        shown = model.residual_variance / noise - others * seen
        shown += np.minimum(model.variances / noise - seen, 0).sum()
        return shown + cost * unseen * (1 - 1 / (1 + seen * signal(noise))).sum()

    least = model.residual_variance / (others + k)
    most = 2 * model.total_variance / seen
    noise = math.exp(brentq(excess, math.log(least), math.log(most)))
    variances = noise * (1 + signal(noise))
    residual = noise * others
    total = float(variances.sum() + residual)
    return dataclasses.replace(
        model, variances=variances, residual_variance=residual, total_variance=total, observed=1.0
    )


def understatement(model: Decomposition) -> np.ndarray:
    """Return the factor by which filling has shrunk each variance and, last, the residual."""
    complete = as_if_complete(model)
    shrunk = np.append(model.variances, model.residual_variance)
    whole = np.append(complete.variances, complete.residual_variance)
    return np.divide(whole, shrunk, out=np.ones_like(whole), where=shrunk > 0)


def restored(model: Decomposition, factors: np.ndarray) -> Decomposition:
    """Return a model of filled data, corrected by the filling model's ``understatement``."""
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
