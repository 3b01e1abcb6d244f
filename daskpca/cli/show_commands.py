"""The commands that show a stored model: info and plot."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
import xarray as xr

from daskpca import CCA, MCA, PCA, plotting
from daskpca.cli import reports
from daskpca.cli.places import check_apart
from daskpca.credentials import StorageOptions, redact
from daskpca.errors import require
from daskpca.inputs.files.location import locate
from daskpca.store import commit
from daskpca.store.formats import pictures
from daskpca.store.outputs import sizes_in
from daskpca.store.results import reading
from daskpca.store.schema import ESTIMATOR


def info(result: str, storage_options: StorageOptions, as_json: bool) -> None:
    """Print the summary of a stored model, and what its store holds."""
    with any_result(result, storage_options) as (model, stored):
        sizes = sizes_in(stored)
    facts = {**reports.model_facts(model), "contents": sizes}
    reports.show(f"{model.summary()}\nStored:\n{reports.contents_text(sizes)}", facts, as_json)


def plot(result: str, picture: str, storage_options: StorageOptions) -> None:
    """Draw the summary page of a stored model."""
    check_apart(picture, [result], storage_options)
    location = locate(picture, storage_options).uncached()
    figure = require("matplotlib.figure", "plot").Figure()  # not pyplot's, which seeks a display
    if pictures.format_of(location) not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{picture} names no picture format. End it in .png, .pdf or .svg.")
    commit.check_reachable(location)
    pictures.check(location)
    with any_result(result, storage_options) as (model, stored):
        pair = [stored[name] for name in ("x_scores", "y_scores") if name in stored]
        plotting.summary(model, stored.get("scores", pair or None), figure=figure)
    pictures.write(location, figure)
    click.echo(f"Wrote {redact(picture)}")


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
