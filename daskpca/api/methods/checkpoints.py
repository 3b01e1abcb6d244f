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
    """The problems to run and their journal. What fails in this block leaves the checkpoint.

    ``step`` names a fit that shares the checkpoint of a larger one.
    """
    if (path := parameters["checkpoint"]) is None:
        yield problems, None
        return
    state = parameters["random_state"]
    asked["random_state"] = state if isinstance(state, int) else None
    with redacting(path):
        checkpoint = Checkpoint(locate(path, None), problems, asked, step)
        with checkpoint.journal() as journal:
            yield checkpoint.problems, journal
