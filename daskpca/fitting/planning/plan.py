"""``Plan``: what a fit is expected to do, in the user's terms."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from daskpca.engine.fetching.requests import Cost
from daskpca.engine.machine import Room
from daskpca.engine.matrix import SPARSE_DENSITY, UNKNOWN_CHUNK_BYTES
from daskpca.errors import format_size
from daskpca.fitting.planning.estimates import Estimate
from daskpca.thresholds import thresholds


@dataclass(frozen=True)
class Plan:
    """What a fit is expected to do. It prints as a short table.

    Memory is in bytes, for the busiest process. See :ref:`long-jobs:memory`.
    """

    solver: str
    """The solver that will run."""
    reason: str
    """Why that solver was chosen."""
    passes: int
    """How many times the source is read."""
    peak_memory: int
    """The most memory that the fit will need."""
    available_memory: int
    """The memory that there is."""
    n_samples: int | None
    """The number of rows; None where Dask does not know it."""
    n_features: int
    """The number of columns."""
    threads: int
    """How many chunks are worked on at once."""
    by_feature: bool
    """Whether the data is read in strips of whole columns, rather than of whole rows."""
    strip_limit: int
    """The size above which a strip is read in several slices."""
    all_passes: int
    """How many passes are made in all, over the source and over what is kept of it."""
    kept_in_memory: int
    """How much of the data stays in memory between passes."""
    kept_on_disk: int
    """How much of the data waits in scratch files between passes."""
    assumptions: tuple[str, ...] = ()
    """What could not be known without reading."""
    bytes_to_fetch: int = 0
    """What all reads of the source fetch over a network; 0 for local data.

    Zarr's is estimated from a few chunks' sizes. See :doc:`buckets`.
    """
    requests: int = 0
    """How many requests those fetches take."""

    def after(self, first: "Plan", note: str) -> "Plan":
        """Return this plan, with the reads and the memory of another fit that comes before it."""
        return dataclasses.replace(
            self,
            passes=self.passes + first.passes,
            all_passes=self.all_passes + first.all_passes,
            peak_memory=max(self.peak_memory, first.peak_memory),
            kept_in_memory=max(self.kept_in_memory, first.kept_in_memory),
            kept_on_disk=max(self.kept_on_disk, first.kept_on_disk),
            assumptions=(*self.assumptions, note),
        )

    def __repr__(self) -> str:
        samples = "an unknown number of" if self.n_samples is None else f"{self.n_samples:,}"
        needed, available = format_size(self.peak_memory), format_size(self.available_memory)
        lines = {
            "data": f"{samples} samples × {self.n_features:,} features",
            "solver": f"{self.solver}: {self.reason}",
            "reads": f"{self.passes} of the source",
            "passes": str(self.all_passes),
            "kept": str(Room(self.kept_in_memory, self.kept_on_disk)),
            "memory": f"at most {needed} of {available}, with {self.threads} thread(s)",
        }
        if self.requests:
            size = format_size(self.bytes_to_fetch)
            lines["fetches"] = f"about {size} in {self.requests:,} requests"
        rows = list(lines.items())
        rows += [("assumes", note) for note in self.assumptions]
        return "\n".join(f"{name:<8} {text}" for name, text in rows)


def describe(estimate: Estimate) -> Plan:
    """Return an estimate as the plan that users see."""
    problem, strategy, kept = estimate.problem, estimate.strategy, estimate.kept
    matrix, machine = problem.matrix, strategy.machine
    needed, available, _ = estimate.footprint
    needed += kept.memory / machine.processes
    if problem.with_scores:  # they are kept in memory as far as that goes
        scores = matrix.nominal_n * problem.k * matrix.dtype.itemsize / machine.processes
        needed += max(min(scores, thresholds.kept_for_scores_bytes, available - needed), 0)
    read = matrix.cost_of_a_read() if matrix.is_remote else Cost(0, 0)
    return Plan(
        solver=strategy.solver.name,
        reason=strategy.reason,
        passes=estimate.reads,
        peak_memory=int(needed),
        available_memory=int(available),
        n_samples=matrix.n,
        n_features=matrix.p,
        threads=machine.threads,
        by_feature=strategy.by_feature,
        strip_limit=machine.strip_limit,
        all_passes=estimate.passes,
        kept_in_memory=int(kept.memory),
        kept_on_disk=int(kept.disk),
        assumptions=(*_assumptions(estimate), *estimate.cost.assumptions),
        bytes_to_fetch=estimate.reads * read.bytes,
        requests=estimate.reads * read.requests,
    )


def _assumptions(estimate: Estimate) -> Iterator[str]:
    """Yield what the plan assumes of the machine and of the input."""
    strategy, matrix = estimate.strategy, estimate.problem.matrix
    if strategy.machine.assumption:
        yield strategy.machine.assumption
    if estimate.n_slices > 1:
        lines = "columns" if strategy.by_feature else "rows"
        yield (
            f"a whole strip of chunks does not fit in memory, so each step rereads the data "
            f"{estimate.n_slices} times; chunks of whole {lines} avoid that, and so does room on a "
            "local disk, in Dask's temporary-directory"
        )
    if matrix.n is None and matrix.stream and matrix.stream.likely_rows:
        yield f"there are about {matrix.stream.likely_rows:,} rows"
    elif matrix.n is None:
        yield f"chunks of unknown length hold {format_size(UNKNOWN_CHUNK_BYTES)} each"
    if estimate.counts_rows:
        yield "the rows are counted first, which takes a pass, and the fit is planned again"
    if matrix.guesses_density:
        yield f"{SPARSE_DENSITY:.0%} of the sparse values are stored"
