"""Components and their variances, whichever solver found them."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskpca.errors import Message, Option
from daskpca.model.preprocessing import Preprocessing, Scaling
from daskpca.model.request import FLOOR, ComponentCount, Request, count_for
from daskpca.numerics.arrays import EPS
from daskpca.numerics.linalg import Directions, signs
from daskpca.numerics.moments import Moments


class Spectrum(NamedTuple):
    """Leading eigenpairs of the covariance, as a solver finds them."""

    variances: np.ndarray
    """The eigenvalues, descending. There may be more than are kept, and more than axes."""
    axes: np.ndarray
    errors: np.ndarray
    """Bounds on the absolute errors of the variances."""
    history: tuple[float, ...] = ()
    """The variance that an iteration had captured after each step."""

    @classmethod
    def of_svd(cls, deviations: np.ndarray, axes: np.ndarray) -> "Spectrum":
        """Return the spectrum for singular values σ and their vectors.

        A backward stable SVD gives σ² to within 64 ε σ₁ σ.
        """
        return cls(deviations**2, axes, 64 * EPS * deviations[0] * deviations)

    def nonzero(self, scaling: Scaling) -> np.ndarray:
        """Return the variances, without those that are zero but for rounding."""
        variances = self.variances[: scaling.max_rank]
        return variances[variances > FLOOR**2 * variances[0]]

    def meets(self, request: Request, scaling: Scaling) -> bool:
        """Return whether every variance that will be kept is within the tolerance."""
        kept = min(request.choose(self.nonzero(scaling), scaling), scaling.max_rank)
        allowed = request.allowed_error(self.variances[:kept], self.variances[0])
        return len(allowed) == kept and bool((self.errors[:kept] <= allowed).all())


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The preprocessed data's covariance as ``axes.T @ diag(variances) @ axes``, and a residual."""

    preprocessing: Preprocessing
    axes: np.ndarray
    """Orthonormal rows over the columns that are not masked."""
    variances: np.ndarray
    empty: np.ndarray
    """Which components hold nothing but the rounding of the input."""
    autocorrelation: np.ndarray
    """Each score's lag-1 correlation: 0 unless the samples are times, NaN if not known."""
    total_variance: float
    residual_variance: float
    next_variance: float
    """The variance of the first component that was not kept."""
    error: float
    """A bound on the relative error of the variances."""
    history: tuple[float, ...] = ()
    rotation: np.ndarray | None = None
    """The matrix for which the components are ``rotation @ axes``, if the model is rotated."""
    observed: float = 1.0
    """The share of values observed, while the variances still lack what gaps hide; or else 1."""
    evenness: float = 1.0
    """The share of the samples that their weights leave effective (Kish, 1965)."""
    dual: np.ndarray | None = None
    """The rows that take scores back, if the axes are canonical weights and not orthonormal."""

    @cached_property
    def components(self) -> np.ndarray:
        """The components over all the features, with 0 at masked ones."""
        rows = self.axes if self.rotation is None else self.rotation @ self.axes
        return self.preprocessing.full_width(rows, 0.0)

    @property
    def patterns(self) -> np.ndarray:
        """The components in the data's units, per standard deviation of their scores.

        They are NaN at features that are masked or have weight 0.
        """
        own = self.preprocessing
        rows = self.coordinate_matrix(whiten=True) @ self.axes if self.dual is None else self.dual
        rows = own.back(rows)
        rows[:, own.factor == 0] = np.nan
        return own.full_width(rows)

    @cached_property
    def component_variances(self) -> np.ndarray:
        """The variance of each component's scores, after any rotation."""
        if self.rotation is None:
            return self.variances
        return self.variances @ np.linalg.inv(self.rotation) ** 2

    @property
    def shares(self) -> np.ndarray:
        """Each component's share of the total variance."""
        return self.component_variances / self.total_variance

    @property
    def singular_values(self) -> np.ndarray:
        return np.sqrt(self.component_variances) * np.sqrt(self.preprocessing.degrees_of_freedom)

    @property
    def noise_variance(self) -> float:
        """The residual variance, spread over all the other directions."""
        others = self.preprocessing.dimension - len(self.variances)
        return self.residual_variance / others if others > 0 else 0.0

    @property
    def leading_spreads(self) -> np.ndarray:
        """How far the first component moves each feature, in that feature's units."""
        own = self.preprocessing
        return own.full_width(np.sqrt(self.variances[0]) * np.abs(own.back(self.axes[0])), 0.0)

    @property
    def residual_rank(self) -> int:
        """The number of directions in which the samples themselves leave a residual."""
        rank = min(self.preprocessing.degrees_of_freedom, self.preprocessing.dimension)
        return rank - len(self.variances)

    def score_matrix(self, whiten: bool) -> np.ndarray:
        """Return M for which ``coordinates @ M`` are the scores that users see.

        Coordinates are the projections on ``axes``, before any rotation or whitening.
        """
        matrix = np.eye(len(self.axes)) if self.rotation is None else np.linalg.inv(self.rotation)
        if not whiten:
            return matrix
        spread = np.sqrt(self.component_variances)
        empty = self.empty if self.rotation is None else spread == 0
        return matrix * np.divide(1, spread, out=np.zeros_like(spread), where=~empty)

    def coordinate_matrix(self, whiten: bool) -> np.ndarray:
        """Return the matrix that takes scores back to coordinates, undoing ``score_matrix``."""
        matrix = np.eye(len(self.axes)) if self.rotation is None else self.rotation
        return matrix * np.sqrt(self.component_variances)[:, None] if whiten else matrix

    def flipped(self, component: int) -> "Decomposition":
        """Return the model with the other sign for one component, counted from 0."""
        signs = np.where(np.arange(len(self.axes)) == component, -1.0, 1.0)[:, None]
        if self.rotation is None:
            return dataclasses.replace(self, axes=self.axes * signs)
        return dataclasses.replace(self, rotation=self.rotation * signs)

    def truncated(self, n_components: ComponentCount) -> "Decomposition":
        """Return the model with fewer components, by count or by fraction of the variance."""
        k = self._count_to_keep(n_components)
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

    def _count_to_keep(self, n_components: ComponentCount) -> int:
        if self.rotation is not None:
            raise ValueError("Rotated components depend on their number. Truncate, then rotate.")
        k = len(self.variances)
        share = self.shares.sum()
        if isinstance(n_components, int) and n_components <= k:
            return n_components
        if isinstance(n_components, float) and n_components <= share * (1 + FLOOR):
            return count_for(n_components, self.variances, self.total_variance)
        cannot = (
            f"A model of {k} components that explain {share:.2%} of the variance cannot be "
            "truncated to "
        )
        raise ValueError(
            Message(cannot, Option("n_components", n_components), ". Ask for less, or fit more.")
        )


