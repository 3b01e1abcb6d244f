"""Which solver, how many passes, how much memory, and why. Nothing here reads any data."""

import dataclasses
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from daskpca.arrays import gpu_memory
from daskpca.blocks import Machine, Matrix
from daskpca.blocks.matrix import SPARSE_DENSITY, UNKNOWN_CHUNK_BYTES
from daskpca.errors import format_size, require_memory
from daskpca.footprint import Footprint
from daskpca.request import ComponentCount, Request
from daskpca.solvers.iteration import FIRST_GUESS

_FEW_FEATURES = 4096
_FEW_FEATURES_ON_GPU = 16384
_FEW_SAMPLES = 4096
_SMALL_FACTOR = 2**25  # values

_USUAL_PASSES = {"covariance": 1, "tsqr": 1, "gram": 2, "krylov": 6, "gradient": 7}
_USUAL_EM_PASSES = 15


@dataclass(frozen=True)
class Plan:
    """What a fit is expected to do. Memory is in bytes, for the busiest process."""

    solver: str
    reason: str
    passes: int
    peak_memory: int
    available_memory: int
    n_samples: int | None
    n_features: int
    threads: int
    by_feature: bool
    """Whether the data is read in slabs of whole columns, rather than bands of whole rows."""
    strip_limit: int
    """The size above which such a slab or band is read in several slices."""
    assumptions: tuple[str, ...] = ()

    @property
    def fits(self) -> bool:
        return self.peak_memory <= self.available_memory

    @property
    def counts_rows(self) -> bool:
        """Whether the fit first spends a pass on the lengths of the chunks, and plans again."""
        return self.n_samples is None and (self.by_feature or not self.fits)

    def __repr__(self) -> str:
        samples = "an unknown number of" if self.n_samples is None else f"{self.n_samples:,}"
        needed, available = format_size(self.peak_memory), format_size(self.available_memory)
        lines = {
            "data": f"{samples} samples × {self.n_features:,} features",
            "solver": f"{self.solver}: {self.reason}",
            "passes": str(self.passes),
            "memory": f"about {needed} of {available}, with {self.threads} thread(s)",
        }
        rows = [*lines.items(), *(("assumes", note) for note in self.assumptions)]
        return "\n".join(f"{name:<8} {text}" for name, text in rows)


def plan(matrix: Matrix, request: Request, machine: Machine, solver: str = "auto") -> Plan:
    """The first choice that fits in memory."""
    request.check_size(matrix.n, matrix.p)
    if matrix.on_gpu:
        machine = dataclasses.replace(machine, memory=min(machine.memory, gpu_memory(matrix.meta)))
    choices = _choices(matrix, request, solver)
    plans = [_best_plan(*choice, matrix, request, machine) for choice in choices]
    fitting = [plan for plan in plans if plan.fits]
    if not fitting:
        least = min(plans, key=lambda plan: plan.peak_memory)
        if least.counts_rows:  # no job is refused on a guess
            return least
        require_memory(
            f'This fit, with solver="{least.solver}",',
            least.peak_memory,
            least.available_memory,
            _cure(matrix, request, machine, solver),
        )
    # The preferred solver gives way only to one that reads less than it does with its rereads.
    first = fitting[0]
    rereads = matrix.cuts(first.by_feature, first.strip_limit) > 1
    chosen = min(fitting, key=lambda plan: plan.passes) if rereads else first
    if chosen is plans[0]:
        return chosen
    why = "would read more" if plans[0] is first else "would not fit in memory"
    return dataclasses.replace(chosen, reason=f"{plans[0].solver} {why}")


def _choices(matrix: Matrix, request: Request, solver: str) -> Iterator[tuple[str, str]]:
    """Solvers in order of preference, with the reason for the first."""
    if solver != "auto":
        yield solver, "asked for by name"
        return
    first, reason = _preferred(matrix, request)
    yield first, reason
    tall = matrix.nominal_n >= matrix.p or matrix.n is None
    others = ["covariance", "krylov", "tsqr"] if tall else ["gram", "krylov", "tsqr"]
    if first == "krylov":
        others = ["gradient", "tsqr"]
    for name in others:
        if name != first and not (name in ("krylov", "gradient") and request.whole_spectrum):
            yield name, ""


def _preferred(matrix: Matrix, request: Request) -> tuple[str, str]:
    n, p = matrix.n, matrix.p
    many_components = request.k is not None and 25 * request.k > min(n or p, p)
    if n is None or n >= p:
        if request.n_components is None:
            return "tsqr", "all components are wanted, and it keeps the smallest accurate"
        if p <= (_FEW_FEATURES_ON_GPU if matrix.on_gpu else _FEW_FEATURES):
            return "covariance", "the features are few, so one pass gives their whole covariance"
        if many_components or request.whole_spectrum:
            return "covariance", "so many components are wanted that iterating would cost more"
        return "krylov", "both sides are large, and few components are wanted"
    if n * p <= _SMALL_FACTOR:
        return "tsqr", "there are fewer samples than features, and all of them fit in its factor"
    in_slabs = bool(matrix.resident) or len(matrix.column_spans) > len(matrix.row_spans)
    whole = many_components or request.whole_spectrum
    if in_slabs and (whole or (n <= _FEW_SAMPLES and not matrix.sparse)):
        return "gram", "the samples are few, and the chunks give whole columns"
    if whole:
        return "tsqr", "so many components are wanted that the result is as large as its factor"
    return "krylov", "the data is wide, and this reads its chunks as they lie"


