"""The samples in the space of the components."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.api.pca import PCA
from daskpca.inputs import cf
from daskpca.plotting import canvas, thinning
from daskpca.plotting.canvas import VERBATIM

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 30
_MOST_MARKED = 30
_MOST_CLASSES = 20
_NAMED_ON_BAR = 5
_DATE_TICKS = 4
_BESIDE: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1.02, 0.5)}


def series(
    scores: Any,
    components: int | Sequence[int] | None = None,
    *,
    model: PCA | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw scores in standard deviations against time, or else against the samples' order.

    Further sample dimensions, such as the members of an ensemble, become thin lines of one colour
    under their bold mean.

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
    scores = thinning.labelled(scores)
    sample, strides = thinning.thinned(scores, canvas.numbers(components, scores["component"]))
    return draw_series(sample, strides, model, canvas.axes(ax))


def scatter(
    scores: Any, classes: Any = None, components: Sequence[int] = (1, 2), *, ax: Axes | None = None
) -> Axes:
    """Draw the samples on two or three components.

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
    scores = thinning.labelled(scores)
    numbers = canvas.numbers(components, scores["component"])
    if len(numbers) not in (2, 3):
        raise ValueError(f"components={components!r} must name two or three components.")
    if ax is not None and (ax.name == "3d") != (len(numbers) == 3):
        raise ValueError('Three components need an ax with projection="3d", and two a plain one.')
    if classes is not None:
        scores = thinning.with_classes(scores, classes)
    sample, _ = thinning.thinned(scores, numbers)
    if ax is None:
        ax = canvas.new_figure(6.4, 5).add_subplot(projection="3d" if len(numbers) == 3 else None)
    return draw_scatter(sample, ax)


def draw_series(
    sample: xr.DataArray, strides: dict[Hashable, int], model: PCA | None, ax: Axes
) -> Axes:
    sample = _in_standard_deviations(sample, model)
    along = cf.find_time(sample) or max(sample.dims[:-1], key=sample.sizes.__getitem__)
    sample = sample.transpose("component", along, ...)
    x, order = _horizontal_axis(sample, along, strides[along], ax)
    numbers, handles = sample["component"].to_numpy(), []
    for number, values in zip(numbers, sample.to_numpy(), strict=True):
        lines = values.reshape(len(x), -1)[order]
        handles.append(_draw_lines(x[order], lines, f"C{(number - 1) % 10}", ax))
    ax.axhline(0, color="0.6", linewidth=0.6, zorder=0)
    name = _name(numbers[0]) if len(numbers) == 1 else "Score"
    ax.set_ylabel(canvas.with_units(name, sample), **VERBATIM)
    if len(numbers) > 1:
        canvas.legend(ax, handles, [_name(number) for number in numbers], **_BESIDE)
    return ax


def draw_pair(samples: Sequence[tuple[xr.DataArray, dict]], number: int, ax: Axes) -> None:
    """One mode's scores of two fields, if there are any."""
    handles = []
    for colour, (sample, strides) in zip(("C0", "C3"), samples, strict=False):
        before = len(ax.lines)
        *lines, _zero = draw_series(sample.sel(component=[number]), strides, None, ax).lines[
            before:
        ]
        for line in lines:
            line.set_color(colour)
        handles.append(lines[-1])
    if handles:
        canvas.legend(ax, handles, ["X", "Y"], **_BESIDE)


def _in_standard_deviations(sample: xr.DataArray, model: PCA | None) -> xr.DataArray:
    """Scores that do not vary, such as a single sample's, keep their own units."""
    if model is None:
        spread = pd.DataFrame(sample.to_numpy().reshape(-1, sample.shape[-1])).std().to_numpy()
    else:
        variances = model.explained_variance_[sample["component"].to_numpy() - 1]
        spread = np.ones(len(variances)) if model.whiten else np.sqrt(variances)
    if not (spread > 0).all():
        return sample
    return (sample / spread).assign_attrs(units="std. dev.")


