"""The biplot: scores, with arrows for the features that load most on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from daskpca.api.pca import PCA
from daskpca.plotting import canvas, labels, ticks
from daskpca.plotting.fields import planes
from daskpca.plotting.scores.points import scatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ARROWS = 10
_REACH = 0.8
"""The longest arrow, as a share of the distance to the furthest sample."""
_LINE_HEIGHT = 0.045
"""Of a name, as a share of the height of the axes."""


class _Arrow(NamedTuple):
    name: str
    loadings: np.ndarray


def biplot(
    model: PCA,
    scores: Any,
    classes: Any = None,
    components: Sequence[int] = (1, 2),
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw the samples on two components, with arrows for the ten largest loadings.

    An arrow is a feature's entries in ``components_``, times one factor that the title gives.

    Parameters
    ----------
    model : PCA
        A fitted model.
    scores, classes
        As in `scatter`.
    components : sequence of int
        Two components, from 1.
    ax : Axes, optional
        Where to draw; by default in a new figure.
    """
    numbers = canvas.component_numbers(components, np.arange(1, len(model.components_) + 1))
    if len(numbers) != 2:
        raise ValueError(f"components={components!r} must name two components.")
    arrows = _longest_arrows(model, numbers)
    if ax is None:
        ax = canvas.new_figure(7.2, 5.6).add_subplot()
    scatter(scores, classes, numbers, ax=ax)
    loadings = np.array([arrow.loadings for arrow in arrows])
    furthest = abs(ax.dataLim.get_points()).max()
    factor = float(f"{_REACH * furthest / np.hypot(*loadings.T).max():.2g}")
    tips = factor * loadings
    ax.update_datalim(tips * (1.7, 1.15))  # with room for the names
    ax.autoscale_view()
    ax.apply_aspect()
    style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.003}
    ax.quiver(*np.zeros_like(tips).T, *tips.T, color="0.15", headwidth=4.5, **style)
    _name_arrows([arrow.name for arrow in arrows], tips, ax)
    canvas.set_title(ax, f"Scores, and loadings × {factor:g}")
    return ax


def _longest_arrows(model: PCA, numbers: list[int]) -> list[_Arrow]:
    result = model.to_dataset()
    if "components" in result:
        fields = {"": result["components"]}
    else:
        fields = {str(name): result[f"{name}_components"] for name in model.variables_}
    arrows = []
    for variable, field in fields.items():
        pairs = field.sel(component=numbers).to_numpy().reshape(2, -1).T
        lengths = np.nan_to_num(np.hypot(*pairs.T))
        for feature in np.argsort(-lengths, kind="stable")[:_MOST_ARROWS]:
            if lengths[feature] > 0:
                arrows.append(_Arrow(_feature_name(variable, field, feature), pairs[feature]))
    return sorted(arrows, key=lambda arrow: -np.hypot(*arrow.loadings))[:_MOST_ARROWS]


def _feature_name(variable: str, field: xr.DataArray, feature: int) -> str:
    """A feature's variable and its labels. A number alone would not say what it is."""
    parts = [variable] if variable else []
    for dim, place in zip(field.dims[1:], np.unravel_index(feature, field.shape[1:]), strict=True):
        coordinate = ticks.best_coordinate(field, dim)
        if coordinate is None or coordinate.dtype.kind in "iufm":
            parts.append(planes.level_name(field, dim, place))
        else:
            parts.append(labels.shortened(labels.text(coordinate.to_numpy()[place])))
    return ", ".join(parts)


def _name_arrows(names: list[str], tips: np.ndarray, ax: Axes) -> None:
    """Write the names beside the tips, and further up or down where they would overlap."""
    line = _LINE_HEIGHT * np.ptp(ax.get_ylim())
    halo = canvas.library("patheffects").withStroke(linewidth=2.5, foreground="white")
    heights_taken: dict[float, list[float]] = {-1: [], 1: []}
    for arrow in np.argsort(abs(tips[:, 1])):
        x, y = tips[arrow]
        side, outwards = np.copysign(1, tips[arrow])
        while any(abs(y - other) < line for other in heights_taken[side]):
            y += outwards * line / 8
        heights_taken[side].append(y)
        ax.annotate(
            names[arrow],
            tuple(tips[arrow]),
            (x + side * line / 2, y),
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="small",
            path_effects=[halo],
            arrowprops={"arrowstyle": "-", "lw": 0.4, "color": "0.4", "relpos": (side < 0, 0.5)},
            **canvas.VERBATIM,
        )
