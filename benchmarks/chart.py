"""The picture in docs/performance.md."""

from pathlib import Path

from benchmarks.data import Matrix, worst_error
from benchmarks.measure import Measurement


def draw(results: dict[Matrix, dict[str, Measurement]], path: Path) -> None:
    """A panel of bars for each shape that peers were run on, labelled with their errors."""
    from matplotlib.figure import Figure

    shapes = {}
    for matrix, found in results.items():
        if "xeofs" in found:
            shapes.setdefault(matrix.p, matrix)
    figure = Figure(figsize=(7.5, 0.6 + 1.7 * len(shapes)), layout="constrained")
    panels = figure.subplots(len(shapes), squeeze=False)[:, 0]
    for axes, matrix in zip(panels, shapes.values(), strict=True):
        fits = {name: one for name, one in results[matrix].items() if one.outcome is not None}
        colours = ["#0b6fa4" if name.startswith("daskpca") else "#a7adb3" for name in fits]
        bars = axes.barh(list(fits), [one.seconds for one in fits.values()], color=colours)
        axes.bar_label(bars, [_label(one, matrix) for one in fits.values()], padding=4, size=8)
        axes.set_title(str(matrix), loc="left", size=10, weight="bold")
        axes.invert_yaxis()
        axes.margins(x=0.5)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("Seconds to fit (labels: time, peak memory, worst error of a variance)")
    figure.savefig(path, dpi=110)


def _label(one: Measurement, matrix: Matrix) -> str:
    error = worst_error(one.outcome, matrix.true_variances())
    return f"{one.seconds:.1f} s, {one.peak_memory / 1e9:.1f} GB, {error:.0e}"
