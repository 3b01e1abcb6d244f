"""A fitted model in a few lines of text."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from daskpca.engine.machine import Room
from daskpca.inputs import Layout
from daskpca.inputs.time.sample_groups import Grouping
from daskpca.model.fitted import Fitted

_MOST_COMPONENTS = 10
_MOST_NAMES = 20
_SEASONAL = 0.5  # of the first score's variance


def summarise(title: str, fitted: Fitted, layout: Layout) -> str:
    """Return the summary of a model of one field."""
    model = fitted.decomposition
    assert model is not None
    k = len(model.axes)
    components = _counted(k, "component" if model.rotation is None else "rotated component")
    together = model.variances.sum() / model.total_variance  # oblique shares do not add up
    accuracy = f"error estimate {model.error:.1e}"
    if fitted.filled and fitted.request.impute:
        accuracy = _filled(fitted.filled)
    lines = [
        f"{title} of {_subject(fitted, layout)}",
        f"{components} {'explain' if k > 1 else 'explains'} {together:.1%} of the variance",
        f"solver {fitted.solver}, {_passes(fitted.n_passes)}, {accuracy}",
        *_kept(fitted),
        *_preparation(fitted, layout),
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
    """Return the summary of a model of two fields. ``filled`` has each field's share of gaps."""
    shares = facts["squared_covariance_fraction"]
    modes = f"{len(shares)} modes hold" if len(shares) > 1 else "1 mode holds"
    held = f"{modes} {shares.sum():.1%} of the squared {measure}"
    if doubt := facts["fraction_error"]:
        held += f", an estimate with a standard error of {doubt * shares.sum():.2%}"
    accuracy = f"error estimate {facts['error_estimate']:.1e}"
    lines = [
        f"{title} of two fields, on {facts['n_samples']:,} shared samples",
        held,
        f"solver {facts['solver']}, {_passes(facts['n_passes'])}, {accuracy}",
        *_kept(fields[0][0]),
    ]
    for name, (fitted, layout), gaps in zip("XY", fields, filled, strict=True):
        lines.append(f"{name}: {_subject(fitted, layout)}")
        lines += [f"   {line}" for line in _preparation(fitted, layout)]
        if gaps:
            lines.append(f"   {_filled(gaps)}")
    table = _table_of_pairs(facts["singular_values"], shares, facts["correlations"])
    return "\n".join([*lines, "", *table])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else f"{count:,} {noun}"


def _passes(count: int) -> str:
    return f"{count} passes" if count > 1 else f"{count} pass"


def _listed(names: list[str]) -> str:
    shown, rest = ", ".join(names[:_MOST_NAMES]), len(names) - _MOST_NAMES
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def _subject(fitted: Fitted, layout: Layout) -> str:
    """Return what was fitted: its variables and its size."""
    assert fitted.decomposition is not None
    live = len(fitted.decomposition.preprocessing.columns)
    size = f"{fitted.n_samples:,} samples × {_counted(live, 'feature')}"
    if masked := layout.size - live:
        size += f" ({masked:,} more {'are' if masked > 1 else 'is'} masked)"
    names = _listed([str(field.name) for field in layout.fields if field.name is not None])
    return f"{names}: {size}" if names else size


def _filled(share: float) -> str:
    gaps = f"{100 * share:.3g}% of the values were gaps and were filled"
    return f"{gaps}, so the variances are estimates"


def _kept(fitted: Fitted) -> Iterator[str]:
    """Yield the line about reads and kept data, if any was kept."""
    if fitted.kept_passes:
        reads = "once" if fitted.n_passes == 1 else f"{fitted.n_passes} times"
        room = Room(*fitted.kept_bytes)
        yield f"read the source {reads}, and kept {room} for {_passes(fitted.kept_passes)}"


