"""The commands that put a stored model to work on data: transform and map."""

from collections.abc import Sequence
from typing import Any

import click
import numpy as np
import xarray as xr

from daskpca import PCA, store
from daskpca.cli import reports
from daskpca.cli.places import check_npy_is_scores
from daskpca.cli.setting import Setting, with_setting
from daskpca.cli.showing import stored_result
from daskpca.inputs import kind_of
from daskpca.inputs.coords import COMPONENT, component_coords, index_coords, make_way
from daskpca.inputs.layout import FEATURE
from daskpca.inputs.time.series import of_unknown_stamping
from daskpca.model.maps import Statistic
from daskpca.store.checks import FORMAT_ATTRIBUTE
from daskpca.store.outputs import sizes_in

_MAPS: dict[Statistic, str] = {
    "regression": "regression",
    "correlation": "correlation",
    "significance": "p_value",
}


@with_setting
def transform(
    result: str, sources: tuple[str, ...], output: str, denoise: bool, fill: bool, setting: Setting
) -> None:
    """Write the scores, or the denoised or filled values, of the sources."""
    if denoise and fill:
        raise click.UsageError("Give only one of --denoise and --fill.")
    target = setting.output(output, [result, *sources], only_scores=not (denoise or fill))
    with stored_result(result, setting.storage_options) as (model, _):
        data = setting.open(sources, model.variables_, _sample_dims(model), allow_nameless=True)
    check_npy_is_scores(target, model.n_components_)
    with setting.running(), model._model.within_memory(data, denoise or fill):
        if denoise or fill:
            values = model.denoise(data) if denoise else model.fill(data)
            target.write(
                dataset := kind_of(values).to_xarray(values, "denoised" if denoise else "filled")
            )
            sizes = sizes_in(dataset)
        else:
            sizes = target.write_scores(model.transform(data), _vector_name(data, model))
    _report(output, sizes, setting)


@with_setting
def map_field(
    result: str, sources: tuple[str, ...], output: str, variables: list[str], setting: Setting
) -> None:
    """Write the maps of the sources on the stored scores."""
    target = setting.output(output, [result, *sources])
    with stored_result(result, setting.storage_options) as (model, stored):
        if "scores" not in stored:
            raise ValueError(f"{store.redact(result)} holds no scores. Fit it without --no-scores.")
        scores = _own_coords(stored["scores"]).load()
        predates_periods = stored.attrs[FORMAT_ATTRIBUTE] < 3
    data = setting.open(sources, variables, [])
    if predates_periods:
        scores = of_unknown_stamping(scores, data)
    with setting.running():
        maps = model._maps(data, scores, list(_MAPS))
        target.write(dataset := _as_dataset(maps))
    _report(output, sizes_in(dataset), setting)


def _sample_dims(model: PCA) -> Sequence:
    dims: Any = model.sample_dims or []
    return list(dims) if isinstance(dims, list | tuple) else [dims]


def _vector_name(data: Any, model: PCA) -> str | None:
    """The name of the input's column, if that is one of vectors."""
    layout = kind_of(data).match(data, model._layout)[0].layout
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


def _report(output: str, sizes: dict, setting: Setting) -> None:
    shown = store.redact(output)
    text = f"Wrote {shown}\n{reports.contents_text(sizes)}"
    reports.show(text, {"output": shown, "contents": sizes}, setting.as_json)
