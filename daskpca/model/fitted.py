"""The one record of fitted state. An estimator holds this and its labels, and saves just those."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from daskpca.model.baseline import Baseline
from daskpca.model.decomposition import Decomposition
from daskpca.model.request import Request
from daskpca.model.summary import Summary


@dataclass(frozen=True, eq=False)
class Fitted:
    """A decomposition, a summary that more samples can be added to, or both.

    A stream has only its summary until the components are asked for, so that many batches cost
    one decomposition.
    """

    request: Request
    solver: str
    n_passes: int
    """How many times the source was read."""
    n_samples: int
    resolution: float
    """The relative spacing of the input's numbers."""
    in_time: bool
    """Whether the samples are times, and so may be serially correlated."""
    filled: float = 0.0
    """The share of the values that were gaps."""
    summary: Summary | None = None
    decomposition: Decomposition | None = None
    baseline: Baseline | None = None
    """What was subtracted first, if the fit was of anomalies."""
    kept_passes: int = 0
    """How many passes used data that was kept."""
    kept_bytes: tuple[float, float] = (0, 0)
    """How much data was kept between passes: in memory, and on disk."""
    n_left_out: int = 0
    """How many more samples had no data at all."""
    weight_unit: float = 0.0
    """The sample weight that the summary counts as 1; 0 if that is not known."""
    n_dropped: int = 0
    """How many of the masked features had data, and were left out for their gaps."""
    validation: tuple[tuple[int, float], ...] = ()
    """Each count that cross-validation tried, and its error."""
    seasonal: float = 0.0
    """The share of the first score's variance that follows the time of year."""
    baseline_from: Literal["the fit", "other data", "nothing"] = "the fit"
    """Where the means, seasons and trend that the model subtracts came from."""

    @property
    def has_enough_samples(self) -> bool:
        """Whether a stream has seen enough samples for the components that are asked for."""
        return self.n_samples >= max(2, self.request.k or 0)

    @property
    def base_mean(self) -> np.ndarray | None:
        """The mean over the base period, if there is one, of the features that are not masked."""
        assert self.decomposition is not None
        if self.baseline is None or self.baseline.base_mean is None:
            return None
        return self.baseline.base_mean[self.decomposition.preprocessing.columns]

    @property
    def center(self) -> np.ndarray:
        """The sample whose scores are 0, over all the features."""
        assert self.decomposition is not None
        preprocessing, base_mean = self.decomposition.preprocessing, self.base_mean
        return preprocessing.full_width(preprocessing.mean if base_mean is None else base_mean)

    @property
    def origin(self) -> np.ndarray:
        """The coordinates of ``center`` along the axes, from which the scores are counted.

        A base period moves only the scores. Samples are still rebuilt about the mean of them all.
        """
        assert self.decomposition is not None
        model, base_mean = self.decomposition, self.base_mean
        if base_mean is None:
            return np.zeros(len(model.axes))
        return model.axes @ ((base_mean - model.preprocessing.mean) * model.preprocessing.factor)
