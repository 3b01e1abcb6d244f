"""The options of every command that fits a model."""

from collections.abc import Callable, Iterable

import click

from daskpca.cli import options

# As the estimators have them. Importing those would keep --help waiting.
SOLVERS = ("covariance", "gram", "tsqr", "krylov", "gradient")
CROSS_SOLVERS = ("gram", "covariance", "krylov")
TOL = 1e-6

_OPTIONS = [
    options.names("--sample-dim", "sample_dims", "A dimension of the samples; time by default."),
    click.option(
        "--weights",
        metavar="area|coslat|[FILE:]VARIABLE",
        help="Weight each cell by its area, by the cosine of its latitude, or by a variable.",
    ),
    options.anomalies,
    options.base_period,
    click.option("--detrend", is_flag=True, help="Subtract each feature's straight line in time."),
    click.option("--standardize", is_flag=True, help="Scale each feature to unit variance."),
    click.option(
        "--scale",
        type=click.Choice(["binomial", "poisson"]),
        help="Scale each feature by what its mean implies: for diploid dosages, or for counts.",
    ),
    click.option("--whiten", is_flag=True, help="Scale the scores to unit variance."),
    click.option(
        "--missing",
        type=click.Choice(["mask", "drop", "drop_samples", "mean", "impute"]),
        default="mask",
        show_default=True,
        help="Leave out only what is missing throughout; drop the features with gaps, or the "
        "samples; or fill the gaps with the means, or with estimates.",
    ),
    click.option(
        "--tol",
        type=float,
        default=TOL,
        show_default=True,
        help="The relative error allowed in each variance or singular value.",
    ),
    click.option(
        "--max-passes",
        type=click.IntRange(min=1),
        metavar="N",
        help="Stop iterating after this many passes, with a warning if --tol is not met.",
    ),
    options.checkpoint,
    click.option("--no-scores", is_flag=True, help="Store the model alone."),
    click.option("--dry-run", is_flag=True, help="Print the plan; read no data and write nothing."),
]


def scaling(standardize: bool, scale: str | None) -> bool | str:
    """The parameter ``standardize``, from the two options that set it."""
    if standardize and scale:
        raise click.UsageError("Give only one of --standardize and --scale.")
    return scale or standardize


def fit_options(solvers: Iterable[str]) -> Callable[[Callable], Callable]:
    """A decorator that adds these options, with a choice of these solvers."""
    solver = click.option(
        "--solver",
        type=click.Choice(["auto", *solvers]),
        default="auto",
        show_default=True,
        help="The method; auto picks by shape, chunks and memory.",
    )
    return options.together(solver, *_OPTIONS)
