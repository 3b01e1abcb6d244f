"""Two ways to grow a subspace towards the leading eigenvectors, one product at a time.

Each is a record of plain arrays whose ``step`` gives the next. Vectors are rows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np

from daskpca.numerics.linalg import Directions, combine_in_place, project_out, top_eigenpairs
from daskpca.thresholds import thresholds


class Rounding(NamedTuple):
    """How large the rounding in some products is, in all of them together and in each."""

    overall: float = 0.0
    each: np.ndarray | float = 0.0

    @classmethod
    def shown_by(cls, rows: np.ndarray, products: np.ndarray, energy: np.ndarray) -> "Rounding":
        """Return the rounding that the difference of two ways to compute QAQᵀ reveals.

        Q is ``rows``. One way is from the ``products`` QA, and ``energy`` is the other's result.
        """
        difference = 2 * (products @ rows.T - energy)
        return cls(float(np.linalg.norm(difference, 2)), np.linalg.norm(difference, axis=1))


Product = Callable[[np.ndarray], tuple[np.ndarray, Rounding]]
"""A function that returns rows' products with a symmetric matrix, and the rounding in those."""


class Ritz(NamedTuple):
    """The best eigenvalues in the subspace so far, as many as the block is wide."""

    values: np.ndarray
    residual_gram: np.ndarray
    rounding: Rounding
    exact: bool
    """Whether the subspace is the whole space."""

    @property
    def residuals(self) -> np.ndarray:
        """The length of each Ritz pair's residual."""
        return np.sqrt(np.maximum(self.residual_gram.diagonal(), 0))

    def error_bounds(self) -> np.ndarray:
        """Return how far below the true eigenvalues the values can be.

        In a basis that starts with the Ritz vectors, the matrix is [[Θ, R], [Rᵀ, C]], with the
        values Θ, the residuals R and an unknown C. Replacing C by a ceiling c I can only raise
        the eigenvalues (Weyl). The ceiling is the one assumption: from a random start, nothing
        is left out that lies far above the last Ritz value, measured by that value's residual.
        """
        if self.exact:
            return np.zeros_like(self.values)
        width = len(self.values)
        ceiling = self.values[-1] + 4 * self.residuals[-max(1, width // 8) :].max()
        strengths, mixing = np.linalg.eigh(self.residual_gram)
        border = mixing * np.sqrt(np.maximum(strengths, 0))
        bordered = np.block([[np.diag(self.values), border], [border.T, ceiling * np.eye(width)]])
        return np.maximum(np.linalg.eigvalsh(bordered)[::-1][:width] - self.values, 0)

    def steps_to_gain(self, factor: float, k: int) -> float:
        """Estimate how many more Lanczos steps lower the error of value k by this factor.

        The bound of Kaniel, Paige and Saad gives the rate, from the gap to the block's last value.
        """
        if self.exact or self.values[-1] <= 0:
            return 0.0
        gap = (self.values[k - 1] - self.values[-1]) / self.values[-1]
        rate = 2 * math.acosh(1 + 2 * max(gap, 1e-12))
        return math.log(max(factor, 1)) / rate


_NO_RITZ = Ritz(np.empty(0), np.empty((0, 0)), Rounding(), False)


class Subspace(Protocol):
    """The state of an iterative eigensolver. It stays orthogonal to the ``locked`` vectors."""

    @classmethod
    def start(cls, block: np.ndarray, room: int) -> Self:
        """Return the first state, from orthonormal rows in a space of ``room`` dimensions."""

    @property
    def ritz(self) -> Ritz: ...

    def vectors(self) -> np.ndarray:
        """Return the Ritz vectors."""

    def step(self, product: Product, directions: Directions, locked: np.ndarray) -> Self:
        """Return the state after one more product. It takes over this state's arrays."""


def block_width(k: int) -> int:
    """Return how many vectors to iterate on, to find k eigenpairs.

    Spare vectors widen the gap that sets the rate of convergence, and so save passes.
    """
    return max(2 * k + 8, k + 16)


def narrow_width(k: int) -> int:
    """Return a smaller block width than ``block_width``, for when passes are cheap.

    It is a multiple of eight, because BLAS multiplies eight vectors at a time.
    """
    return 8 * math.ceil(max(1.5 * k, k + 12) / 8)


def basis_blocks(width: int, size: int) -> int:
    """Return how many blocks Lanczos keeps before it restarts."""
    return int(np.clip(min(thresholds.basis_bytes // (8 * width * size), 640 // width), 4, 16))


class Lanczos(NamedTuple):
    """Block Lanczos with full reorthogonalisation and thick restarts (Wu and Simon, 2000).

    The basis spans Q, AQ, A²Q and so on. The Ritz pairs are those of A projected on it.
    """

    basis: np.ndarray
    projected: np.ndarray
    values: np.ndarray
    mixing: np.ndarray
    """With ``values``, the eigenpairs of ``projected`` for as much of the basis as is in use."""
    block: np.ndarray
    """What is multiplied next, once it is orthonormal."""
    ritz: Ritz
    squared_rounding: np.ndarray
    """The square of the rounding in the product of each vector of the basis."""

    @classmethod
    def start(cls, block: np.ndarray, room: int) -> "Lanczos":
        width, size = block.shape
        capacity = min(width * basis_blocks(width, size), room)
        basis = np.empty((capacity, size))
        projected = np.zeros((capacity, capacity))
        return cls(
            basis, projected, np.empty(0), np.empty((0, 0)), block, _NO_RITZ, np.zeros(capacity)
        )

    def vectors(self) -> np.ndarray:
        return self.mixing[: len(self.ritz.values)] @ self.basis[: len(self.values)]

    def step(self, product: Product, directions: Directions, locked: np.ndarray) -> "Lanczos":
        basis, projected, block = self.basis, self.projected, self.block
        squares = self.squared_rounding
        used = len(self.values)
        width = len(self.ritz.values) or len(block)
        if used:
            block = directions.orthonormalise(block, locked, basis[:used])
        if used + len(block) > len(basis):  # the basis is full: restart from its better half
            best = self.mixing[: len(basis) // 2]
            squares[: len(best)] = best**2 @ squares[:used]
            used = len(combine_in_place(basis, best))
            projected[:used, :used] = np.diag(self.values[:used])
        new = slice(used, used + len(block))
        used = new.stop
        basis[new] = block
        block, rounding = product(basis[new])
        projected[new, :used] = project_out(block, basis[:used])  # the lower triangle is enough
        values, mixing = top_eigenpairs(projected[:used, :used])
        # A Ritz vector's product is a mixture of those of the basis, which round independently.
        squares[new] = np.square(rounding.each)
        each = np.sqrt(mixing[:width] ** 2 @ squares[:used])
        rounding = Rounding(max(rounding.overall, self.ritz.rounding.overall), each)
        # What is left of the newest product is the residual of every Ritz vector.
        newest = mixing[:width, new]
        exact = used == directions.size - len(locked)
        ritz = Ritz(values[:width], newest @ (block @ block.T) @ newest.T, rounding, exact)
        return Lanczos(basis, projected, values, mixing, block, ritz, squares)


class Ascent(NamedTuple):
    """Gradient ascent on the projected variance with momentum: LOBPCG (Knyazev, 2001).

    Each step maximises tr(Q A Qᵀ) over the current vectors, the gradient and the previous step.
    """

    basis: np.ndarray
    images: np.ndarray
    """The products of the basis."""
    block: np.ndarray
    """What is multiplied next, once it is orthonormal: the start, and then the gradient."""
    ritz: Ritz

    @classmethod
    def start(cls, block: np.ndarray, room: int) -> "Ascent":
        return cls(block[:0], block[:0], block, _NO_RITZ)

    def vectors(self) -> np.ndarray:
        return self.basis[: len(self.ritz.values)].copy()

    def step(self, product: Product, directions: Directions, locked: np.ndarray) -> "Ascent":
        block = self.block
        width = len(self.block)
        if len(self.basis):
            block = directions.orthonormalise(block, locked, self.basis)
        image, rounding = product(block)
        basis = np.concatenate([self.basis, block])
        images = np.concatenate([self.images, image])
        exact = len(basis) == directions.size - len(locked)
        projected = basis @ images.T
        values, best = top_eigenpairs((projected + projected.T) / 2, width)
        with_previous = np.concatenate([best, np.eye(width, len(basis))])
        kept = np.concatenate([best, np.linalg.qr(with_previous.T)[0].T[width:]])
        basis, images = kept @ basis, kept @ images
        gradient = images[:width] - values[:, None] * basis[:width]
        overall = max(rounding.overall, self.ritz.rounding.overall)
        ritz = Ritz(values, gradient @ gradient.T, Rounding(overall, overall), exact)
        return Ascent(basis, images, gradient, ritz)
