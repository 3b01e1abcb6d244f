"""The components themselves: as maps, images or bars, whichever the features are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskpca.api.coupled import TwoFields
from daskpca.api.pca import PCA
from daskpca.plotting import canvas, labels
from daskpca.plotting.fields import colours, panels, planes, projections

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def components(
    model: PCA | TwoFields,
    components: int | Sequence[int] | None = None,
    *,
    image_shape: tuple[int, ...] | None = None,
    projection: Any = None,
    ax: Any = None,
) -> Figure:
    """Draw components as `PCA.patterns`, with a panel for each component and variable.

    Features with latitude and longitude become maps, other 2-D features images, and 1-D features
    bars or a line. Masked features are grey. Of further dimensions, such as depth or lag, the level
    with most of the pattern's variance is drawn, and named in the title.

    Parameters
    ----------
    model : PCA, MCA or CCA
        A fitted model.
    components : int or sequence of int, optional
        Which to draw, from 1; by default the first three.
    image_shape : tuple of int, optional
        The shape of one sample, for a model of flattened images.
    projection : cartopy CRS or str, optional
        As in `map`. A name is centred on each variable, and one that is no map stays plain.
    ax : Axes or sequence of Axes, optional
        One for each panel, component by component; by default in a new figure.
    """
    fields = patterns_of(model, image_shape)
    numbers = canvas.component_numbers(components, np.arange(1, model.n_components_ + 1))
    contents = [(number, name) for number in numbers for name in fields]
    systems = projections.for_each(projection, list(fields.values()), ax)
    if ax is not None:
        what = f"{len(numbers)} component(s) of {len(fields)} variable(s)"
        axes = canvas.given_axes(ax, len(contents), what)
    elif image_shape is not None:
        axes = canvas.new_grid([None] * len(contents), min(len(contents), 4), (3.4, 2.6))
    else:
        axes = panels.new_panels(len(numbers), list(fields.values()), systems)
    for (number, name), panel in zip(contents, axes, strict=True):
        draw_pattern(model, fields[name], name, number, panel)
    return canvas.shown_once(axes[0].figure)


def patterns_of(
    model: PCA | TwoFields, image_shape: tuple[int, ...] | None, most: int | None = None
) -> dict[str, xr.DataArray]:
    """The patterns of each variable, or of the first ``most`` of each field, by their titles.

    The only variable of a PCA has the title "".
    """
    if isinstance(model, TwoFields):
        found = {}
        for side, field in zip("XY", model._checked._fields, strict=True):
            for variable, pattern in patterns_of(field, image_shape, most).items():
                name = variable or pattern.name
                found[f"{side}: {name}" if name else side] = pattern
        return found
    if image_shape is not None:
        return {"": _image_patterns(model, image_shape)}
    patterns = model.patterns()
    if isinstance(patterns, xr.Dataset):
        return {str(name): patterns[name] for name in list(patterns)[:most]}
    return {"": patterns if isinstance(patterns, xr.DataArray) else _table_patterns(model)}


def field_names(model: TwoFields) -> list[str]:
    """What a legend calls the two fields: their variables, with X and Y where those do not tell."""
    names = []
    for field in model._checked._fields:
        variables = [str(own.name) for own in field._layout.fields if own.name is not None]
        names.append(labels.shortened(", ".join(variables)))
    if all(names) and names[0] != names[1]:
        return names
    return [f"{side}: {name}" if name else side for side, name in zip("XY", names, strict=True)]


def draw_pattern(
    model: PCA | TwoFields, patterns: xr.DataArray, name: str, number: int, ax: Axes
) -> None:
    """Draw one component of one variable's patterns."""
    field, level = planes.strongest(patterns.isel(component=number - 1, drop=True))
    canvas.set_title(ax, heading(model, number), name, *level)
    if not field.ndim:
        field = field.expand_dims(variable=[name])
    panels.draw_field(field, colours.diverging(field), colours.pattern_label(field), ax)


def heading(model: PCA | TwoFields, number: int) -> str:
    """A component's number and share, for the title of a panel."""
    if isinstance(model, TwoFields):
        share = model.squared_covariance_fraction_[number - 1]
        return f"Mode {number} ({share:.1%}, r = {model.correlations_[number - 1]:.2f})"
    return f"Component {number} ({model.explained_variance_ratio_[number - 1]:.1%})"


def _image_patterns(model: PCA, image_shape: tuple[int, ...]) -> xr.DataArray:
    """The patterns of a model of flattened images, in the shape of those."""
    if math.prod(image_shape) != model.components_.shape[1]:
        raise ValueError(
            f"image_shape={image_shape} has {math.prod(image_shape)} pixels, and the model "
            f"has {model.components_.shape[1]} features."
        )
    dims = ("component", *(f"axis {axis}" for axis in range(len(image_shape))))
    flat = next(iter(patterns_of(model, None).values()))
    return xr.DataArray(flat.to_numpy().reshape(-1, *image_shape), dims=dims)


def _table_patterns(model: PCA) -> xr.DataArray:
    """The patterns of a table. Standardised columns stay so: their units cannot share an axis."""
    result = model.to_dataset()
    patterns = result["patterns"]
    if model.standardize and not isinstance(model.standardize, str):
        patterns = (patterns / result["scale"]).assign_attrs(units="s.d.")
    return patterns.rename(None)
