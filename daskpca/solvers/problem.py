"""A job as the planner sees it, and the memory that it needs."""

import dataclasses
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskpca.engine import Machine, Matrix
from daskpca.model.baseline import Timing
from daskpca.model.request import Request
from daskpca.numerics.tiles import tile_height
from daskpca.solvers.samples import EQUAL, Samples
from daskpca.thresholds import thresholds

FIRST_GUESS = 16
"""How many components are sought first, when a fraction of the variance is asked for."""

_COPIES_OF_A_BATCH = 8  # a table's reader reads ahead, and holds more than the values
_COPIES_WHILE_READING = 2.5  # compressed, decoded, and in its place
_BYTES_FOR_A_CHUNK, _BYTES_FOR_A_TASK = 2_000, 1_500
COPIES_OF_A_BASELINE = 12  # the sums of each group, twice, and the temporaries of their merge
_VALUES_FOR_A_LINE = 16
_NOT_GIVEN_BACK = 64e6  # by each thread


class Cost(NamedTuple):
    """What a solver needs. Memory is counted in float64 values."""

    passes: int
    """How many it usually takes."""
    least_passes: int
    flops: float
    """Of float64 products; one in float32 counts as half."""
    per_task: float
    held: float
    """In the calling process, while a pass runs."""
    solving: float
    """Between passes, and after them."""
    assumptions: tuple[str, ...] = ()


class Side(NamedTuple):
    """One of two fields that lie side by side: its columns, and what is asked of it alone."""

    start: int
    stop: int
    request: Request
    """With the weights of both."""
    timing: Timing | None

    def mask(self, p: int) -> np.ndarray:
        return np.repeat([False, True, False], [self.start, self.stop - self.start, p - self.stop])


