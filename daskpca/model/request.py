"""What the user asked for, in plain numbers, and what follows from it for given data."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from daskpca.errors import Message, Option
from daskpca.model.counts import Distribution
from daskpca.model.preprocessing import Scaling, Standardize
from daskpca.model.statistics.minka import most_likely_count
from daskpca.numerics.arrays import EPS
from daskpca.numerics.moments import Moments

ComponentCount = int | float | Literal["mle", "cv"] | None
Missing = Literal["mask", "drop", "drop_samples", "mean", "impute"]

FLOOR = 100 * EPS
"""No variance λ is asked to be better than ``FLOOR * sqrt(λ₁ λ)``: LAPACK's SVD is not."""


class Request(NamedTuple):
    """The parameters of a fit that bear on its result.

    ``weights`` has an entry for every feature, and is 1 where none were given.
    """

    weights: np.ndarray
    n_components: ComponentCount = None
    center: bool = True
    standardize: Standardize = False
    missing: Missing = "mask"
    tol: float = 1e-6
    max_passes: float = math.inf
    seed: int = 0

    @classmethod
    def of(cls, parameters: Mapping[str, Any], weights: np.ndarray, seed: int) -> "Request":
        """Return the request for an estimator's parameters, which have been checked."""
        standardize: Any = parameters["standardize"]
        if not isinstance(standardize, str):
            standardize = bool(standardize)
        return cls(
            weights=weights,
            n_components=parameters["n_components"],
            center=bool(parameters["center"]),
            standardize=standardize,
            missing=parameters["missing"],
            tol=float(parameters["tol"]),
            max_passes=parameters["max_passes"] or math.inf,
            seed=seed,
        )

    @property
    def distribution(self) -> Distribution | None:
        """The distribution of the counts, if each feature's scale follows from its mean."""
        return None if isinstance(self.standardize, bool) else self.standardize

    @property
    def impute(self) -> bool:
        return self.missing == "impute"

    @property
    def fills_gaps(self) -> bool:
        return self.missing in ("mean", "impute")

    @property
    def has_gaps(self) -> bool:
        """Whether the source may have scattered gaps."""
        return self.missing != "mask"

    @property
    def k(self) -> int | None:
        """The number of components, if it is known before the spectrum is."""
        return self.n_components if isinstance(self.n_components, int) else None

    @property
    def fraction(self) -> float | None:
        """The share of the variance to keep, if that is how the components are counted."""
        return self.n_components if isinstance(self.n_components, float) else None

    @property
    def cross_validates(self) -> bool:
        return self.n_components == "cv"

    @property
    def whole_spectrum(self) -> bool:
        """Whether every variance must be found."""
        return self.n_components is None or self.n_components == "mle"

    def scaling(self, moments: Moments) -> Scaling:
        """Return the scaling for the rows seen so far. Unlike ``checked``, this refuses nothing."""
        scaling = Scaling.of(moments, self.weights, self.center, self.standardize)
        if self.missing == "mean" and not self.center:
            return dataclasses.replace(scaling, gap_values=moments.mean)
        return scaling

    def checked_scaling(self, moments: Moments | None) -> Scaling:
        """Return the scaling for all of the data, or raise if that cannot be decomposed."""
        if moments is None:
            raise ValueError(
                "The input has no samples, or every value in it is missing or masked. "
                "Check the selection, and the fill value of the source."
            )
        self.check_size(moments.n, len(moments.columns))
        if np.isnan(self.weights[moments.columns]).any():
            raise ValueError(
                "weights is NaN at a feature that has data. Give it a weight; 0 leaves it out. "
                'With "coslat", its latitude is missing or beyond ±90°: weight by stated "area".'
            )
        with np.errstate(all="ignore"):
            scaling = self.scaling(moments)
            self._check_range(moments, scaling)
        return scaling

    def _check_range(self, moments: Moments, scaling: Scaling) -> None:
        underflows = (moments.squares < 1e-306) & (moments.offset != 0)
        too_small = underflows.any() and (self.standardize or scaling.total < 1e-290)
        if too_small or not math.isfinite(scaling.total):
            raise ValueError(
                "The variance of the input is beyond the range of float64. Rescale it so that "
                "its spread lies between 1e-150 and 1e150."
            )
        if scaling.total == 0:
            raise ValueError(
                "The input has no variance: every feature is constant or has weight 0. "
                "Check the selection and the sample dimensions."
            )

    def check_size(self, n: int | None, p: int) -> None:
        """Refuse too few samples or features; ``n`` is None while it is unknown."""
        if n is not None and n < 2:
            raise ValueError(
                f"The input has {'1 sample' if n else 'no samples'}, and a variance needs at "
                "least 2. Check the selection and the sample dimensions."
            )
        most = p if n is None else min(n, p)
        if self.k is not None and self.k > most:
            samples = "" if n is None else f"{n} samples and "
            why = f" is too large for {samples}{p} feature(s) with data. Ask for at most {most}."
            raise ValueError(Message(Option("n_components", self.k), why))

    def choose(self, variances: np.ndarray, scaling: Scaling) -> int:
        """Return how many components to keep, given the leading variances."""
        if self.k is not None:
            return self.k
        if self.fraction is not None:
            return count_for(self.fraction, variances, scaling.total)
        if self.n_components == "mle":
            return most_likely_count(variances, scaling)
        return min(scaling.n_samples, len(scaling.mean))

    def allowed_error(self, variances: np.ndarray, largest: float) -> np.ndarray:
        """Return how far each variance may be from the true one."""
        variances = np.maximum(variances, 0)
        return np.maximum(self.tol * variances, FLOOR * math.sqrt(largest) * np.sqrt(variances))


def count_for(fraction: float, variances: np.ndarray, total: float) -> int:
    """Return how many leading variances make up the fraction, or all if they do not reach it."""
    reached = np.searchsorted(np.cumsum(variances), fraction * total * (1 - 8 * EPS))
    return min(int(reached) + 1, len(variances))
