"""The colour scale that suits a field, and its labelled bar."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskpca.inputs.coords import COMPONENT, attribute
from daskpca.plotting import canvas, labels
from daskpca.plotting.fields.projections import STRIP, is_projected

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Scale = dict[str, Any]
"""The ``cmap`` and ``norm`` arguments of matplotlib."""

_P_LEVELS = [0, 0.001, 0.01, 0.05, 0.1, 1]
_MINOR_SIGN = 0.1
"""A field that passes 0 by less than this share of its range, like sea temperature in °C, has no
natural centre."""


def scale_and_label(field: xr.DataArray) -> tuple[Scale, str]:
    """A field's scale and the title of its bar. daskpca's maps tell their kind in ``long_name``."""
    kind = attribute(field, "long_name")
    of = "" if field.name is None else f"{field.name}\n"
    if kind.startswith("p-value"):
        colours = canvas.library("colors")
        palette = colours.ListedColormap(["#08519c", "#4292c6", "#9ecae1", "#fff3c4", "white"])
        return _scale(palette, colours.BoundaryNorm(_P_LEVELS, palette.N)), f"{of}p-value"
    if kind.startswith("correlation"):
        return _linear("RdBu_r", -1, 1), f"{of}correlation"
    if kind.startswith("regression"):
        return diverging(field), labels.with_units(f"{of}regression", field)
    if kind.startswith("pattern") and kind.endswith("per standard deviation of its score"):
        return diverging(field), pattern_label(field)
    label = labels.with_units(kind if field.name is None else str(field.name), field).strip()
    low, high = _range(field)
    if COMPONENT in field.coords or min(-low, high) >= _MINOR_SIGN * (high - low):
        return diverging(field), label
    return _linear("viridis", low, high), label


def pattern_label(pattern: xr.DataArray) -> str:
    name = "Pattern" if pattern.name is None else pattern.name
    units = f"{labels.units_of(pattern)} per s.d. of score".lstrip()
    return f"{name}\n({units})"


def diverging(field: xr.DataArray) -> Scale:
    """A scale from blue to red that is centred on 0, and reaches the field's largest value."""
    return centred(max(map(abs, _range(field))))


def centred(limit: float) -> Scale:
    """A scale from blue at minus this limit to red at the limit."""
    limit = limit or 1
    return _linear("RdBu_r", -limit, limit)


def add_bar(drawn: Any, label: str, ax: Axes, extend: str = "neither") -> None:
    """Add a colour bar that follows its axes, whatever their shape. It may ``extend`` in arrows."""
    width, height = np.abs(ax.viewLim.size)
    if is_projected(ax) and width > STRIP * height:
        below = ax.inset_axes((-1.5, -0.42, 3, 0.11), transform=_inches_from(ax, 0.5, 0))
        bar = ax.figure.colorbar(drawn, cax=below, orientation="horizontal", extend=extend)
        label = label.replace("\n", " ")
    else:
        gap = 0.11 if is_projected(ax) else 0.03  # room for the labels of the meridians
        thickness = 0.03
        if ax.get_aspect() == 1:
            thickness *= max(1, height / width)  # or a narrow image would have a hair for a bar
        beside = ax.inset_axes((1 + max(gap, thickness), 0, thickness, 1))
        bar = ax.figure.colorbar(drawn, cax=beside, extend=extend)
    if hasattr(drawn.norm, "boundaries"):
        bar.set_ticks(_P_LEVELS, labels=[f"{level:g}" for level in _P_LEVELS])
    bar.set_label(label, **canvas.VERBATIM)


def _inches_from(ax: Axes, x: float, y: float) -> Any:
    """The transform that counts inches from this point of the axes."""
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
