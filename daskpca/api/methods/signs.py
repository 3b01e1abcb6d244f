"""Chooses a component's sign by its loading at a place."""

from numbers import Integral
from typing import Any

import numpy as np

from daskpca.inputs import Layout
from daskpca.inputs.grids.feature_lookup import feature_at
from daskpca.model.decomposition import Decomposition


def oriented(
    model: Decomposition, layout: Layout, component: int, positive_at: Any, negative_at: Any
) -> Decomposition:
    """Return the model with one component flipped, if that gives it the wanted sign."""
    if (positive_at is None) == (negative_at is None):
        raise ValueError("Give one of positive_at and negative_at.")
    require_component(component, len(model.axes))
    own = model.preprocessing
    place = negative_at if positive_at is None else positive_at
    feature = feature_at(place, layout, own.full_width(own.factor, 0.0) != 0)
    loadings = model.components[component - 1]
    if abs(loadings[feature]) <= 1e-9 * np.abs(loadings).max():
        raise ValueError(
            f"Component {component} is 0 at {place!r}, so it has no sign there. Choose a place "
            "where it is strong."
        )
    is_right = (loadings[feature] > 0) == (negative_at is None)
    return model if is_right else model.flipped(component - 1)


def require_component(component: Any, k: int) -> None:
    if not (isinstance(component, Integral) and 1 <= int(component) <= k):
        raise ValueError(f"There is no component {component!r}. They are numbered from 1 to {k}.")
