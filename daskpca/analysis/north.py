"""North's rule of thumb (North, Bell, Cahalan and Moeng, 1982)."""

from numbers import Real

import numpy as np

from daskpca.result import Result


def north_test(result: Result, n_effective: float) -> tuple[np.ndarray, np.ndarray]:
    """Each variance's sampling error, and whether both its neighbours lie further off than that."""
    if result.rotation is not None:
        raise ValueError("North's test is about unrotated components. Run it before rotate.")
    if not (isinstance(n_effective, Real) and 0 < n_effective <= result.n_samples):
        raise ValueError(
            f"n_effective={n_effective!r} must be above 0 and at most the {result.n_samples} "
            "samples of the fit."
        )
    errors = result.variances * np.sqrt(2 / n_effective)
    gaps = -np.diff([np.inf, *result.variances, result.next_variance])
    return errors, (np.minimum(gaps[:-1], gaps[1:]) > errors) & ~result.empty
