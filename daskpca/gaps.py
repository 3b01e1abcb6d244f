"""What a model would be if the gaps in its data had been observed.

Filled values are expectations, so they vary less than what they stand for. Taken at face value
they shrink the noise, which lets the next filling overfit, which shrinks the noise again. The
E step of probabilistic PCA adds their variance back. Here that is done on average, for gaps
that are spread evenly, so that it needs only their share and no pass.
"""

import dataclasses
import math

import numpy as np
from scipy.optimize import brentq

from daskpca.result import Result


def as_if_complete(result: Result) -> Result:
    """With the variance that the gaps hide added to the components and to the residual."""
    k, rows = len(result.variances), result.n_samples - 1
    columns = int(np.count_nonzero(result.gain))
    others = min(rows, columns) - k
    if result.observed == 1 or others < 1 or result.residual_variance == 0:
        return result
    seen, unseen = result.observed, 1 - result.observed
    cost = (rows + columns - k) / (max(rows, columns) - k)  # of a component's parameters

    def signal(noise: float) -> np.ndarray:
        """Each component's variance above the noise, in units of it."""
        ratio = result.variances / noise
        return np.maximum((ratio + np.sqrt(ratio * (ratio + 4 * unseen / seen))) / 2 - 1, 0)

    def surplus(log_noise: float) -> float:
        """Of the noise that the data shows over this much. Weak components count as noise."""
        noise = math.exp(log_noise)
        shown = result.residual_variance / noise - others * seen
        shown += np.minimum(result.variances / noise - seen, 0).sum()
        return shown + cost * unseen * (1 - 1 / (1 + seen * signal(noise))).sum()

    least = result.residual_variance / (others + k)
    most = 2 * result.total_variance / seen
    noise = math.exp(brentq(surplus, math.log(least), math.log(most)))
    variances, residual = noise * (1 + signal(noise)), noise * others
    total = float(variances.sum() + residual)
    return dataclasses.replace(
        result, variances=variances, residual_variance=residual, total_variance=total, observed=1.0
    )


def understatement(result: Result) -> np.ndarray:
    """By what factor filling has shrunk each variance of a model and, last, all later ones."""
    shrunk, whole = (
        np.append(r.variances, r.residual_variance) for r in (result, as_if_complete(result))
    )
    return np.divide(whole, shrunk, out=np.ones_like(whole), where=shrunk > 0)


def restored(result: Result, factors: np.ndarray) -> Result:
    """A decomposition of filled data, corrected by the filling model's ``understatement``."""
    k = len(result.variances)
    each = factors[np.minimum(np.arange(k + 1), len(factors) - 1)]
    *variances, following = np.minimum.accumulate(each * [*result.variances, result.next_variance])
    residual = result.residual_variance * factors[-1]
    return dataclasses.replace(
        result,
        variances=np.array(variances),
        next_variance=float(following),
        residual_variance=float(residual),
        total_variance=float(sum(variances) + residual),
        error=math.inf,
    )
