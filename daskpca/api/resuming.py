"""The ``checkpoint`` parameter, for any estimator."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from daskpca.credentials import redacting
from daskpca.engine.journal import Journal
from daskpca.inputs.files.location import locate
from daskpca.solvers.job import Job
from daskpca.store.checkpoint import Checkpoint


@contextmanager
def resuming(
    parameters: Mapping[str, Any], jobs: Sequence[Job], **asked: Any
) -> Iterator[tuple[Sequence[Job], Journal | None]]:
    """The jobs to run and their journal. What fails in this block leaves the checkpoint."""
    if (path := parameters["checkpoint"]) is None:
        yield jobs, None
        return
    state = parameters["random_state"]
    asked["random_state"] = state if isinstance(state, int) else None
    with redacting(path):
        checkpoint = Checkpoint(locate(path, None), jobs, asked)
        with checkpoint.journal() as journal:
            yield checkpoint.jobs, journal
