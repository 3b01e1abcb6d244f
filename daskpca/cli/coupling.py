"""The command that fits a model of two fields."""

import dataclasses
from typing import Any

import click

from daskpca import MCA, store
from daskpca.api.opening import matches
from daskpca.cli import options, reports
from daskpca.cli.fit_options import fit_options
from daskpca.cli.fitting import samples_of
from daskpca.cli.rescue import rescuing
from daskpca.cli.setting import Setting, with_setting
from daskpca.cli.weights import open_weights, weight_files
from daskpca.inputs.files import holds_table
from daskpca.solvers.auto import CROSS_SOLVERS


@click.command()
@click.argument("x_source")
@click.argument("y_source")
@click.argument("result")
@click.option(
    "-k",
    "n_components",
    required=True,
    type=click.IntRange(min=1),
    metavar="N",
    help="Modes to keep.",
)
@options.names("--var", "variables", "A variable or column of both sources.")
@options.names("--x-var", "x_variables", "One of X_SOURCE alone.")
@options.names("--y-var", "y_variables", "One of Y_SOURCE alone.")
@options.selection("--x-sel", "As --sel, for X_SOURCE alone.")
@options.selection("--y-sel", "As --sel, for Y_SOURCE alone.")
@fit_options(CROSS_SOLVERS)
@with_setting
def mca(
    result: str,
    variables: list[str],
    sample_dims: list[str],
    weights: str | None,
    checkpoint: str | None,
    no_scores: bool,
    dry_run: bool,
    setting: Setting,
    **given: Any,
) -> None:
    """Find the modes of most covariance between two fields, and store them with their scores.

    The sources may differ in grid and period. Each is a file, a store or a quoted pattern.

    \b
    Examples:
      daskpca mca sst.nc 'z/*.nc' coupled.nc -k 3 --anomalies month --weights area \\
          --x-sel lat=-30:30 --y-sel level=500
    """
    sources = [matches(given.pop(f"{side}_source")) for side in "xy"]
    inputs = [*sources[0], *sources[1], *weight_files(weights)]
    output, fields = setting.output(result, inputs), []
    for side, paths in zip("xy", sources, strict=True):
        keep = setting.keep if holds_table(paths[0], setting.storage_options) else []
        own = dataclasses.replace(setting, sel=setting.sel | given.pop(f"{side}_sel"), keep=keep)
        fields.append(own.open(paths, given.pop(f"{side}_variables") or variables, sample_dims))
    model = MCA(
        sample_dims=tuple(samples_of(data, sample_dims, setting) for data in fields),
        weights=tuple(open_weights(weights, paths, setting) for paths in sources),
        anomalies=(given.pop("anomalies"),) * 2,
        **given,
    ).set_params(checkpoint=setting.checkpoint(checkpoint, [result, *inputs]))
    with setting.running():
        if dry_run:
            plan = model.plan(*fields)
            return reports.show(str(plan), dataclasses.asdict(plan), setting.as_json)
        model.fit(*fields)
        with rescuing(model):
            model._save_with(output, *([None, None] if no_scores else fields))
    shown = store.redact(result)
    facts = {"result": shown, **reports.model_facts(model)}
    return reports.show(f"{model.summary()}\nWrote {shown}", facts, setting.as_json)