def _preparation(fitted: Fitted, layout: Layout) -> Iterator[str]:
    """Yield a line for each thing that was done to a field before it was decomposed."""
    yield from _dimensions(layout)
    if layout.weighting:
        yield f"weights: {layout.weighting}"
    if layout.grouping:
        yield _baseline(layout.grouping)
    if fitted.baseline_from == "other data":
        yield "the baseline is that of other data than the components"
    if fitted.baseline_from == "nothing":
        yield "nothing is subtracted: it is for data that is anomalies already"
    if fitted.request.distribution:
        yield f"scales: {fitted.request.distribution}, from each feature's mean"
    if fitted.filled and fitted.request.missing == "mean":
        yield f"gaps: {100 * fitted.filled:.3g}% of the values, which count as their feature's mean"
    if fitted.n_left_out:
        why = "gaps" if fitted.request.missing == "drop_samples" else "no data at all"
        yield f"left out: {_counted(fitted.n_left_out, 'sample')} with {why}"
    if fitted.n_dropped:
        yield f"dropped: {_counted(fitted.n_dropped, 'feature')} with gaps, among the masked"


def _dimensions(layout: Layout) -> Iterator[str]:
    if layout.kind == "table":
        vectors = {name: f"{name} ({width} values)" for name, width in layout.widths.items()}
        yield f"columns: {_listed([vectors.get(name, str(name)) for name in layout.variables])}"
    if layout.is_xarray:
        line = f"samples along {', '.join(map(str, layout.sample_dims))}"
        if features := dict.fromkeys(dim for field in layout.fields for dim in field.dims):
            line += f"; features along {', '.join(map(str, features))}"
        yield line


def _baseline(grouping: Grouping) -> str:
    line = "anomalies from the mean"
    if grouping.harmonics:
        line += " and three annual harmonics"
    if grouping.by:
        line += f" of each {' and '.join(grouping.by)}"
    if period := grouping.covered or grouping.period:
        first, last = ("..." if end is None else end for end in period)
        line += f" over {first} to {last}"
    if grouping.detrend:
        line += ", less a linear trend"
    return line


def _seasons(fitted: Fitted) -> Iterator[str]:
    """Yield a hint, if the first component is mostly the seasonal cycle."""
    if fitted.seasonal > _SEASONAL:
        yield (
            "the first component is mostly the seasonal cycle: to remove it, fit with "
            'anomalies="month" (--anomalies month)'
        )


def _validation(tried: Sequence[tuple[int, float]], k: int) -> Iterator[str]:
    """Yield the errors of cross-validation, with a star at the chosen count."""
    if tried:
        errors = [f"{count}: {error:.3g}{'*' if count == k else ''}" for count, error in tried]
        text = f"cross-validation error (RMS) for each count: {', '.join(errors)}"
        yield from textwrap.wrap(text, 100, subsequent_indent="  ")


def _table(variances: np.ndarray, ratios: np.ndarray) -> Iterator[str]:
    yield f"{'component':>9}  {'variance':>11}  {'share':>7}  {'cumulative':>10}"
    for i, cumulative in enumerate(ratios.cumsum()[:_MOST_COMPONENTS]):
        yield f"{i + 1:>9}  {variances[i]:>11.5g}  {ratios[i]:>7.2%}  {cumulative:>10.2%}"
    yield from _more(len(ratios))


def _table_of_pairs(
    covariances: np.ndarray, fractions: np.ndarray, correlations: np.ndarray
) -> Iterator[str]:
    yield f"{'component':>9}  {'covariance':>11}  {'fraction':>8}  {'correlation':>11}"
    for i, covariance in enumerate(covariances[:_MOST_COMPONENTS]):
        yield f"{i + 1:>9}  {covariance:>11.5g}  {fractions[i]:>8.2%}  {correlations[i]:>11.3f}"
    yield from _more(len(fractions))


def _more(count: int) -> Iterator[str]:
    if count > _MOST_COMPONENTS:
        yield f"{'...':>9}  and {count - _MOST_COMPONENTS} more"
