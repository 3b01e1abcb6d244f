"""Two ways to grow a subspace towards the leading eigenvectors, one product at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from daskpca.linalg import Directions, combine_in_place, project_out, top_eigenpairs

Product = Callable[[np.ndarray], tuple[np.ndarray, float]]
"""Takes rows to their products with a symmetric matrix, and the size of the rounding in them."""

_BASIS_BYTES = 400 * 2**20


class Ritz(NamedTuple):
    """The best eigenpairs in the subspace so far, as many as the block is wide."""

    values: np.ndarray
    residual_gram: np.ndarray
    vectors: Callable[[], np.ndarray]
    """Valid until the next step."""
    rounding: float
    exact: bool
    """Whether the subspace is the whole space."""

    @property
    def residuals(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.residual_gram.diagonal(), 0))

    def error_bounds(self) -> np.ndarray:
        """How far below the true eigenvalues the values can be.

        In a basis that starts with the Ritz vectors, the matrix has the values, the residuals
        and an unknown block. Putting a ceiling on that block in its place can only raise the
        eigenvalues. The ceiling is the one assumption: from a random start, nothing is left
        out that lies far above the last Ritz value, measured by that value's residual.
        """
        if self.exact:
            return np.zeros_like(self.values)
        width = len(self.values)
        ceiling = self.values[-1] + 4 * self.residuals[-max(1, width // 8) :].max()
        strengths, mixing = np.linalg.eigh(self.residual_gram)
        border = mixing * np.sqrt(np.maximum(strengths, 0))
        bordered = np.block([[np.diag(self.values), border], [border.T, ceiling * np.eye(width)]])
        return np.maximum(np.linalg.eigvalsh(bordered)[::-1][:width] - self.values, 0)


Method = Callable[[Product, np.ndarray, Directions, np.ndarray], Iterator[Ritz]]
"""Takes the product, an orthonormal start, the space, and vectors to keep orthogonal to."""


def basis_blocks(width: int, size: int) -> int:
    """How many blocks Lanczos keeps before it restarts."""
    return int(np.clip(min(_BASIS_BYTES // (8 * width * size), 640 // width), 4, 16))


def lanczos(
    product: Product, block: np.ndarray, directions: Directions, locked: np.ndarray
) -> Iterator[Ritz]:
    """Block Lanczos with full reorthogonalisation and thick restarts."""
    width, size = block.shape
    room = directions.size - len(locked)
    capacity = min(width * basis_blocks(width, size), room)
    basis, projected = np.empty((capacity, size)), np.zeros((capacity, capacity))
    used, rounding = 0, 0.0
    while len(block):
        new, used = slice(used, used + len(block)), used + len(block)
        basis[new] = block
        del block  # its memory is needed during the pass
        block, block_rounding = product(basis[new])
        rounding = max(rounding, block_rounding)
        projected[new, :used] = project_out(block, basis[:used])  # the lower triangle is enough
        values, mixing = top_eigenpairs(projected[:used, :used])
        # What is left of the newest product is the residual of every Ritz vector.
        newest = mixing[:width, new]
        yield Ritz(
            values[:width],
            newest @ (block @ block.T) @ newest.T,
            lambda top=mixing[:width]: top @ basis[: top.shape[1]],  # type: ignore[misc]
            rounding,
            exact=used == room,
        )
        block = directions.orthonormalise(block, locked, basis[:used])
        if used + len(block) > capacity:
            used = len(combine_in_place(basis, mixing[: capacity // 2]))
            projected[:used, :used] = np.diag(values[:used])


def ascent(
    product: Product, basis: np.ndarray, directions: Directions, locked: np.ndarray
) -> Iterator[Ritz]:
    """Gradient ascent on the projected variance, with the best step and momentum (LOBPCG).

    Each step maximises over the current vectors, the gradient and the previous step.
    """
    width, room = len(basis), directions.size - len(locked)
    images, rounding = product(basis)
    while True:
        exact = len(basis) == room
        projected = basis @ images.T
        values, best = top_eigenpairs((projected + projected.T) / 2, width)
        with_previous = np.concatenate([best, np.eye(width, len(basis))])
        kept = np.concatenate([best, np.linalg.qr(with_previous.T)[0].T[width:]])
        basis, images = kept @ basis, kept @ images
        gradient = images[:width] - values[:, None] * basis[:width]
        yield Ritz(values, gradient @ gradient.T, basis[:width].copy, rounding, exact)
        step = directions.orthonormalise(gradient, locked, basis)
        if not len(step):
            return
        image, step_rounding = product(step)
        basis, images = np.concatenate([basis, step]), np.concatenate([images, image])
        rounding = max(rounding, step_rounding)