def _draw_lines(x: np.ndarray, lines: np.ndarray, colour: str, ax: Axes) -> Any:
    """One series, or a column for each member and their mean; returns the line for a legend."""
    width = 1.2 if len(x) <= 1000 else 0.5
    if lines.shape[1] > 1:
        some = lines[:, :: -(-lines.shape[1] // _MOST_LINES)]
        ax.plot(x, some, color=colour, linewidth=0.5, alpha=0.35)
        lines, width = pd.DataFrame(lines).mean(axis=1).to_numpy(), 1.8 * width
    marker = "o" if len(x) <= _MOST_MARKED else None
    return ax.plot(x, lines, color=colour, linewidth=width, marker=marker, ms=3, zorder=3)[0]


def draw_scatter(sample: xr.DataArray, ax: Any) -> Axes:
    numbers = sample["component"].to_numpy()
    points = sample.to_numpy().reshape(-1, len(numbers))
    size = float(np.clip(20_000 / len(points), 1, 25))
    style = {"s": size, "linewidths": 0, "alpha": 0.8, "rasterized": len(points) > 5000}
    if thinning.CLASSES in sample.coords:
        template = sample.isel(component=0)
        classes = sample[thinning.CLASSES].variable.set_dims(dict(template.sizes))
        _draw_classes(points, classes.to_numpy().ravel(), style, ax)
    else:
        ax.scatter(*points.T, **style)
    for axis, number in zip("xyz", numbers, strict=False):
        getattr(ax, f"set_{axis}label")(canvas.with_units(_name(number), sample), **VERBATIM)
    if len(numbers) == 3:
        ax.set_box_aspect(None, zoom=0.88)  # or the third label falls off the figure
    return ax


def _draw_classes(points: np.ndarray, classes: np.ndarray, style: dict[str, Any], ax: Any) -> None:
    codes, names = pd.factorize(classes, sort=True, use_na_sentinel=False)
    if len(names) > _MOST_CLASSES:
        numeric = classes.dtype.kind in "iuf"
        bar = ax.figure.colorbar(ax.scatter(*points.T, c=classes if numeric else codes, **style))
        if not numeric:
            ticks = np.linspace(0, len(names) - 1, _NAMED_ON_BAR).round().astype(int)
            bar.set_ticks(ticks, labels=pd.Index(names[ticks]).astype(str), **VERBATIM)
        return
    palette = _palette(len(names))
    # One collection, so that no class is hidden behind those that sort after it.
    ax.scatter(*points.T, c=palette[codes], **style)
    dot = canvas.library("lines").Line2D
    handles = [dot([], [], linestyle="", marker="o", color=c) for c in palette[: len(names)]]
    canvas.legend(ax, handles, [str(name) for name in names], **_BESIDE)


def _palette(count: int) -> np.ndarray:
    return np.array(canvas.library("pyplot").colormaps["tab10" if count <= 10 else "tab20"].colors)


def _horizontal_axis(
    sample: xr.DataArray, along: Hashable, stride: int, ax: Axes
) -> tuple[np.ndarray, np.ndarray]:
    """Label the axis; return each sample's place on it, and the order in which to join them."""
    clock = _clock(sample, along)
    if clock is None:
        ax.set_xlabel(f"{along} (position)", **VERBATIM)
        canvas.whole_number_ticks(ax)
        x = np.arange(sample.sizes[along]) * stride
        return x, np.arange(len(x))
    ax.set_xlabel(canvas.with_units(clock.name, clock), **VERBATIM)
    index = _index(clock)
    if isinstance(index, xr.CFTimeIndex):
        x = _calendar_axis(index, ax)
    elif isinstance(index, pd.DatetimeIndex):
        x, dates = index.to_numpy("datetime64[us]"), canvas.library("dates")
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    else:
        x = index.to_numpy()
    return x, np.argsort(x)


def _clock(sample: xr.DataArray, along: Hashable) -> xr.DataArray | None:
    """The coordinate that best tells the samples apart: dates, or else the dimension's index."""
    dates, numbers = [], []
    for name, coordinate in sample.coords.items():
        if coordinate.dims != (along,) or not (index := _index(coordinate)).is_unique:
            continue
        if isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex):
            dates.append(name)
        elif index.dtype.kind in "iuf" and (name == along or coordinate.attrs.get("axis")):
            numbers.append(name)
    names = sorted(dates, key=lambda name: name != along) + numbers
    return sample[names[0]] if names else None


def _index(coordinate: xr.DataArray) -> pd.Index:
    index = coordinate.to_index()
    is_plain = not isinstance(index, xr.CFTimeIndex | pd.MultiIndex)
    return index.infer_objects() if is_plain else index  # time zones


def _calendar_axis(times: xr.CFTimeIndex, ax: Axes) -> np.ndarray:
    """Years with a fraction, which any calendar has and matplotlib can draw."""
    starts = [t.replace(month=1, day=1, hour=0, minute=0, second=0, microsecond=0) for t in times]
    elapsed = [(t - start).total_seconds() for t, start in zip(times, starts, strict=True)]
    year_days = np.where(times.calendar == "360_day", 360, 366)
    years = times.year + np.array(elapsed) / (year_days * 86_400)
    if (span := np.ptp(years)) < _DATE_TICKS:
        ticks = np.argsort(years)[np.linspace(0, len(years) - 1, _DATE_TICKS).round().astype(int)]
        pattern = "%Y-%m-%d" if span > 0.02 else "%Y-%m-%d\n%H:%M"
        ticks = np.unique(ticks)
        ax.set_xticks(years[ticks], [times[tick].strftime(pattern) for tick in ticks])
    else:
        canvas.whole_number_ticks(ax)
    return years


def _name(number: int) -> str:
    return f"PC {number}"
