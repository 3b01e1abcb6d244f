"""What each command does: it turns its options into a job, runs that, and prints the outcome."""

import dataclasses
from typing import Any, Literal

import click

from daskpca import MCA, PCA, Plan, jobs
from daskpca.cli import reports
from daskpca.cli.fit_options import scaling
from daskpca.credentials import redact

Options = dict[str, Any]
"""The options of a command, by their names in Python."""

_OF_SOURCES = (
    "sel",
    "months",
    "concat_dim",
    "keep",
    "csv_options",
    "layer",
    "valid_range",
    "storage_options",
)
_OF_MODEL = (
    "n_components",
    "solver",
    "weights",
    "base_period",
    "detrend",
    "whiten",
    "missing",
    "tol",
    "max_passes",
    "checkpoint",
)
_HEADINGS = {
    "written": "Wrote",
    "appended": "Appended to",
    "unchanged": "There are no new samples for",
}


def fit(given: Options) -> None:
    model = PCA(center=not given["no_center"], anomalies=given["anomalies"], **_parameters(given))
    signs = [jobs.Sign(number, positive_at=place) for number, place in given["positive_at"]]
    signs += [jobs.Sign(number, negative_at=place) for number, place in given["negative_at"]]
    sources = _sources(given["sources"], given)
    plan = jobs.fit(model, sources, given["result"], signs=signs, **_fit_arguments(given))
    _show_fit(model, plan, given)


def mca(given: Options) -> None:
    model = MCA(anomalies=(given["anomalies"], given["anomalies"]), **_parameters(given))
    x, y = _one_side("x", given), _one_side("y", given)
    plan = jobs.fit_two_fields(model, x, y, given["result"], **_fit_arguments(given))
    _show_fit(model, plan, given)


def transform(given: Options) -> None:
    outcome, sizes = jobs.transform(
        given["result"],
        _sources(given["sources"], given),
        given["output"],
        product=_product(given),
        baseline=given["baseline"],
        append=given["append"],
        overwrite=given["overwrite"],
        resources=_resources(given),
    )
    _show_output(outcome, sizes, given)


def map_field(given: Options) -> None:
    sizes = jobs.map_field(
        given["result"],
        _sources(given["sources"], given),
        given["output"],
        overwrite=given["overwrite"],
        resources=_resources(given),
    )
    _show_output("written", sizes, given)


def info(given: Options) -> None:
    with jobs.load(given["result"], given["storage_options"]) as (model, stored):
        sizes = {name: dict(variable.sizes) for name, variable in stored.data_vars.items()}
    text = f"{model.summary()}\nStored:\n{reports.contents_text(sizes)}"
    reports.show(text, {**jobs.describe(model), "contents": sizes}, given["as_json"])


def plot(given: Options) -> None:
    jobs.draw(given["result"], given["picture"], given["storage_options"])
    click.echo(f"Wrote {redact(given['picture'])}")


def _sources(paths: list[str], given: Options) -> jobs.Sources:
    return jobs.Sources(
        paths,
        variables=given.get("variables", ()),
        sample_dims=given.get("sample_dims", ()),
        **{name: given[name] for name in _OF_SOURCES},
    )


def _one_side(side: str, given: Options) -> jobs.Sources:
    """Return the source of field "x" or "y", whose own options win over those of both."""
    return dataclasses.replace(
        _sources([given[f"{side}_source"]], given),
        variables=given[f"{side}_variables"] or given["variables"],
        sel=given["sel"] | given[f"{side}_sel"],
    )


def _resources(given: Options) -> jobs.Resources:
    return jobs.Resources(given["memory"], given["scheduler"], given["gpu"])


def _parameters(given: Options) -> Options:
    """Return the parameters that PCA and MCA take alike."""
    standardize = scaling(given["standardize"], given["scale"])
    return {"standardize": standardize, **{name: given[name] for name in _OF_MODEL}}


def _fit_arguments(given: Options) -> Options:
    return {
        "scores": not given["no_scores"],
        "overwrite": given["overwrite"],
        "dry_run": given["dry_run"],
        "resources": _resources(given),
    }


def _product(given: Options) -> Literal["scores", "denoised", "filled"]:
    if given["denoise"] and given["fill"]:
        raise click.UsageError("Give only one of --denoise and --fill.")
    if given["denoise"]:
        return "denoised"
    return "filled" if given["fill"] else "scores"


def _show_fit(model: PCA | MCA, plan: Plan | None, given: Options) -> None:
    if plan is not None:
        reports.show(str(plan), dataclasses.asdict(plan), given["as_json"])
        return
    result = redact(given["result"])
    facts = {"result": result, **jobs.describe(model)}
    reports.show(f"{model.summary()}\nWrote {result}", facts, given["as_json"])


def _show_output(outcome: str, sizes: dict, given: Options) -> None:
    output = redact(given["output"])
    text = f"{_HEADINGS[outcome]} {output}\n{reports.contents_text(sizes)}".rstrip()
    reports.show(text, {"output": output, "contents": sizes}, given["as_json"])
