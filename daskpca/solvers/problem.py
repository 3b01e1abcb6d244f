"""A job as the planner sees it, and the memory that it needs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from daskpca.engine import Machine, Matrix
from daskpca.model.request import Request
from daskpca.numerics.tiles import tile_height
from daskpca.thresholds import thresholds

FIRST_GUESS = 16
"""How many components are sought first, when a fraction of the variance is asked for."""

_COPIES_WHILE_READING = 2.5  # compressed, decoded, and in its place


class Cost(NamedTuple):
    """What a solver needs. Memory is counted in float64 values."""

    reads: int
    """How many it usually takes."""
    least_reads: int
    per_task: float
    held: float
    """In the calling process, while a pass runs."""
    solving: float
    """Between passes, and after them."""
    assumptions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Problem:
    matrix: Matrix
    request: Request
    machine: Machine
    by_feature: bool = False
    earlier_samples: int = 0
    """Of a stream."""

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
        return rank if self.request.whole_spectrum else min(self.request.k or FIRST_GUESS, rank)

    @property
    def wants_many(self) -> bool:
        """Whether so many components are wanted that iterating would cost more than all of them."""
        return self.request.whole_spectrum or 25 * (self.request.k or 0) > min(self.n, self.p)

    @property
    def result_values(self) -> int:
        """The axes, as found, as kept, and over all features."""
        return 3 * self.k * self.p

    @property
    def eigen_copies(self) -> int:
        """Of a matrix whose eigenvectors are found. All of them need a workspace; a few do not."""
        return 3 if self.request.k else 6

    @property
    def cuts(self) -> int:
        return self.matrix.cuts(self.by_feature, self.machine.strip_limit)

    def peak_memory(self, cost: Cost) -> tuple[float, float]:
        """The bytes needed and the bytes there are, in the process where they are tightest."""
        machine, interpreter = self.machine, thresholds.interpreter_bytes
        matrix = self.matrix.split(self.by_feature, machine.threads)
        per_task, held, solving = 8 * cost.per_task, 8 * cost.held, 8 * cost.solving
        strips = matrix.n_strips(self.by_feature)
        passing = min(machine.threads_per_process, strips) * (self._reading(matrix) + per_task)
        if not machine.is_cluster:
            return interpreter + matrix.nbytes * matrix.in_memory + max(
                passing + held, solving
            ), machine.memory
        waiting = per_task * math.log2(1 + strips) / 4  # summaries, for their partners in the tree
        worker = interpreter + passing + waiting, machine.memory
        client = interpreter + solving, machine.client_memory
        return max(worker, client, key=lambda pair: pair[0] / pair[1])

    def _reading(self, matrix: Matrix) -> float:
        """Bytes of input in one task: a chunk on its way in, its strip, and a float64 tile."""
        lines, length = matrix.strip_shape(self.by_feature)
        tile = (
            min(tile_height(length), matrix.p if self.by_feature else matrix.nominal_n) * length * 8
        )
        if matrix.in_memory:
            return 2 * tile
        joined = matrix.n_strips(not self.by_feature) > 1
        strip = joined * lines * length * matrix.value_bytes / self.cuts
        return _COPIES_WHILE_READING * matrix.chunk_bytes + strip + tile
