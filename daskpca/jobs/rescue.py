"""Keeps a fitted model whose save has failed."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from daskpca.engine.resources import scratch_folder


@contextmanager
def rescuing(model: Any) -> Iterator[None]:
    """If the block fails, save the model alone in a private folder, and name that in the error."""
    try:
        yield
    except Exception as error:
        for parent in (scratch_folder(), Path.cwd()):
            path = _saved_under(parent, model)
            if path is not None:
                error.add_note(f"The fit is not lost: its model is in {path}")
                break
        raise


def _saved_under(parent: Path, model: Any) -> Path | None:
    """Save the model in a new folder. Return None if that fails too."""
    with suppress(Exception), ExitStack() as on_failure:  # the first error says more
        folder = Path(tempfile.mkdtemp(prefix="daskpca-rescued-", dir=parent))
        on_failure.callback(folder.rmdir)
        model.to_zarr(folder / "model.zarr")
        on_failure.pop_all()
        return folder / "model.zarr"
    return None
