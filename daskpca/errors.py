"""The errors that daskpca raises beyond Python's own, and messages that name parameters."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple, Self


class Option(NamedTuple):
    """A parameter that a message names, with its value if the message means one."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        if self.value is ...:
            return self.name
        if isinstance(self.value, str):
            return f'{self.name}="{self.value}"'
        return f"{self.name}={self.value!r}"


class Message(str):
    """Text that remembers which of its words name parameters.

    It reads in Python's terms, and the command can spell the parameters as its own options.
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        flat: list[str | Option] = []
        for part in parts:
            if isinstance(part, Message):
                flat.extend(part.parts)
            else:
                flat.append(part)
        message = super().__new__(cls, "".join(map(str, flat)))
        message.parts = tuple(flat)
        return message

    @classmethod
    def filled(cls, template: str, *values: str | Option) -> Self:
        """Return the template with a value for each ``{}``.

        The template must not hold a user's text.
        """
        pairs = zip(template.split("{}"), (*values, ""), strict=True)
        return cls(*(part for pair in pairs for part in pair))

    def spelled(self, spell: Callable[[Option], str]) -> str:
        """Return the text, with each parameter as ``spell`` writes it."""
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.parts)


class ToleranceError(ValueError):
    """A solver that was asked for by name cannot meet ``tol``, or an iteration does not settle."""


class TooLargeError(MemoryError, ValueError):
    """A job does not fit in the available memory."""


class ConflictError(ValueError):
    """Two arguments exclude each other. The command reports this as a mistake of usage."""


class InputChangedError(ValueError):
    """Two passes over the input saw different values."""

    def __str__(self) -> str:
        return (
            "The input changed between passes, so no answer would be right. Let whatever writes "
            "to it finish, or seed what generates it, or store a copy and fit that."
        )


class ReplacedFileError(OSError):
    """A file is no longer the one whose metadata was read, so its chunks lie elsewhere."""


class LostDataError(OSError):
    """A worker died with the only copy of something that no task can make again."""

    def __str__(self) -> str:
        return (
            "A worker was lost with the only copy of data that had been sent to it. If the input "
            "was scattered, or is a lazy result of a model, make it anew. If workers keep "
            "dying, their logs say why."
        )


class BadValueError(ValueError):
    """The input has a gap or an infinity at a row and a column of the matrix.

    A higher layer, which knows the labels, turns it into the error that the user sees.
    """

    def __init__(self, infinite: bool, row: int, column: int) -> None:
        super().__init__(infinite, row, column)
        self.infinite = infinite
        self.row = row
        self.column = column

    def explained(self, place: str, advice: str | None = None) -> ValueError:
        """Return the error that the user sees. The default advice is to impute the value."""
        impute = Message("fit with ", Option("missing", "impute"), ".")
        if self.infinite:
            advice = advice or Message("Replace it with a number, or with NaN and ", impute)
            return ValueError(Message(f"The input holds infinity at {place}. ", advice))
        found = (
            f"The input has a gap (NaN or a fill value) at {place}. Only features that are missing "
            "in every sample of the fit, and samples missing in every feature, are left out. "
        )
        return ValueError(Message(found, advice or Message("Fill the gap, or ", impute)))


@contextmanager
def explaining(describe: Callable[[int, int], str]) -> Iterator[None]:
    """Replace a ``BadValueError`` by an error that names its place as ``describe`` does."""
    try:
        yield
    except BadValueError as error:
        raise error.explained(describe(error.row, error.column)) from None


def require_memory(job: str, needed: float, available: float, advice: str) -> None:
    """Raise ``TooLargeError`` if a job needs more bytes than are available."""
    if needed > available:
        sizes = (
            f" needs about {format_size(needed)} of memory, and there is {format_size(available)}. "
        )
        raise TooLargeError(Message(job, sizes, advice))


def format_size(size: float) -> str:
    """Return a number of bytes as text, such as "1.5 GB"."""
    for unit in ("kB", "MB", "GB", "TB"):
        size /= 1000
        if size < 999.5:
            return f"{size:.3g} {unit}"
    return f"{size / 1000:,.0f} PB"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which comes with daskpca's {extra} extra. In a clone of "
            f'daskpca, run: pip install ".[{extra}]"'
        ) from error
