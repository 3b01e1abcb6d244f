"""Stored results: loading one of any kind, describing it and drawing it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import xarray as xr

from daskpca import plotting
from daskpca.api import parameters
from daskpca.api.coupled import TwoFields
from daskpca.api.mca import CCA, MCA
from daskpca.api.pca import PCA
from daskpca.credentials import StorageOptions
from daskpca.errors import require
from daskpca.inputs.files.location import locate
from daskpca.jobs.places import check_apart
from daskpca.store import commit
from daskpca.store.formats import pictures
from daskpca.store.results import reading
from daskpca.store.schema import ESTIMATOR

_KINDS: dict[str, Any] = {"MCA": MCA, "CCA": CCA}


@contextmanager
def load(
    result: str, storage_options: Mapping[str, Any] | None = None
) -> Iterator[tuple[Any, xr.Dataset]]:
    """Open a result of any estimator, in Zarr or NetCDF, as a context manager.

    Parameters
    ----------
    result : path or URL
        A stored model.
    storage_options : mapping, optional
        fsspec's options for URLs.

    Yields
    ------
    model, dataset
        The dataset is the root of the result. Its scores are lazy, and last as long as the block.
    """
    with reading(result, storage_options) as (root, groups):
        kind = _KINDS.get(root.attrs.get(ESTIMATOR, ""), PCA)
        yield kind._restored(root, groups), root


@contextmanager
def load_pca(result: str, storage_options: StorageOptions) -> Iterator[tuple[PCA, xr.Dataset]]:
    """Open a result as ``load`` does, and refuse one of two fields."""
    with load(result, storage_options) as (model, root):
        if not isinstance(model, PCA):
            name = type(model).__name__
            raise ValueError(
                f"This is a result of two fields. Use it in Python, as daskpca.{name}."
            )
        yield model, root


def describe(model: PCA | TwoFields) -> dict[str, Any]:
    """Return the facts of a fitted model that the command prints with ``--json``.

    Parameters
    ----------
    model : PCA, MCA or CCA
        A fitted model.

    Returns
    -------
    dict
    """
    if isinstance(model, TwoFields):
        return {
            "passes": model.n_passes_,
            "n_components": model.n_components_,
            "n_samples": model.n_samples_,
            "solver": model.solver_,
            "error_estimate": model.error_estimate_,
            "singular_values": model.singular_values_,
            "squared_covariance_fraction": model.squared_covariance_fraction_,
            "fraction_error": model.fraction_error_,
            "correlations": model.correlations_,
        }
    return {
        "n_components": model.n_components_,
        "n_samples": model.n_samples_,
        "n_features": model.n_features_in_,
        "variables": model.variables_,
        "solver": model.solver_,
        "passes": model.n_passes_,
        "all_passes": model._fitted.kept_passes or model.n_passes_,
        "error_estimate": model.error_estimate_,
        "explained_variance": model.explained_variance_,
        "explained_variance_ratio": model.explained_variance_ratio_,
        "singular_values": model.singular_values_,
        "noise_variance": model.noise_variance_,
        "validation_errors": dict(model._fitted.validation),
        "parameters": parameters.plain(model.get_params()),
    }


def draw(result: str, picture: str, storage_options: Mapping[str, Any] | None = None) -> None:
    """Draw the summary page of a stored model into a file.

    Parameters
    ----------
    result : path or URL
        A stored model.
    picture : path or URL
        Its suffix sets its format. Only a picture that daskpca drew is replaced.
    storage_options : mapping, optional
        fsspec's options for URLs.
    """
    check_apart(picture, [result], storage_options)
    location = locate(picture, storage_options).uncached()
    figure = require("matplotlib.figure", "plot").Figure()  # not pyplot's, which seeks a display
    if pictures.format_of(location) not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{picture} names no picture format. End it in .png, .pdf or .svg.")
    commit.check_reachable(location)
    pictures.check(location)
    with load(result, storage_options) as (model, stored):
        plotting.summary(model, _scores_in(stored), figure=figure)
    pictures.write(location, figure)


def _scores_in(stored: xr.Dataset) -> Any:
    """Return the scores of one field, the pair of those of two, or None."""
    if "x_scores" in stored:
        return [stored["x_scores"], stored["y_scores"]]
    return stored.get("scores")
