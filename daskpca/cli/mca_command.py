"""The command that fits a model of two fields."""

import dataclasses
from typing import Any

from daskpca import MCA
from daskpca.cli import reports
from daskpca.cli.fit_command import samples_of
from daskpca.cli.fit_options import scaling
from daskpca.cli.rescue import rescuing
from daskpca.cli.shared_options import Setting, with_setting
from daskpca.cli.weights import open_weights, weight_files
from daskpca.credentials import redact
from daskpca.inputs.files import holds_table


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
    """Fit an MCA to two sources, and store it. The parameters are the options of the command."""
    given["standardize"] = scaling(given["standardize"], given.pop("scale"))
    sources = [[given.pop(f"{side}_source")] for side in "xy"]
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
    shown = redact(result)
    facts = {"result": shown, **reports.model_facts(model)}
    return reports.show(f"{model.summary()}\nWrote {shown}", facts, setting.as_json)
