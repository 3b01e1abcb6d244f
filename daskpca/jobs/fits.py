"""The jobs that fit a model to files, and store it with its scores."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from daskpca.api import pairs
from daskpca.api.coupled import TwoFields
from daskpca.api.methods.signs import require_component
from daskpca.api.pca import PCA
from daskpca.credentials import StorageOptions
from daskpca.fitting.planning.plan import Plan
from daskpca.inputs import cf
from daskpca.inputs.files import holds_table
from daskpca.inputs.files.location import Location, locate
from daskpca.inputs.grids.feature_lookup import feature_at
from daskpca.inputs.grids.rasters import BAND
from daskpca.inputs.storage.description import FORMAT, Format
from daskpca.jobs.places import check_apart, checked_output
from daskpca.jobs.rescue import rescuing
from daskpca.jobs.resources import DEFAULT, Resources, on_device, running_on
from daskpca.jobs.sources import Sources, opened
from daskpca.jobs.weights import open_weights, weight_files


class Sign(NamedTuple):
    """The sign that a component is to have at a place, as the arguments of ``PCA.orient``."""

    component: int
    positive_at: Any = None
    negative_at: Any = None


def fit(
    model: PCA,
    sources: Sources,
    result: str,
    *,
    signs: Sequence[Sign] = (),
    scores: bool = True,
    overwrite: bool = False,
    dry_run: bool = False,
    resources: Resources = DEFAULT,
) -> Plan | None:
    """Fit a model to files, and store it with the scores from the same read.

    Parameters
    ----------
    model : PCA
        It is fitted in place. Its ``weights`` may also name a variable of the sources, or be
        "FILE:VARIABLE". Its checkpoint lasts until the result is whole.
    sources : Sources
        The files of the data.
    result : path or URL
        A NetCDF file if it ends in .nc, and otherwise a Zarr store.
    signs : sequence of Sign
        The signs that some components are to have.
    scores : bool
        Whether to store the scores too.
    overwrite : bool
        Replace an earlier daskpca result.
    dry_run : bool
        Only return the plan.
    resources : Resources
        Where to compute.

    Returns
    -------
    Plan or None
        The plan of a dry run.
    """
    options = sources.storage_options
    inputs = [*sources.paths, *weight_files(model.weights)]
    output = checked_output(result, inputs, overwrite, options)
    checkpoint = _checkpoint(model.checkpoint, [result, *sources.paths], options)
    if model.sample_dims is not None and not sources.sample_dims:
        sources = dataclasses.replace(sources, sample_dims=listed_dims(model.sample_dims))
    data = on_device(opened(sources), resources)
    model.set_params(
        sample_dims=_sample_dims(data, sources),
        weights=open_weights(model.weights, sources),
        checkpoint=checkpoint,
    )
    _check_signs(model, data, signs)
    with running_on(resources):
        if dry_run:
            return model._plan(data, with_scores=scores)
        with model._fitting(data, with_scores=scores) as make_scores, rescuing(model):
            for sign in signs:
                oriented = model.orient(**sign._asdict())
                model._adopt(oriented._fitted, model._layout)
            model._save(output, make_scores)
    return None


def fit_two_fields(
    model: TwoFields,
    x: Sources,
    y: Sources,
    result: str,
    *,
    scores: bool = True,
    overwrite: bool = False,
    dry_run: bool = False,
    resources: Resources = DEFAULT,
) -> Plan | None:
    """Fit a model of two fields to files, and store it with their scores.

    Parameters
    ----------
    model : MCA or CCA
        It is fitted in place.
    x, y : Sources
        The files of each field. The storage options of ``x`` serve the outputs.
    result, scores, overwrite, dry_run, resources
        As for ``fit``.

    Returns
    -------
    Plan or None
        The plan of a dry run.
    """
    own = model.get_params()
    x_weights, y_weights = pairs.as_pair("weights", own["weights"])
    inputs = [*x.paths, *y.paths, *weight_files(x_weights), *weight_files(y_weights)]
    output = checked_output(result, inputs, overwrite, x.storage_options)
    X = on_device(_opened_field(x), resources)
    Y = on_device(_opened_field(y), resources)
    if own["sample_dims"] is None:
        model.set_params(sample_dims=(_sample_dims(X, x), _sample_dims(Y, y)))
    model.set_params(
        weights=(open_weights(x_weights, x), open_weights(y_weights, y)),
        checkpoint=_checkpoint(own["checkpoint"], [result, *inputs], x.storage_options),
    )
    with running_on(resources):
        if dry_run:
            return model.plan(X, Y)
        model.fit(X, Y)
        with rescuing(model):
            if scores:
                model._save_with(output, X, Y)
            else:
                model._save_with(output, None, None)
    return None


def listed_dims(sample_dims: Any) -> list[Hashable]:
    """Return an estimator's ``sample_dims`` as a list."""
    if sample_dims is None:
        return []
    if isinstance(sample_dims, list | tuple):
        return list(sample_dims)
    return [sample_dims]


def _opened_field(sources: Sources) -> Any:
    """Open one of two fields. Columns to keep may be meant for the other, if this is a grid."""
    if not holds_table(sources.paths[0], sources.storage_options):
        sources = dataclasses.replace(sources, keep=())
    return opened(sources)


def _checkpoint(path: Any, others: Sequence[str], options: StorageOptions) -> Location | None:
    if path is None or isinstance(path, Location):
        return path
    check_apart(path, others, options, "checkpoint")
    return locate(path, options)


def _sample_dims(data: Any, sources: Sources) -> list[Hashable] | None:
    """Return the dimensions of the samples, or None for the default. Stacked files are pooled."""
    if sources.sample_dims:
        return list(sources.sample_dims)
    if sources.concat_dim not in getattr(data, "dims", ()):
        return None
    if data.encoding.get(FORMAT) is Format.RASTER:
        return [dim for dim in data.dims if dim != BAND]
    time = cf.find_time(data)
    if time is None or time == sources.concat_dim:
        return [sources.concat_dim]
    return [sources.concat_dim, time]


def _check_signs(model: PCA, data: Any, signs: Sequence[Sign]) -> None:
    """Refuse impossible signs before the fit, as far as that can be done without the mask."""
    if len({sign.component for sign in signs}) < len(signs):
        raise ValueError("A component is given two signs. Give one place for each.")
    for sign in signs:
        layout = model._read(data).layout
        count = model.n_components if isinstance(model.n_components, int) else layout.size
        require_component(sign.component, count)
        place = sign.negative_at if sign.positive_at is None else sign.positive_at
        feature_at(place, layout, np.ones(layout.size, dtype=bool))
