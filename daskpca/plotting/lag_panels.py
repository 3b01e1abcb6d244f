"""The panels that show one mode of extended EOFs along its lags."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskpca.api.coupled import TwoFields
from daskpca.api.pca import PCA
from daskpca.plotting import canvas
from daskpca.plotting.fields import colours, panels, planes
from daskpca.plotting.fields.planes import LAG
from daskpca.plotting.patterns import heading, patterns_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 6


def lags(model: PCA | TwoFields, component: int = 1, *, ax: Any = None) -> Figure:
    """Draw how one component of extended EOFs evolves along its feature dimension ``lag``.

    Maps get a panel for each lag, with one colour scale for each variable. 1-D features become one
    image of lag by feature.

    Parameters
    ----------
    model : PCA, MCA or CCA
        A model of data with a dimension ``lag``.
    component : int
        Which to draw, from 1.
    ax : Axes or sequence of Axes, optional
        One for each panel, variable by variable, plain or cartopy's; by default in a new figure.
    """
    patterns = {name: p for name, p in patterns_of(model, None).items() if LAG in p.dims}
    if not patterns:
        raise ValueError(f"The model has no feature dimension {LAG!r}. Use plotting.components.")
    (number,) = canvas.component_numbers([component], np.arange(1, model.n_components_ + 1))
    modes = {
        name: planes.strongest(pattern.isel(component=number - 1, drop=True), keep=[LAG])
        for name, pattern in patterns.items()
    }
    counts = [mode.sizes[LAG] if _has_maps(mode) else 1 for mode, _ in modes.values()]
    total = sum(counts)
    if ax is None:
        inches = (6.4, 4.2) if total == 1 else (5.2, 1.9)
        axes = canvas.new_grid([None] * total, math.ceil(total / _MOST_ROWS), inches)
    else:
        axes = canvas.given_axes(ax, total, "These lags")
    groups = np.split(axes, np.cumsum(counts)[:-1])
    for (name, (mode, level)), own in zip(modes.items(), groups, strict=True):
        title = [heading(model, number), name, *level]
        if _has_maps(mode):
            _draw_maps(mode, title, own)
        else:
            canvas.set_title(own[0], *title)
            panels.draw_field(mode, colours.diverging(mode), colours.pattern_label(mode), own[0])
    return canvas.shown_once(axes[0].figure)


def _has_maps(mode: xr.DataArray) -> bool:
    return panels.is_plane(mode.isel({LAG: 0}))


def _draw_maps(mode: xr.DataArray, title: list[str], axes: np.ndarray) -> None:
    """Draw a map for each lag, with one colour bar for all."""
    scale = colours.diverging(mode)
    for place, ax in enumerate(axes):
        lag = planes.level_name(mode, LAG, place)
        if place == 0:
            canvas.set_title(ax, *title, lag)
        else:
            canvas.set_title(ax, lag)
        field = mode.isel({LAG: place})
        mesh = panels.lay_out(field, ax)
        drawn = panels.paint(mesh.values(field), mesh, scale, ax)
        if any(_is_below(other, ax) for other in axes):
            ax.set_xlabel("")
    bar = axes[0].figure.colorbar(drawn, ax=list(axes), aspect=35, shrink=0.8)
    bar.set_label(colours.pattern_label(mode).replace("\n", " "), **canvas.VERBATIM)


def _is_below(other: Any, ax: Any) -> bool:
    return other.get_position().y1 <= ax.get_position().y0
