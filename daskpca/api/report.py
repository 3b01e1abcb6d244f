"""A fitted model in a few lines of text."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from daskpca.engine.budget import Room
from daskpca.inputs import Layout
from daskpca.inputs.time.grouping import Grouping
from daskpca.model.fitted import Fitted

_SHOWN, _NAMED = 10, 20
_SEASONAL = 0.5  # of the first score's variance


def summarise(title: str, fitted: Fitted, layout: Layout) -> str:
    model = fitted.decomposition
    assert model is not None
    k, rotated = len(model.axes), "" if model.rotation is None else "rotated "
    together = model.variances.sum() / model.total_variance  # oblique shares do not add up
    explain = "components explain" if k > 1 else "component explains"
    passes = f"{fitted.n_passes} pass{'es' * (fitted.n_passes > 1)}"
    lines = [
        f"{title} of {_subject(fitted.n_samples, len(model.preprocessing.columns), layout)}",
        f"{k} {rotated}{explain} {together:.1%} of the variance",
        f"solver {fitted.solver}, {passes}, {_accuracy(fitted.filled, model.error)}",
        *_kept(fitted),
        *_dimensions(layout),
        *_baseline(layout.grouping),
        *_left_out(fitted),
        *_seasons(fitted),
        *_validation(fitted.validation, k),
        "",
        *_table(model.component_variances, model.shares),
    ]
    return "\n".join(lines)


def summarise_pair(
    title: str,
    measure: str,
    fields: Sequence[tuple[Fitted, Layout]],
    filled: Sequence[float],
    facts: Mapping[str, Any],
) -> str:
    shares, doubt, first = (
        facts["squared_covariance_fraction"],
        facts["fraction_error"],
        fields[0][0],
    )
    holds = "modes hold" if len(shares) > 1 else "mode holds"
    estimate = f", an estimate with a standard error of {doubt * shares.sum():.2%}" * bool(doubt)
    passes = f"{facts['n_passes']} pass{'es' * (facts['n_passes'] > 1)}"
    lines = [
        f"{title} of two fields, on {facts['n_samples']:,} shared samples",
        f"{len(shares)} {holds} {shares.sum():.1%} of the squared {measure}{estimate}",
        f"solver {facts['solver']}, {passes}, {_accuracy(0, facts['error_estimate'])}",
        *_kept(first),
    ]
    for name, (fitted, layout), gaps in zip("XY", fields, filled, strict=True):
        assert fitted.decomposition is not None
        live = len(fitted.decomposition.preprocessing.columns)
        about = [*_dimensions(layout), *_baseline(layout.grouping), *_left_out(fitted)]
        about += [_accuracy(gaps, 0)] * bool(gaps)
        lines += [
            f"{name}: {_subject(fitted.n_samples, live, layout)}",
            *(f"   {a}" for a in about),
        ]
    lines += ["", f"{'component':>9}  {'covariance':>11}  {'fraction':>8}  {'correlation':>11}"]
    rows = zip(facts["singular_values"], shares, facts["correlations"], strict=True)
    lines += [f"{i:>9}  {v:>11.5g}  {s:>8.2%}  {r:>11.3f}" for i, (v, s, r) in enumerate(rows, 1)][
        :_SHOWN
    ]
    return "\n".join([*lines, *_more(len(shares))])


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
    yield from _more(len(ratios))


def _more(count: int) -> Iterator[str]:
    if count > _SHOWN:
        yield f"{'...':>9}  and {count - _SHOWN} more"


def _validation(tried: Sequence[tuple[int, float]], k: int) -> Iterator[str]:
    if tried:
        errors = ", ".join(f"{count}: {error:.3g}{'*' * (count == k)}" for count, error in tried)
        yield from textwrap.wrap(
            f"cross-validation error (RMS) for each count: {errors}", 100, subsequent_indent="  "
        )
