"""Opens models that version 0.1.0 pickled, which name classes that have since moved."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from daskpca import fitting
from daskpca.api.pca import PCA
from daskpca.inputs.layout import Field, Layout
from daskpca.model.decomposition import Decomposition
from daskpca.model.fitted import Fitted
from daskpca.model.preprocessing import Preprocessing
from daskpca.model.request import Missing, Request
from daskpca.model.summary import Summary
from daskpca.numerics.moments import Moments

_OLD_MODULES = (
    "daskpca.estimator",
    "daskpca.labels.layout",
    "daskpca.moments",
    "daskpca.request",
    "daskpca.result",
    "daskpca.solvers.records",
)
_OLD_RECORDS = ("Result", "Request", "Moments", "Summary")


@contextmanager
def old_pickles() -> Iterator[None]:
    """Inside this, ``pickle`` and ``joblib`` load models of version 0.1.0, also within pipelines.

    Pickle such a model again, and it no longer needs this.
    """
    stand_in: Any = SimpleNamespace(
        **dict.fromkeys(_OLD_RECORDS, _Record),
        PCA=_OldPCA,
        Layout=Layout,
        Field=Field,
        __spec__=None,
    )
    sys.modules.update(dict.fromkeys(_OLD_MODULES, stand_in))
    fitting.Fit = _Record  # type: ignore[attr-defined]  # a package has that module's name now
    try:
        yield
    finally:
        vars(fitting).pop("Fit", None)
        for name in _OLD_MODULES:
            sys.modules.pop(name, None)


class _Record(tuple):
    """A stand-in for an old record, which was a named tuple or a dataclass."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


class _OldPCA(PCA):
    """A stand-in for the old PCA, which turns into today's as it is unpickled."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = PCA  # type: ignore[assignment]
        old, layout = state.pop("_fit", None), state.pop("_layout", None)
        self.__dict__.update(PCA().get_params(), **state)
        if old is not None:
            layout = Layout(**vars(layout))  # with the defaults of newer fields
            self._adopt(_fitted(old, layout), layout)


def _fitted(old: Any, layout: Layout) -> Fitted:
    """Return today's record of a fit, from that of version 0.1.0."""
    k, center, standardize, weights, impute, tol, max_passes, seed = old.request
    weights = np.ones(layout.size) if weights is None else weights
    missing: Missing = "impute" if impute else "mask"
    request = Request(weights, k, center, standardize, missing, tol, max_passes or np.inf, seed)
    summary = None
    if old.summary is not None:
        (n, live, *moments), *rest = old.summary
        summary = Summary(Moments(n, np.flatnonzero(live), *moments), *rest)
    model = None if old.solved is None else _decomposition(old.solved, layout)
    if model:
        n = model.preprocessing.n_samples
    elif summary:
        n = summary.moments.n
    else:
        n = 0
    filled = 1 - model.observed if model else 0.0
    return Fitted(
        request,
        old.solver,
        old.passes,
        n,
        old.resolution,
        layout.is_xarray,
        filled,
        summary,
        model,
    )


def _decomposition(old: Any, layout: Layout) -> Decomposition:
    live = np.flatnonzero(~np.isnan(old.mean))
    kept = (
        "variances empty total_variance residual_variance next_variance history rotation observed"
    )
    return Decomposition(
        Preprocessing(
            old.n_samples, layout.size, live, old.mean[live], old.scale[live], old.weights[live]
        ),
        axes=old.axes[:, live],
        autocorrelation=np.full(len(old.axes), np.nan if layout.is_xarray else 0.0),
        error=np.inf if old.observed < 1 else old.error,
        **{name: getattr(old, name) for name in kept.split()},
    )
