"""The command that fits a model."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from daskpca import PCA
from daskpca.api.methods import signs
from daskpca.cli import reports
from daskpca.cli.fit_options import scaling
from daskpca.cli.rescue import rescuing
from daskpca.cli.shared_options import Setting, with_setting
from daskpca.cli.weights import open_weights, weight_files
from daskpca.credentials import redact
from daskpca.inputs import cf
from daskpca.inputs.grids.feature_lookup import feature_at
from daskpca.inputs.grids.rasters import BAND
from daskpca.inputs.storage.description import FORMAT, Format
from daskpca.store.outputs import Output

Signs = list[tuple[int, str, Any]]
"""A component, "positive_at" or "negative_at", and a place."""


@with_setting
def fit(
    sources: tuple[str, ...],
    result: str,
    variables: list[str],
    sample_dims: list[str],
    weights: str | None,
    positive_at: Signs,
    negative_at: Signs,
    checkpoint: str | None,
    no_center: bool,
    no_scores: bool,
    dry_run: bool,
    setting: Setting,
    **parameters: Any,
) -> None:
    """Fit a PCA to the sources, and store it. The parameters are the options of the command."""
    output = setting.output(result, [*sources, *weight_files(weights)])
    parameters["checkpoint"] = setting.checkpoint(checkpoint, [result, *sources])
    parameters["center"] = not no_center
    parameters["standardize"] = scaling(parameters["standardize"], parameters.pop("scale"))
    data = setting.open(sources, variables, sample_dims)
    given = open_weights(weights, sources, setting)
    model = PCA(sample_dims=samples_of(data, sample_dims, setting), weights=given, **parameters)
    _check_signs(model, data, wanted := positive_at + negative_at)
    with setting.running():
        if dry_run:
            plan = model._plan(data, with_scores=not no_scores)
            return reports.show(str(plan), asdict(plan), setting.as_json)
        finish = functools.partial(_finish, model, wanted, output)
        model._fit(data, with_scores=not no_scores, then=finish)
    shown = redact(result)
    facts = {"result": shown, **reports.model_facts(model)}
    return reports.show(f"{model.summary()}\nWrote {shown}", facts, setting.as_json)


def samples_of(data: Any, named: list[str], setting: Setting) -> list | None:
    """Files that were stacked are pooled, unless the samples are named."""
    if named or setting.concat_dim not in getattr(data, "dims", ()):
        return named or None
    if data.encoding.get(FORMAT) is Format.RASTER:
        return [dim for dim in data.dims if dim != BAND]
    return list(dict.fromkeys(filter(None, [setting.concat_dim, cf.find_time(data)])))


def _check_signs(model: PCA, data: Any, wanted: Signs) -> None:
    """Before the fit, as far as that can be done without knowing the mask."""
    if len({component for component, _, _ in wanted}) < len(wanted):
        raise ValueError("A component is given two signs. Give one place for each.")
    for component, _, place in wanted:
        layout, k = model._read(data).layout, model.n_components
        signs.require_component(component, k if isinstance(k, int) else layout.size)
        feature_at(place, layout, np.ones(layout.size, dtype=bool))


def _finish(model: PCA, wanted: Signs, output: Output, scores: Callable[[], Any]) -> None:
    with rescuing(model):
        for component, sign, place in wanted:
            model._adopt(model.orient(component, **{sign: place})._fitted, model._layout)
        model._save(output, scores)
