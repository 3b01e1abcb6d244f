"""The errors that daskpca raises beyond Python's own."""

import importlib
from types import ModuleType


class ToleranceError(ValueError):
    """A solver cannot reach the accuracy that was asked for."""


class TooLargeError(MemoryError, ValueError):
    """A job does not fit in the memory there is."""


class InputChangedError(ValueError):
    """Two passes over the input saw different values."""

    def __str__(self) -> str:
        return (
            "The input changed between passes, so no answer would be right. Let whatever writes "
            "to it finish, or seed what generates it, or store a copy and fit that."
        )


class BadValueError(ValueError):
    """A gap or an infinity, at a row and column that a higher layer can put into words."""

    def __init__(self, infinite: bool, row: int, column: int) -> None:
        super().__init__(infinite, row, column)
        self.infinite, self.row, self.column = infinite, row, column

    def explained(self, place: str, cure: str | None = None) -> ValueError:
        """The error that the user sees. By default its cure is to estimate the value."""
        if self.infinite:
            cure = cure or 'Replace it with a number, or with NaN and fit with missing="impute".'
            return ValueError(f"The input holds infinity at {place}. {cure}")
        return ValueError(
            f"The input has a gap (NaN or a fill value) at {place}. Only features that are missing "
            "in every sample of the fit, and samples missing in every feature, are left out. "
            + (cure or 'Fill the gap, or fit with missing="impute".')
        )


def require_memory(job: str, needed: float, available: float, cure: str) -> None:
    if needed > available:
        raise TooLargeError(
            f"{job} needs about {format_size(needed)} of memory, and there is "
            f"{format_size(available)}. {cure}"
        )


def format_size(size: float) -> str:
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
