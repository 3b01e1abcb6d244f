"""The four commands: fit, transform, info and plot."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import dask

from daskpca import PCA, plotting, store, to_gpu
from daskpca.cli import options, reports
from daskpca.cli.failures import OneLineGroup
from daskpca.cli.places import check_apart, check_output
from daskpca.errors import require
from daskpca.inputs import kind_of
from daskpca.inputs.decoding import OutOfRange
from daskpca.inputs.files import open_sources
from daskpca.inputs.files.credentials import StorageOptions
from daskpca.inputs.files.location import options_for
from daskpca.solvers.auto import SOLVERS
from daskpca.thresholds import thresholds


@click.group(cls=OneLineGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="daskpca")
def main() -> None:
    """PCA and EOF analysis of data larger than memory.

    \b
    Examples:
      daskpca fit sst.zarr eof.zarr -k 3 --weights coslat
      daskpca info eof.zarr
      daskpca plot eof.zarr eof.png
      daskpca transform eof.zarr new.zarr scores.zarr
    """


@main.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("result")
@options.component_count
@options.names("--var", "variables", "A variable or column to fit.")
@options.names("--sample-dim", "sample_dims", "A dimension of the samples; time by default.")
@click.option("--weights", type=click.Choice(["coslat"]), help="Weight each cell by its area.")
@options.anomalies
@options.base_period
@click.option("--detrend", is_flag=True, help="Subtract each feature's straight line in time.")
@click.option("--standardize", is_flag=True, help="Scale each feature to unit variance.")
@click.option("--whiten", is_flag=True, help="Scale the scores to unit variance.")
@click.option(
    "--missing",
    type=click.Choice(["mask", "impute"]),
    default="mask",
    show_default=True,
    help="Leave out only what is missing throughout, or estimate scattered gaps too.",
)
@click.option(
    "--solver",
    type=click.Choice(["auto", *SOLVERS]),
    default="auto",
    show_default=True,
    help="The method; auto picks by shape, chunks and memory.",
)
@click.option(
    "--tol",
    type=float,
    default=PCA().tol,
    show_default=True,
    help="The relative error allowed in each variance.",
)
@click.option(
    "--max-passes",
    type=click.IntRange(min=1),
    metavar="N",
    help="Stop iterating after this many passes, with a warning if --tol is not met.",
)
@click.option("--no-scores", is_flag=True, help="Store the model alone.")
@click.option("--dry-run", is_flag=True, help="Print the plan; read no data and write nothing.")
@options.valid_range
@options.overwrite
@options.memory
@options.scheduler
@options.storage_options
@options.gpu
@options.as_json
def fit(
    sources: tuple[str, ...],
    result: str,
    variables: list[str],
    sample_dims: list[str],
    no_scores: bool,
    dry_run: bool,
    valid_range: OutOfRange | None,
    overwrite: bool,
    memory: str | None,
    scheduler: str | None,
    storage_options: StorageOptions,
    gpu: bool,
    as_json: bool,
    **parameters: Any,
) -> None:
    """Fit a PCA, and store the model and its scores.

    SOURCE is Zarr, NetCDF, Parquet or .npy. RESULT is a new Zarr store, which plain xarray opens.

    \b
    Examples:
      daskpca fit sst.zarr eof.zarr -k 3 --var sst --weights coslat
      daskpca fit run/*.nc eof.zarr -k 0.9 --var u --var v --standardize
      daskpca fit table.parquet pca.zarr -k 2 --var height --var mass
      daskpca fit matrix.npy pca.zarr -k 20 --dry-run
      daskpca fit s3://bucket/sst.zarr s3://bucket/eof.zarr -k 20 \\
          --scheduler tcp://scheduler:8786
    """
    check_output(result, sources, overwrite, storage_options)
    data = open_sources(
        sources, variables, sample_dims, storage_options, outside=valid_range or "refuse"
    )
    data = to_gpu(data) if gpu else data
    model = PCA(sample_dims=sample_dims or None, **parameters)
    with _cluster(scheduler), _limited_to(memory):
        if dry_run:
            plan = model._plan(data, with_scores=not no_scores)
            return reports.show(str(plan), asdict(plan), as_json)
        where = {"overwrite": overwrite, "storage_options": options_for(result, storage_options)}
        model._fit_to_zarr(data, result, with_scores=not no_scores, **where)
    shown = store.redact(result)
    facts = {"result": shown, **reports.model_facts(model)}
    return reports.show(f"{model.summary()}\nWrote {shown}", facts, as_json)


@main.command()
@click.argument("result")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("output")
@click.option("--denoise", is_flag=True, help="Write the reconstructed data instead of scores.")
@options.valid_range
@options.overwrite
@options.memory
@options.scheduler
@options.storage_options
@options.gpu
@options.as_json
def transform(
    result: str,
    sources: tuple[str, ...],
    output: str,
    denoise: bool,
    valid_range: OutOfRange | None,
    overwrite: bool,
    memory: str | None,
    scheduler: str | None,
    storage_options: StorageOptions,
    gpu: bool,
    as_json: bool,
) -> None:
    """Project new data on a stored model.

    The variables or columns of the model in RESULT are taken from SOURCE and matched by label.
    OUTPUT is a new Zarr store.

    \b
    Examples:
      daskpca transform eof.zarr 2024/*.nc scores.zarr
      daskpca transform eof.zarr sst.zarr smooth.zarr --denoise
    """
    check_output(output, [result, *sources], overwrite, storage_options)
    model = _load(result, storage_options)
    dims: Any = model.sample_dims or []
    like = model.variables_, list(dims) if isinstance(dims, list | tuple) else [dims]
    data = open_sources(
        sources, *like, storage_options, outside=valid_range or "refuse", allow_nameless=True
    )
    data = to_gpu(data) if gpu else data
    output_options = options_for(output, storage_options)
    with _cluster(scheduler), _limited_to(memory):
        values = model.denoise(data) if denoise else model.transform(data)
        dataset = kind_of(values).to_xarray(values, "denoised" if denoise else "scores")
        store.write(output, dataset, overwrite=overwrite, storage_options=output_options)
    shown = store.redact(output)
    facts = {"output": shown, "contents": reports.contents(dataset)}
    reports.show(f"Wrote {shown}\n{reports.contents_text(dataset)}", facts, as_json)


@main.command()
@click.argument("result")
@options.storage_options
@options.as_json
def info(result: str, storage_options: StorageOptions, as_json: bool) -> None:
    """Describe a stored model.

    \b
    Examples:
      daskpca info eof.zarr
      daskpca info eof.zarr --json
    """
    with _opened(result, storage_options) as stored:
        model = _load(result, storage_options)
    facts = {**reports.model_facts(model), "contents": reports.contents(stored)}
    reports.show(f"{model.summary()}\nStored:\n{reports.contents_text(stored)}", facts, as_json)


@main.command()
@click.argument("result")
@click.argument("picture", type=click.Path(dir_okay=False, path_type=Path))
@options.storage_options
def plot(result: str, picture: Path, storage_options: StorageOptions) -> None:
    """Draw a stored model and its scores on one page.

    The suffix of PICTURE sets its format. An earlier picture of that name is replaced.

    \b
    Examples:
      daskpca plot eof.zarr eof.png
      daskpca plot eof.zarr eof.pdf
    """
    check_apart(str(picture), [result], storage_options)
    figure = require("matplotlib.figure", "plot").Figure()  # not pyplot's, which seeks a display
    if picture.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{picture} names no picture format. End it in .png, .pdf or .svg.")
    with _opened(result, storage_options) as stored:
        plotting.summary(_load(result, storage_options), stored.get("scores"), figure=figure)
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=120)
    click.echo(f"Wrote {picture}")


def _load(result: str, storage_options: StorageOptions) -> PCA:
    return PCA.from_zarr(result, storage_options=options_for(result, storage_options))


@contextmanager
def _opened(result: str, storage_options: StorageOptions) -> Iterator[Any]:
    with store.reading(result, options_for(result, storage_options)) as (root, _):
        yield root


def _limited_to(memory: str | None) -> AbstractContextManager:
    return dask.config.set({"daskpca.memory": memory} if memory else {})


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    """While this is open, Dask computes on the cluster at the address, if there is one."""
    if address is None:
        yield
        return
    import distributed  # slow to import

    # After Ctrl-C or a lost scheduler, these log tracebacks of distributed's own control flow.
    for name in ("asyncio", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        # One that failed to connect would otherwise stay Dask's default until it is collected.
        client = distributed.Client(
            address, timeout=thresholds.connect_seconds, set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"Cannot reach the Dask scheduler at {address}: {error}. Check the address and that "
            "`dask scheduler` runs there, or leave out --scheduler to use this machine."
        ) from error
    except TypeError as error:  # how distributed reports a tls:// address without a certificate
        raise ConnectionError(
            f"Cannot connect to {address} without a certificate. Set Dask's options "
            "distributed.comm.tls.ca-file, client.cert and client.key, as docs/deployment.md shows."
        ) from error
    with client, client.as_current():
        yield
