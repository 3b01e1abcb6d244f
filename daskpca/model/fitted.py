"""The one record of fitted state. An estimator holds this and its labels, and saves just those."""

from dataclasses import dataclass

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
    """In memory, and on disk."""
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

    @property
    def has_enough_samples(self) -> bool:
        return self.n_samples >= max(2, self.request.k or 0)
