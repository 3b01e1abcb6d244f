"""The options that need parsing, and those that several commands share."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from daskpca.cli.failures import SECRETS

_LEAST_MEMORY = 10**6  # less is a number whose unit was forgotten


def _component_count(_: click.Context, __: click.Parameter, text: str) -> int | float | str:
    if text in ("mle", "cv"):
        return text
    if text.isdecimal() and int(text) > 0:
        return int(text)
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise click.BadParameter(
        f"{text!r} is not a count of 1 or more, a fraction of the variance below 1, mle or cv."
    )


def _storage_options(
    ctx: click.Context, _: click.Parameter, text: str | None
) -> dict[str, Any] | None:
    if text is None:
        return None
    with suppress(ValueError):
        if isinstance(parsed := json.loads(text), dict):
            ctx.meta[SECRETS] = parsed
            return parsed
    # The text is not quoted back: it may hold a secret.
    raise click.BadParameter("""it must be one JSON object, such as '{"anon": true}'.""")


def _csv_options(_: click.Context, __: click.Parameter, text: str | None) -> dict | None:
    if text is None:
        return None
    with suppress(ValueError):
        if isinstance(parsed := json.loads(text), dict):
            return parsed
    raise click.BadParameter("""it must be one JSON object, such as '{"header": true}'.""")


def _anomalies(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    names = tuple(name for text in texts for name in text.split(","))
    if not names:
        return None
    return names[0] if len(names) == 1 else names


def _ends(text: str) -> tuple[str | None, ...]:
    """Split a range at its colon. An end that is left out is None."""
    # The colons of a time of day are followed by two digits, and then by no more of a date.
    ends = text.split(":") if text.count(":") == 1 else re.split(r":(?=\d{4}|$)|^:", text)
    return tuple(end.strip() or None for end in ends)


def _period(_: click.Context, __: click.Parameter, text: str | None) -> tuple | None:
    if text is None:
        return None
    if len(ends := _ends(text)) != 2 or not any(ends):
        raise click.BadParameter(f"{text!r} is not a first and a last time, such as 1991:2020.")
    return ends


def _selection(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict:
    labels: dict[str, Any] = {}
    for text in texts:
        name, _equals, value = text.partition("=")
        ends = _ends(value)
        if not (name and any(ends)) or len(ends) > 2 or name in labels:
            raise click.BadParameter(
                f"{text!r} is not a coordinate's one range or labels, as in lat=-30:30 or "
                "level=500,850."
            )
        if len(ends) == 2:
            labels[name] = slice(*ends)
        elif "," in value:
            labels[name] = [label.strip() for label in value.split(",")]
        else:
            labels[name] = value
    return labels


def _months(_: click.Context, __: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and 1 <= int(word) <= 12 for word in words):
        raise click.BadParameter(f"{text!r} is not months from 1 to 12, such as 12,1,2.")
    return list(map(int, words))


def _signs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[tuple]:
    """Parse texts such as "1:lat=65,lon=-20" into components and places."""
    found = []
    for text in texts:
        component, _colon, place = text.partition(":")
        if not (component.isdecimal() and place):
            raise click.BadParameter(
                f"{text!r} is not a component and a place, such as 1:lat=65,lon=-20."
            )
        found.append((int(component), _place(place)))
    return found


def _place(text: str) -> dict[str, str] | int | str:
    """Parse coordinates, the number of a feature, or the name of a column."""
    if "=" in text:
        pairs = [pair.partition("=") for pair in text.split(",")]
        return {name: value for name, _, value in pairs}
    return int(text) if text.isdecimal() else text


def sign(which: str) -> Any:
    return click.option(
        f"--{which}-at",
        multiple=True,
        metavar="N:PLACE",
        callback=_signs,
        help=f"Make component N {which} at a place, as in 1:lat=65,lon=-20, or in a column.",
    )


def _size(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    from dask.utils import parse_bytes  # slow to import

    with suppress(ValueError):
        if text[:1].isdigit() and parse_bytes(text) >= _LEAST_MEMORY:
            return text
    raise click.BadParameter(f"{text!r} is not an amount of memory with its unit, such as 4GB.")


def _without_repeats(_: click.Context, __: click.Parameter, names: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(names))


def names(option: str, parameter: str, description: str) -> Any:
    """An option that is given once for each name."""
    return click.option(
        option,
        parameter,
        multiple=True,
        metavar="NAME",
        callback=_without_repeats,
        help=f"{description} Repeat it for several.",
    )


component_count = click.option(
    "-k",
    "n_components",
    required=True,
    metavar="N|FRACTION|mle|cv",
    callback=_component_count,
    help="Components to keep: a count, a fraction of the variance, Minka's estimate, or with "
    "--missing impute the count that fills gaps best.",
)
storage_options = click.option(
    "--storage-options",
    metavar="JSON",
    envvar="DASKPCA_STORAGE_OPTIONS",
    show_envvar=True,
    callback=_storage_options,
    is_eager=True,  # so that its secrets are known before any other option can fail
    help="fsspec's options for the URLs, for all alike or keyed by protocol.",
)
valid_range = click.option(
    "--valid-range",
    type=click.Choice(["mask", "ignore"]),
    help="For values outside a variable's stated valid range, which are otherwise an error.",
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace an earlier daskpca result, and nothing else."
)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead of on local threads."
)
gpu = click.option("--gpu", is_flag=True, help="Compute on a CUDA GPU, with CuPy.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
anomalies = click.option(
    "--anomalies",
    multiple=True,
    metavar="GROUP",
    callback=_anomalies,
    help="Subtract the mean of each month, dayofyear, season, hour, or label of a coordinate; "
    "or, with harmonics, a smooth annual cycle that suits any time step.",
)
base_period = click.option(
    "--base-period",
    metavar="FIRST:LAST",
    callback=_period,
    help="The times over which those means are taken, such as 1991:2020; all by default.",
)
memory = click.option(
    "--memory",
    metavar="SIZE",
    callback=_size,
    help="The most memory to use, such as 4GB. By default, data is kept in half of what is free.",
)


def selection(option: str, description: str) -> Any:
    return click.option(
        option, multiple=True, metavar="NAME=FROM:TO", callback=_selection, help=description
    )


sel = selection(
    "--sel", "Take a range of a coordinate, as in lon=120:290, or labels, as in level=500,850."
)
months = click.option(
    "--months", metavar="LIST", callback=_months, help="Take only these months, such as 12,1,2."
)
concat_dim = click.option(
    "--concat-dim",
    metavar="NAME",
    help="Stack files of the same times along this new dimension, such as member.",
)
keep = names("--keep", "keep", "A column that is not fitted, and is carried to the scores.")
csv_options = click.option(
    "--csv-options",
    metavar="JSON",
    callback=_csv_options,
    help="The form of a CSV file, where the file does not tell it. Errors name the options.",
)
layer = click.option(
    "--layer", metavar="NAME", help="The layer of AnnData files to use instead of X."
)
checkpoint = click.option(
    "--checkpoint",
    metavar="PATH",
    help="A folder or URL for the work so far, from which the same command goes on after a kill.",
)


def together(*decorators: Callable) -> Callable[[Callable], Callable]:
    """One decorator that adds all these options, which the help then lists in this order."""

    def add(command: Callable) -> Callable:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return add


of_reading = together(
    sel,
    months,
    concat_dim,
    keep,
    csv_options,
    layer,
    valid_range,
    overwrite,
    memory,
    scheduler,
    storage_options,
    gpu,
    as_json,
)
"""The options of every command that reads data."""
