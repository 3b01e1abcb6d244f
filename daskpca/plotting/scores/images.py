"""The scores of pixels as images: one component on a colour scale, or three as a composite."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.api.pca import PCA
from daskpca.inputs import cf
from daskpca.inputs.coords import COMPONENT
from daskpca.inputs.grids.grid import is_horizontal
from daskpca.plotting import canvas, labels
from daskpca.plotting.fields import colours, panels, planes
from daskpca.plotting.fields.meshes import Mesh
from daskpca.plotting.fields.positions import find_position
from daskpca.plotting.scores import samples
from daskpca.thresholds import thresholds

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHANNELS = ("red", "green", "blue")
_CLIPPED_PERCENT = 2
"""At each end of a scale. A few bright roofs or clouds would otherwise leave the rest blank."""
_IMAGES_ON_A_PAGE = 8
_LEAST_FILLED = 0.05
"""Stacked samples that fill less of their grid are scattered points, and no image."""


class Image(NamedTuple):
    """The scores of one plane of pixels, in memory."""

    scores: xr.DataArray
    level: list[str]
    """In words, where the plane lies along any other dimensions, such as time."""

    def component(self, number: int) -> xr.DataArray:
        return self.scores.sel({COMPONENT: number}, drop=True)


def image_of(scores: xr.DataArray, numbers: list[int]) -> Image | None:
    """These components of the first plane of pixels; None if the samples are no pixels."""
    scores = _unstacked(scores.sel({COMPONENT: numbers}))
    plane = _pixel_dims(scores.isel({COMPONENT: 0}, drop=True))
    if not plane:
        return None
    others = [dim for dim in scores.dims[:-1] if dim not in plane]
    level = [planes.level_name(scores, dim, 0) for dim in others if scores.sizes[dim] > 1]
    first = scores.isel(dict.fromkeys(others, 0))
    most = math.ceil(thresholds.plotted_pixels / _IMAGES_ON_A_PAGE)
    return Image(planes.coarser(first, plane, most).compute(), level)


def draw_component(image: Image, number: int, model: PCA | None, ax: Axes, name: str = "") -> None:
    """Draw one component in standard deviations. ``name`` is that of its field, if it has one."""
    scaled = samples.in_standard_deviations(image.scores.sel({COMPONENT: [number]}), model)
    field = scaled.isel({COMPONENT: 0}, drop=True)
    low, high = _usual_range(field.to_numpy())
    mesh = _lay_out(field, ax)
    drawn = panels.paint(mesh.values(field), mesh, colours.centred(max(-low, high)), ax)
    colours.add_bar(drawn, labels.with_units(labels.of_score(number), field), ax, extend="both")
    canvas.set_title(ax, f"Scores of {labels.of_score(number)}", name, *image.level)


def draw_composite(image: Image, ax: Axes) -> None:
    """Draw the image's first three components as red, green and blue."""
    numbers = image.scores[COMPONENT].to_numpy()[: len(_CHANNELS)]
    mesh = _lay_out(image.component(numbers[0]), ax)
    colour = np.zeros((*mesh.entries.shape, len(_CHANNELS)))
    for channel, number in enumerate(numbers):
        colour[..., channel] = _stretched(mesh.values(image.component(number)))
    colour[np.isnan(colour).any(axis=-1)] = float(canvas.MASKED)
    panels.paint(colour, mesh, {}, ax)
    pairs = zip(numbers, _CHANNELS, strict=False)
    key = [f"{labels.of_score(number)} {channel}" for number, channel in pairs]
    lines = filter(None, [", ".join(key), ", ".join(image.level)])
    canvas.set_title(ax, "\n".join(lines))


def _lay_out(field: xr.DataArray, ax: Axes) -> Mesh:
    """The mesh of a plane of scores. A scene in degrees is an image too, as one in metres is."""
    mesh = panels.lay_out(field, ax)
    if mesh.crs is not None or find_position(field) is None:
        return mesh
    panels.keep_shape(mesh.x, mesh.y, ax)
    return mesh._replace(is_raster=mesh.is_even)


def _pixel_dims(field: xr.DataArray) -> set[Hashable]:
    """The two dimensions that make an image of the samples; none if there are no such two."""
    field = field.squeeze()
    on_map = planes.map_dims(field)
    if len(on_map) == 2:
        return on_map
    # Without time or members there is nothing for a line to run along, or to be the mean of.
    if field.ndim != 2 or cf.find_time(field) or cf.ensemble_dims(field, field.dims):
        return set()
    return set(field.dims)


def _unstacked(scores: xr.DataArray) -> xr.DataArray:
    """The scores back on their grid, if its rows and columns were stacked into one dimension."""
    index = scores.indexes.get(scores.dims[0])
    if scores.ndim != 2 or not isinstance(index, pd.MultiIndex) or index.nlevels != 2:
        return scores
    grid = xr.Dataset(coords={name: (name, [0], scores[name].attrs) for name in index.names})
    is_map = all(is_horizontal(grid, name) for name in index.names)
    is_filled = len(index) >= _LEAST_FILLED * math.prod(index.levshape)
    if not (is_map and is_filled and index.is_unique):
        return scores
    return scores.unstack().sortby(list(index.names)).transpose(..., COMPONENT)


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """The range of all but the few lowest and highest values."""
    values = values[np.isfinite(values)]
    if not values.size:
        return 0, 0
    low, high = np.percentile(values, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT])
    if low == high:  # nearly all are alike, so the few others are the picture
        return float(values.min()), float(values.max())
    return float(low), float(high)


def _stretched(values: np.ndarray) -> np.ndarray:
    """The values with their usual range spread from 0 to 1."""
    low, high = _usual_range(values)
    return ((values - low) / ((high - low) or 1)).clip(0, 1)
