"""What a solver is: its abilities, its cost, and its way to the leading eigenpairs."""

import abc
from typing import Any, ClassVar, NamedTuple

from daskpca.engine import Reader
from daskpca.model.decomposition import Spectrum
from daskpca.model.request import Request
from daskpca.model.summary import Summary
from daskpca.numerics.moments import Moments
from daskpca.solvers.problem import Cost, Problem


class Solution(NamedTuple):
    moments: Moments
    spectrum: Spectrum
    summary: Summary | None = None
    converged: bool = True
    """False only if ``max_passes`` ended an iteration."""


class Solver(abc.ABC):
    name: ClassVar[str]
    iterative: ClassVar[bool] = False
    """Whether it refines a few components pass by pass, and so never has the whole spectrum."""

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
    def cost(self, problem: Problem) -> Cost: ...

    @abc.abstractmethod
    def solve(self, reader: Reader, problem: Problem) -> Any:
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
