"""The components themselves: as maps, images or loadings, whichever the features are."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskpca.api.pca import PCA
from daskpca.plotting import canvas
from daskpca.plotting.canvas import VERBATIM
from daskpca.plotting.geography import draw_map, find_position, is_projected

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_BARS = 30
_LONGEST_NAME = 24


def components(
    model: PCA,
    components: int | Sequence[int] | None = None,
    *,
    image_shape: tuple[int, ...] | None = None,
    ax: Any = None,
) -> Figure:
    """Draw components, with a panel for each component and variable.

    Features with latitude and longitude become maps, other 2-D features images, and 1-D features
    bars or a line. Masked features are grey. Of further dimensions, such as depth, the level with
    most of the component's variance is drawn, and named in the title.

    Parameters
    ----------
    model : PCA
        A fitted model.
    components : int or sequence of int, optional
        Which to draw, from 1; by default the first three.
    image_shape : tuple of int, optional
        The shape of one sample, for a model of flattened images.
    ax : Axes or sequence of Axes, optional
        One for each panel, component by component; by default in a new figure.
    """
    fields = patterns_of(model, image_shape)
    numbers = canvas.numbers(components, np.arange(1, model.n_components_ + 1))
    panels = [(number, name) for number in numbers for name in fields]
    axes = _new_axes(len(numbers), len(fields), image_shape) if ax is None else np.ravel(ax)
    if len(axes) != len(panels):
        raise ValueError(
            f"{len(numbers)} component(s) of {len(fields)} variable(s) need {len(panels)} axes, "
            f"and ax has {len(axes)}. Give that many, or choose with components."
        )
    for (number, name), panel in zip(panels, axes, strict=True):
        draw_pattern(model, fields[name], name, number, panel)
    return axes[0].figure


def patterns_of(model: PCA, image_shape: tuple[int, ...] | None) -> dict[str, xr.DataArray]:
    """The components of each variable. The only variable of a model has the name ""."""
    if image_shape is not None:
        if math.prod(image_shape) != model.components_.shape[1]:
            raise ValueError(
                f"image_shape={image_shape} has {math.prod(image_shape)} pixels, and the model "
                f"has {model.components_.shape[1]} features."
            )
        dims = ("component", *(f"axis {axis}" for axis in range(len(image_shape))))
        (flat, *_) = patterns_of(model, None).values()
        return {"": xr.DataArray(flat.to_numpy().reshape(-1, *image_shape), dims=dims)}
    result = model.to_dataset()
    if "components" in result:
        return {"": result["components"]}
    return {str(name): result[f"{name}_components"] for name in model.variables_}


def draw_pattern(model: PCA, patterns: xr.DataArray, name: str, number: int, ax: Axes) -> None:
    field, level = _strongest_plane(patterns.isel(component=number - 1, drop=True))
    share = model.explained_variance_ratio_[number - 1]
    title = ", ".join(filter(None, [f"Component {number} ({share:.1%})", name, *level]))
    ax.set_title(title, fontsize="medium", **VERBATIM)

    position = find_position(field)
    if position is None and is_projected(ax):
        raise ValueError(
            "A map on cartopy's axes needs a latitude and a longitude, which this model lacks. "
            "Fit data that has them as coordinates, or draw on plain axes."
        )
    if field.ndim < 2 and position is None:
        _draw_loadings(field if field.ndim else field.expand_dims(variable=[name]), ax)
        return
    limit = float(np.abs(field.fillna(0)).max()) or 1
    colours = canvas.library("pyplot").colormaps["RdBu_r"].with_extremes(bad=canvas.MASKED)
    style = {"cmap": colours, "vmin": -limit, "vmax": limit}
    drawn = draw_map(field, *position, style, ax) if position else _draw_image(field, style, ax)
    ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.03, 1)))


def _new_axes(count: int, variables: int, image_shape: tuple[int, ...] | None) -> np.ndarray:
    if image_shape is not None:
        columns, size = min(count, 4), (3.0, 2.6)
    else:
        columns, size = (variables if variables > 1 else math.ceil(count / 4)), (6.4, 2.9)
    rows = math.ceil(count * variables / columns)
    figure = canvas.new_figure(columns * size[0], rows * size[1])
    return np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count * variables)])


def _strongest_plane(field: xr.DataArray) -> tuple[xr.DataArray, list[str]]:
    """The map or image with the largest loadings, and where it lies along the other dimensions."""
    field = field.squeeze() if field.size > 1 else field
    if position := find_position(field):
        plane = {dim for coordinate in position for dim in coordinate.dims}
    else:
        plane = set(sorted(field.dims, key=field.sizes.__getitem__)[-2:])
    others = [dim for dim in field.dims if dim not in plane]
    if not others:
        return field, []
    power = (field**2).sum(plane).transpose(*others).to_numpy()
    best = dict(zip(others, np.unravel_index(power.argmax(), power.shape), strict=True))
    return field.isel(best), [_level(field[dim][at]) for dim, at in best.items()]


def _level(label: xr.DataArray) -> str:
    value = f"{label.item():g}" if label.dtype.kind == "f" else str(label.to_numpy())
    return f"{label.name} = {value} {label.attrs.get('units', '')}".rstrip()


def _draw_image(field: xr.DataArray, style: dict[str, Any], ax: Axes) -> Any:
    vertical, horizontal = field.dims
    if not field.indexes:
        ax.set(xticks=[], yticks=[])
        square = 1 / 4 <= field.shape[0] / field.shape[1] <= 4
        return ax.imshow(field.to_numpy(), aspect="equal" if square else "auto", **style)
    x, y = _places(field, horizontal, ax.xaxis), _places(field, vertical, ax.yaxis)
    drawn = ax.pcolormesh(x, y, field.to_numpy(), rasterized=True, **style)
    if field[vertical].attrs.get("positive") == "down":
        ax.invert_yaxis()
    return drawn


def _draw_loadings(field: xr.DataArray, ax: Axes) -> None:
    x, values = _places(field, field.dims[0], ax.xaxis), field.to_numpy()
    if len(x) <= _MOST_BARS and (len(x) == 1 or (np.diff(x) == 1).all()):
        ax.bar(x, values, color=np.where(values < 0, "C0", "C3"))
    else:
        ax.plot(x, values, linewidth=1)
    ax.axhline(0, color="0.6", linewidth=0.6, zorder=0)
    ax.set_ylabel("Loading")


def _places(field: xr.DataArray, dim: Hashable, axis: Any) -> np.ndarray:
    """Label the axis; return where each entry of the dimension lies on it."""
    labels = field[dim].to_numpy()
    axis.set_label_text(canvas.with_units(dim, field[dim]), **VERBATIM)
    if labels.dtype.kind in "iuf" and canvas.is_monotonic(labels):
        if labels.dtype.kind != "f":
            axis.set_major_locator(canvas.library("ticker").MaxNLocator(integer=True))
        return labels
    places = np.arange(len(labels))
    named = places[:: math.ceil(len(places) / _MOST_BARS)]
    names = [_shortened(str(label)) for label in labels[named]]
    slant = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if axis.axis_name == "x" else {}
    )
    axis.set_ticks(named, names, fontsize="small", **slant, **VERBATIM)
    return places


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
