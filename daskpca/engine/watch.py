"""What the user is told of a computation: how far it is, and where it failed."""

import sys
import warnings
from types import TracebackType
from typing import Self

from dask.typing import Key
from tqdm import TqdmWarning

from daskpca.thresholds import thresholds

_KEYS_NAMED = 8


class Watch:
    """``progress=None`` shows a bar on a terminal or in a notebook, once the work is slow."""

    def __init__(self, label: str, progress: bool | None) -> None:
        self.label = label
        self.shown = _someone_is_looking() if progress is None else progress
        self.suspects: list[Key] = []
        """After a failure, the tasks that it may have come from."""
        delay = 0 if progress else thresholds.slow_seconds
        options = {"desc": label, "unit": "task", "delay": delay, "leave": not delay}
        self._bar = _bar_class()(**options, miniters=0) if self.shown else None

    def advance(self, done: int, total: int) -> None:
        if self._bar is not None:
            self._bar.total = total
            self._bar.update(done - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.close()
        if self.suspects and isinstance(error, Exception) and not _says_where(error):
            keys = " or ".join(sorted(map(str, self.suspects))[:_KEYS_NAMED])
            more = ", among others" * (len(self.suspects) > _KEYS_NAMED)
            error.add_note(f"Dask was computing {keys}{more}.")


def _bar_class() -> type:
    """A widget in a notebook that has ipywidgets, and text elsewhere, which needs no warning."""
    with warnings.catch_warnings(action="ignore", category=TqdmWarning):
        from tqdm.auto import tqdm
    return tqdm


def _someone_is_looking() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _says_where(error: Exception) -> bool:
    """daskpca's own refusals do, and so does the error of a chunk that a pass itself read."""
    return isinstance(error, ValueError) or hasattr(error, "__notes__")
