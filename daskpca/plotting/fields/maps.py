"""Any map that a model gives: patterns, regressions, correlations, p-values or the mean."""

from typing import Any

import numpy as np
import xarray as xr

from daskpca.inputs.coords import COMPONENT
from daskpca.plotting import canvas
from daskpca.plotting.fields import colours, panels, planes, projections, stipples
from daskpca.thresholds import thresholds


def map(field: Any, *, projection: Any = None, stipple: Any = None, ax: Any = None) -> Any:
    """Draw a field as a map or a section, with a colour scale that suits it.

    Parameters
    ----------
    field : DataArray, or Dataset of one variable
        Along a ``component`` dimension, the first three get a panel each, or as many as ``ax``
        holds. Other dimensions beyond the map's must have length 1.
    projection : cartopy CRS or str, optional
        A name, such as "north_polar", "south_polar" or "Robinson", is centred on the data. This
        needs the ``maps`` extra. By default the axes are plain longitude and latitude.
    stipple : DataArray, optional
        Dots go where a boolean map is true, or a map of p-values is below 0.05. It is matched to
        the field by its labels.
    ax : Axes or sequence of Axes, optional
        Where to draw, plain or cartopy's; by default in a new figure.

    Returns
    -------
    Axes, or a 1-D array of them for several panels
    """
    field = _one_variable(field, "field")
    if stipple is not None:
        stipple = _one_variable(stipple, "stipple")
    most = canvas.LEADING if ax is None else np.size(ax)
    fields = _panel_fields(field, most, may_skip_cells=stipple is None)
    marks = [None if stipple is None else stipples.flags(stipple, each) for each in fields]
    systems = projections.for_each(projection, fields[:1], ax)
    if ax is None:
        axes = panels.new_panels(len(fields), fields[:1], systems)
    else:
        axes = canvas.given_axes(ax, len(fields), f"{len(fields)} map(s)")
    for each, marked, panel in zip(fields, marks, axes, strict=True):
        if COMPONENT in each.coords:
            canvas.set_title(panel, f"Component {each[COMPONENT].item()}")
        mesh = panels.draw_field(each, *colours.scale_and_label(each), panel)
        if marked is not None:
            if mesh is None:
                raise ValueError("stipple needs a map or a section, and this field is 1-D.")
            stipples.draw(marked, mesh, panel)
    return axes[0] if len(axes) == 1 else axes


def _one_variable(data: Any, argument: str) -> xr.DataArray:
    if isinstance(data, xr.Dataset):
        names = [name for name, variable in data.items() if variable.ndim]  # not a grid mapping
        if len(names) != 1:
            raise ValueError(f"{argument} has the variables {names}. Select one of them.")
        return data.set_coords(set(data) - set(names))[names[0]]
    if not isinstance(data, xr.DataArray):
        raise TypeError(
            f"{argument} must be a DataArray, whose coordinates place it, not a "
            f"{type(data).__name__}. For a model of an array or a table, use plotting.components."
        )
    return data


def _panel_fields(field: xr.DataArray, most: int, may_skip_cells: bool) -> list[xr.DataArray]:
    """The leading components' fields, loaded together, so that lazy ones take one pass."""
    if COMPONENT in field.dims and COMPONENT not in field.coords:
        field = field.assign_coords({COMPONENT: np.arange(1, field.sizes[COMPONENT] + 1)})
    field = field.isel({COMPONENT: slice(most)}, missing_dims="ignore").squeeze()
    one = field.isel({COMPONENT: 0}, missing_dims="ignore")
    if not one.ndim:
        raise ValueError("field is a single value, which makes no map.")
    others = [dim for dim in one.dims if dim not in planes.plane_dims(one)]
    if others:
        raise ValueError(
            f"field has a map for each {' and '.join(f'{dim!r}' for dim in others)}. Select one, "
            f"as in field.isel({others[0]}=0)."
        )
    if may_skip_cells and one.ndim == 2:
        field = planes.coarser(field, one.dims, thresholds.plotted_pixels)
    field = field.compute()
    return list(field.transpose(COMPONENT, ...)) if COMPONENT in field.dims else [field]
