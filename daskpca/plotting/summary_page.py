"""The summary page: a model's variance, and its leading patterns beside their scores."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import xarray as xr

from daskpca.api.coupled import TwoFields
from daskpca.api.pca import PCA
from daskpca.inputs.coords import COMPONENT
from daskpca.plotting import canvas, patterns, ticks
from daskpca.plotting.fields import panels, projections
from daskpca.plotting.scores import images, lines, points, samples
from daskpca.plotting.scores.images import Image
from daskpca.plotting.scores.samples import Selection
from daskpca.plotting.variance import convergence, scree

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

_MOST_VARIABLES = 3
_MOST_OF_EACH_FIELD = 2
_PANEL_INCHES = (6.0, 2.8)
_MORE_INCHES = 0.6
"""Rows are so much higher for names along an axis, and for images."""
_HEADLINE_INCHES = 0.4
_LEAST_PANELS_ACROSS = 1.5


def summary(
    model: PCA | TwoFields,
    scores: Any = None,
    *,
    n_effective: float | None = None,
    image_shape: tuple[int, ...] | None = None,
    projection: Any = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw the explained variance, and the first three patterns beside their scores.

    The scores of pixels are drawn as images, and as a colour composite of the first three.

    Parameters
    ----------
    model : PCA, MCA or CCA
        A fitted model. Of many variables the first three are drawn, or two of each field.
    scores : array, DataFrame or DataArray, optional
        What ``transform`` returned. Of many samples, an even selection is loaded.
    n_effective : float, optional
        The number of independent samples, as in `PCA.north_test`.
    image_shape : tuple of int, optional
        The shape of one sample, for a model of flattened images.
    projection : cartopy CRS or str, optional
        As in `map`, for each panel that has a latitude and a longitude.
    figure : Figure, optional
        An empty figure to fill, which is resized; by default a new one.
    """
    most = _MOST_OF_EACH_FIELD if isinstance(model, TwoFields) else _MOST_VARIABLES
    fields = patterns.patterns_of(model, image_shape, most)
    page = _Page(model, fields, _by_field(model, scores), projection)
    if figure is None:
        figure = canvas.new_figure()
    figure.set_size_inches(*page.inches)
    if projection is None:
        figure.set_layout_engine("constrained")
    else:  # the layout does not quite foresee where a map of a fixed shape puts its bar
        figure.set_layout_engine("constrained", h_pad=0.14)
    figure.suptitle(_headline(model), **canvas.VERBATIM)
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=[1, len(page.numbers)]).flat
    page.draw_overview(n_effective, top)
    page.draw_components(bottom)
    return canvas.shown_once(figure)


class _Page:
    """What a page shows. It has a column for each pattern, and then those for the scores."""

    def __init__(
        self,
        model: PCA | TwoFields,
        fields: Mapping[str, xr.DataArray],
        scores: Mapping[str, xr.DataArray],
        projection: Any,
    ) -> None:
        self._model = model
        self._patterns = fields
        self.numbers = canvas.component_numbers(None, range(1, model.n_components_ + 1))
        self._images: dict[str, Image] = {}
        self._series: dict[str, Selection] = {}
        for name, own in scores.items():
            image = images.image_of(own, self.numbers)
            if image is None:
                self._series[name] = samples.selection(own, self.numbers)
            else:
                self._images[name] = image
        # What the columns that may be maps show, and the projection of each.
        self._planes = [*fields.values(), *(image.scores for image in self._images.values())]
        self._systems = projections.for_each(projection, self._planes)

    @property
    def columns(self) -> int:
        if self._series:
            return len(self._planes) + 1
        return len(self._planes)

    @property
    def inches(self) -> tuple[float, float]:
        """The width and the height of the page."""
        width, height = _PANEL_INCHES
        if self._images or self._has_names():
            height += _MORE_INCHES
        across = max(self.columns, _LEAST_PANELS_ACROSS)
        rows = 1 + len(self.numbers)  # the overview, and then one for each component
        return width * across, height * rows + _HEADLINE_INCHES

    def draw_overview(self, n_effective: float | None, figure: SubFigure) -> None:
        """Draw the top row: the variance, the solver's steps, and the leading scores together."""
        model = self._model
        if isinstance(model, TwoFields):
            scree(model, n_effective=n_effective, ax=figure.add_subplot())
            return
        has_steps = hasattr(model, "variance_history_")
        has_plane = bool(self._images or self._series) and len(self.numbers) >= 2
        has_composite = bool(self._images) and len(self.numbers) >= 3
        count = 1 + [has_steps, has_plane, has_composite].count(True)
        places = iter(figure.add_gridspec(1, count))
        scree(model, n_effective=n_effective, ax=figure.add_subplot(next(places)))
        if has_steps:
            convergence(model, ax=figure.add_subplot(next(places)))
        if has_plane:
            ax = figure.add_subplot(next(places), title="Scores")
            shown = self._images[""] if self._images else self._series[""]
            points.draw_points(samples.selection(shown.scores, [1, 2]).scores, ax)
        if has_composite:
            image = self._images[""]
            ax = panels.add_panel(figure, next(places), image.scores, self._systems[-1])
            images.draw_composite(image, ax)

    def draw_components(self, figure: SubFigure) -> None:
        """Draw a row for each component."""
        grid = figure.add_gridspec(len(self.numbers), self.columns)
        model = self._model
        scaling = model if isinstance(model, PCA) else None
        for row, number in enumerate(self.numbers):
            axes = (
                panels.add_panel(figure, grid[row, column], plane, self._systems[column])
                for column, plane in enumerate(self._planes)
            )
            for name, field in self._patterns.items():
                patterns.draw_pattern(model, field, name, number, next(axes))
            for name, image in self._images.items():
                images.draw_component(image, number, scaling, next(axes), name)
            if len(self._series) > 1:
                lines.draw_pair(self._series, number, figure.add_subplot(grid[row, -1]))
            elif self._series:
                (chosen,) = self._series.values()
                lines.draw_series(chosen, [number], scaling, figure.add_subplot(grid[row, -1]))

    def _has_names(self) -> bool:
        arrays = [*self._patterns.values(), *(chosen.scores for chosen in self._series.values())]
        return any(
            ticks.has_names(array, dim)
            for array in arrays
            for dim in array.dims
            if dim != COMPONENT
        )


def _by_field(model: PCA | TwoFields, scores: Any) -> dict[str, xr.DataArray]:
    """The scores of each field, by its name. The only field of a PCA has the name ""."""
    if scores is None:
        return {}
    if isinstance(model, PCA):
        return {"": samples.labelled(scores)}
    return dict(zip(patterns.field_names(model), map(samples.labelled, scores), strict=True))


def _headline(model: PCA | TwoFields) -> str:
    return "\n".join(textwrap.shorten(line, 100) for line in model.summary().splitlines()[:2])
