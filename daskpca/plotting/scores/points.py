"""Scores as points in the plane of two components, or in the space of three."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs.coords import COMPONENT
from daskpca.plotting import canvas, labels
from daskpca.plotting.canvas import VERBATIM
from daskpca.plotting.scores import samples

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLASSES = 20
_NAMED_ON_BAR = 5


def scatter(
    scores: Any, classes: Any = None, components: Sequence[int] = (1, 2), *, ax: Axes | None = None
) -> Axes:
    """Draw the samples on two or three components, with one scale on all axes.

    Parameters
    ----------
    scores : array, DataFrame or DataArray
        What `PCA.transform` returned. Of more than 50,000 samples, an even selection is loaded.
    classes : array-like, DataArray or str, optional
        What to colour by: a value for each sample, or the name of a coordinate of the scores.
        Up to 20 classes get a legend, and more, or many dates, a colour bar.
    components : sequence of int
        Two or three components, from 1.
    ax : Axes, optional
        Where to draw; for three components it needs ``projection="3d"``.
    """
    scores = samples.labelled(scores)
    numbers = canvas.component_numbers(components, scores[COMPONENT])
    if len(numbers) not in (2, 3):
        raise ValueError(f"components={components!r} must name two or three components.")
    if ax is not None and (ax.name == "3d") != (len(numbers) == 3):
        raise ValueError('Three components need an ax with projection="3d", and two a plain one.')
    if classes is not None:
        scores = samples.with_classes(scores, classes)
    chosen = samples.selection(scores, numbers)
    if ax is None:
        ax = canvas.new_figure(6.4, 5).add_subplot(projection="3d" if len(numbers) == 3 else None)
    draw_points(chosen.scores, ax)
    return ax


def draw_points(scores: xr.DataArray, ax: Any) -> None:
    """Draw scores that are in memory, and have just the components for the axes."""
    numbers = scores[COMPONENT].to_numpy()
    points = scores.to_numpy().reshape(-1, len(numbers))
    size = float(np.clip(20_000 / len(points), 1, 25))
    style = {"s": size, "linewidths": 0, "alpha": 0.8, "rasterized": len(points) > 5000}
    if samples.CLASSES in scores.coords:
        sizes = dict(scores.isel({COMPONENT: 0}).sizes)
        classes = scores[samples.CLASSES].variable.set_dims(sizes)
        _draw_classes(points, classes.to_numpy().ravel(), style, ax)
    else:
        ax.scatter(*points.T, **style)
    for axis, number in zip("xyz", numbers, strict=False):
        title = labels.with_units(labels.of_score(number), scores)
        getattr(ax, f"set_{axis}label")(title, **VERBATIM)
    if len(numbers) == 3:
        ax.set_box_aspect(None, zoom=0.88)  # or the third label falls off the figure
        ax.locator_params(nbins=4)
    else:
        ax.locator_params(axis="x", nbins=5)  # or scores in the thousands run into each other
    canvas.keep_proportions(ax)


def _draw_classes(points: np.ndarray, classes: np.ndarray, style: dict[str, Any], ax: Any) -> None:
    """Draw points in the colours of their classes, with a legend for few and a bar for many."""
    codes, names = pd.factorize(classes, sort=True, use_na_sentinel=False)
    if len(names) <= _MOST_CLASSES:
        palette = _palette(len(names))
        # One collection, so that no class is hidden behind those that sort after it.
        ax.scatter(*points.T, c=palette[codes], **style)
        dot = canvas.library("lines").Line2D
        handles = [dot([], [], linestyle="", marker="o", color=c) for c in palette[: len(names)]]
        canvas.legend(ax, handles, list(map(labels.text, names)), **canvas.BESIDE)
    elif classes.dtype.kind in "iuf":
        ax.figure.colorbar(ax.scatter(*points.T, c=classes, **style))
    else:
        bar = ax.figure.colorbar(ax.scatter(*points.T, c=codes, **style))
        named = np.linspace(0, len(names) - 1, _NAMED_ON_BAR).round().astype(int)
        bar.set_ticks(named, labels=list(map(labels.text, names[named])), **VERBATIM)


def _palette(count: int) -> np.ndarray:
    return np.array(canvas.library("pyplot").colormaps["tab10" if count <= 10 else "tab20"].colors)