@dataclass(frozen=True)
class Problem:
    matrix: Matrix
    request: Request
    machine: Machine
    by_feature: bool = False
    earlier_samples: int = 0
    """Of a stream."""
    baseline_rows: int = 0
    """The groups of the anomalies, and two more for a trend."""
    with_scores: bool = False
    """Whether the scores of the same data are wanted next."""
    may_keep: bool = False
    kept: bool = False
    """Whether all of the data is kept."""
    patience: float = math.inf
    """After how many passes an iteration should give way to a direct solver."""
    samples: Samples = EQUAL
    sides: tuple[Side, ...] = ()
    copied_rows: int = 0
    """How many the first pass copies, to judge the serial correlation by."""
    kept_bytes: float = 0.0
    """In memory, once the source has been read."""
    count: int | None = None
    """How many components a fraction takes, once that is known."""
    require_room_for: Callable[[int], None] = lambda count: None
    """Refuses a fraction that takes too many."""

    def facing(self, by_feature: bool) -> "Problem":
        return dataclasses.replace(self, by_feature=by_feature)

    @property
    def n(self) -> int:
        """The number of samples. Where that is unknown, the data is taken to be tall."""
        matrix = self.matrix
        known = matrix.n is not None or self.by_feature
        return self.earlier_samples + max(matrix.nominal_n, 0 if known else matrix.p)

    @property
    def p(self) -> int:
        return self.matrix.p

    @property
    def is_tall(self) -> bool:
        return self.matrix.n is None or self.n >= self.p

    @property
    def k(self) -> int:
        """The number of components, or a guess."""
        rank = min(self.n, self.p)
        wanted = self.request.k or self.count or FIRST_GUESS
        return rank if self.request.whole_spectrum else min(wanted, rank)

    @property
    def values(self) -> float:
        """How many numbers a pass goes through."""
        return self.n * self.p * self.matrix.value_bytes / self.matrix.itemsize

    @property
    def precision(self) -> float:
        """The cost of a product beside one in float64."""
        return 0.5 if self.matrix.dtype == np.float32 else 1.0

    def eigen_flops(self, size: int) -> float:
        """Of the wanted eigenpairs of a matrix of this size. LAPACK is far slower than BLAS."""
        few = self.request.k is not None and size > 40 * self.k
        return 400 * size**2 * (self.k + 8) if few else 40 * size**3

    @property
    def result_values(self) -> int:
        """The axes, as found, as kept, and over all features."""
        return 3 * self.k * self.p

    @property
    def eigen_copies(self) -> int:
        """Of a matrix whose eigenvectors are found. All of them need a workspace; a few do not."""
        return 3 if self.request.k else 6

    @property
    def can_cross(self) -> bool:
        """Whether kept data could be gone through in either direction."""
        matrix = self.matrix
        return not (matrix.sparse or matrix.n is None or self.machine.is_cluster)

    @property
    def baseline_by_feature(self) -> bool:
        """Whole columns need no sums for every group, which matters where those are many."""
        at_hand = self.can_cross and (self.kept or self.matrix.in_memory)
        is_large = COPIES_OF_A_BASELINE * self.baseline_rows * self.p > thresholds.threaded_values
        return self.by_feature or (at_hand and is_large)

    @property
    def baseline_values(self) -> float:
        """What a task needs to find the baseline, beyond what the solver's direction does."""
        if not self.baseline_by_feature:
            return COPIES_OF_A_BASELINE * self.baseline_rows * self.p
        return 0 if self.by_feature else self._tile(self.matrix, True) / 8

    def source_cuts(self, by_feature: bool) -> int:
        return self.matrix.cuts(by_feature, self.machine.strip_limit)

    @property
    def cuts(self) -> int:
        """How many passes it takes to see all the data once."""
        return 1 if self.kept and self.can_cross else self.source_cuts(self.by_feature)

    @property
    def given(self) -> float:
        """The bytes in this process before the job, as far as they count against its memory."""
        own = thresholds.interpreter_bytes + self.matrix.nbytes * self.matrix.in_memory
        return (
            own if self.machine.is_capped else max(own, self.machine.used + thresholds.import_bytes)
        )

    def with_threads_that_fit(self, cost_of: Callable[["Problem"], Cost]) -> "Problem":
        problem = self
        while (machine := problem.machine).threads > 1 and not machine.is_cluster:
            if operator.le(*problem.peak_memory(cost_of(problem))):
                break
            problem = dataclasses.replace(self, machine=machine.with_threads(machine.threads // 2))
        return problem

    def peak_memory(self, cost: Cost) -> tuple[float, float]:
        """The bytes needed and the bytes there are, in the process where they are tightest."""
        machine = self.machine
        matrix = self.matrix.split(self.by_feature, machine.threads)
        per_task, held, solving = 8 * cost.per_task, 8 * cost.held, 8 * cost.solving
        strips = matrix.n_strips(self.by_feature)
        at_once = machine.threads_per_process
        if self.kept and self.can_cross:  # reading is over before the passes begin
            loading = min(self._reading(matrix, way) for way in (False, True))
            passing = at_once * max(loading, 2 * self._tile(matrix, self.by_feature) + per_task)
        else:
            passing = min(at_once, strips) * (self._reading(matrix, self.by_feature) + per_task)
        if not machine.is_cluster:
            # The allocator holds on to some of what the threads of a pass have freed.
            after = solving + min(passing, at_once * _NOT_GIVEN_BACK)
            return self.given + self._bookkeeping + max(passing + held, after), machine.memory
        waiting = per_task * math.log2(1 + strips) / 4  # summaries, for their partners in the tree
        worker = thresholds.interpreter_bytes + passing + waiting, machine.memory
        client = self.given + self._bookkeeping + solving, machine.client_memory
        return max(worker, client, key=lambda pair: pair[0] / pair[1])

    @property
    def _bookkeeping(self) -> float:
        """The graph, what is known of each feature and of each labelled sample, and copied rows."""
        matrix, has_labels = self.matrix, self.baseline_rows or self.samples.weights is not None
        graph = _BYTES_FOR_A_CHUNK * matrix.n_chunks + _BYTES_FOR_A_TASK * matrix.n_tasks
        labels = 8 * _VALUES_FOR_A_LINE * (self.p + self.n * bool(has_labels or self.by_feature))
        return graph + labels + 2 * self.copied_rows * self.p * matrix.dtype.itemsize

    @property
    def reads_with_ease(self) -> bool:
        """Whether the chunks that are read at one time take only a small part of the memory."""
        reading = self.machine.threads_per_process * self._reading(self.matrix, False)
        return 4 * reading < self.machine.memory - thresholds.interpreter_bytes

    def _reading(self, matrix: Matrix, by_feature: bool) -> float:
        """Bytes of input in one task: a chunk on its way in, its strip, and a float64 tile."""
        (lines, length), tile = matrix.strip_shape(by_feature), self._tile(matrix, by_feature)
        if matrix.in_memory:
            return 2 * tile
        if matrix.stream and not by_feature:
            return _COPIES_OF_A_BATCH * min(thresholds.strip_bytes, matrix.chunk_bytes) + tile
        joined = matrix.n_strips(not by_feature) > 1
        strip = joined * lines * length * matrix.value_bytes / self.source_cuts(by_feature)
        return _COPIES_WHILE_READING * matrix.chunk_bytes + strip + tile

    def _tile(self, matrix: Matrix, by_feature: bool) -> float:
        """Bytes of a tile in float64, and of its anomalies."""
        lines, length = (matrix.p, matrix.nominal_n) if by_feature else (matrix.nominal_n, matrix.p)
        return (
            min(tile_height(length), lines)
            * length
            * 8
            * (1 + bool(self.baseline_rows) + 2 * (self.samples.weights is not None))
        )
