"""A model of the memory that a fit needs. The benchmarks hold it against measured peaks."""

import math
from dataclasses import dataclass

from daskpca.blocks import Machine, Matrix
from daskpca.request import Request
from daskpca.solvers.iteration import FIRST_GUESS
from daskpca.solvers.krylov import block_width, width_for
from daskpca.solvers.ritz import basis_blocks
from daskpca.solvers.sketch import sketch_width
from daskpca.tiles import tile_height

INTERPRETER = 200e6
"""Python with the libraries loaded."""

_COPIES_WHILE_READING = 2.5  # compressed, decoded, and in its place


def strip_limit(machine: Machine) -> int:
    """The largest band or slab of chunks that each thread may hold."""
    return int(max(machine.memory - INTERPRETER, 1) / 3 / machine.threads_per_process)


@dataclass(frozen=True)
class Footprint:
    solver: str
    matrix: Matrix
    request: Request
    machine: Machine
    by_feature: bool
    n: int

    @classmethod
    def of(
        cls, solver: str, matrix: Matrix, request: Request, machine: Machine, by_feature: bool
    ) -> "Footprint":
        n = (
            matrix.nominal_n
            if matrix.n is not None or by_feature
            else max(matrix.nominal_n, matrix.p)
        )
        return cls(
            solver, matrix.split(by_feature, machine.threads), request, machine, by_feature, n
        )

    @property
    def strip_limit(self) -> int:
        return strip_limit(self.machine)

    @property
    def cuts(self) -> int:
        return self.matrix.cuts(self.by_feature, self.strip_limit)

    def peak(self) -> tuple[float, float]:
        """The memory needed and the memory there is, in the process where it is tightest."""
        per_task, held, solving = (8 * values for values in self._solver_values())
        tasks = min(
            self.machine.threads_per_process, self.matrix.chunks_across(not self.by_feature)
        )
        passing = tasks * (self._reading() + per_task)
        if not self.machine.is_cluster:
            resident = (
                self.matrix.nominal_n
                * self.matrix.p
                * self.matrix.value_bytes
                * bool(self.matrix.resident)
            )
            return INTERPRETER + resident + max(passing + held, solving), self.machine.memory
        # Summaries wait on a worker for their partners in the tree.
        waiting = per_task * math.log2(1 + self.matrix.chunks_across(not self.by_feature)) / 4
        worker = INTERPRETER + passing + waiting, self.machine.memory
        client = INTERPRETER + solving, self.machine.client_memory
        return max(worker, client, key=lambda pair: pair[0] / pair[1])

    def _reading(self) -> float:
        """Bytes of input in one task: a chunk on its way in, its strip, and a float64 tile."""
        matrix = self.matrix
        lines, width = matrix.strip_shape(self.by_feature)
        tile = (
            min(tile_height(width), matrix.p if self.by_feature else matrix.nominal_n) * width * 8
        )
        if matrix.resident:
            return 2 * tile
        joined = matrix.chunks_across(self.by_feature) > 1
        strip = joined * lines * width * matrix.value_bytes / self.cuts
        return _COPIES_WHILE_READING * matrix.chunk_bytes + strip + tile

    def _solver_values(self) -> tuple[float, float, float]:
        """Counts of float64 values: in each task, held beside a pass, and while solving."""
        n, p, request = self.n, self.matrix.p, self.request
        rank = min(n, p)
        k = rank if request.whole_spectrum else min(request.k or FIRST_GUESS, rank)
        result = 3 * k * p
        filling = 6 * min(block_width(k), p) * p if request.impute else 0
        # All eigenvectors need a workspace; a few of them do not.
        squares = 3 if request.k else 6
        if self.solver == "covariance":
            return 3.5 * p * p + filling, 0, squares * p * p + result
        if self.solver == "tsqr":
            rows = min(n / self.machine.threads, 2.5 * p)
            return 2.5 * rows * p + filling, 0, squares * rank * p + 2 * rank**2 + result
        if self.solver == "gram":
            return 3.5 * n * n + filling, 0, squares * n * n + 2 * result
        size = n if self.by_feature else p
        if self.solver == "gradient":
            block = min(sketch_width(k), size) * size
            return 6 * block + filling, 6 * block, 11 * block
        width = min(width_for(self.matrix, size, k), size)
        basis = min(basis_blocks(width, size) * width, size) * size
        return 2 * width * size + filling, basis + width * size, basis + 3 * width * size + result
