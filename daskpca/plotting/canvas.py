"""What all the plots share: figures, axes, and text that is shown as it was written."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskpca.errors import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that holds a user's names, where a "$" must not start a formula."""

MASKED = "0.75"
LEADING = 3
"""How many components are drawn when none are named."""


def library(module: str) -> ModuleType:
    return require(f"matplotlib.{module}", "plot")


def new_figure(width: float = 6.4, height: float = 4.2) -> Figure:
    return library("pyplot").figure(figsize=(width, height), layout="constrained")


def axes(ax: Axes | None) -> Axes:
    return new_figure().add_subplot() if ax is None else ax


def panels(
    count: int, columns: int, inches: tuple[float, float], projection: Any = None
) -> np.ndarray:
    """The axes of a new figure, row by row, each about this wide and high."""
    rows = math.ceil(count / columns)
    figure = new_figure(columns * inches[0], rows * inches[1])
    return np.array(
        [figure.add_subplot(rows, columns, i + 1, projection=projection) for i in range(count)]
    )


def given_axes(ax: Any, count: int, what: str) -> np.ndarray:
    found = np.ravel(ax)
    if len(found) != count:
        raise ValueError(f"{what} need {count} axes, and ax has {len(found)}. Give that many.")
    return found


def shown_once(figure: Figure) -> Figure:
    """The figure, which a notebook will not repeat at the end of the cell that displayed it."""
    # IPython calls this method of whatever it displays, and then draws the figure as usual.
    vars(figure)["_repr_mimebundle_"] = functools.partial(_leave_pyplot, figure)
    return figure


def _leave_pyplot(figure: Figure, **_: Any) -> dict:
    pyplot = library("pyplot")
    if "inline" in pyplot.get_backend():  # which shows and closes all open figures after a cell
        pyplot.close(figure)
    return {}


def set_title(ax: Axes, *parts: str) -> None:
    ax.set_title(", ".join(filter(None, parts)), fontsize="medium", **VERBATIM)


def whole_number_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(library("ticker").MaxNLocator(integer=True, min_n_ticks=1))


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **placement: Any) -> None:
    # Matplotlib hides a label that starts with "_", so the texts are put in afterwards.
    box = ax.legend(handles, [" "] * len(labels), fontsize="small", **placement)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **VERBATIM)
    box.get_title().set(**VERBATIM)


def with_units(name: object, array: xr.DataArray) -> str:
    units = array.attrs.get("units")
    return str(name) if units in (None, "", "1") else f"{name} ({units})"


def numbers(chosen: int | Sequence[int] | None, available: Any) -> list[int]:
    """The component numbers that were asked for, or the leading ones."""
    known = np.asarray(available).tolist()
    wanted = known[:LEADING] if chosen is None else np.atleast_1d(chosen).tolist()
    if not wanted or not set(wanted) <= set(known):
        raise ValueError(
            f"components={chosen!r} must name some of the components {known[0]} to {known[-1]}."
        )
    return wanted


def is_monotonic(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())
