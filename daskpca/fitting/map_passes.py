"""The passes that map a field on a few series, after taking out the field's own baseline."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskpca.engine import Machine, Matrix, PassLog, Reader
from daskpca.engine.keeping.kept import Keeping
from daskpca.engine.machine import Footprint, Room
from daskpca.errors import BadValueError, explaining
from daskpca.fitting.baselines import find_baseline, values_to_find
from daskpca.fitting.planning.memory import BY_ROWS, Demand, Route, within_memory
from daskpca.model import precision
from daskpca.model.baseline import Anomalies, Timing
from daskpca.model.statistics import maps
from daskpca.numerics.comoments import CoMoments
from daskpca.thresholds import thresholds


class Mapping(NamedTuple):
    """A field to map, and the series to map it on."""

    matrix: Matrix
    series: maps.Series
    width: int
    """How many series there are."""
    describe: Callable[[int, int], str]
    progress: bool | None
    anomalies: Anomalies | Timing | None = None
    """The stage that subtracts a known baseline, or the timing of one still to be found."""
    runs: np.ndarray | None = None
    """Rows that follow each other in time, if significance is wanted."""
    series_values: float = 0
    """How much memory the series take, in float64 values."""

    @property
    def in_float32(self) -> bool:
        return precision.is_worth_trying(self.matrix.dtype, self.matrix.nominal_n * self.matrix.p)

    def operands(self) -> tuple:
        """Return the operands of a ``MapFold``."""
        return self.series, self.describe, self.in_float32

    def reader(self) -> Reader:
        """Return a reader of the field, with as many threads as there is memory for."""
        log = PassLog(verify=isinstance(self.anomalies, Timing))
        if self.runs is not None:
            log.wanted_rows = np.sort(self.runs, axis=None)
        return Reader.of(self.matrix, self.within_memory()[0], log, self.progress)

    def within_memory(self, route: Route = BY_ROWS) -> tuple[Machine, Footprint]:
        """Return the machine with as many threads as fit, and the memory that the map takes."""
        matrix, anomalies = self.matrix, self.anomalies
        timing = anomalies.timing if isinstance(anomalies, Anomalies) else anomalies
        baseline = (timing.n_terms + 2) * matrix.p if timing else 0
        finding = 0
        if isinstance(anomalies, Timing):
            finding = values_to_find(anomalies, complete=False) * matrix.p
        sums = self.width * matrix.p
        copied = 0 if self.runs is None else self.runs.size * matrix.p
        held = max(4 * sums, 2 * finding) + 3 * copied
        demand = Demand(
            # A task merges two summaries, with temporaries. Each has a few maps for each series.
            per_task=max(6 * sums, finding),
            held=held,
            solving=held,
            shared=baseline + self.series_values,
            tile_copies=2 if timing else 1,
        )
        return within_memory("This map", matrix, demand, route)

    def staged(self, reader: Reader, stage: Anomalies | None) -> Reader:
        """Return the reader with the anomalies' stage, if any, in the precision of the map."""
        staged = reader.with_stage(stage, stage.in_float32()) if stage else reader
        return staged.in_float32(self.in_float32)


class Mapped(NamedTuple):
    """The sums of a pass over a field, from which each kind of map follows."""

    sums: CoMoments
    redundancy: np.ndarray | float = 1.0
    """How many samples are worth one independent sample."""
    spent: int = 0
    """How many degrees of freedom the baseline has used."""

    def statistic(self, name: maps.Statistic) -> np.ndarray:
        """Return the map of this name, as series × features."""
        if name == "significance":
            return maps.significance(self.sums, self.redundancy, self.spent)
        return maps.regression(self.sums) if name == "regression" else maps.correlation(self.sums)


def map_field(mapping: Mapping) -> Mapped:
    """Return the sums for a field's maps.

    Anomalies may take two passes. The source is still read once, if there is room to keep it.
    """
    with explaining(mapping.describe):
        reader, stage = _with_baseline(mapping)
    with reader:
        found = mapping.staged(reader, stage).read(maps.MapFold, *mapping.operands())
    sums = maps.over_all(found, mapping.matrix.p)
    spent = _spent_by(stage.timing) if stage else 0
    if mapping.runs is None:
        return Mapped(sums, 1.0, spent)
    sampled = reader.log.copied_rows()
    if stage:
        (sampled,) = stage(sampled)
    return Mapped(sums, maps.redundancy(sums, mapping.runs, sampled, mapping.series), spent)


def _spent_by(timing: Timing) -> int:
    """Return how many samples a baseline uses up, beyond the one that a mean does."""
    present = timing._replace(n_groups=len(np.unique(timing.group)), detrend=False)
    slopes = 1 if timing.detrend else 0
    return present.n_terms - 1 + slopes


def _with_baseline(mapping: Mapping) -> tuple[Reader, Anomalies | None]:
    """Return a reader and the anomalies' stage, after finding the baseline if it is unknown."""
    timing = mapping.anomalies
    if not isinstance(timing, Timing):
        return mapping.reader(), timing
    try:
        return _with_own_baseline(mapping, timing, complete=True)
    except BadValueError:  # most fields have no gaps, and are several times quicker for it
        return _with_own_baseline(mapping, timing, complete=False)


def _with_own_baseline(
    mapping: Mapping, timing: Timing, complete: bool
) -> tuple[Reader, Anomalies]:
    """Find the field's baseline. Return a reader that keeps what it can, and the stage."""
    reader = mapping.reader()
    try:
        working = mapping.within_memory(Route(kept_from=False))[1].working
        keeping = modest_keeping(reader, working, complete)
        if keeping and not reader.matrix.is_plain:
            reader = reader.keeping(keeping)
        return reader, Anomalies(find_baseline(reader, timing, complete, by_feature=False), timing)
    except BaseException:
        reader.close()
        raise


def modest_keeping(
    reader: Reader, working: float, complete: bool, by_feature: bool = False
) -> Keeping | None:
    """Return how to keep data for a second pass, or None if it cannot be kept.

    It takes half of what the ``working`` memory leaves.
    """
    machine, matrix = reader.machine, reader.matrix
    may_keep = machine.can_keep and matrix.nbytes <= thresholds.most_kept_bytes
    if not (may_keep and reader.passes_per_read(by_feature) == 1):
        return None
    disk = 0 if matrix.on_gpu or matrix.is_plain else machine.scratch_room
    room = Room(machine.memory_to_keep(working) / 2, disk)
    return Keeping(by_feature, by_feature, complete, room, working, verify=True)
