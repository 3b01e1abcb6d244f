"""All that a fit is given, and the choice of a way to do it."""

import dataclasses

import numpy as np

from daskpca.engine import Machine, Matrix
from daskpca.engine.strips import Chunked
from daskpca.errors import Message, Option, require_memory
from daskpca.model.baseline import Timing
from daskpca.model.request import Request
from daskpca.solvers.choice import Choice
from daskpca.solvers.plan import choose
from daskpca.solvers.problem import Problem, Side
from daskpca.solvers.samples import EQUAL, Samples
from daskpca.thresholds import thresholds

_LEAVE_IT = (
    "Give the raw data, which is centred anyway, and for seasons {} or the like. "
    "Or compute that mean first, with .compute()."
)


@dataclasses.dataclass(frozen=True)
class Job:
    """All that a fit is given."""

    matrix: Matrix
    request: Request
    solver: str = "auto"
    progress: bool | None = None
    runs: np.ndarray | None = None
    """Rows that follow each other in time; None if the samples are not times."""
    timing: Timing | None = None
    """None unless anomalies are wanted."""
    with_scores: bool = False
    dated: tuple[np.ndarray, np.ndarray] | None = None
    """Some rows and their times in years, by which to tell a seasonal cycle."""
    samples: Samples = EQUAL
    may_keep: bool = True
    sides: tuple[Side, ...] = ()
    """Two, if it is the cross-covariance that is wanted."""

    @property
    def wanted_rows(self) -> np.ndarray:
        """For the first pass to copy."""
        runs = np.empty(0, dtype=int) if self.runs is None else self.runs.ravel()
        return np.union1d(runs, self.dated[0]) if self.dated else np.sort(runs)

    def choose(self, machine: Machine | None = None) -> Choice:
        matrix, machine, timing = self.matrix, machine or self.matrix.machine(), self.timing
        if matrix.on_gpu:
            machine = machine.with_gpu_memory()
        rows = timing.n_groups + 2 * timing.detrend if timing else 0
        problem = Problem(
            matrix,
            self.request,
            machine,
            baseline_rows=rows,
            with_scores=self.with_scores,
            samples=self.samples,
            sides=self.sides,
            copied_rows=len(self.wanted_rows),
            may_keep=self.may_keep and self._is_worth_keeping(machine),
        )
        choice = choose(problem, self.solver)
        needed = choice.memory[0] + matrix.nbytes
        at_risk = needed > machine.memory and not machine.is_cluster  # whose workers would spill
        if at_risk and Chunked(matrix, 1).waits_for_itself():
            job = (
                "The input subtracts a mean of its own values, for which Dask holds all of it. That"
            )
            advice = Message.filled(_LEAVE_IT, Option("anomalies", "month"))
            require_memory(job, needed, machine.memory, advice)
        return choice

    def _is_worth_keeping(self, machine: Machine) -> bool:
        """Of an array in memory, only a copy without its masked cells is worth having."""
        matrix = self.matrix
        if matrix.nbytes > thresholds.most_kept_bytes:
            return False
        if not matrix.in_memory:
            return machine.is_this_process or machine.is_cluster
        large = matrix.stored_values > thresholds.threaded_values and not matrix.sparse
        has_gaps = self.request.has_gaps or self.samples.n_absent
        return large and not has_gaps and bool(matrix.gaps_in(0).any())
