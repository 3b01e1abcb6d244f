"""A fitted model in a few lines of text."""

from collections.abc import Iterator

import numpy as np

from daskpca.engine.budget import Room
from daskpca.inputs import Layout
from daskpca.inputs.grouping import Grouping
from daskpca.model.fitted import Fitted

_SHOWN, _NAMED = 10, 20
_SEASONAL = 0.5  # of the first score's variance


def summarise(title: str, fitted: Fitted, layout: Layout) -> str:
    model = fitted.decomposition
    assert model is not None
    k, rotated = len(model.axes), "" if model.rotation is None else "rotated "
    explain = "components explain" if k > 1 else "component explains"
    passes = f"{fitted.n_passes} pass{'es' * (fitted.n_passes > 1)}"
    lines = [
        f"{title} of {_subject(fitted.n_samples, len(model.preprocessing.columns), layout)}",
        f"{k} {rotated}{explain} {model.shares.sum():.1%} of the variance",
        f"solver {fitted.solver}, {passes}, {_accuracy(fitted.filled, model.error)}",
        *_kept(fitted),
        *_dimensions(layout),
        *_baseline(layout.grouping),
        *_left_out(fitted),
        *_seasons(fitted),
        "",
        *_table(model.component_variances, model.shares),
    ]
    return "\n".join(lines)


def _subject(n: int, live: int, layout: Layout) -> str:
    shown = _listed([str(field.name) for field in layout.fields if field.name is not None])
    rest = layout.size - live
    masked = f" ({rest:,} more {'are' if rest > 1 else 'is'} masked)" if rest else ""
    size = f"{n:,} samples × {live:,} feature{'s' * (live > 1)}{masked}"
    return f"{shown}: {size}" if shown else size


def _listed(names: list[str]) -> str:
    rest = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + f" and {rest:,} more" * (rest > 0)


def _accuracy(filled: float, error: float) -> str:
    gaps = f"{100 * filled:.3g}% of the values were gaps and were filled"
    return f"{gaps}, so the variances are estimates" if filled else f"error estimate {error:.1e}"


def _kept(fitted: Fitted) -> Iterator[str]:
    if passes := fitted.kept_passes:
        reads = "once" if fitted.n_passes == 1 else f"{fitted.n_passes} times"
        later = f" for {passes} pass{'es' * (passes > 1)}"
        yield f"read the source {reads}, and kept {Room(*fitted.kept_bytes)}{later}"


def _baseline(grouping: Grouping | None) -> Iterator[str]:
    if grouping:
        means = f"the mean of each {' and '.join(grouping.by)}" if grouping.by else "the mean"
        ends = [str("..." if end is None else end) for end in grouping.period or ()]
        period = f" over {' to '.join(ends)}" if ends else ""
        yield f"anomalies from {means}{period}" + ", less a linear trend" * grouping.detrend


def _left_out(fitted: Fitted) -> Iterator[str]:
    if count := fitted.n_left_out:
        yield f"left out: {count:,} sample{'s' * (count > 1)} with no data at all"
    if count := fitted.n_dropped:
        yield f"dropped: {count:,} feature{'s' * (count > 1)} with gaps, among the masked"


def _seasons(fitted: Fitted) -> Iterator[str]:
    if fitted.seasonal > _SEASONAL:
        yield (
            "the first component is mostly the seasonal cycle: to remove it, fit with "
            'anomalies="month" (--anomalies month)'
        )


def _dimensions(layout: Layout) -> Iterator[str]:
    if layout.kind == "table":
        vectors = {name: f"{name} ({width} values)" for name, width in layout.widths.items()}
        yield f"columns: {_listed([vectors.get(name, str(name)) for name in layout.variables])}"
    if layout.is_xarray:
        features = dict.fromkeys(dim for field in layout.fields for dim in field.dims)
        along = [", ".join(map(str, dims)) for dims in (layout.sample_dims, features)]
        yield f"samples along {along[0]}" + f"; features along {along[1]}" * bool(features)


def _table(variances: np.ndarray, ratios: np.ndarray) -> Iterator[str]:
    yield f"{'component':>9}  {'variance':>11}  {'share':>7}  {'cumulative':>10}"
    for i, cumulative in enumerate(ratios.cumsum()[:_SHOWN]):
        yield f"{i + 1:>9}  {variances[i]:>11.5g}  {ratios[i]:>7.2%}  {cumulative:>10.2%}"
    if len(ratios) > _SHOWN:
        yield f"{'...':>9}  and {len(ratios) - _SHOWN} more"
