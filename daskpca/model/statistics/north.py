"""North's rule of thumb (North, Bell, Cahalan and Moeng, 1982)."""

from numbers import Real

import numpy as np

from daskpca.model.decomposition import Decomposition


def effective_sizes(model: Decomposition, n_effective: float | None) -> np.ndarray:
    """Return how many independent samples each variance rests on.

    For red noise with lag-1 correlation r, that is n (1 - r²) / (1 + r²) (Bartlett, 1935).
    """
    if n_effective is not None:
        if not (isinstance(n_effective, Real) and 0 < n_effective <= model.preprocessing.n_samples):
            raise ValueError(
                f"n_effective={n_effective!r} must be above 0 and at most the "
                f"{model.preprocessing.n_samples} "
                "samples of the fit."
            )
        return np.full(len(model.variances), float(n_effective))
    squares = model.autocorrelation**2
    if np.isnan(squares).any():
        raise ValueError(
            "The samples are times, and this model does not know how alike neighbours are, as "
            "after partial_fit. Give n_effective: n (1 - r²) / (1 + r²), where r is the lag-1 "
            "correlation of the scores."
        )
    return np.maximum(
        model.evenness * model.preprocessing.n_samples * (1 - squares) / (1 + squares), 1
    )


def north_test(model: Decomposition, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each variance's sampling error, and whether it is separable from both neighbours.

    Two neighbours are separable if they lie further apart than the error of either.
    """
    if model.rotation is not None:
        raise ValueError("North's test is about unrotated components. Run it before rotate.")
    errors = model.variances * np.sqrt(2 / sizes)
    distances = -np.diff([*model.variances, model.next_variance])
    larger_errors = np.maximum(errors, np.append(errors[1:], 0))
    apart_from_next = distances > larger_errors
    apart_from_previous = np.append(True, apart_from_next[:-1])
    return errors, apart_from_next & apart_from_previous & ~model.empty
