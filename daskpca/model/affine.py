"""The scores of complete rows as one product, for calls too small to bear any overhead."""

import math

import numpy as np

from daskpca.model.decomposition import Decomposition
from daskpca.model.precision import suffices_for_scores
from daskpca.numerics.arrays import NETCDF_FILL


class AffineScores:
    """The map ``(X - mean) @ matrix`` from complete rows to their scores.

    It runs over all the features. Masked ones have a mean and a row of 0.
    """

    def __init__(self, model: Decomposition, whiten: bool) -> None:
        preprocessing = model.preprocessing
        self.mean = preprocessing.full_width(preprocessing.mean, 0.0)
        rows = model.score_matrix(whiten).T @ model.axes * preprocessing.factor
        self.matrix = np.ascontiguousarray(preprocessing.full_width(rows, 0.0).T)
        # A mean that is small beside the spread can be taken off the scores, at no loss.
        self._is_far = np.square(preprocessing.mean * preprocessing.factor).sum() > min(
            model.total_variance, 1e4 * model.variances[-1]
        )
        self._float64 = self._operands_in(np.float64)
        self._float32 = self._float64
        if suffices_for_scores(model):
            self._float32 = self._operands_in(np.float32)

    def _operands_in(self, dtype: type[np.floating]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a shift, the matrix, and the scores of what the shift leaves of the mean."""
        shift = self.mean.astype(dtype) if self._is_far else np.zeros(len(self.mean), dtype)
        rest = (self.mean - shift) @ self.matrix
        return shift, self.matrix.astype(dtype, copy=False), rest.astype(dtype)

    @np.errstate(invalid="ignore", over="ignore")
    def __call__(self, values: np.ndarray) -> np.ndarray | None:
        """Return the scores, or None if any value is missing or infinite."""
        shift, matrix, rest = self._float32 if values.itemsize == 4 else self._float64
        scores = (values - shift if self._is_far else values) @ matrix
        scores -= rest
        is_data = values.max(initial=0) < NETCDF_FILL and math.isfinite(scores.sum())
        return scores.astype(values.dtype, copy=False) if is_data else None