def _best_plan(
    solver: str, reason: str, matrix: Matrix, request: Request, machine: Machine
) -> Plan:
    """In the direction that reads least and then needs least, with all the threads that fit."""
    either_way = solver == "krylov" and matrix.n is not None and (request.max_passes or 3) >= 3
    directions = [False, True] if either_way and not matrix.resident else [solver == "gram"]
    plans = [_with_threads(solver, reason, way, matrix, request, machine) for way in directions]

    def cost(plan: Plan) -> tuple[bool, float]:
        # Memory is traded for passes only where it is several times as much.
        return not plan.fits, plan.passes**4 * plan.peak_memory

    return min(plans, key=cost)


def _with_threads(
    solver: str, reason: str, by_feature: bool, matrix: Matrix, request: Request, machine: Machine
) -> Plan:
    while True:
        footprint = Footprint.of(solver, matrix, request, machine, by_feature)
        peak, available = footprint.peak()
        if peak <= available or machine.threads == 1 or machine.is_cluster:
            break
        machine = machine.with_threads(machine.threads // 2)
    return Plan(
        solver,
        reason,
        _passes(footprint),
        int(peak),
        int(available),
        matrix.n,
        matrix.p,
        machine.threads,
        by_feature,
        footprint.strip_limit,
        tuple(_assumptions(footprint)),
    )


def _passes(footprint: Footprint) -> int:
    solver, matrix, request = footprint.solver, footprint.matrix, footprint.request
    reads = _USUAL_PASSES[solver] + (solver == "krylov" and footprint.by_feature)
    counting_rows = matrix.n is None and footprint.by_feature
    passes = reads * footprint.cuts + counting_rows
    if request.impute:
        passes += _USUAL_EM_PASSES * matrix.cuts(False, footprint.strip_limit)
    iterative = request.impute or solver in ("krylov", "gradient")
    return int(min(passes, request.max_passes or math.inf)) if iterative else passes


def _assumptions(footprint: Footprint) -> Iterator[str]:
    matrix, request = footprint.matrix, footprint.request
    if footprint.machine.assumption:
        yield footprint.machine.assumption
    if footprint.cuts > 1:
        strip, lines = ("slab", "columns") if footprint.by_feature else ("band", "rows")
        yield (
            f"a whole {strip} of chunks does not fit in memory, so each step rereads the data "
            f"{footprint.cuts} times; chunks of whole {lines} avoid that"
        )
    if matrix.n is None:
        yield f"chunks of unknown length hold {format_size(UNKNOWN_CHUNK_BYTES)} each"
        if footprint.by_feature or operator.gt(*footprint.peak()):
            yield "the rows are counted first, which takes a pass, and the fit is planned again"
    if matrix.sparse and not matrix.resident:
        yield f"{SPARSE_DENSITY:.0%} of the sparse values are stored"
    if footprint.solver in ("krylov", "gradient"):
        yield "the spectrum decays; a flat one takes more passes"
        if request.fraction:
            yield f"about {FIRST_GUESS} components reach the fraction"
    if footprint.solver in ("covariance", "gram"):
        yield "no kept variance is lost in the rounding of the largest; otherwise one more pass"
    if request.impute:
        yield f"filling the gaps takes about {_USUAL_EM_PASSES} passes; more if they are large"


def _cure(matrix: Matrix, request: Request, machine: Machine, solver: str) -> str:
    """Every piece of advice has been planned, and fits."""

    def fits(data: Matrix, k: ComponentCount) -> bool:
        fewer = request._replace(n_components=k)
        choices = _choices(data, fewer, "auto")
        return any(_best_plan(*choice, data, fewer, machine).fits for choice in choices)

    def most_components(data: Matrix) -> int:
        low, high = 0, request.k or min(data.nominal_n, data.p)
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if fits(data, middle) else (low, middle - 1)
        return low

    how = "" if solver == "auto" else ', with solver="auto"'
    if most := most_components(matrix):
        return f"Up to n_components={most} would fit{how}."
    rows = max(
        1, int(machine.memory / 64 / machine.threads_per_process / matrix.p / matrix.value_bytes)
    )
    smaller = matrix.in_bands(rows)
    if matrix.resident or not (most := most_components(smaller)):
        return "Not even one component would fit: use fewer features, or more memory."
    fewer = "" if fits(smaller, request.n_components) else f", with up to n_components={most}"
    return (
        f"Its chunks are {format_size(matrix.chunk_bytes)}; chunks of at most {rows:,} whole "
        f"samples ({format_size(smaller.chunk_bytes)}) would fit{fewer}{how}."
    )
