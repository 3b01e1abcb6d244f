"""The solvers by name, and which of them to try. No other module names one."""

from collections.abc import Collection, Iterator

from daskpca.solvers.base import Solver, StreamingSolver
from daskpca.solvers.covariance import Covariance
from daskpca.solvers.cross.covariance import CrossCovariance
from daskpca.solvers.cross.gram import CrossGram
from daskpca.solvers.cross.krylov import CrossKrylov
from daskpca.solvers.gradient import Gradient
from daskpca.solvers.gram import Gram
from daskpca.solvers.krylov import Krylov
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
STREAMS = {name: s for name, s in SOLVERS.items() if isinstance(s, StreamingSolver)}
EXACT_STREAM, LEAN_STREAM = STREAMS[TSQR.name], STREAMS[Gradient.name]


def choices(problem: Problem, name: str) -> Iterator[tuple[Solver, str]]:
    """The solvers to weigh. One that comes with a reason is taken if it fits, at any cost."""
    known = CROSS_SOLVERS if problem.sides else SOLVERS
    if name != "auto":
        yield known[name], "asked for by name"
        if known[name].iterative and problem.request.max_passes == 1 and not problem.sides:
            yield LEAN_STREAM, ""  # all that one pass can give is the streaming estimate
        return
    preferred = [(s, why) for s in known.values() if (why := s.preferred(problem))][:1]
    yield from preferred
    others = [s for s in known.values() if s not in dict(preferred) and s.suits(problem)]
    yield from ((solver, "") for solver in others)


def stabler(problem: Problem, tried: Collection[str]) -> list[str]:
    """What to try after a miss of ``tol``: TSQR, and Krylov, which deflates the large variances."""
    return [
        name
        for name in (TSQR.name, Krylov.name)
        if name not in tried and SOLVERS[name].suits(problem)
    ]


def for_stream(name: str, earlier: str | None) -> StreamingSolver:
    """By default TSQR, since a batch cannot be read again should the covariance lose too much."""
    if name != "auto":
        return STREAMS[name]
    return LEAN_STREAM if earlier == LEAN_STREAM.name else EXACT_STREAM
