"""The job that applies a stored model to files, and writes or appends what it gives."""

import dataclasses
import functools
import warnings
from contextlib import nullcontext
from typing import Any, Literal

from daskpca.api.methods.own_baseline import with_own_baseline
from daskpca.api.pca import PCA
from daskpca.errors import ConflictError, Message, Option
from daskpca.inputs import Layout, kind_of
from daskpca.jobs.fits import listed_dims
from daskpca.jobs.places import check_apart, checked_output, is_same_place
from daskpca.jobs.resources import DEFAULT, Resources, on_device, running_on
from daskpca.jobs.results import load_pca
from daskpca.jobs.sources import Sources, opened
from daskpca.store.earlier_outputs import earlier_output, origin_of
from daskpca.store.new_samples import new_samples
from daskpca.store.outputs import Output, Sizes, sizes_in

_METHODS = {"scores": "transform", "denoised": "denoise", "filled": "fill"}


def transform(
    result: str,
    sources: Sources,
    output: str,
    *,
    product: Literal["scores", "denoised", "filled"] = "scores",
    baseline: Literal["own", "none"] | None = None,
    append: bool = False,
    overwrite: bool = False,
    resources: Resources = DEFAULT,
) -> tuple[Literal["written", "appended", "unchanged"], Sizes]:
    """Apply a stored PCA to files, and write the outcome.

    Parameters
    ----------
    result : path or URL
        The stored model.
    sources : Sources
        The model's own variables are taken from them.
    output : path or URL
        Its suffix sets its format.
    product : {"scores", "denoised", "filled"}
        What to write: the outcome of ``transform``, ``denoise`` or ``fill``.
    baseline : {"own", "none"}, optional
        Subtract the sources' own means, seasons and trend, or nothing, instead of the model's.
    append : bool
        Add only the samples that the output does not have yet.
    overwrite, resources
        As for ``fit``.

    Returns
    -------
    outcome, sizes
        What became of the output, and the size along each dimension of what was written.
    """
    _check_choices(product, baseline, append, overwrite)
    options = sources.storage_options
    only_scores = product == "scores"
    if append:
        target = _output_to_extend(output, result, sources, only_scores)
    else:
        target = checked_output(output, [result, *sources.paths], overwrite, options, only_scores)
    with load_pca(result, options) as (model, root):
        target = target._replace(origin=origin_of(root, product, baseline))
    if baseline == "none":
        model = model.with_baseline(None)
    with earlier_output(target) if append else nullcontext() as earlier:
        data = on_device(_opened_for(model, sources), resources)
        layout = _matched_layout(model, data)
        vector = _vector_name(layout)
        apply = functools.partial(_applied, model, product, baseline)
        with running_on(resources), model._model.within_memory(data, expands=not only_scores):
            if earlier is None:
                return "written", _write(target, apply(data), product, vector)
            new = new_samples(data, layout.sample_dims, earlier)
            if new is None:
                return "unchanged", {}
            values = new.through(apply)
            return "appended", earlier.append(values, product, new.dim, vector)


def _check_choices(product: str, baseline: str | None, append: bool, overwrite: bool) -> None:
    if product not in _METHODS:
        raise ValueError(f'product={product!r} is not "scores", "denoised" or "filled".')
    if baseline not in (None, "own", "none"):
        raise ValueError(f'baseline={baseline!r} is not "own", "none" or None.')
    if append and overwrite:
        both = Option("append"), Option("overwrite")
        raise ConflictError(Message.filled("Give only one of {} and {}.", *both))
    if append and baseline == "own":
        template = (
            "With {}, new samples change the baseline of the earlier ones, so nothing can be "
            "appended. Write all of it again, with {}."
        )
        raise ConflictError(
            Message.filled(template, Option("baseline", "own"), Option("overwrite", True))
        )


def _output_to_extend(output: str, result: str, sources: Sources, only_scores: bool) -> Output:
    """Return the output to append to. It may be the result, whose own scores then go on."""
    options = sources.storage_options
    check_apart(output, sources.paths, options)
    if not is_same_place(output, result, options):
        check_apart(output, [result], options)
    target = Output(output, storage_options=options)
    target.check_format(only_scores)
    return target


def _opened_for(model: PCA, sources: Sources) -> Any:
    """Open the model's variables or columns in the sources."""
    sources = dataclasses.replace(
        sources, variables=model.variables_, sample_dims=listed_dims(model.sample_dims)
    )
    return opened(sources, allow_nameless=True, may_lack=model._layout.may_lack is not None)


def _matched_layout(model: PCA, data: Any) -> Layout:
    """Return the layout of the model's features in the data, and warn of any that it lacks."""
    matched, _ = kind_of(data).match(data, model._layout)
    lacking = model.n_features_in_ - matched.layout.size
    if lacking:
        of_all = f"{lacking:,} of the model's {model.n_features_in_:,} features"
        warnings.warn(f"The sources lack {of_all}, which count as gaps.", stacklevel=3)
    return matched.layout


def _applied(model: PCA, product: str, baseline: str | None, data: Any) -> Any:
    """Return the product of some data. Its scores about its own baseline take no second read."""
    if baseline == "own":
        model, scores = with_own_baseline(model, data, with_scores=product == "scores")
        if scores is not None:
            return scores
    return getattr(model, _METHODS[product])(data)


def _write(target: Output, values: Any, product: str, vector: str | None) -> Sizes:
    if product == "scores":
        return target.write_scores(values, vector)
    dataset = kind_of(values).to_xarray(values, product)
    target.write(dataset)
    return sizes_in(dataset)


def _vector_name(layout: Layout) -> str | None:
    """Return the name of the input's column, if that is one of vectors."""
    if len(layout.variables) == len(layout.widths) == 1:
        return str(layout.variables[0])
    return None
