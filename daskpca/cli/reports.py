"""What the commands print, for people or as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import click
import numpy as np

from daskpca import PCA
from daskpca.api.coupled import TwoFields
from daskpca.api.parameters import plain


def show(text: str, facts: Mapping[str, Any], as_json: bool) -> None:
    click.echo(json.dumps(_plain(facts), indent=2, allow_nan=False) if as_json else text)


def model_facts(model: PCA | TwoFields) -> dict[str, Any]:
    if isinstance(model, TwoFields):
        names = (
            *("n_components", "n_samples", "solver", "error_estimate", "singular_values"),
            *("squared_covariance_fraction", "fraction_error", "correlations"),
        )
        return {"passes": model.n_passes_} | {name: getattr(model, f"{name}_") for name in names}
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
        "parameters": plain(model.get_params()),
    }


def contents_text(contents: Mapping[str, Mapping]) -> str:
    return "\n".join(
        f"  {name} ({', '.join(f'{dim}: {size}' for dim, size in sizes.items())})"
        for name, sizes in contents.items()
    )


def _plain(value: Any) -> Any:
    """The value in the types that JSON has, which lack NaN and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
