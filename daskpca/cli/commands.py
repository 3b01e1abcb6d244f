"""The group of all commands."""

import click

from daskpca.cli.applying import map_field, transform
from daskpca.cli.coupling import mca
from daskpca.cli.failures import OneLineGroup
from daskpca.cli.fitting import fit
from daskpca.cli.showing import info, plot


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
