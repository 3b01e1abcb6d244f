"""How much variance the components capture, and how a solver got there."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from daskpca.api.coupled import TwoFields
from daskpca.api.pca import PCA
from daskpca.plotting import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MARKED = 50
_ABOVE = {
    "loc": "lower center",
    "bbox_to_anchor": (0.5, 1),
    "ncols": 3,
    "columnspacing": 1,
    "handletextpad": 0.3,
    "frameon": False,
    "borderaxespad": 0,
}


def scree(
    model: PCA | TwoFields, *, n_effective: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each component's share of the variance, with North's errors and the running total.

    Components that pass North's test are filled circles, and the others open ones. The bars end at
    0 and at 100%.

    Parameters
    ----------
    model : PCA, MCA or CCA
        A fitted model. There are no error bars where `PCA.north_test` gives no errors.
    n_effective : float, optional
        The number of independent samples, as in `PCA.north_test`.
    ax : Axes, optional
        Where to draw; by default in a new figure.
    """
    if isinstance(model, TwoFields):
        percent = 100 * model.squared_covariance_fraction_
        title = f"Squared {model._measure}"
        quantity = "Fraction (%)"
        north = None
    else:
        percent = 100 * model.explained_variance_ratio_
        title = "Explained variance"
        quantity = "Variance (%)"
        north = _north_test(model, n_effective)
    ax = canvas.axes(ax)
    numbers = np.arange(1, len(percent) + 1)
    marker = "o" if len(numbers) <= _MOST_MARKED else None
    bars = None if north is None else _error_bars(percent, north)
    each = ax.errorbar(numbers, percent, bars, marker=marker, ms=4, capsize=3 if marker else 0)
    (total,) = ax.plot(numbers, percent.cumsum(), color="C1", marker=marker, ms=3, zorder=1)
    entries: dict[str, Any] = {"each": each}
    if north is not None:
        entries = _mark_verdicts(percent, north["separable"].to_numpy(), ax)
        quantity += " ± North's error"
    entries["cumulative"] = total
    ax.set(xlabel="Component", ylabel=quantity, xlim=(0.5, len(numbers) + 0.5))
    # Oblique components share variance, so that only their total can pass 100%.
    ax.set_ylim(0, min(ax.get_ylim()[1], max(100, percent.sum())))
    for line in ax.lines:
        line.set(clip_on=False, in_layout=False)  # or a marker at 0 or at 100% would be cut in half
    ax.set_title(title, pad=22)
    canvas.whole_number_ticks(ax.xaxis)
    canvas.legend(ax, list(entries.values()), list(entries), **_ABOVE)
    return ax


def _north_test(model: PCA, n_effective: float | None) -> xr.Dataset | None:
    """North's test, or None for a model that has no errors to draw."""
    if model.rotation_ is not None:
        return None
    if n_effective is None and np.isnan(model._decomposition.autocorrelation).any():
        return None
    return model.north_test(n_effective)


def _error_bars(percent: np.ndarray, north: xr.Dataset) -> np.ndarray:
    """How far each bar reaches down and up. No share is below 0 or above 100%."""
    percent_per_variance = percent.sum() / north["explained_variance"].sum().item()
    errors = percent_per_variance * north["error"].to_numpy()
    return np.stack([np.minimum(errors, percent), np.minimum(errors, 100 - percent)]).clip(min=0)


def _mark_verdicts(percent: np.ndarray, separable: np.ndarray, ax: Axes) -> dict[str, Any]:
    """Draw filled and open circles, which grey print keeps apart. Returns the legend's entries."""
    size = 6.5 if len(percent) <= _MOST_MARKED else 3
    style: dict[str, Any] = {"color": "C0", "markersize": size, "zorder": 3}
    verdicts = (("separable", separable, "C0"), ("not separable", ~separable, "white"))
    return {
        label: ax.plot(np.flatnonzero(where) + 1, percent[where], "o", mfc=face, **style)[0]
        for label, where, face in verdicts
    }


def convergence(model: PCA, *, ax: Axes | None = None) -> Axes:
    """Draw the variance that an iterative solver had captured after each of its steps.

    Parameters
    ----------
    model : PCA
        A model fitted by an iterative solver.
    ax : Axes, optional
        Where to draw; by default in a new figure.
    """
    check_is_fitted(model)
    if not hasattr(model, "variance_history_"):
        raise ValueError(
            f"The {model.solver_} solver does not iterate, so it has no convergence to draw. "
            'Fit with solver="krylov" or solver="gradient".'
        )
    history = model.variance_history_
    ax = canvas.axes(ax)
    marker = "o" if len(history) <= _MOST_MARKED else None
    ax.plot(np.arange(1, len(history) + 1), history, marker=marker, markersize=4)
    ax.set(xlabel="Step", ylabel="Variance captured", title=f"Convergence ({model.solver_})")
    # The axis spans at least a thousandth, or rounding errors would look like progress.
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, history.max() * 0.999), max(high, history.max() * 1.0001))
    ax.ticklabel_format(axis="y", useOffset=False)
    canvas.whole_number_ticks(ax.xaxis)
    return ax
