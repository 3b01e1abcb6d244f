"""The outcome of a fit, whichever solver made it."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskpca.arrays import EPS
from daskpca.errors import ToleranceError
from daskpca.linalg import Directions, signs
from daskpca.moments import Moments
from daskpca.request import FLOOR, ComponentCount, Request, Scaling, count_for


class Spectrum(NamedTuple):
    """Leading eigenpairs of the covariance, over the live features, as a solver finds them."""

    variances: np.ndarray
    """Descending. There may be more of them than are kept, and more than there are axes."""
    axes: np.ndarray
    errors: np.ndarray
    """Bounds on the absolute errors of the variances."""
    history: tuple[float, ...] = ()

    def nonzero(self, scaling: Scaling) -> np.ndarray:
        """The variances, without those that are zero but for rounding."""
        variances = self.variances[: scaling.max_rank]
        return variances[variances > FLOOR**2 * variances[0]]

    def meets(self, request: Request, scaling: Scaling) -> bool:
        """Whether every variance that will be kept is within the tolerance."""
        kept = min(request.choose(self.nonzero(scaling), scaling), scaling.max_rank)
        allowed = request.allowed_error(self.variances[:kept], self.variances[0])
        return len(allowed) == kept and bool((self.errors[:kept] <= allowed).all())

    def require_tolerance(self, request: Request, scaling: Scaling, solver: str) -> None:
        if not self.meets(request, scaling):
            raise ToleranceError(
                f'solver="{solver}" cannot meet tol={request.tol:g}: the smallest variance asked '
                'for is lost in the rounding of the largest. Fit with solver="tsqr", which '
                'solver="auto" does by itself, or keep fewer components, or use standardize=True.'
            )


@dataclass(frozen=True, eq=False)
class Result:
    """Arrays over features have the full width: masked ones are NaN, and 0 in ``axes``."""

    axes: np.ndarray
    variances: np.ndarray
    empty: np.ndarray
    """Which components hold nothing but the rounding of the input."""
    autocorrelation: np.ndarray
    """Of each score from one sample to the next: 0 unless they are times, NaN if not known."""
    mean: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    n_samples: int
    total_variance: float
    residual_variance: float
    next_variance: float
    """Of the first component that was not kept."""
    solver: str
    passes: int
    error: float
    history: tuple[float, ...] = ()
    rotation: np.ndarray | None = None
    """Of a rotated model: its components are ``rotation @ axes``."""
    observed: float = 1.0
    """Below 1 while the variances are those of filled data, and lack what the gaps hide."""
    filled: float = 0.0
    """The share of the values that were gaps."""
    n_left_out: int = 0
    """How many samples had no data at all."""

    @property
    def live(self) -> np.ndarray:
        return ~np.isnan(self.mean)

    @property
    def gain(self) -> np.ndarray:
        """What centred values are multiplied by; 0 for features that take no part."""
        return np.nan_to_num(self.weights / self.scale)

    @cached_property
    def components(self) -> np.ndarray:
        return self.axes if self.rotation is None else self.rotation @ self.axes

    @cached_property
    def component_variances(self) -> np.ndarray:
        if self.rotation is None:
            return self.variances
        return self.variances @ np.linalg.inv(self.rotation) ** 2

    @property
    def singular_values(self) -> np.ndarray:
        return np.sqrt(self.component_variances) * np.sqrt(self.n_samples - 1)

    @property
    def noise_variance(self) -> float:
        """The residual variance, spread over all the other directions."""
        others = np.count_nonzero(self.gain) - len(self.variances)
        return self.residual_variance / others if others > 0 else 0.0

    def score_matrix(self, whiten: bool) -> np.ndarray:
        """Takes coordinates along ``axes`` to the scores that users see, from the right."""
        matrix = np.eye(len(self.axes)) if self.rotation is None else np.linalg.inv(self.rotation)
        if not whiten:
            return matrix
        spread = np.sqrt(self.component_variances)
        empty = self.empty if self.rotation is None else spread == 0
        return matrix * np.divide(1, spread, out=np.zeros_like(spread), where=~empty)

    def coordinate_matrix(self, whiten: bool) -> np.ndarray:
        """Undoes ``score_matrix``."""
        matrix = np.eye(len(self.axes)) if self.rotation is None else self.rotation
        return matrix * np.sqrt(self.component_variances)[:, None] if whiten else matrix

    def count_to_keep(self, n_components: ComponentCount) -> int:
        """The count for a truncation, or the reason why there can be none."""
        if self.rotation is not None:
            raise ValueError("Rotated components depend on their number. Truncate, then rotate.")
        k, share = len(self.variances), self.variances.sum() / self.total_variance
        if isinstance(n_components, int) and n_components <= k:
            return n_components
        if isinstance(n_components, float) and n_components <= share * (1 + FLOOR):
            return count_for(n_components, self.variances, self.total_variance)
        raise ValueError(
            f"A model of {k} components that explain {share:.2%} of the variance cannot be "
            f"truncated to n_components={n_components!r}. Ask for less, or fit more."
        )

    def truncated(self, k: int) -> "Result":
        dropped = self.variances[k:]
        return dataclasses.replace(
            self,
            axes=self.axes[:k].copy(),
            variances=self.variances[:k].copy(),
            empty=self.empty[:k].copy(),
            autocorrelation=self.autocorrelation[:k].copy(),
            residual_variance=self.residual_variance + float(dropped.sum()),
            next_variance=float(dropped[0]) if len(dropped) else self.next_variance,
        )

    def reordered(self, features: np.ndarray | None) -> "Result":
        """The same model for data whose j-th feature is this one's ``features[j]``."""
        if features is None:
            return self
        return dataclasses.replace(
            self,
            axes=self.axes.take(features, axis=1),
            mean=self.mean[features],
            scale=self.scale[features],
            weights=self.weights[features],
        )


