"""The solvers by name, and which of them to try. No other module names one."""

from collections.abc import Collection, Iterator

from daskpca.solvers.base import Solver, StreamingSolver
from daskpca.solvers.covariance import Covariance
from daskpca.solvers.cross.covariance import CrossCovariance
from daskpca.solvers.cross.gram import CrossGram
from daskpca.solvers.cross.krylov import CrossKrylov
from daskpca.solvers.gradient import Gradient
from daskpca.solvers.gram import Gram
from daskpca.solvers.krylov import Krylov, LeanKrylov
from daskpca.solvers.problem import Problem
from daskpca.solvers.tsqr import TSQR

SOLVERS: dict[str, Solver] = {
    solver.name: solver
    for solver in (  # The first that prefers a problem gets it.
        Covariance(),
        Gram(),
        TSQR(),
        Krylov(),
        Gradient(),
    )
}
CROSS_SOLVERS: dict[str, Solver] = {
    solver.name: solver for solver in (CrossGram(), CrossCovariance(), CrossKrylov())
}
_LEAN_KRYLOV = LeanKrylov()
STREAMS = {name: solver for name, solver in SOLVERS.items() if isinstance(solver, StreamingSolver)}
EXACT_STREAM = STREAMS[TSQR.name]
LEAN_STREAM = STREAMS[Gradient.name]


def choices(problem: Problem, name: str) -> Iterator[tuple[Solver, str]]:
    """Yield the solvers to compare, each with the reason to prefer it or with "".

    A solver that has a reason is taken if it fits in memory, whatever it costs.
    """
    known = CROSS_SOLVERS if problem.sides else SOLVERS
    if name != "auto":
        yield known[name], "asked for by name"
        if name == _LEAN_KRYLOV.name and _LEAN_KRYLOV.suits(problem):
            yield _LEAN_KRYLOV, "asked for by name"
        if known[name].iterative and problem.request.max_passes == 1 and not problem.sides:
            yield LEAN_STREAM, ""  # all that one pass can give is the streaming estimate
        return
    preferred = None
    for solver in known.values():
        reason = solver.preferred(problem)
        if reason:
            preferred = solver
            yield solver, reason
            break
    for solver in known.values():
        if solver is not preferred and solver.suits(problem):
            yield solver, ""
    if _LEAN_KRYLOV.suits(problem):
        yield _LEAN_KRYLOV, ""


def stabler(problem: Problem, tried: Collection[str]) -> list[str]:
    """Return the names of the solvers to try after a miss of ``tol``.

    TSQR squares nothing that matters, and Krylov deflates the large variances.
    """
    return [
        name
        for name in (TSQR.name, Krylov.name)
        if name not in tried and SOLVERS[name].suits(problem)
    ]


def for_stream(name: str, earlier: str | None) -> StreamingSolver:
    """Return the solver for a stream's next batch, given the name of the ``earlier`` one.

    The default is TSQR, since a batch cannot be read again should the covariance lose too much.
    """
    if name != "auto":
        return STREAMS[name]
    return LEAN_STREAM if earlier == LEAN_STREAM.name else EXACT_STREAM
