"""What a solver is: its abilities, its cost, and its way to the leading eigenpairs."""

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from daskpca.engine import Machine, Reader
from daskpca.model.decomposition import Spectrum
from daskpca.model.request import Request
from daskpca.model.summary import Summary
from daskpca.numerics.moments import Moments
from daskpca.numerics.tiles import Tile
from daskpca.solvers.problem import Problem

Keeps = Literal["all", "some", "nothing"]


class Cost(NamedTuple):
    """What a solver needs. Memory is counted in float64 values."""

    passes: int
    """The usual number of passes."""
    least_passes: int
    flops: float
    """The arithmetic, in float64 operations. One in float32 counts as half."""
    per_task: float
    """The memory of each task that runs."""
    held: float
    """The memory of the calling process while a pass runs."""
    solving: float
    """The memory of the calling process between passes, and after them."""
    assumptions: tuple[str, ...] = ()
    """What must hold for these figures, in words for the plan."""
    traffic: float = 0.0
    """What each worker is sent and sends back, in all passes together."""
    coverage: float = 1.0
    """The share of the data that a pass goes through."""


@dataclass(frozen=True)
class Strategy:
    """One way to do a fit."""

    solver: "Solver"
    machine: Machine
    """The machine, with as many threads as are to be used."""
    by_feature: bool = False
    """Whether the solver's passes go through whole columns, rather than whole rows."""
    keeps: Keeps = "nothing"
    """How much of the data it counts on keeping between passes. "some" is as much as fits."""
    kept_bytes: float = 0.0
    """What each process holds of the data already."""
    reason: str = ""
    """Why the solver was chosen, in words for the plan."""
    patience: float = math.inf
    """How many steps of an iteration cost as much as a direct solver, which could take over."""
    require_room_for: Callable[[int], None] = lambda count: None
    """A check of memory, called with the number of components that a fraction turns out to take."""


class Solution(NamedTuple):
    """What a solver returns for one field."""

    moments: Moments
    spectrum: Spectrum
    summary: Summary | None = None
    """The summary from which later batches can go on, if the solver makes one."""
    converged: bool = True
    """False only if ``max_passes`` ended an iteration."""
    coordinates: Tile | None = None
    """The scores of the samples that have data, if the solver found them on its way."""


class Solver(abc.ABC):
    """A way to find the leading components, with an estimate of what that costs."""

    name: ClassVar[str]
    iterative: ClassVar[bool] = False
    """Whether it refines a few components pass by pass, and so never has the whole spectrum."""

    in_cache: ClassVar[bool] = False
    """Whether all of its folds take tiles that stay in the processor's cache."""

    def preferred(self, problem: Problem) -> str | None:
        """Return why this solver suits the problem better than any cheaper one, or None."""
        return None

    def suits(self, problem: Problem) -> bool:
        """Return whether this solver's cost is worth comparing with the others'."""
        return not (self.iterative and problem.request.whole_spectrum)

    def directions(self, problem: Problem) -> list[bool]:
        """Return the possible values of ``by_feature``: False for rows, True for columns."""
        return [False]

    def finds_coordinates(self, by_feature: bool) -> bool:
        """Return whether, in this direction, it gives the samples' coordinates along the axes."""
        return by_feature

    @abc.abstractmethod
    def cost(self, problem: Problem, strategy: Strategy) -> Cost:
        """Estimate the passes, arithmetic and memory of ``solve``, without reading any data."""

    @abc.abstractmethod
    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Any:
        """Return a ``Solution``, or for two fields a ``Coupling``, within ``tol``; or raise."""


class StreamingSolver(Solver):
    """A solver whose summary can take in more samples."""

    @abc.abstractmethod
    def extend(self, reader: Reader, request: Request, previous: Summary | None) -> Summary | None:
        """Return the summary of the earlier samples and the reader's, from one pass."""

    @abc.abstractmethod
    def spectrum(self, summary: Summary, request: Request) -> Spectrum:
        """Return the leading eigenpairs of the samples that a summary stands for."""

    def as_factor(self, summary: Summary) -> Summary | None:
        """Return the summary as rows whose Gram matrix is the scatter; None if it lacks some."""
        return None

    def take_over(self, summary: Summary, maker: "StreamingSolver") -> Summary | None:
        """Return ``maker``'s summary in a form that this solver can extend, or None."""
        return summary if maker is self else None

    def fixed_by_summary(self, old: Request, new: Request) -> str | None:
        """Return a parameter that the summary forbids changing from ``old`` to ``new``, or None."""
        return None

    def without_samples(self, summary: Summary) -> Summary:
        """Return the summary in a form that tells only the mean and the scatter, for saving."""
        return summary.about_mean()
