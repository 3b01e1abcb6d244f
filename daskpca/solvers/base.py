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
    traffic: float = 0.0
    """What each worker is sent and sends back, in all passes together."""
    coverage: float = 1.0
    """The share of the data that a pass goes through."""


@dataclass(frozen=True)
class Strategy:
    """One way to do a fit."""

    solver: "Solver"
    machine: Machine
    """With as many threads as are to be used."""
    by_feature: bool = False
    """Whether the solver's passes go through whole columns, rather than whole rows."""
    keeps: Keeps = "nothing"
    """How much of the data it counts on keeping between passes. "some" is as much as fits."""
    kept_bytes: float = 0.0
    """What each process holds of the data already."""
    reason: str = ""
    patience: float = math.inf
    """How many steps of an iteration cost as much as a direct solver, which could take over."""
    require_room_for: Callable[[int], None] = lambda count: None
    """Refuses a fraction of the variance that turns out to take too many components."""


class Solution(NamedTuple):
    moments: Moments
    spectrum: Spectrum
    summary: Summary | None = None
    converged: bool = True
    """False only if ``max_passes`` ended an iteration."""
    coordinates: Tile | None = None
    """Of the samples with data along the axes, if the solver came by them on its way."""


class Solver(abc.ABC):
    name: ClassVar[str]
    iterative: ClassVar[bool] = False
    """Whether it refines a few components pass by pass, and so never has the whole spectrum."""

    in_cache: ClassVar[bool] = False
    """Whether all of its folds take tiles that stay in the processor's cache."""

    def preferred(self, problem: Problem) -> str | None:
        """Why it suits this problem better than any cheaper solver, if it does."""
        return None

    def suits(self, problem: Problem) -> bool:
        """Whether its cost is worth weighing against the others'."""
        return not (self.iterative and problem.request.whole_spectrum)

    def directions(self, problem: Problem) -> list[bool]:
        """How it can read: by whole rows (False), by whole columns (True), or either way."""
        return [False]

    @abc.abstractmethod
    def cost(self, problem: Problem, strategy: Strategy) -> Cost: ...

    @abc.abstractmethod
    def solve(self, reader: Reader, problem: Problem, strategy: Strategy) -> Any:
        """A ``Solution``, or of two fields a ``Coupling``, within ``tol``; or an error."""


class StreamingSolver(Solver):
    """A solver whose summary can take in more samples."""

    @abc.abstractmethod
    def extend(self, reader: Reader, request: Request, previous: Summary | None) -> Summary | None:
        """One pass: the summary of the earlier samples and the reader's."""

    @abc.abstractmethod
    def spectrum(self, summary: Summary, request: Request) -> Spectrum: ...

    def as_factor(self, summary: Summary) -> Summary | None:
        """The summary as rows whose Gram matrix is the whole scatter, if it holds all of that."""
        return None

    def take_over(self, summary: Summary, maker: "StreamingSolver") -> Summary | None:
        """A summary to go on from, given another's or its own; None if it cannot."""
        return summary if maker is self else None

    def fixed_by_summary(self, old: Request, new: Request) -> str | None:
        """The parameter that a summary made for ``old`` cannot follow to ``new``, if any."""
        return None

    def without_samples(self, summary: Summary) -> Summary:
        """The summary in a form that tells only the samples' mean and scatter, for saving."""
        return summary.about_mean()
