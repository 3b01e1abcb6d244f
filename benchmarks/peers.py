"""Time, memory and error beside other tools, on data in files."""

from typing import Any, NamedTuple

from benchmarks.datasets.fields import NETCDF, Daily
from benchmarks.datasets.matrices import MIDDLING, SQUARE, TALL, WIDE, Matrix, worst_error
from benchmarks.datasets.topics import Cells, Topics
from benchmarks.harness import contenders as run_with
from benchmarks.harness import floors
from benchmarks.harness.measure import Measurement, interleaved, print_table


class Case(NamedTuple):
    data: Any
    jobs: dict[str, tuple]
    """For each contender, what prepares its work, and the arguments. daskpca comes first."""

    def __str__(self) -> str:
        return getattr(self.data, "with_chunks", str(self.data))


def _of_matrix(matrix: Matrix, *others: str) -> Case:
    path = matrix.path
    jobs = {
        "daskpca": (run_with.daskpca, path),
        "daskpca in 1 GB": (run_with.daskpca, path, "auto", "1GB"),
        "daskpca tsqr": (run_with.daskpca, path, "tsqr"),
        "daskpca transform": (run_with.daskpca_transform, path),
        "scikit-learn": (run_with.scikit_learn, path),
        "scanpy": (run_with.scanpy, path),
        "dask-ml": (run_with.dask_ml, path),
        "a plain Dask read": (run_with.plain_read, path),
        "the floor": (floors.one_gram if matrix.p < 1000 else floors.kept_and_multiplied, path),
    }
    return Case(
        matrix, {name: jobs[name] for name in ("daskpca", "the floor", "scikit-learn", *others)}
    )


def _of_field(field: Daily, by_xarray: bool = False) -> Case:
    jobs = {
        "daskpca": (run_with.daskpca_field, field, by_xarray),
        "NumPy and scikit-learn": (run_with.by_hand, field),
    }
    return Case(field, jobs | ({"xeofs": (run_with.xeofs_field, field)} if by_xarray else {}))


def _of_cells(cells: Cells) -> Case:
    return Case(
        cells,
        {"daskpca": (run_with.daskpca_cells, cells), "scanpy": (run_with.scanpy_cells, cells)},
    )


def cases(quick: bool) -> list[Case]:
    first, *others = ["steps of 100", "single steps", "tiles", NETCDF]
    if quick:
        return [_of_field(Daily(first, 730), True), _of_matrix(TALL._replace(n=100_000), "scanpy")]
    return [
        _of_field(Daily(first), by_xarray=True),
        *(_of_field(Daily(stored_as)) for stored_as in others),
        _of_matrix(
            TALL, "scanpy", "dask-ml", "daskpca tsqr", "daskpca transform", "a plain Dask read"
        ),
        _of_matrix(Matrix(300_000, 1_000, (10_000, 1_000)), "scanpy"),
        _of_matrix(MIDDLING, "scanpy"),
        _of_matrix(Matrix(80_000, 4_000, (2_500, 4_000)), "scanpy"),
        _of_matrix(WIDE, "daskpca in 1 GB"),
        _of_matrix(SQUARE, "daskpca in 1 GB"),
        *(_of_cells(Cells(Topics(400_000, 2_000, density))) for density in (0.02, 0.1, 0.15)),
    ]


def compare(case: Case, repeats: int) -> dict[str, Measurement]:
    case.data.store()
    true, found = case.data.true_variances(), interleaved(case.jobs, repeats)
    rows = [
        [
            name,
            one.timing,
            f"{one.seconds / found['daskpca'].seconds:.1f}",
            f"{one.peak_memory / 1e9:.2f}",
            "" if one.outcome is None else f"{worst_error(one.outcome, true):.0e}",
        ]
        for name, one in found.items()
    ]
    print_table([str(case), "Seconds (range)", "Over daskpca's", "Peak, GB", "Error"], rows)
    return found


def run(quick: bool) -> None:
    for case in cases(quick):
        compare(case, 1 if quick else 3)
