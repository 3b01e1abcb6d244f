"""A model and its scores on one page."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

from daskpca.api.coupled import TwoFields
from daskpca.api.pca import PCA
from daskpca.plotting import canvas, thinning
from daskpca.plotting.patterns import draw_pattern, patterns_of
from daskpca.plotting.scores import draw_pair, draw_scatter, draw_series
from daskpca.plotting.variance import convergence, scree

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure, SubFigure

_MOST_VARIABLES = 3
_PANEL_INCHES = (6.0, 2.8)
_NAMES_INCHES = 0.6


def summary(
    model: PCA | TwoFields,
    scores: Any = None,
    *,
    n_effective: float | None = None,
    image_shape: tuple[int, ...] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw the explained variance, and the first three patterns beside their scores.

    Parameters
    ----------
    model : PCA, MCA or CCA
        A fitted model. Of many variables, the first three are drawn.
    scores : array, DataFrame or DataArray, optional
        What ``transform`` returned. Of more than 50,000 samples, an even selection is loaded.
    n_effective : float, optional
        The number of independent samples, as in `PCA.north_test`.
    image_shape : tuple of int, optional
        The shape of one sample, for a model of flattened images.
    figure : Figure, optional
        An empty figure to fill, which is resized; by default a new one.
    """
    fields = list(patterns_of(model, image_shape).items())[:_MOST_VARIABLES]
    numbers = canvas.numbers(None, range(1, model.n_components_ + 1))
    given = [] if scores is None else list(scores) if isinstance(model, TwoFields) else [scores]
    samples = [thinning.thinned(thinning.labelled(own), numbers) for own in given]
    sample = samples[0][0] if samples else None

    figure = canvas.new_figure() if figure is None else figure
    rows, columns = 1 + len(numbers), len(fields) + (sample is not None)
    has_names = any(field[dim].dtype.kind in "OUT" for _, field in fields for dim in field.dims)
    height = _PANEL_INCHES[1] + _NAMES_INCHES * has_names
    figure.set_size_inches(_PANEL_INCHES[0] * max(columns, 1.5), height * rows + 0.4)
    figure.set_layout_engine("constrained")
    figure.suptitle(_headline(model), **canvas.VERBATIM)
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=[1, len(numbers)]).flat
    _draw_overview(model, sample, n_effective, top)
    panels = bottom.subplots(len(numbers), columns, squeeze=False)
    for number, row in zip(numbers, panels, strict=True):
        for (name, field), ax in zip(fields, row, strict=False):
            draw_pattern(model, field, name, number, ax)
        if isinstance(model, TwoFields):
            draw_pair(samples, number, row[-1])
        elif sample is not None:
            draw_series(sample.sel(component=[number]), samples[0][1], model, row[-1])
    return canvas.shown_once(figure)


def _draw_overview(
    model: PCA | TwoFields,
    sample: xr.DataArray | None,
    n_effective: float | None,
    figure: SubFigure,
) -> None:
    pair = sample is not None and model.n_components_ > 1 and isinstance(model, PCA)
    iterated = hasattr(model, "variance_history_")
    axes = iter(figure.subplots(1, 1 + pair + iterated, squeeze=False).flat)
    scree(model, n_effective=n_effective, ax=next(axes))
    if iterated and isinstance(model, PCA):
        convergence(model, ax=next(axes))
    if sample is not None and pair:
        draw_scatter(sample.sel(component=[1, 2]), next(axes)).set_title("Scores")


def _headline(model: PCA | TwoFields) -> str:
    return "\n".join(textwrap.shorten(line, 100) for line in model.summary().splitlines()[:2])
