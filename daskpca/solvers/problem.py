"""A fit as it is asked for. It is the same whichever way it is done."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskpca.engine import Matrix
from daskpca.model.baseline import Timing
from daskpca.model.request import Missing, Request
from daskpca.solvers.samples import EQUAL, Samples

FIRST_GUESS = 16
"""How many components are sought first, when a fraction of the variance is asked for."""


class Side(NamedTuple):
    """One of two fields that lie side by side: its columns, and what is asked of it alone."""

    start: int
    stop: int
    request: Request
    """The request for this field. Its weights cover the columns of both fields."""
    timing: Timing | None

    @property
    def columns(self) -> range:
        return range(self.start, self.stop)

    def mask(self, p: int) -> np.ndarray:
        """Return a mask of this field's columns among the p columns of the matrix."""
        return np.repeat([False, True, False], [self.start, self.stop - self.start, p - self.stop])


@dataclass(frozen=True)
class Problem:
    """The input and the request."""

    matrix: Matrix
    request: Request
    solver: str = "auto"
    progress: bool | None = None
    runs: np.ndarray | None = None
    """Rows that follow each other in time; None if the samples are not times."""
    timing: Timing | None = None
    """The samples' times for the baseline, or None unless anomalies are wanted."""
    with_scores: bool = False
    """Whether the scores of the same data are wanted next."""
    dated: tuple[np.ndarray, np.ndarray] | None = None
    """Some rows and their times in years, by which to tell a seasonal cycle."""
    samples: Samples = EQUAL
    sides: tuple[Side, ...] = ()
    """The two fields if their cross-covariance is wanted, or else empty."""
    earlier_samples: int = 0
    """How many samples a stream has taken in before this batch."""
    vectors_after: int = 0
    """How many vectors over the features the work after the fit holds, beside the model."""
    count: int | None = None
    """How many components a fraction is taken to need, where a plan asks what that would cost."""
    is_flat: bool = False
    """Whether the spectrum is taken to be flat, as it is when an iteration gives way."""

    @property
    def n(self) -> int:
        """The number of samples. Where that is unknown, the data is taken to be tall."""
        matrix = self.matrix
        own = max(matrix.nominal_n, matrix.p) if matrix.n is None else matrix.n
        return self.earlier_samples + own

    @property
    def p(self) -> int:
        return self.matrix.p

    @property
    def is_tall(self) -> bool:
        return self.n >= self.p

    @property
    def k(self) -> int:
        """The number of components, or a guess."""
        rank = min(self.n, self.p)
        wanted = self.request.k or self.count or FIRST_GUESS
        return rank if self.request.whole_spectrum else min(wanted, rank)

    @property
    def baseline_rows(self) -> int:
        """How many numbers the baseline of the anomalies has for each feature."""
        return self.timing.n_terms if self.timing else 0

    @property
    def timed_rows(self) -> np.ndarray:
        """The rows whose scores tell how the samples depend on time, in ascending order."""
        runs = np.empty(0, dtype=int) if self.runs is None else self.runs.ravel()
        return np.union1d(runs, self.dated[0]) if self.dated else np.sort(runs)

    @property
    def fields(self) -> tuple[Side, ...]:
        """The two sides, or else the whole matrix as one."""
        return self.sides or (Side(0, self.p, self.request, self.timing),)

    def uses(self, missing: Missing) -> bool:
        """Return whether any field treats its gaps in this way."""
        return any(field.request.missing == missing for field in self.fields)

    def columns_using(self, missing: Missing) -> np.ndarray:
        """Return a mask of the columns whose gaps are treated in this way."""
        masks = [field.mask(self.p) for field in self.fields if field.request.missing == missing]
        return np.any(masks, axis=0)

    @property
    def is_complete(self) -> bool:
        """Whether the tiles, as they are read, can lack nothing but whole rows and columns."""
        return not (self.request.has_gaps or self.samples.n_absent) and self.matrix.mark is None

    @property
    def is_plain(self) -> bool:
        """Whether the solver sees every sample as it is, without filled gaps or weights."""
        return not self.request.impute and self.samples.weights is None

    @property
    def values(self) -> float:
        """How many numbers a pass goes through. A sparse one has an index of four bytes."""
        matrix = self.matrix
        each = matrix.itemsize + 4 if matrix.sparse else matrix.itemsize
        return self.n * self.p * matrix.value_bytes / each

    @property
    def precision(self) -> float:
        """The cost of a product in the data's type, relative to one in float64."""
        return 0.5 if self.matrix.dtype == np.float32 else 1.0

    def eigen_flops(self, size: int) -> float:
        """Return the cost of the wanted eigenpairs of a matrix. LAPACK is far slower than BLAS."""
        few = self.request.k is not None and size > 40 * self.k
        if not few:
            return 10 * size**3
        if self.is_flat:  # Lanczos gives up, and LAPACK finds the few
            return 4 * size**3
        return 120 * size**2 * (self.k + 8)

    @property
    def result_values(self) -> float:
        """The size of the axes as a solver finds them, and as the model keeps them."""
        copies = 3.2 if self.request.whole_spectrum else 2.1  # axes of no variance are added
        return copies * self.k * self.p

    @property
    def eigen_copies(self) -> int:
        """How many copies of a matrix it takes to find its eigenvectors.

        Finding all of them needs a workspace, and finding a few does not.
        """
        return 3 if self.request.k else 6
