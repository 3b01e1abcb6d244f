"""The passes that map a field on a few series, after taking out the field's own baseline."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskpca.engine import Matrix, PassLog, Reader
from daskpca.engine.budget import Budget, Room
from daskpca.engine.kept import Keeping
from daskpca.errors import BadValueError, explaining
from daskpca.model import maps
from daskpca.model.baseline import Anomalies, Timing
from daskpca.numerics.comoments import CoMoments
from daskpca.solvers.climatology import find_baseline
from daskpca.solvers.problem import COPIES_OF_A_BASELINE
from daskpca.solvers.rationing import Ration, ration
from daskpca.thresholds import thresholds


class Mapping(NamedTuple):
    """A field to map, and on what."""

    matrix: Matrix
    series: maps.Series
    width: int
    """How many series there are."""
    describe: Callable[[int, int], str]
    progress: bool | None
    anomalies: Anomalies | Timing | None = None
    """From a known baseline, or from one that is still to be found."""
    runs: np.ndarray | None = None
    """Rows that follow each other in time, if significance is wanted."""

    def operands(self) -> tuple:
        """Of a ``MapFold``."""
        large = self.matrix.nominal_n * self.matrix.p > thresholds.float32_values
        return self.series, self.describe, large and self.matrix.dtype == np.float32

    def reader(self) -> Reader:
        wanted = np.empty(0, dtype=int) if self.runs is None else np.sort(self.runs, axis=None)
        log = PassLog(verify=isinstance(self.anomalies, Timing), wanted_rows=wanted)
        return Reader.of(self.matrix, self.ration().machine, log, self.progress)

    def ration(self) -> Ration:
        """A task merges two summaries, with temporaries. Each has a few maps for each series."""
        timing = self.anomalies.timing if isinstance(self.anomalies, Anomalies) else self.anomalies
        rows = timing.n_groups + 2 if timing else 0
        copied = 0 if self.runs is None else self.runs.size
        sums = self.width * self.matrix.p
        per_task = max(
            6 * sums,
            COPIES_OF_A_BASELINE * rows * self.matrix.p * isinstance(self.anomalies, Timing),
        )
        held = 4 * sums + 3 * (rows + copied) * self.matrix.p
        return ration("This map", self.matrix, per_task, held, rows)

    def staged(self, reader: Reader, stage: Anomalies | None) -> Reader:
        staged = reader.with_stage(stage, stage.in_float32()) if stage else reader
        return staged.in_float32(self.operands()[-1])


class Mapped(NamedTuple):
    sums: CoMoments
    redundancy: np.ndarray | float = 1.0
    spent: int = 0

    def statistic(self, name: maps.Statistic) -> np.ndarray:
        if name == "significance":
            return maps.significance(*self)
        return maps.regression(self.sums) if name == "regression" else maps.correlation(self.sums)


def map_field(job: Mapping) -> Mapped:
    """One read of the source, if there is room to keep it between the two passes of anomalies."""
    with explaining(job.describe):
        reader, stage = _with_baseline(job)
    found = job.staged(reader, stage).read(maps.MapFold, *job.operands())
    sums = maps.over_all(found, job.matrix.p)
    spent = len(np.unique(stage.timing.group)) - 1 + stage.timing.detrend if stage else 0
    if job.runs is None:
        return Mapped(sums, 1.0, spent)
    sampled = reader.log.copied_rows()
    (sampled,) = stage(sampled) if stage else [sampled]
    return Mapped(sums, maps.redundancy(sums, job.runs, sampled, job.series), spent)


def _with_baseline(job: Mapping) -> tuple[Reader, Anomalies | None]:
    if not isinstance(timing := job.anomalies, Timing):
        return job.reader(), timing
    try:
        reader = _kept(job, complete=True)
        baseline = find_baseline(reader, timing, complete=True, by_feature=False)
    except BadValueError:  # most fields have no gaps, and are several times quicker for it
        reader = _kept(job, complete=False)
        baseline = find_baseline(reader, timing, complete=False, by_feature=False)
    return reader, Anomalies(baseline, timing)


def _kept(job: Mapping, complete: bool) -> Reader:
    reader = job.reader()
    machine, matrix = reader.machine, reader.matrix
    worth_it = not matrix.is_plain and matrix.nbytes <= thresholds.most_kept_bytes
    if not (worth_it and machine.is_this_process and reader.passes_per_read() == 1):
        return reader
    room = Room(
        machine.keep_share * job.ration().spare / 2, machine.scratch_room * (not matrix.on_gpu)
    )
    return reader.keeping(Keeping(False, False, complete, verify=True), Budget(room))
