"""Time, passes, memory and error beside other tools, and the targets that follow from them."""

import statistics
import time
from typing import NamedTuple

import numpy as np

from benchmarks import chart
from benchmarks.contenders import CONTENDERS, Work
from benchmarks.data import FOLDER, MIDDLING, SQUARE, TALL, WIDE, K, Matrix, worst_error
from benchmarks.measure import Measurement, interleaved, print_table

BASELINE = ("read", "product")
PEERS = ("scanpy", "scikit-learn", "xeofs", "dask-ml", "dask-ml exact")


class Target(NamedTuple):
    """``ours`` takes at most ``limit`` times as long as ``theirs`` together."""

    theirs: tuple[str, ...]
    limit: float
    ours: str = "daskpca"

    def row(self, seconds: dict[str, float]) -> list[str]:
        ratio = seconds[self.ours] / sum(seconds[name] for name in self.theirs)
        verdict = "met" if ratio <= self.limit else "**missed**"
        if self.theirs[0] in PEERS and self.limit <= 1:
            goal = f"at least {1 / self.limit:.3g} × as fast as {self.theirs[0]}"
            return [self.ours, goal, f"{1 / ratio:.2f}", verdict]
        goal = f"at most {self.limit} × {' + '.join(self.theirs)}"
        return [self.ours, goal, f"{ratio:.2f}", verdict]


class Case(NamedTuple):
    matrix: Matrix
    targets: list[Target]
    others: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        used = {name for target in self.targets for name in (target.ours, *target.theirs)}
        return [name for name in CONTENDERS if name in {"read", *used, *self.others}]


_TALL_TARGETS = [
    Target(BASELINE, 0.8),
    Target(("scanpy",), 1 / 1.8),
    Target(("dask-ml exact",), 1 / 5, "daskpca tsqr"),
]
CASES = [
    Case(
        TALL,
        [
            *_TALL_TARGETS,
            Target(("xeofs",), 1 / 15),
            Target(("dask-ml exact",), 1 / 15),
            Target(("read",), 1.4, "daskpca transform"),
        ],
        PEERS,
    ),
    Case(TALL._replace(n=500_000), _TALL_TARGETS, PEERS),
    Case(MIDDLING, [Target(("scanpy",), 1)], PEERS[:4]),
    Case(WIDE, [Target(("xeofs",), 1 / 4), Target(("scikit-learn",), 1)], ("dask-ml",)),
    Case(SQUARE, [Target(("scikit-learn",), 1)], ("xeofs", "dask-ml")),
    Case(Matrix(500_000, 256, (500, 256)), [Target(BASELINE, 1.3)]),
    Case(Matrix(500_000, 256, (500_000, 256)), [Target(BASELINE, 1.3)]),
]


def run(quick: bool) -> None:
    verdicts, results = [], {}
    for case in CASES[1:2] if quick else CASES:
        matrix = case.matrix._replace(n=100_000) if quick else case.matrix
        matrix.store()
        jobs = {name: (CONTENDERS[name], matrix.path) for name in case.names}
        repeats = 1 if quick else 7 if matrix.n * matrix.p < 2e8 else 3  # short runs are noisier
        results[matrix] = found = interleaved(jobs, repeats)
        _report(matrix, found)
        seconds = {name: one.seconds for name, one in found.items()}
        verdicts += [[matrix.with_chunks, *target.row(seconds)] for target in case.targets]
    verdicts += _in_memory(1 if quick else 3)
    print_table(["Matrix", "What", "Target", "Measured", ""], verdicts)
    chart.draw(results, FOLDER / "performance.png")


def _report(matrix: Matrix, found: dict[str, Measurement]) -> None:
    rows = [
        [
            name,
            f"{one.seconds:.1f} ({one.fastest:.1f}–{one.slowest:.1f})",
            f"{one.bytes_read / matrix.stored_bytes():.0f}",
            f"{one.peak_memory / 1e9:.2f}",
            ""
            if one.outcome is None
            else f"{worst_error(one.outcome, matrix.true_variances()):.0e}",
        ]
        for name, one in found.items()
    ]
    print_table([matrix.with_chunks, "Seconds (range)", "Passes", "Peak, GB", "Error"], rows)


def _in_memory(repeats: int) -> list[list[str]]:
    verdicts = []
    for dtype in ("float32", "float64"):
        jobs = {name: (_fit_array, name, dtype) for name in ("daskpca", "scikit-learn")}
        seconds = {name: one.outcome for name, one in interleaved(jobs, repeats).items()}
        row = Target(("scikit-learn",), 1.5).row(seconds)
        verdicts.append([f"60,000 × 784, NumPy {dtype}", *row])
    (digits,) = interleaved({"": (_fit_array, "daskpca", "digits")}, repeats).values()
    verdict = "met" if digits.outcome < 0.02 else "**missed**"
    return [*verdicts, ["digits", "daskpca", "under 20 ms", f"{digits.outcome * 1e3:.1f}", verdict]]


def _fit_array(name: str, kind: str) -> Work:
    """The work gives the median time of several fits, which are too short to time only once."""
    from sklearn import datasets, decomposition

    import daskpca

    model = (daskpca.PCA if name == "daskpca" else decomposition.PCA)(K)
    values: np.ndarray = datasets.load_digits().data
    if kind != "digits":
        values = Matrix(60_000, 784, (10_000, 784)).lazy().compute().astype(kind)

    def once() -> float:
        start = time.perf_counter()
        model.fit(values)
        return time.perf_counter() - start

    return lambda: statistics.median(once() for _ in range(7))
