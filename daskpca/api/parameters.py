"""Checks the estimator's parameters, and turns them into a request."""

import os
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
from sklearn.utils import check_random_state

from daskpca.errors import Message, Option
from daskpca.inputs import Layout, weights
from daskpca.inputs.files.location import Location
from daskpca.model.counts import Distribution
from daskpca.model.request import ComponentCount, Missing, Request
from daskpca.solvers.registry import EXACT_STREAM, LEAN_STREAM, SOLVERS, STREAMS

DEFAULTS: dict[str, Any] = {
    "n_components": None,
    "solver": "auto",
    "center": True,
    "standardize": False,
    "whiten": False,
    "weights": None,
    "sample_dims": None,
    "anomalies": None,
    "base_period": None,
    "detrend": False,
    "missing": "mask",
    "tol": 1e-6,
    "max_passes": None,
    "random_state": 0,
    "progress": None,
    "checkpoint": None,
}


def _is_int(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def component_count(value: Any) -> ComponentCount:
    """Return ``n_components`` in plain Python types, or refuse it."""
    if value is None:
        return None
    if isinstance(value, str) and value in ("mle", "cv"):
        return "mle" if value == "mle" else "cv"
    if _is_int(value) and value >= 1:
        return int(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) < 1:
        return float(value)
    allowed = 'a count from 1, a fraction of the variance between 0 and 1, "mle", "cv" or None'
    raise ValueError(Message(Option("n_components", value), f" is not possible. Give {allowed}."))


Rule = tuple[Callable[[Any], bool], str]
"""A test of a parameter's value, and the values that pass it, in words."""


def _one_of(*options: str) -> Rule:
    listed = ", ".join(f'"{option}"' for option in options)
    return lambda value: isinstance(value, str) and value in options, f"one of {listed}"


def _is_seed(value: Any) -> bool:
    return value >= 0 if _is_int(value) else isinstance(value, np.random.RandomState | None)


def _is_names(value: Any) -> bool:
    several = isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
    return several or isinstance(value, str | None)


def _is_scaling(value: Any) -> bool:
    if isinstance(value, str):
        return value in get_args(Distribution)
    return isinstance(value, bool | np.bool_)


def _is_period(value: Any) -> bool:
    return value is None or (isinstance(value, list | tuple) and len(value) == 2)


_FLAG: Rule = (lambda value: isinstance(value, bool | np.bool_), "True or False")
_RULES: dict[str, Rule] = {
    "solver": _one_of("auto", *SOLVERS),
    "center": _FLAG,
    "standardize": (_is_scaling, 'True, False, "binomial" or "poisson"'),
    "whiten": _FLAG,
    "anomalies": (_is_names, 'a name such as "month", several names, or None'),
    "base_period": (_is_period, 'a first and a last time, such as ("1991", "2020"), or None'),
    "detrend": _FLAG,
    "missing": _one_of(*get_args(Missing)),
    "tol": (lambda v: isinstance(v, Real) and 0 < float(v) < 1, "a number between 0 and 1"),
    "max_passes": (lambda v: v is None or (_is_int(v) and v >= 1), "a count from 1, or None"),
    "random_state": (_is_seed, "a whole number from 0, a RandomState, or None"),
    "checkpoint": (
        lambda v: isinstance(v, str | os.PathLike | Location | None) and v != "",
        "a path or a URL",
    ),
    "progress": (lambda v: isinstance(v, bool | None), "True, False or None"),
}


def check(parameters: Mapping[str, Any]) -> None:
    """Refuse a parameter that is impossible, alone or together with another."""
    count = component_count(parameters["n_components"])
    for name, (is_allowed, allowed) in _RULES.items():
        if not is_allowed(parameters[name]):
            raise ValueError(
                Message(Option(name, parameters[name]), f" is not possible. Give {allowed}.")
            )
    if count == "cv" and parameters["missing"] != "impute":
        why = " chooses the count that fills gaps best, and so needs "
        raise ValueError(
            Message(Option("n_components", count), why, Option("missing", "impute"), ".")
        )
    if isinstance(parameters["standardize"], str) and wants_anomalies(parameters):
        template = "{} takes each scale from the mean, and anomalies have none. Use {} for those."
        asked = Option("standardize", parameters["standardize"])
        raise ValueError(Message.filled(template, asked, Option("standardize", True)))
    solver = SOLVERS.get(parameters["solver"])
    if count == "mle" and solver is not None and solver.iterative:
        template = "{} needs the whole spectrum, which {} does not find. Use {}, or give a count."
        solvers = Option("solver", solver.name), Option("solver", "auto")
        raise ValueError(Message.filled(template, Option("n_components", count), *solvers))


def wants_anomalies(parameters: Mapping[str, Any]) -> bool:
    return any(parameters[name] for name in ("anomalies", "base_period", "detrend"))


class CannotStreamError(ValueError, AttributeError):
    """The parameters allow no ``partial_fit``.

    It is also an AttributeError, as scikit-learn's tools ask ``hasattr(model, "partial_fit")``.
    """


def require_streaming(parameters: Mapping[str, Any]) -> None:
    """Refuse parameters that ``partial_fit`` cannot honour."""
    solver = parameters["solver"]
    if wants_anomalies(parameters):
        raise CannotStreamError(
            "partial_fit sees each batch once, and anomalies need all the samples first. Use fit "
            "on a lazy array of all the batches, or subtract a baseline from each batch yourself."
        )
    missing = parameters["missing"]
    if missing != "mask":
        raise CannotStreamError(
            f'partial_fit sees each batch once, and missing="{missing}" needs all the samples. '
            "Use fit on a lazy array of all the batches."
        )
    if solver in SOLVERS and solver not in STREAMS:
        raise CannotStreamError(
            f'solver="{solver}" keeps no summary for partial_fit. Use '
            f'solver="{EXACT_STREAM.name}", '
            f'which is exact, or solver="{LEAN_STREAM.name}", which needs little memory.'
        )


def request_for(parameters: Mapping[str, Any], flat_weights: np.ndarray) -> Request:
    """Return the request for these parameters, with its seed drawn."""
    count = component_count(parameters["n_components"])
    state = parameters["random_state"]
    seed = int(state) if _is_int(state) else int(check_random_state(state).randint(2**31))
    return Request.of({**parameters, "n_components": count}, flat_weights, seed)


def plain(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters for a result or a report.

    Weights become a word, and the checkpoint is left out, since its URL may hold a secret.
    """
    given = parameters["weights"]
    word = given if given is None or isinstance(given, str) else "given"
    return {name: v for name, v in parameters.items() if name != "checkpoint"} | {"weights": word}


def restored(stored: Mapping[str, Any], request: Request, layout: Layout) -> dict[str, Any]:
    """Return the parameters of a saved model, as the estimator takes them."""
    parameters = dict(stored)
    if stored["weights"] == "given":
        parameters["weights"] = weights.labelled(request.weights, layout)
    if isinstance(stored["sample_dims"], list):
        parameters["sample_dims"] = tuple(stored["sample_dims"])
    return parameters | (layout.grouping.parameters if layout.grouping else {})
