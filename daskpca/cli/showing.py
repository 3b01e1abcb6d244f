"""The commands that show a stored model: info and plot."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import xarray as xr

from daskpca import CCA, MCA, PCA, plotting
from daskpca.cli import reports
from daskpca.cli.places import check_apart
from daskpca.credentials import StorageOptions
from daskpca.errors import require
from daskpca.store.outputs import reading, sizes_in
from daskpca.store.schema import ESTIMATOR


def info(result: str, storage_options: StorageOptions, as_json: bool) -> None:
    """Print the summary of a stored model, and what its store holds."""
    with any_result(result, storage_options) as (model, stored):
        sizes = sizes_in(stored)
    facts = {**reports.model_facts(model), "contents": sizes}
    reports.show(f"{model.summary()}\nStored:\n{reports.contents_text(sizes)}", facts, as_json)


def plot(result: str, picture: Path, storage_options: StorageOptions) -> None:
    """Draw the summary page of a stored model."""
    check_apart(str(picture), [result], storage_options)
    figure = require("matplotlib.figure", "plot").Figure()  # not pyplot's, which seeks a display
    if picture.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{picture} names no picture format. End it in .png, .pdf or .svg.")
    with any_result(result, storage_options) as (model, stored):
        pair = [stored[name] for name in ("x_scores", "y_scores") if name in stored]
        plotting.summary(model, stored.get("scores", pair or None), figure=figure)
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=120)
    click.echo(f"Wrote {picture}")


@contextmanager
def any_result(result: str, storage_options: StorageOptions) -> Iterator[tuple[Any, xr.Dataset]]:
    """The model, and the root of its store or file."""
    with reading(result, storage_options) as (root, groups):
        kind: Any = {"MCA": MCA, "CCA": CCA}.get(root.attrs.get(ESTIMATOR, ""), PCA)
        yield kind._restored(root, groups), root


@contextmanager
def stored_result(result: str, storage_options: StorageOptions) -> Iterator[tuple[PCA, xr.Dataset]]:
    with any_result(result, storage_options) as (model, root):
        if not isinstance(model, PCA):
            name = type(model).__name__
            raise ValueError(
                f"This is a result of two fields. Use it in Python, as daskpca.{name}."
            )
        yield model, root
