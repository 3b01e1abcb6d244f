"""Scores as lines against time, or against the samples' names or order."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.api.pca import PCA
from daskpca.inputs import cf
from daskpca.inputs.coords import COMPONENT
from daskpca.plotting import canvas, labels, ticks
from daskpca.plotting.scores import images, samples
from daskpca.plotting.scores.samples import Selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 30
_MOST_MARKED = 30


def series(
    scores: Any,
    components: int | Sequence[int] | None = None,
    *,
    model: PCA | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw scores in standard deviations against time, or else against the samples' names or order.

    Further sample dimensions, such as the members of an ensemble, become thin lines of one colour
    under their bold mean. The scores of pixels, without a time, are drawn as an image: one
    component on a colour scale, and several as red, green and blue.

    Parameters
    ----------
    scores : array, DataFrame or DataArray
        What `PCA.transform` returned. Of more than 50,000 samples, an even selection is loaded.
    components : int or sequence of int, optional
        Which to draw, from 1; by default the first three.
    model : PCA, optional
        Whose standard deviations to divide by, for the scores of new data; by default their own.
    ax : Axes, optional
        Where to draw; by default in a new figure.
    """
    scores = samples.labelled(scores)
    numbers = canvas.component_numbers(components, scores[COMPONENT])
    time = cf.find_time(scores)
    is_over_time = time is not None and scores.sizes[time] > 1
    image = None if is_over_time else images.image_of(scores, numbers)
    ax = canvas.axes(ax)
    if image is None:
        draw_series(samples.selection(scores, numbers), numbers, model, ax)
    elif len(numbers) == 1:
        images.draw_component(image, numbers[0], model, ax)
    else:
        images.draw_composite(image, ax)
    return ax


def draw_series(chosen: Selection, numbers: list[int], model: PCA | None, ax: Axes) -> None:
    """Draw these components of one model, each in its own colour."""
    handles = [
        _draw_component(chosen, number, model, f"C{(number - 1) % 10}", ax) for number in numbers
    ]
    ax.axhline(0, **canvas.ZERO_LINE)
    if len(numbers) > 1:
        scaled = samples.in_standard_deviations(chosen.scores, model)
        ax.set_ylabel(labels.with_units("Score", scaled), **canvas.VERBATIM)
        canvas.legend(ax, handles, list(map(labels.of_score, numbers)), **canvas.BESIDE)


def draw_pair(pair: Mapping[str, Selection], number: int, ax: Axes) -> None:
    """Draw one mode's scores of two fields, which are keyed by their names."""
    handles = [
        _draw_component(chosen, number, None, colour, ax)
        for chosen, colour in zip(pair.values(), ("C0", "C3"), strict=True)
    ]
    ax.axhline(0, **canvas.ZERO_LINE)
    canvas.legend(ax, handles, list(pair), **canvas.BESIDE)


def _running_dim(scores: xr.DataArray) -> Hashable:
    """The dimension that runs across the picture: time, or else the longest."""
    return cf.find_time(scores) or max(scores.dims[:-1], key=scores.sizes.__getitem__)


def _draw_component(
    chosen: Selection, number: int, model: PCA | None, colour: str, ax: Axes
) -> Any:
    """Draw one component and label the axes for it. Returns the line for a legend."""
    scores = samples.in_standard_deviations(chosen.scores.sel({COMPONENT: [number]}), model)
    along = _running_dim(scores)
    x = ticks.of_samples(scores, along, chosen.strides[along], ax.xaxis)
    members = scores.transpose(along, ...).to_numpy().reshape(len(x), -1)
    ax.set_ylabel(labels.with_units(labels.of_score(number), scores), **canvas.VERBATIM)
    order = np.argsort(x)
    return _draw_lines(x[order], members[order], colour, ax)


def _draw_lines(x: np.ndarray, members: np.ndarray, colour: str, ax: Axes) -> Any:
    """Draw one series, or a column for each member and their mean. Returns the main line."""
    main = members[:, 0]
    width = 1.2 if len(x) <= 1000 else 0.5
    if members.shape[1] > 1:
        some = members[:, :: math.ceil(members.shape[1] / _MOST_LINES)]
        ax.plot(x, some, color=colour, linewidth=0.5, alpha=0.35)
        main = pd.DataFrame(members).mean(axis=1).to_numpy()
        width *= 1.8
    marker = "o" if len(x) <= _MOST_MARKED else None
    return ax.plot(x, main, color=colour, linewidth=width, marker=marker, ms=3, zorder=3)[0]
