"""A fitted model in a few lines of text."""

from daskpca.labels import Layout
from daskpca.result import Result

_SHOWN = 10


def summarise(result: Result, layout: Layout) -> str:
    k, live = len(result.axes), int(result.live.sum())
    names = ", ".join(str(field.name) for field in layout.fields if field.name is not None)
    masked = f" ({layout.size - live:,} more are masked)" if live < layout.size else ""
    ratios = result.component_variances / result.total_variance
    rotated = "" if result.rotation is None else "rotated "
    lines = [
        f"PCA of {names + ': ' if names else ''}{result.n_samples:,} samples × {live:,} features{masked}",
        f"{k} {rotated}component{'s explain' if k > 1 else ' explains'} {ratios.sum():.1%} of the variance",
        f"solver {result.solver}, {result.passes} pass{'es' * (result.passes > 1)}, "
        f"error estimate {result.error:.1e}",
        "",
        f"{'component':>9}  {'variance':>11}  {'share':>7}  {'cumulative':>10}",
    ]
    rows = zip(result.component_variances[:_SHOWN], ratios, ratios.cumsum(), strict=False)
    lines += [f"{i:>9}  {v:>11.5g}  {r:>7.2%}  {c:>10.2%}" for i, (v, r, c) in enumerate(rows, 1)]
    if k > _SHOWN:
        lines.append(f"{'...':>9}  and {k - _SHOWN} more")
    return "\n".join(lines)
