"""Every command's arguments, options and help.

Each imports what does its work only when it runs, since NumPy, xarray, Dask and scikit-learn take
seconds to load, and ``--help`` and a wrong option need none of them.
"""

from typing import Any

import click

from daskpca.cli import options
from daskpca.cli.failures import OneLineGroup
from daskpca.cli.fit_options import CROSS_SOLVERS, SOLVERS, fit_options


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("result")
@options.component_count
@options.names("--var", "variables", "A variable or column to fit.")
@fit_options(SOLVERS)
@click.option("--no-center", is_flag=True, help="Leave the means in, as a truncated SVD does.")
@options.sign("positive")
@options.sign("negative")
@options.of_reading
def fit(**given: Any) -> None:
    """Fit a PCA, and store the model and its scores.

    SOURCE is Zarr, NetCDF, GeoTIFF, Parquet, CSV, .h5ad, VCF Zarr or .npy. RESULT is a NetCDF file
    if it ends in .nc, and otherwise a Zarr store. Plain xarray opens both.

    \b
    Examples:
      daskpca fit sst.nc enso.nc -k 3 --anomalies month --detrend --weights area
      daskpca fit z/*.nc nao.nc -k 1 --sel level=500 --sel lat=20:80 --sel lon=-90:40 \\
          --months 12,1,2 --anomalies month --weights area --negative-at 1:lat=65,lon=-20
      daskpca fit run/*.nc eof.zarr -k 0.9 --var u --var v --standardize
      daskpca fit shards/ pca.zarr -k 128 --var embedding --keep id
      daskpca fit s3://bucket/sst.zarr s3://bucket/eof.zarr -k 20 \\
          --scheduler tcp://scheduler:8786
    """
    from daskpca.cli import actions

    actions.fit(given)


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
@options.of_reading
def mca(**given: Any) -> None:
    """Find the modes of most covariance between two fields, and store them with their scores.

    The sources may differ in grid and period. Each is a file, a store or a quoted pattern.

    \b
    Examples:
      daskpca mca sst.nc 'z/*.nc' coupled.nc -k 3 --anomalies month --weights area \\
          --x-sel lat=-30:30 --y-sel level=500
    """
    from daskpca.cli import actions

    actions.mca(given)


@click.command()
@click.argument("result")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("output")
@click.option("--denoise", is_flag=True, help="Write the reconstructed data instead of scores.")
@click.option("--fill", is_flag=True, help="Write the data with its gaps estimated instead.")
@click.option("--append", is_flag=True, help="Add only the samples that OUTPUT does not have yet.")
@click.option(
    "--baseline",
    type=click.Choice(["own", "none"]),
    help="Instead of the model's means, seasons and trend, subtract the source's own, or nothing.",
)
@options.of_reading
def transform(**given: Any) -> None:
    """Project new data on a stored model.

    The model's variables or columns, and its region, are taken from SOURCE and matched by label.
    The suffix of OUTPUT sets its format: .nc, for scores also .csv, .npy, .parquet and, for a
    folder of shards, .parquet/, and otherwise Zarr.

    \b
    Examples:
      daskpca transform eof.nc 2024/*.nc index.csv
      daskpca transform eof.nc model_run/*.nc run.csv --baseline own
      daskpca transform pca.zarr shards/ reduced.parquet/ --keep id
      daskpca transform eof.zarr s3://bucket/sst.zarr s3://bucket/index.zarr --append
      daskpca transform eof.zarr sst.zarr smooth.zarr --denoise
    """
    from daskpca.cli import actions

    actions.transform(given)


@click.command("map")
@click.argument("result")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("output")
@options.names("--var", "variables", "A variable or column to map.")
@options.of_reading
def map_field(**given: Any) -> None:
    """Map any field on the scores in RESULT: its regression, correlation and p_value.

    SOURCE may be on any grid. It is joined to the scores on the times that both have, and loses
    its own seasons and trend as the fitted data did. OUTPUT is NetCDF (.nc) or Zarr.

    \b
    Examples:
      daskpca map enso.nc rain/*.nc teleconnections.nc --var precip
    """
    from daskpca.cli import actions

    actions.map_field(given)


@click.command()
@click.argument("result")
@options.storage_options
@options.as_json
def info(**given: Any) -> None:
    """Describe a stored model.

    \b
    Examples:
      daskpca info eof.zarr
      daskpca info eof.zarr --json
    """
    from daskpca.cli import actions

    actions.info(given)


@click.command()
@click.argument("result")
@click.argument("picture")
@options.storage_options
def plot(**given: Any) -> None:
    """Draw a stored model and its scores on one page.

    The suffix of PICTURE sets its format. A picture that daskpca drew earlier is replaced.

    \b
    Examples:
      daskpca plot eof.zarr eof.png
      daskpca plot eof.zarr eof.pdf
    """
    from daskpca.cli import actions

    actions.plot(given)


@click.group(
    cls=OneLineGroup,
    commands=[fit, mca, transform, map_field, info, plot],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="daskpca")
def main() -> None:
    """PCA and EOF analysis of data larger than memory.

    \b
    Examples:
      daskpca fit sst.nc enso.nc -k 3 --anomalies month --weights area
      daskpca info enso.nc
      daskpca plot enso.nc enso.png
      daskpca transform enso.nc new.nc index.csv
      daskpca map enso.nc rain.nc teleconnections.nc
    """
