"""A fitted model in a few lines of text."""

from collections.abc import Iterator

import numpy as np

from daskpca.labels import Layout
from daskpca.result import Result

_SHOWN = 10


def summarise(result: Result, layout: Layout) -> str:
    ratios = result.component_variances / result.total_variance
    k, rotated = len(ratios), "" if result.rotation is None else "rotated "
    explain = "components explain" if k > 1 else "component explains"
    passes = f"{result.passes} pass{'es' * (result.passes > 1)}"
    lines = [
        f"PCA of {_subject(result, layout)}",
        f"{k} {rotated}{explain} {ratios.sum():.1%} of the variance",
        f"solver {result.solver}, {passes}, {_accuracy(result)}",
        *_dimensions(layout),
        *_left_out(result.n_left_out),
        "",
        *_table(result.component_variances, ratios),
    ]
    return "\n".join(lines)


def _subject(result: Result, layout: Layout) -> str:
    names = [str(field.name) for field in layout.fields if field.name is not None]
    shown = ", ".join(names[:_SHOWN]) + (", ..." if len(names) > _SHOWN else "")
    live = int(result.live.sum())
    rest = layout.size - live
    masked = f" ({rest:,} more {'are' if rest > 1 else 'is'} masked)" if rest else ""
    size = f"{result.n_samples:,} samples × {live:,} feature{'s' * (live > 1)}{masked}"
    return f"{shown}: {size}" if names else size


def _accuracy(result: Result) -> str:
    if result.filled:
        share = f"{100 * result.filled:.3g}%"
        return f"{share} of the values were gaps and were filled, so the variances are estimates"
    return f"error estimate {result.error:.1e}"


def _left_out(count: int) -> Iterator[str]:
    if count:
        yield f"left out: {count:,} sample{'s' * (count > 1)} with no data at all"


def _dimensions(layout: Layout) -> Iterator[str]:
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
