"""``with_baseline``: a model's components, with the means, seasons and trend of other data."""

import dataclasses
from typing import Any, TypeVar

from sklearn.base import clone

from daskpca.api import parameters
from daskpca.api.base import Estimator
from daskpca.engine import dask_arrays
from daskpca.errors import Message, Option, explaining
from daskpca.fitting import other_baseline
from daskpca.inputs import Input, kind_of
from daskpca.inputs.time.sample_groups import Grouping, times_in_base
from daskpca.model.fitted import Fitted
from daskpca.model.projection import Projector

E = TypeVar("E", bound=Estimator)

_NOTHING_SUBTRACTED = {"center": False, "anomalies": None, "base_period": None, "detrend": False}


def without_baseline(model: E) -> E:
    """Return a copy of the model that subtracts nothing, and adds nothing back."""
    fitted = other_baseline.without_baseline(model._decomposed)
    layout = dataclasses.replace(model._layout, grouping=None)
    return clone(model).set_params(**_NOTHING_SUBTRACTED)._adopt(fitted, layout)


def with_own_baseline(model: E, X: Any, with_scores: bool = False) -> tuple[E, Any]:
    """Return a copy of the model with X's own baseline, and X's scores from the same read.

    The scores are None unless they are wanted.
    """
    applied = model._model
    parameters.check(model._parameters)
    X = kind_of(X).held(X) if with_scores else X
    data, order = kind_of(X).match(X, model._layout)
    data = data.with_known_rows()
    _require_base_period(model, data)
    layout = dataclasses.replace(model._layout, grouping=None)
    layout, timing = model._timed(layout, lambda: data.samples)

    def projector_for(fitted: Fitted) -> Projector:
        rebased = dataclasses.replace(applied, fitted=fitted, layout=layout)
        return rebased.projector(data, order, "scores", applied.whiten)

    from_kept = with_scores and kind_of(X).maps_at_once and not data.matrix.in_memory
    with explaining(data.places):
        fitted, values = other_baseline.with_own_baseline(
            applied.fitted,
            data.matrix,
            order,
            timing,
            applied.progress,
            projector_for if from_kept else None,
        )
    rebased = clone(model)._adopt(fitted, layout)
    if values is None:
        return rebased, rebased._model.transform(X) if with_scores else None
    if not data.matrix.lazy:
        (values,) = dask_arrays.loaded([values], data.matrix.machine())
    return rebased, data.scores(values, applied.score_attrs)


def _require_base_period(model: Estimator, data: Input) -> None:
    period = model._parameters["base_period"]
    if period and not times_in_base(Grouping.required(data.samples), tuple(period)).any():
        template = (
            "The data has no sample in the model's {}, over which its own means would be taken. "
            "Give data that covers it, or fit without it. In Python, choose another first, with "
            "set_params."
        )
        raise ValueError(Message.filled(template, Option("base_period", period)))
