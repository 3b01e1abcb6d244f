"""Dense linear algebra on arrays that fit in memory. Vectors are rows."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from daskpca.numerics.arrays import Array, namespace, stack_rows

_SIGN_TIE = 1e-6
_PANEL = 4096
_VERY_WIDE = 1000  # columns for each row


def top_eigenpairs(matrix: np.ndarray, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues of a symmetric matrix, descending, and their vectors."""
    size = len(matrix)
    if count is None or 4 * count > size:
        values, vectors = np.linalg.eigh(matrix)
    else:
        values, vectors = scipy.linalg.eigh(
            matrix, subset_by_index=(size - count, size - 1), driver="evx", check_finite=False
        )
    return values[::-1][:count], np.ascontiguousarray(vectors.T[::-1][:count])


def singular_pairs(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the singular values, descending, and the right singular vectors."""
    if rows.shape[1] > _VERY_WIDE * len(rows) > 0:
        found = svd_by_cholesky(rows)
        if found is not None:
            values, mixing = found
            return values, mixing @ rows
    # LAPACK is several times faster on a tall matrix than on its transpose.
    if rows.shape[0] < rows.shape[1]:
        vectors, values, _ = np.linalg.svd(rows.T, full_matrices=False)
        return values, vectors.T
    _, values, vectors = np.linalg.svd(rows, full_matrices=False)
    return values, vectors


def svd_by_cholesky(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the singular values, and the matrix that takes the rows to the singular vectors.

    This is many times quicker than LAPACK on long rows. The result is None unless the rows,
    whatever their lengths, point in such different directions that squaring them loses little.
    """
    squares = rows @ rows.T
    lengths = np.sqrt(squares.diagonal())
    if not (len(rows) and lengths.min() > 1e-100 and lengths.max() < 1e100):
        return None
    cosines = squares / lengths / lengths[:, None]
    if np.linalg.eigvalsh(cosines)[0] < 1e-3:
        return None
    lower = np.linalg.cholesky(cosines)  # rows = diag(lengths) @ lower @ orthonormal rows
    _, values, right = np.linalg.svd(lengths[:, None] * lower)
    return values, scipy.linalg.solve_triangular(lower.T, right.T).T / lengths


def triangular_factor(parts: list[Array]) -> Array:
    """Return R of the QR decomposition of the stacked matrices, which must be tall together."""
    xp = namespace(parts[0])
    width = parts[0].shape[1]
    if xp is not np:
        return xp.linalg.qr(xp.concatenate(parts), mode="r")
    stacked = np.empty((sum(map(len, parts)), width), order="F")
    np.concatenate(parts, out=stacked)
    factored = lapack.dgeqrt(min(32, width), stacked, overwrite_a=True)[0]
    return np.triu(factored[:width])


def panels(width: int) -> Iterator[slice]:
    """Return slices of columns, so that work on a wide array makes no wide temporaries."""
    return (slice(left, left + _PANEL) for left in range(0, width, _PANEL))


def combine_in_place(rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Overwrite the first rows with ``coefficients @ rows``, and return those."""
    count, used = coefficients.shape
    for columns in panels(rows.shape[1]):
        rows[:count, columns] = coefficients @ rows[:used, columns]
    return rows[:count]


def accumulate(total: Array, left: Array, right: Array) -> None:
    """Do ``total += left @ right``, in panels that stay in cache."""
    slices = panels(right.shape[1]) if namespace(right) is np else [slice(None)]
    for columns in slices:
        total[:, columns] += left @ right[:, columns]


def compact(parts: list[Array], slack: int = 1) -> Array:
    """Return rows with the same Gram matrix as the stacked matrices.

    There are at most ``slack`` times as many rows as columns.
    """
    if sum(map(len, parts)) > slack * parts[0].shape[1]:
        return triangular_factor(parts)
    return parts[0] if len(parts) == 1 else stack_rows(parts)


def project_out(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Remove from ``rows``, in place, their projection on an orthonormal basis.

    Return the coefficients of that projection.
    """
    along = rows @ basis.T
    if len(basis):
        for columns in panels(rows.shape[1]):
            rows[:, columns] -= along @ basis[:, columns]
    return along


class Directions:
    """A maker of orthonormal sets of vectors that are zero outside the ``active`` coordinates."""

    def __init__(self, active: np.ndarray, seed: int) -> None:
        self.active = active
        self.size = int(active.sum())
        self._random = np.random.default_rng(seed)

    def random(self, count: int) -> np.ndarray:
        """Return Gaussian rows, which are not yet orthonormal."""
        rows = self._random.standard_normal((count, len(self.active)))
        rows *= self.active
        return rows

    def padded(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Return the first ``count`` rows, with random ones added if there are too few."""
        if len(rows) >= count:
            return rows[:count]
        return np.concatenate([rows, self.random(count - len(rows))])

    def orthonormalise(self, rows: np.ndarray, *bases: np.ndarray) -> np.ndarray:
        """Return orthonormal rows that span, with the bases, all that ``rows`` do.

        The argument ``rows`` is overwritten.

        Rows that add nothing are replaced by random ones, so fewer come back only when the
        space is full. Each round goes through the small Gram matrix (the SVQB of Stathopoulos
        and Wu, 2002), and rounds repeat until one has had next to nothing to correct.
        """
        room = self.size - sum(map(len, bases))
        if len(rows) > room:
            rows = self.random(room)
        rounds = 0
        while len(rows) and not self._svqb_round(rows, bases, replace_dependent=rounds >= 2):
            rounds += 1
        return rows

    def _svqb_round(
        self, rows: np.ndarray, bases: tuple[np.ndarray, ...], replace_dependent: bool
    ) -> bool:
        """Orthonormalise the rows once, in place. Return whether they needed little correction."""
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        for basis in bases:
            project_out(rows, basis)
        scale = 1 / np.maximum(lengths, 1e-140)
        values, vectors = np.linalg.eigh(rows @ rows.T * scale * scale[:, None])
        mixing = vectors.T * scale / np.sqrt(np.maximum(values, 1e-14))[:, None]
        is_last = bool(values[0] > 0.25)
        if is_last:
            # Each row then moves as little as it can (Löwdin, 1950). Mixed with the others, a
            # direction of small variance would share the rounding of their products.
            mixing = vectors @ mixing
        combine_in_place(rows, mixing)
        if replace_dependent:
            dependent = values < 1e-13
            rows[dependent] = self.random(int(dependent.sum()))
        return is_last


def signs(rows: np.ndarray) -> np.ndarray:
    """Return ±1 for each row, to make its largest entry positive. Near ties go to the first."""
    chosen = np.ones(len(rows))
    for i, row in enumerate(rows):
        size = np.abs(row)
        chosen[i] = np.copysign(1.0, row[np.argmax(size >= (1 - _SIGN_TIE) * size.max())])
    return chosen
