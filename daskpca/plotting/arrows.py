"""The biplot: scores, with arrows for the features that load most on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskpca.api.pca import PCA
from daskpca.plotting import canvas, planes
from daskpca.plotting.fields import shortened
from daskpca.plotting.scores import scatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ARROWS = 10
_REACH = 0.8
"""The longest arrow, as a share of the distance to the furthest sample."""
_LINE_HEIGHT = 0.045
"""Of a name, as a share of the height of the axes."""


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
    numbers = canvas.numbers(components, np.arange(1, len(model.components_) + 1))
    if len(numbers) != 2:
        raise ValueError(f"components={components!r} must name two components.")
    names, loadings = _largest_loadings(model, numbers)
    ax = canvas.new_figure(7.2, 5.6).add_subplot() if ax is None else ax
    scatter(scores, classes, numbers, ax=ax)
    furthest, longest = abs(ax.dataLim.get_points()).max(), np.hypot(*loadings.T).max()
    factor = float(f"{_REACH * furthest / longest:.2g}")
    tips = factor * loadings
    ax.update_datalim(tips * (1.7, 1.15))  # with room for the names
    ax.set_aspect("equal", adjustable="datalim")  # or the angles between arrows would mislead
    ax.autoscale_view()
    ax.apply_aspect()
    style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.003}
    ax.quiver(*np.zeros_like(tips).T, *tips.T, color="0.15", headwidth=4.5, **style)
    _name_arrows(names, tips, ax)
    canvas.set_title(ax, f"Scores, and loadings × {factor:g}")
    return ax


def _largest_loadings(model: PCA, numbers: list[int]) -> tuple[list[str], np.ndarray]:
    result = model.to_dataset()
    if "components" in result:
        fields = {"": result["components"]}
    else:
        fields = {str(name): result[f"{name}_components"] for name in model.variables_}
    found = []
    for variable, field in fields.items():
        pairs = field.sel(component=numbers).to_numpy().reshape(2, -1).T
        lengths = np.nan_to_num(np.hypot(*pairs.T))
        for at in np.argsort(-lengths, kind="stable")[:_MOST_ARROWS]:
            if lengths[at] > 0:
                found.append((_feature_name(variable, field, at), pairs[at]))
    found = sorted(found, key=lambda arrow: -np.hypot(*arrow[1]))[:_MOST_ARROWS]
    return [name for name, _ in found], np.array([pair for _, pair in found])


def _feature_name(variable: str, field: xr.DataArray, at: int) -> str:
    place = np.unravel_index(at, field.shape[1:])
    labels = [field[dim][i] for dim, i in zip(field.dims[1:], place, strict=True)]
    parts = [
        planes.level_name(label) if label.dtype.kind in "iufm" else shortened(str(label.item()))
        for label in labels
    ]
    return ", ".join(filter(None, [variable, *parts]))


def _name_arrows(names: list[str], tips: np.ndarray, ax: Axes) -> None:
    """Beside the tips, and moved away from the horizontal axis where they would overlap."""
    line = _LINE_HEIGHT * np.ptp(ax.get_ylim())
    halo = canvas.library("patheffects").withStroke(linewidth=2.5, foreground="white")
    taken: dict[float, list[float]] = {-1: [], 1: []}
    for at in np.argsort(abs(tips[:, 1])):
        x, y = tips[at]
        side, outwards = np.copysign(1, tips[at])
        while any(abs(y - other) < line for other in taken[side]):
            y += outwards * line / 8
        taken[side].append(y)
        ax.annotate(
            names[at],
            tuple(tips[at]),
            (x + side * line / 2, y),
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="small",
            path_effects=[halo],
            arrowprops={"arrowstyle": "-", "lw": 0.4, "color": "0.4", "relpos": (side < 0, 0.5)},
            **canvas.VERBATIM,
        )
