"""The ``checkpoint`` parameter, for any estimator."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from daskpca.credentials import redacting
from daskpca.engine.checkpoints.journal import Journal
from daskpca.inputs.files.location import locate
from daskpca.solvers.problem import Problem
from daskpca.store.checkpoint import Checkpoint


@contextmanager
def resuming(
    parameters: Mapping[str, Any], problems: Sequence[Problem], step: str = "", **asked: Any
) -> Iterator[tuple[Sequence[Problem], Journal | None]]:
    """Yield the problems to run, and the journal of their checkpoint if there is one.

    The checkpoint is removed when the block ends, unless it fails. ``step`` names a fit that shares
    the checkpoint of a larger one. ``asked`` has whatever else a resumed fit must have in common.
    """
    path = parameters["checkpoint"]
    if path is None:
        yield problems, None
        return
    state = parameters["random_state"]
    asked["random_state"] = state if isinstance(state, int) else None
    with redacting(path):
        checkpoint = Checkpoint(locate(path, None), problems, asked, step)
        with checkpoint.journal() as journal:
            yield checkpoint.problems, journal
