"""The varimax rotation (Kaiser, 1958), and promax (Hendrickson and White, 1964)."""

import dataclasses
from numbers import Real
from typing import Literal

import numpy as np

from daskpca.errors import ToleranceError
from daskpca.model.decomposition import Decomposition
from daskpca.numerics.linalg import signs

Method = Literal["varimax", "promax"]
Loadings = Literal["unit", "scaled"]

_MAX_STEPS = 2000
_MAX_SWEEPS = 1000


def rotated(
    model: Decomposition, method: Method, loadings: Loadings, power: float
) -> Decomposition:
    """Return the model rotated so that each component is large on few features.

    The components span the same space as before, and are sorted by falling variance.

    Rotating ``"unit"`` vectors keeps them orthogonal, and correlates their scores. Rotating
    vectors ``"scaled"`` by their standard deviations does the opposite. Promax gives up both.
    """
    if method not in ("varimax", "promax"):
        raise ValueError(f'The rotation {method!r} is not known. Use "varimax" or "promax".')
    if not (isinstance(power, Real) and power >= 1):
        raise ValueError(f"power={power!r} is not possible. Give a number from 1, usually 2 to 4.")
    if loadings not in ("unit", "scaled"):
        raise ValueError(f'loadings={loadings!r} is not known. Use "unit" or "scaled".')
    if model.empty.any():
        raise ValueError(
            "Some components hold no variance, and their directions are arbitrary. "
            f"Use truncate({int(model.empty.argmax())}) before rotate."
        )
    spreads = np.ones(len(model.axes))
    patterns = model.axes[:, model.preprocessing.factor != 0]
    if loadings == "scaled":
        spreads = np.sqrt(model.variances / model.variances[0])
        patterns = spreads[:, None] * model.axes
        lengths = np.linalg.norm(patterns, axis=0)  # Kaiser's normalisation
        patterns = patterns[:, lengths > 1e-12] / lengths[lengths > 1e-12]
    matrix = _varimax(patterns)
    if method == "promax":
        matrix = _oblique(matrix @ patterns, power) @ matrix
    matrix *= spreads
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    matrix *= signs(matrix @ model.axes)[:, None]
    variances = dataclasses.replace(model, rotation=matrix).component_variances
    return dataclasses.replace(model, rotation=matrix[np.argsort(-variances, kind="stable")])


def _oblique(patterns: np.ndarray, power: float) -> np.ndarray:
    """Return the mixtures of varimax patterns that come nearest to those raised to a power."""
    unit = patterns / np.abs(patterns).max(axis=1, keepdims=True)
    return np.linalg.lstsq(patterns.T, (np.sign(unit) * np.abs(unit) ** power).T)[0].T


def _varimax(patterns: np.ndarray) -> np.ndarray:
    """Return the orthogonal matrix that maximises the summed variance of each row's squares."""
    return _rotate_pairs(patterns, _ascend(patterns))


def _ascend(patterns: np.ndarray) -> np.ndarray:
    """Return the rotation that gradient steps reach.

    Other programs take the same steps. They are cheap, and pick the same local maximum.
    """
    matrix = np.eye(len(patterns))
    for _ in range(_MAX_STEPS):
        rows = matrix @ patterns
        squares = rows * rows
        gradient = (rows * (squares - squares.mean(axis=1, keepdims=True))) @ patterns.T
        left, _, right = np.linalg.svd(gradient)
        matrix, previous = left @ right, matrix
        if np.abs(matrix - previous).max() < 1e-11:
            break
    return matrix


def _rotate_pairs(patterns: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return the rotation that results from turning each pair of rows until none moves.

    This goes on where gradient steps stall, as they do for symmetric patterns.
    """
    k, p = patterns.shape
    rows = np.hstack([start @ patterns, start])
    for _ in range(_MAX_SWEEPS):
        largest = 0.0
        for i, j in zip(*np.triu_indices(k, 1), strict=True):
            angle = _best_angle(rows[i, :p], rows[j, :p])
            turned = (rows[i] + 1j * rows[j]) * np.exp(-1j * angle)
            rows[i], rows[j] = turned.real, turned.imag
            largest = max(largest, abs(angle))
        if largest < 1e-9:
            return rows[:, p:].copy()
    raise ToleranceError(
        "The varimax rotation does not settle. Use truncate to rotate fewer components."
    )


def _best_angle(first: np.ndarray, second: np.ndarray) -> float:
    """Return Kaiser's angle for two rows x and y: a quarter of the phase of var((x + iy)²)."""
    squares = (first + 1j * second) ** 2
    spread = squares @ squares - squares.sum() ** 2 / len(squares)
    indifferent = abs(spread) < 1e-12 * np.vdot(squares, squares).real
    return 0.0 if indifferent else float(np.angle(spread)) / 4
