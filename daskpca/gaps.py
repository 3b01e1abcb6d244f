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
