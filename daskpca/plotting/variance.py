"""How much variance the components capture, and how a solver got there."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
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

    Components that pass North's test are filled circles, and the others open ones.

    Parameters
    ----------
    model : PCA, MCA or CCA
        A fitted model. There are no error bars where `PCA.north_test` gives no errors.
    n_effective : float, optional
        The number of independent samples, as in `PCA.north_test`.
    ax : Axes, optional
        Where to draw; by default in a new figure.
    """
    is_pair = isinstance(model, TwoFields)
    percent = 100 * (
        model.squared_covariance_fraction_
        if isinstance(model, TwoFields)
        else model.explained_variance_ratio_
    )
    errors = north = None
    if (
        isinstance(model, PCA)
        and model.rotation_ is None
        and (n_effective is not None or _knows_errors(model))
    ):
        north = model.north_test(n_effective)
        errors = north["error"].to_numpy() * (percent.sum() / model.explained_variance_.sum())
    numbers = np.arange(1, len(percent) + 1)
    marker = "o" if len(numbers) <= _MOST_MARKED else None

    ax = canvas.axes(ax)
    each = ax.errorbar(
        numbers, percent, errors, marker=marker, markersize=4, capsize=3 if marker else 0
    )
    entries: dict[str, Any] = {"each": each}
    if north is not None:
        entries = _mark_verdicts(percent, north["separable"].to_numpy(), ax)
    ax.set(
        xlabel="Component",
        ylabel=("Fraction (%)" if is_pair else "Variance (%)")
        + " ± North's error" * (north is not None),
    )
    ax.set_title(
        f"Squared {model._measure}" if isinstance(model, TwoFields) else "Explained variance",
        pad=22,
    )
    ax.set_xlim(0.5, len(numbers) + 0.5)
    ax.set_ylim(bottom=0)
    canvas.whole_number_ticks(ax)

    # On one scale, the total would flatten the small components that a scree plot is about.
    right = ax.twinx()
    (total,) = right.plot(numbers, percent.cumsum(), color="C1", marker=marker, markersize=3)
    right.set(ylim=(0, 102), ylabel="Cumulative (%)")
    right.tick_params(axis="y", colors="C1")
    right.yaxis.label.set_color("C1")
    entries["cumulative"] = total
    # Inside the frame, any place can hide a point of one of the two scales.
    canvas.legend(right, list(entries.values()), list(entries), **_ABOVE)
    return ax


def _mark_verdicts(percent: np.ndarray, separable: np.ndarray, ax: Axes) -> dict[str, Any]:
    """Filled and open circles, which also differ in grey print; returns the legend's entries."""
    size = 6.5 if len(percent) <= _MOST_MARKED else 3
    style: dict[str, Any] = {"color": "C0", "markersize": size, "zorder": 3}
    verdicts = (("separable", separable, "C0"), ("not separable", ~separable, "white"))
    return {
        label: ax.plot(np.flatnonzero(where) + 1, percent[where], "o", mfc=face, **style)[0]
        for label, where, face in verdicts
    }


def _knows_errors(model: PCA) -> bool:
    try:
        model.north_test()
    except ValueError:
        return False
    return True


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
    canvas.whole_number_ticks(ax)
    return ax
