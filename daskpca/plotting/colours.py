"""The colour scale that suits a field, and its labelled bar."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskpca.inputs.coords import COMPONENT, attribute
from daskpca.plotting import canvas
from daskpca.plotting.geography import is_projected
from daskpca.plotting.projections import STRIP

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Scale = dict[str, Any]
"""The ``cmap`` and ``norm`` arguments of matplotlib."""

_P_LEVELS = [0, 0.001, 0.01, 0.05, 0.1, 1]
_MINOR_SIGN = 0.1
"""A field that passes 0 by less than this share of its range, like sea temperature in °C, has no
natural centre."""


def scale_and_label(field: xr.DataArray) -> tuple[Scale, str]:
    """For a field of any kind. daskpca's own maps say in their long name what they are."""
    kind = attribute(field, "long_name")
    of = "" if field.name is None else f"{field.name}\n"
    if kind.startswith("p-value"):
        colours = canvas.library("colors")
        palette = colours.ListedColormap(["#08519c", "#4292c6", "#9ecae1", "#fff3c4", "white"])
        return _scale(palette, colours.BoundaryNorm(_P_LEVELS, palette.N)), f"{of}p-value"
    if kind.startswith("correlation"):
        return _linear("RdBu_r", -1, 1), f"{of}correlation"
    if kind.startswith("regression"):
        return diverging(field), canvas.with_units(f"{of}regression", field)
    if kind.startswith("pattern") and kind.endswith("per standard deviation of its score"):
        return diverging(field), pattern_label(field)
    label = canvas.with_units(kind if field.name is None else field.name, field).strip()
    low, high = _range(field)
    if COMPONENT in field.coords or min(-low, high) >= _MINOR_SIGN * (high - low):
        return diverging(field), label
    return _linear("viridis", low, high), label


def pattern_label(pattern: xr.DataArray) -> str:
    units = pattern.attrs.get("units")
    per = "per s.d. of score" if units in (None, "", "1") else f"{units} per s.d. of score"
    return f"{'Pattern' if pattern.name is None else pattern.name}\n({per})"


def diverging(field: xr.DataArray) -> Scale:
    limit = max(map(abs, _range(field))) or 1
    return _linear("RdBu_r", -limit, limit)


def add_bar(drawn: Any, label: str, ax: Axes) -> None:
    """A colour bar that follows its axes, whatever shape a projection gives them."""
    width, height = np.abs(ax.viewLim.size)
    if is_projected(ax) and width > STRIP * height:
        below = ax.inset_axes((-1.5, -0.42, 3, 0.11), transform=_inches_from(ax, 0.5, 0))
        bar = ax.figure.colorbar(drawn, cax=below, orientation="horizontal")
        label = label.replace("\n", " ")
    else:
        gap = 0.11 if is_projected(ax) else 0.03  # room for the labels of the meridians
        bar = ax.figure.colorbar(drawn, cax=ax.inset_axes((1 + gap, 0, 0.03, 1)))
    if hasattr(drawn.norm, "boundaries"):
        bar.set_ticks(_P_LEVELS, labels=[f"{level:g}" for level in _P_LEVELS])
    bar.set_label(label, **canvas.VERBATIM)


def _inches_from(ax: Axes, x: float, y: float) -> Any:
    origin = canvas.library("transforms").ScaledTranslation(x, y, ax.transAxes)
    return ax.figure.dpi_scale_trans + origin


def _range(field: xr.DataArray) -> tuple[float, float]:
    values = field.to_numpy()
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if values.size else (0, 0)


def _linear(name: str, low: float, high: float) -> Scale:
    palette = canvas.library("pyplot").colormaps[name]
    return _scale(palette, canvas.library("colors").Normalize(low, high))


def _scale(palette: Any, norm: Any) -> Scale:
    return {"cmap": palette.with_extremes(bad=canvas.MASKED), "norm": norm}
