"""What all the plots share: figures, axes, and text that is shown as it was written."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from daskpca.errors import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that holds a user's names, where a "$" must not start a formula."""
BESIDE: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1.02, 0.5)}
"""The place of a legend to the right of its axes."""
ZERO_LINE: dict[str, Any] = {"color": "0.6", "linewidth": 0.6, "zorder": 0}

MASKED = "0.75"
"""The grey of a cell that has no value."""
LEADING = 3
"""How many components are drawn when none are named."""


def library(module: str) -> ModuleType:
    """One of matplotlib's modules, or an error that names the extra to install."""
    return require(f"matplotlib.{module}", "plot")


def new_figure(width: float = 6.4, height: float = 4.2) -> Figure:
    return library("pyplot").figure(figsize=(width, height), layout="constrained")


def axes(ax: Axes | None) -> Axes:
    """The axes that were given, or else those of a new figure."""
    return new_figure().add_subplot() if ax is None else ax


def new_grid(projections: Sequence[Any], columns: int, inches: tuple[float, float]) -> np.ndarray:
    """The axes of a new figure, row by row: one for each projection, where None is a plain one.

    Each is about as wide and high as ``inches``.
    """
    rows = math.ceil(len(projections) / columns)
    figure = new_figure(columns * inches[0], rows * inches[1])
    return np.array(
        [
            figure.add_subplot(rows, columns, number, projection=projection)
            for number, projection in enumerate(projections, start=1)
        ]
    )


def given_axes(ax: Any, count: int, what: str) -> np.ndarray:
    """The caller's axes as a flat array, which must have this many."""
    found = np.ravel(ax)
    if len(found) != count:
        raise ValueError(f"{what} need {count} axes, and ax has {len(found)}. Give that many.")
    return found


def keep_proportions(ax: Axes) -> None:
    """Give all axes one scale, so that distances and angles are true."""
    shares_x = len(ax.get_shared_x_axes().get_siblings(ax)) > 1
    shares_y = len(ax.get_shared_y_axes().get_siblings(ax)) > 1
    # Matplotlib cannot widen limits that are both shared, and shrinks the frame instead.
    ax.set_aspect("equal", adjustable="box" if shares_x and shares_y else "datalim")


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


def whole_number_ticks(axis: Any) -> None:
    locator = library("ticker").MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1)
    axis.set_major_locator(locator)


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **placement: Any) -> None:
    """Add a legend whose labels are shown as they were written."""
    # Matplotlib hides a label that starts with "_", so the texts are put in afterwards.
    box = ax.legend(handles, [" "] * len(labels), fontsize="small", **placement)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **VERBATIM)
    box.get_title().set(**VERBATIM)


def component_numbers(chosen: int | Sequence[int] | None, available: Any) -> list[int]:
    """The numbers of the components that were asked for, or of the leading ones."""
    known = np.asarray(available).tolist()
    wanted = known[:LEADING] if chosen is None else np.atleast_1d(chosen).tolist()
    if not wanted or not set(wanted) <= set(known):
        raise ValueError(
            f"components={chosen!r} must name some of the components {known[0]} to {known[-1]}."
        )
    return wanted