def assemble(
    spectrum: Spectrum,
    moments: Moments,
    request: Request,
    resolution: float = EPS,
    level: Any = 0.0,
) -> Decomposition:
    """Return a solver's spectrum as a model, with the number of components and the signs set.

    ``resolution`` is the relative rounding error of the input's own number type, and ``level``
    the size of a baseline that was subtracted from each column.
    """
    scaling = request.scaling(moments)
    found = spectrum.nonzero(scaling)
    k = request.choose(found, scaling)
    kept = min(k, len(found), len(spectrum.axes))
    variances = np.concatenate([found[:kept], np.zeros(k - kept)])
    axes = _completed(spectrum.axes[:kept], k, scaling)
    turns = signs(axes)
    if (turns < 0).any():  # a solver whose axes are large has turned them, which saves this copy
        axes = axes * turns[:, None]
    rounding = np.square(
        resolution * (np.abs(moments.mean) + level) * scaling.factor * scaling.active
    )
    rounding += resolution**2 * scaling.variances
    return Decomposition(
        preprocessing=scaling.select(slice(None)),
        axes=axes,
        variances=variances,
        empty=variances <= np.einsum("ij,ij,j->i", axes, axes, rounding),
        autocorrelation=np.zeros(k),
        total_variance=scaling.total,
        residual_variance=_residual_variance(spectrum.variances, kept, scaling),
        next_variance=float(found[kept]) if kept < len(found) else 0.0,
        error=float(np.max(spectrum.errors[:kept] / found[:kept])),
        history=spectrum.history,
        evenness=moments.weight**2 / moments.mass.squares / moments.n,
    )


def _completed(axes: np.ndarray, k: int, scaling: Scaling) -> np.ndarray:
    """Return the axes, extended to k orthonormal rows.

    Constant features take part only when the other directions run out.
    """
    axes = np.ascontiguousarray(axes)
    if len(axes) == k:
        return axes
    directions = Directions(scaling.active, seed=0)
    spare = directions.orthonormalise(directions.random(k - len(axes)), axes)
    constant = np.flatnonzero(~scaling.active)[: k - len(axes) - len(spare)]
    units = np.zeros((len(constant), axes.shape[1]))
    units[np.arange(len(constant)), constant] = 1
    return np.concatenate([axes, spare, units])


def _residual_variance(variances: np.ndarray, kept: int, scaling: Scaling) -> float:
    """Return the variance that the kept components leave.

    It is summed from the rest of the spectrum where that is known, because the difference from the
    total cancels digits.
    """
    difference = scaling.total - variances[:kept].sum()
    rest = np.maximum(variances[kept : scaling.max_rank], 0).sum()
    accounts_for_all = abs(difference - rest) <= FLOOR * scaling.total
    return float(rest if accounts_for_all else max(difference, 0))
