"""What the user is told of a computation: how far it is, and where it failed."""

import sys
import threading
import time
import warnings
from collections.abc import Callable
from types import TracebackType
from typing import Self

from dask.typing import Key
from tqdm import TqdmWarning

from daskpca.thresholds import thresholds

_KEYS_NAMED = 8


class Progress:
    """The progress bar of one computation.

    With ``show=None`` it appears on a terminal or in a notebook, once the work is slow. It counts
    tasks or, if the calls report ``steps`` themselves, those. ``tick`` is called now and then.
    """

    def __init__(
        self, label: str, show: bool | None, steps: int = 0, tick: Callable[[], None] | None = None
    ) -> None:
        self.label = label
        self.shown = _someone_is_looking() if show is None else show
        self.counts_steps = steps > 0
        self.suspects: list[Key] = []
        """After a failure, the tasks that it may have come from."""
        self.fetched: float = 0
        """How many bytes its tasks have received over the network."""
        self._began = time.monotonic()
        self._steps = steps
        self._steps_done = 0
        self._tick = tick
        self._lock = threading.RLock()
        self._bar = None
        if self.shown:
            delay = 0 if show else thresholds.slow_seconds
            self._bar = _bar_class()(desc=label, unit="", delay=delay, leave=not delay, miniters=0)

    def step_done(self) -> None:
        """Count one of the steps that the calls report themselves."""
        with self._lock:
            self._steps_done += 1
            if self.counts_steps:
                self._show(self._steps_done, self._steps)

    def add_fetched(self, size: int) -> None:
        """Count bytes that a task has received over the network."""
        with self._lock:
            self.fetched += size

    def tasks_done(self, done: int, total: int) -> None:
        """Show how many tasks are done, unless the bar counts steps."""
        if not self.counts_steps:
            self._show(done, total)

    def tick(self) -> None:
        """Call the ``tick`` function, if there is one."""
        if self._tick:
            with self._lock:
                self._tick()

    def _show(self, done: int, total: int) -> None:
        self.tick()
        if self._bar is None:
            return
        if self.fetched:
            rate = self.fetched / 1e6 / max(time.monotonic() - self._began, 1e-3)
            self._bar.set_postfix_str(f"{rate:,.1f} MB/s", refresh=False)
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
            if len(self.suspects) > _KEYS_NAMED:
                keys += ", among others"
            error.add_note(f"Dask was computing {keys}.")


def _bar_class() -> type:
    """Return tqdm's bar: a widget in a notebook that has ipywidgets, and text elsewhere."""
    with warnings.catch_warnings(action="ignore", category=TqdmWarning):
        from tqdm.auto import tqdm
    return tqdm


def _someone_is_looking() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _says_where(error: Exception) -> bool:
    """Whether an error names its place, as daskpca's refusals and a pass's failed reads do."""
    return isinstance(error, ValueError) or hasattr(error, "__notes__")
