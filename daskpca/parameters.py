"""Checks the estimator's parameters, and turns them into a request."""

import json
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from daskpca.labels import Layout, weights
from daskpca.request import ComponentCount, Request
from daskpca.result import Result
from daskpca.solvers import SOLVERS, STREAMS

_GIVEN = "given"


def _is_int(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def component_count(value: Any) -> ComponentCount:
    if value is None:
        return None
    if isinstance(value, str) and value == "mle":
        return "mle"
    if _is_int(value) and value >= 1:
        return int(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) < 1:
        return float(value)
    raise ValueError(
        f"n_components={value!r} is not possible. Give a count from 1, a fraction of the variance "
        'between 0 and 1, "mle", or None for all.'
    )


Rule = tuple[Callable[[Any], bool], str]
"""Whether a value is allowed, and what is, in words."""


def _one_of(*options: str) -> Rule:
    listed = ", ".join(f'"{option}"' for option in options)
    return lambda value: isinstance(value, str) and value in options, f"one of {listed}"


def _is_seed(value: Any) -> bool:
    return value >= 0 if _is_int(value) else isinstance(value, np.random.RandomState | None)


_FLAG: Rule = (lambda value: isinstance(value, bool | np.bool_), "True or False")
_RULES: dict[str, Rule] = {
    "solver": _one_of("auto", *SOLVERS),
    "center": _FLAG,
    "standardize": _FLAG,
    "whiten": _FLAG,
    "missing": _one_of("mask", "impute"),
    "tol": (lambda v: isinstance(v, Real) and 0 < float(v) < 1, "a number between 0 and 1"),
    "max_passes": (lambda v: v is None or (_is_int(v) and v >= 1), "a count from 1, or None"),
    "random_state": (_is_seed, "a whole number from 0, a RandomState, or None"),
    "progress": (lambda v: isinstance(v, bool | None), "True, False or None"),
}


def check(parameters: Mapping[str, Any]) -> None:
    count = component_count(parameters["n_components"])
    for name, (is_allowed, allowed) in _RULES.items():
        if not is_allowed(parameters[name]):
            raise ValueError(f"{name}={parameters[name]!r} is not possible. Give {allowed}.")
    if count == "mle" and parameters["solver"] in ("krylov", "gradient"):
        raise ValueError(
            f'n_components="mle" needs the whole spectrum, which solver="{parameters["solver"]}" '
            'does not find. Use solver="auto", or give a count or a fraction.'
        )


class CannotStreamError(ValueError, AttributeError):
    """Also an AttributeError, as scikit-learn's tools ask ``hasattr(model, "partial_fit")``."""


def require_streaming(solver: str, missing: str) -> None:
    if missing == "impute":
        raise CannotStreamError(
            'partial_fit sees each batch once, and missing="impute" needs several passes. '
            "Use fit on a lazy array of all the batches."
        )
    if solver in SOLVERS and solver not in STREAMS:
        raise CannotStreamError(
            f'solver="{solver}" keeps no summary for partial_fit. Use solver="tsqr", which is '
            'exact, or solver="gradient", which needs little memory.'
        )


def request_for(parameters: Mapping[str, Any], flat_weights: np.ndarray | None) -> Request:
    state = parameters["random_state"]
    return Request(
        n_components=component_count(parameters["n_components"]),
        center=bool(parameters["center"]),
        standardize=bool(parameters["standardize"]),
        weights=flat_weights,
        impute=parameters["missing"] == "impute",
        tol=float(parameters["tol"]),
        max_passes=parameters["max_passes"] and int(parameters["max_passes"]),
        seed=int(state) if _is_int(state) else int(check_random_state(state).randint(2**31)),
    )


def to_plain(parameters: Mapping[str, Any], request: Request) -> dict[str, Any]:
    """The parameters as JSON can hold them, and as they were when the model was fitted."""
    coslat = isinstance(parameters["weights"], str)
    others = {name: value for name, value in parameters.items() if name != "weights"}
    return {
        **json.loads(json.dumps(others, default=_plain)),
        "n_components": request.n_components,
        "center": request.center,
        "standardize": request.standardize,
        "weights": None if request.weights is None else "coslat" if coslat else _GIVEN,
        "missing": "impute" if request.impute else "mask",
        "random_state": request.seed,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return list(value) if isinstance(value, Iterable) else str(value)


def from_plain(text: str, result: Result, layout: Layout) -> dict[str, Any]:
    parameters = json.loads(text)
    if parameters["weights"] == _GIVEN:
        parameters["weights"] = weights.labelled(result.weights, layout)
    if isinstance(parameters["sample_dims"], list):
        parameters["sample_dims"] = tuple(parameters["sample_dims"])
    return parameters
