"""What the commands print, for people or as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import click
import numpy as np


def show(text: str, facts: Mapping[str, Any], as_json: bool) -> None:
    """Print the facts as JSON, or else the text."""
    if as_json:
        text = json.dumps(_plain(facts), indent=2, allow_nan=False)
    click.echo(text)


def contents_text(contents: Mapping[Any, Mapping]) -> str:
    """Return a line for each variable, with its size along each dimension."""
    return "\n".join(
        f"  {name} ({', '.join(f'{dim}: {size}' for dim, size in sizes.items())})"
        for name, sizes in contents.items()
    )


def _plain(value: Any) -> Any:
    """Return the value in the types that JSON has, which lack NaN and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