def widen(values: np.ndarray, present: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """Spread the last axis over the places where ``present`` is true."""
    if present.all():
        return values
    wide = np.full((*values.shape[:-1], len(present)), fill)
    wide[..., present] = values
    return wide


def assemble(
    spectrum: Spectrum,
    moments: Moments,
    request: Request,
    *,
    solver: str,
    passes: int,
    resolution: float = EPS,
) -> Result:
    """Apply the conventions that all solvers share.

    ``resolution`` is the relative rounding error of the input's own number type.
    """
    scaling = request.scaling(moments)
    found = spectrum.nonzero(scaling)
    k = request.choose(found, scaling)
    kept = min(k, len(found), len(spectrum.axes))
    variances = np.pad(found[:kept], (0, k - kept))
    axes = _completed(spectrum.axes[:kept], k, scaling)
    axes *= signs(axes)[:, None]
    rounding = np.square(resolution * moments.mean * scaling.gain)
    rounding += resolution**2 * scaling.variances
    weights = (
        np.ones(len(scaling.mean)) if request.weights is None else request.weights[moments.live]
    )
    return Result(
        axes=widen(axes, moments.live),
        variances=variances,
        empty=variances <= np.einsum("ij,ij,j->i", axes, axes, rounding),
        autocorrelation=np.zeros(k),
        mean=widen(scaling.mean, moments.live, np.nan),
        scale=widen(scaling.scale, moments.live, np.nan),
        weights=widen(weights, moments.live, np.nan),
        n_samples=moments.n,
        total_variance=scaling.total,
        residual_variance=_residual_variance(spectrum.variances, kept, scaling),
        next_variance=float(found[kept]) if kept < len(found) else 0.0,
        solver=solver,
        passes=passes,
        error=float(np.max(spectrum.errors[:kept] / found[:kept])),
        history=spectrum.history,
    )


def _completed(axes: np.ndarray, k: int, scaling: Scaling) -> np.ndarray:
    """A copy with k orthonormal rows; constant features take part only when the rest run out."""
    axes = np.array(axes, order="C")
    if len(axes) == k:
        return axes
    directions = Directions(scaling.active, seed=0)
    spare = directions.orthonormalise(directions.random(k - len(axes)), axes)
    constant = np.flatnonzero(~scaling.active)[: k - len(axes) - len(spare)]
    units = np.zeros((len(constant), axes.shape[1]))
    units[np.arange(len(constant)), constant] = 1
    return np.concatenate([axes, spare, units])


def _residual_variance(variances: np.ndarray, kept: int, scaling: Scaling) -> float:
    """Summed from the rest of the spectrum where that is known, as the difference cancels."""
    difference = scaling.total - variances[:kept].sum()
    rest = np.maximum(variances[kept : scaling.max_rank], 0).sum()
    accounts_for_all = abs(difference - rest) <= FLOOR * scaling.total
    return float(rest if accounts_for_all else max(difference, 0))
