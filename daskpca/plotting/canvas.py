"""What all the plots share: figures, colours, and text that is shown as it was written."""

from __future__ import annotations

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
