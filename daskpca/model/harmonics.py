"""The first harmonics of the year, as functions of the share of it that has passed."""

import math

import numpy as np

N_HARMONICS = 3
N_WAVES = 2 * N_HARMONICS
"""A cosine and a sine for each harmonic."""

_DAYS = 366
_LEAST_DISTANCE = 5 / _DAYS  # phases that are closer than this count as one
_WORST_CONDITION = 1e6  # the days of three months are within it


def waves(phase: np.ndarray) -> np.ndarray:
    """Return a row for each phase: 1, and then the cosine and sine of each harmonic in turn."""
    angles = np.outer(math.tau * phase.astype(np.float64), np.arange(1, N_HARMONICS + 1))
    rows = np.ones((len(phase), 1 + N_WAVES))
    rows[:, 1::2], rows[:, 2::2] = np.cos(angles), np.sin(angles)
    return rows


def are_determined(phase: np.ndarray) -> bool:
    """Return whether samples at these phases suffice to fit a mean and the harmonics.

    The same date of different years has slightly different phases, which tell nothing.
    """
    distinct = np.unique(phase)
    count = 0
    last = -math.inf
    for one in np.unique(distinct.round(4)):
        if one - last >= _LEAST_DISTANCE:
            count += 1
            last = one
    return count > N_WAVES and bool(np.linalg.cond(waves(distinct)) < _WORST_CONDITION)


def orthonormalising(phase: np.ndarray) -> np.ndarray:
    """Return the matrix that makes ``waves`` orthonormal over these phases, and keeps the 1.

    The waves of one season are nearly dependent, and their own products would lose half the digits.
    """
    triangle = np.linalg.qr(waves(np.unique(phase))).R
    return np.linalg.inv(triangle / triangle[0, 0])


def longest_absence(phase: np.ndarray) -> tuple[float, float]:
    """Return the starting phase and the length of the longest part of the year with no sample."""
    distinct = np.unique(phase)
    lengths = np.diff(distinct, append=distinct[0] + 1)
    return float(distinct[lengths.argmax()]), float(lengths.max())
