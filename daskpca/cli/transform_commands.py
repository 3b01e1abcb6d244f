"""The commands that put a stored model to work on data: transform and map."""

import functools
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import click
import numpy as np
import xarray as xr
import zarr

from daskpca import PCA
from daskpca.api.methods.own_baseline import with_own_baseline
from daskpca.cli import reports
from daskpca.cli.places import check_apart, is_same_place
from daskpca.cli.shared_options import Setting, with_setting
from daskpca.cli.show_commands import stored_result
from daskpca.credentials import redact
from daskpca.inputs import kind_of
from daskpca.inputs.coords import COMPONENT, component_coords, index_coords, make_way
from daskpca.inputs.layout import FEATURE, Layout
from daskpca.inputs.time.series import of_unknown_stamping
from daskpca.model.statistics.maps import Statistic
from daskpca.store.earlier_outputs import earlier_output, origin_of
from daskpca.store.format_version import FORMAT_ATTRIBUTE
from daskpca.store.new_samples import new_samples
from daskpca.store.outputs import Output, Sizes, sizes_in

_METHODS = {"scores": "transform", "denoised": "denoise", "filled": "fill"}
_MAPS: dict[Statistic, str] = {
    "regression": "regression",
    "correlation": "correlation",
    "significance": "p_value",
}


@with_setting
def transform(
    result: str,
    sources: tuple[str, ...],
    output: str,
    denoise: bool,
    fill: bool,
    append: bool,
    baseline: str | None,
    setting: Setting,
) -> None:
    """Write the scores, or the denoised or filled values, of the sources."""
    if denoise and fill:
        raise click.UsageError("Give only one of --denoise and --fill.")
    if append and setting.overwrite:
        raise click.UsageError("Give only one of --append and --overwrite.")
    if append and baseline == "own":
        raise click.UsageError(
            "With --baseline own, new samples change the baseline of the earlier ones, so nothing "
            "can be appended. Write all of it again, with --overwrite."
        )
    product = _product(denoise, fill)
    if append:
        target = _output_to_extend(output, result, sources, product, setting)
    else:
        target = setting.output(output, [result, *sources], only_scores=product == "scores")
    with stored_result(result, setting.storage_options) as (model, root):
        target = target._replace(origin=origin_of(root, product, baseline))
    if baseline == "none":
        model = model.with_baseline(None)
    with earlier_output(target) if append else nullcontext() as earlier:
        data = _open_for(model, sources, setting)
        layout = kind_of(data).match(data, model._layout)[0].layout
        if lacking := model.n_features_in_ - layout.size:
            of_all = f"{lacking:,} of the model's {model.n_features_in_:,} features"
            warnings.warn(f"The sources lack {of_all}, which count as gaps.", stacklevel=1)
        with setting.running(), model._model.within_memory(data, product != "scores"):
            apply = functools.partial(_applied, model, product, baseline == "own")
            if earlier is None:
                sizes = _write(target, apply(data), product, _vector_name(layout))
                _report("Wrote", output, sizes, setting)
            elif new := new_samples(data, layout.sample_dims, earlier):
                sizes = earlier.append(new.through(apply), product, new.dim, _vector_name(layout))
                _report("Appended to", output, sizes, setting)
            else:
                _report("There are no new samples for", output, {}, setting)


@with_setting
def map_field(
    result: str, sources: tuple[str, ...], output: str, variables: list[str], setting: Setting
) -> None:
    """Write the maps of the sources on the stored scores."""
    target = setting.output(output, [result, *sources])
    with stored_result(result, setting.storage_options) as (model, stored):
        if "scores" not in stored:
            raise ValueError(f"{redact(result)} holds no scores. Fit it without --no-scores.")
        # Each of zarr's threads would hold on to the memory in which it has decoded a chunk.
        with zarr.config.set({"async.concurrency": 1}):
            scores = _own_coords(stored["scores"]).load()
        predates_periods = stored.attrs[FORMAT_ATTRIBUTE] < 3
    data = setting.open(sources, variables, [])
    if predates_periods:
        scores = of_unknown_stamping(scores, data)
    with setting.running():
        maps = model._maps(data, scores, list(_MAPS))
        target.write(dataset := _as_dataset(maps))
    _report("Wrote", output, sizes_in(dataset), setting)


def _applied(model: PCA, product: str, own_baseline: bool, data: Any) -> Any:
    """The product of some data. Its scores about its own baseline take no second read."""
    if own_baseline:
        model, scores = with_own_baseline(model, data, with_scores=product == "scores")
        if scores is not None:
            return scores
    return getattr(model, _METHODS[product])(data)


def _open_for(model: PCA, sources: Sequence[str], setting: Setting) -> Any:
    """The model's variables or columns, from the sources."""
    may_lack = model._layout.may_lack is not None
    dims = _sample_dims(model)
    return setting.open(sources, model.variables_, dims, allow_nameless=True, may_lack=may_lack)


def _product(denoise: bool, fill: bool) -> str:
    """What `transform` makes, by the name that it has in an output."""
    if denoise:
        return "denoised"
    return "filled" if fill else "scores"


def _output_to_extend(
    output: str, result: str, sources: Sequence[str], product: str, setting: Setting
) -> Output:
    """It may be the result itself, whose own scores then go on."""
    options = setting.storage_options
    check_apart(output, sources, options)
    if not is_same_place(output, result, options):
        check_apart(output, [result], options)
    target = Output(output, storage_options=options)
    target.check_format(only_scores=product == "scores")
    return target


def _write(target: Output, values: Any, product: str, vector: str | None) -> Sizes:
    if product == "scores":
        return target.write_scores(values, vector)
    dataset = kind_of(values).to_xarray(values, product)
    target.write(dataset)
    return sizes_in(dataset)


def _sample_dims(model: PCA) -> Sequence:
    dims: Any = model.sample_dims or []
    return list(dims) if isinstance(dims, list | tuple) else [dims]


def _vector_name(layout: Layout) -> str | None:
    """The name of the input's column, if that is one of vectors."""
    return str(layout.variables[0]) if len(layout.variables) == len(layout.widths) == 1 else None


def _own_coords(scores: xr.DataArray) -> xr.DataArray:
    """In a store, every variable has the scalar coordinates of the grid."""
    return scores.drop_vars([name for name, coord in scores.coords.items() if not coord.dims])


def _as_dataset(maps: list[Any]) -> xr.Dataset:
    variables: dict[str, xr.DataArray] = {}
    for name, values in zip(_MAPS.values(), maps, strict=True):
        if isinstance(values, xr.Dataset):
            variables |= {f"{own}_{name}": array for own, array in values.data_vars.items()}
        else:
            variables[name] = values if isinstance(values, xr.DataArray) else _of_matrix(values)
    return xr.Dataset({name: make_way(array, variables) for name, array in variables.items()})


def _of_matrix(values: Any) -> xr.DataArray:
    array = xr.DataArray(np.asarray(values), component_coords(len(values)), (COMPONENT, FEATURE))
    columns = getattr(values, "columns", None)
    return array if columns is None else array.assign_coords(index_coords(columns, FEATURE))


def _report(deed: str, output: str, sizes: Sizes, setting: Setting) -> None:
    shown = redact(output)
    text = f"{deed} {shown}\n{reports.contents_text(sizes)}".rstrip()
    reports.show(text, {"output": shown, "contents": sizes}, setting.as_json)
