"""The steps between the source and a solver, for one field or for two that lie side by side."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.fitting.baselines import find_baseline, joined_baseline, own_anomalies
from daskpca.fitting.gaps.means import MeanFilling, find_means
from daskpca.fitting.gaps.whole_features import without_gappy_features
from daskpca.fitting.gaps.whole_samples import ScreeningReader, with_usable_samples
from daskpca.fitting.run import Run
from daskpca.model.baseline import Anomalies, Baseline, Timing
from daskpca.model.counts import OnlyCounts
from daskpca.numerics.arrays import Array, as_slice, namespace, to_device_of
from daskpca.numerics.fold import Collect
from daskpca.numerics.marks import MarksAsNan
from daskpca.numerics.sample_weights import OnlyRows
from daskpca.numerics.serialization import digest
from daskpca.numerics.shifts import approximate_mean
from daskpca.numerics.tiles import Tile
from daskpca.solvers.centring import float32_pays
from daskpca.solvers.problem import Problem

_STRIDE = 8  # a shift is found from one in this many tiles


class Field(NamedTuple):
    """Columns whose anomalies are taken alike."""

    columns: range
    timing: Timing


@dataclass(frozen=True)
class Prepared:
    """The data of a fit without its absent samples and dropped features, and its baselines."""

    raw: Reader
    fields: tuple[Field, ...] = ()
    baselines: tuple[Baseline, ...] = ()
    """A baseline for each field, over all the columns."""
    dropped: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, dtype=int))
    """The features that were left out for their gaps."""
    in_place: bool = False
    """Whether the kept tiles have had their baseline subtracted, so that no pass has to."""
    shift: np.ndarray | None = None
    """A row near the mean that was subtracted from the kept tiles, if there is no baseline."""
    means: MeanFilling | None = None
    """What fills the gaps once the baselines are subtracted."""

    def stages(self, by_feature: bool) -> list[Anomalies]:
        """Return the stages that subtract the baselines, unless that was done in place."""
        if self.in_place:
            return []
        pairs = zip(self.fields, self.baselines, strict=True)
        return [Anomalies(baseline, field.timing, by_feature) for field, baseline in pairs]

    def reader(self, by_feature: bool, filled: Reader | None = None) -> Reader:
        """Return a reader of the anomalies of the raw data, or of ``filled`` if that is given."""
        reader = filled or self.raw
        for stage in self.stages(by_feature):
            reader = reader.with_stage(stage, stage.in_float32())
        return reader if self.means is None else self.means.applied_to(reader, by_feature)

    def filled_with_means(self, columns: range) -> float:
        """Return the share of a field's values that were gaps, and were filled with means."""
        if self.means is None or not self.means.columns[columns.start]:
            return 0.0
        return self.means.found.share_of_gaps(columns)

    def baseline_of(self, columns: range) -> Baseline | None:
        """Return the baseline of the field that has these columns, or None."""
        for field, baseline in zip(self.fields, self.baselines, strict=True):
            if columns.start in field.columns:
                return baseline
        return None

    @property
    def can_turn(self) -> bool:
        """Whether passes may also go in the other direction than the data was prepared for."""
        if self.means is not None and self.means.needs_whole_rows:
            return False
        return not (self.in_place or isinstance(self.raw, ScreeningReader))

    @property
    def is_rounded(self) -> bool:
        """Whether the kept values are no longer exact, but rounded to float32."""
        return self.in_place and self.raw.matrix.dtype == np.float32


def prepare(run: Run, may_change: bool = True) -> Prepared:
    """Return the run's data ready for a solver, with features dropped and baselines found.

    Where it pays, and ``may_change`` allows, the baselines are subtracted from the kept tiles.
    """
    problem, by_feature = run.problem, run.estimate.first_by_feature
    fields = _fields(problem)
    log = run.reader.log
    timed_rows = problem.timed_rows if run.estimate.copies_rows else np.empty(0, dtype=int)
    if may_change and _pays_in_place(run, fields):
        prepared = _in_place(run.reader, fields, by_feature)
        log.wanted_rows = timed_rows
        return prepared

    log.wanted_rows = timed_rows
    raw = _with_usable_samples(run)
    dropped = np.empty(0, dtype=int)
    if problem.uses("drop"):
        raw, dropped = without_gappy_features(raw, by_feature, problem.columns_using("drop"))
    if problem.request.impute:  # its baseline is found together with the gaps
        return Prepared(raw, fields)
    weights = None if problem.sides else problem.samples.weights
    weighed = [field._replace(timing=field.timing._replace(weights=weights)) for field in fields]
    complete = not problem.uses("mean")
    baselines = [_baseline(raw, field, by_feature, complete) for field in weighed]
    prepared = Prepared(raw, fields, tuple(baselines), dropped)
    if complete:
        return prepared
    return _with_means(prepared, problem.columns_using("mean"), weights, by_feature)


def _with_means(
    prepared: Prepared, columns: np.ndarray, weights: np.ndarray | None, by_feature: bool
) -> Prepared:
    """Return the prepared data with the gaps of these columns filled by their means.

    The mean over a base period is then found again, in the filled data.
    """
    means = MeanFilling.of(prepared.reader(by_feature), columns, weights, by_feature)
    prepared = dataclasses.replace(prepared, means=means)
    for field, baseline in zip(prepared.fields, prepared.baselines, strict=True):
        if baseline.base_mean is not None:
            in_base = prepared.reader(by_feature).with_stage(OnlyRows(field.timing.in_base))
            baseline.base_mean[:] = find_means(in_base, weights, by_feature).means
    return prepared


def _with_usable_samples(run: Run) -> Reader:
    """Return a reader without the samples that are left out for their weight or their gaps."""
    problem = run.problem
    reader = problem.samples.present(run.reader)
    mark = problem.matrix.mark
    for field in problem.fields:
        if field.request.distribution:
            reader = reader.with_stage(OnlyCounts(field.request.distribution, field.columns, mark))
    if mark is not None and not problem.uses("mean"):  # which fills the marks as they are
        reader = reader.with_stage(MarksAsNan(mark))
    if run.estimate.takes_census:
        return with_usable_samples(reader, problem.fields, run.estimate.first_by_feature)
    return ScreeningReader.over(reader) if problem.uses("drop_samples") else reader


def _fields(problem: Problem) -> tuple[Field, ...]:
    """Return the ranges of columns that each need a baseline.

    One baseline serves two fields, unless they are given different options.
    """
    sides = problem.sides
    if sides and digest(sides[0].timing) != digest(sides[1].timing):
        return tuple(Field(side.columns, side.timing) for side in sides if side.timing)
    return (Field(range(problem.p), problem.timing),) if problem.timing else ()


def _baseline(reader: Reader, field: Field, by_feature: bool, complete: bool = True) -> Baseline:
    """Return one field's baseline over all the columns, from one pass."""
    if len(field.columns) == reader.matrix.p:
        return find_baseline(reader, field.timing, complete, by_feature)
    found = find_baseline(reader.of_columns(field.columns), field.timing, complete, by_feature)
    return _zero_outside(found, field.columns)


def _zero_outside(baseline: Baseline, columns: range) -> Baseline:
    """Set the baseline to 0 outside these columns, so that it leaves the other field alone."""
    for rows in (baseline.means, baseline.trend, baseline.harmonics):
        if rows is not None:
            rows[..., : columns.start] = rows[..., columns.stop :] = 0
    return baseline


def _pays_in_place(run: Run, fields: tuple[Field, ...]) -> bool:
    """Return whether to subtract from the kept tiles once, rather than in every pass."""
    problem = run.problem
    matrix = problem.matrix
    kept = run.reader.kept
    if kept is None or not kept.can_change or not problem.is_plain or run.estimate.cost.passes < 2:
        return False
    if kept.by_feature != run.estimate.strategy.by_feature:
        return False
    if any(field.request.distribution for field in problem.fields):  # it needs the true means
        return False
    may_round = float32_pays(matrix, problem.request)
    if fields:
        return may_round or matrix.dtype == np.float64
    # Writing a scratch file again costs more than the subtractions that it saves.
    is_centred = problem.request.center and not problem.sides
    return may_round and is_centred and run.estimate.strategy.solver.iterative and not run.kept.disk


def _in_place(reader: Reader, fields: tuple[Field, ...], by_feature: bool) -> Prepared:
    """Subtract the baselines from the kept tiles or, if there are none, a row near the mean."""
    p = reader.matrix.p
    if not fields:
        shift = _shifted_by_columns(reader) if by_feature else _shifted_by_rows(reader)
        return Prepared(reader, in_place=True, shift=shift)
    if by_feature:
        notes = reader.change_kept(_OwnAnomalies(fields), is_a_pass=True)
        found = [_rows_of_field(notes, number) for number in range(len(fields))]
        del notes  # so that each tile is freed as it is joined
        baselines = [
            joined_baseline(own, field.timing, p) for own, field in zip(found, fields, strict=True)
        ]
    else:
        baselines = [_baseline(reader, field, by_feature=False) for field in fields]
        stages = Prepared(reader, fields, tuple(baselines)).stages(by_feature=False)
        stages = [dataclasses.replace(stage, dtype=reader.matrix.dtype) for stage in stages]
        reader.change_kept(_Subtracting(stages), is_a_pass=False)
    return Prepared(reader, fields, tuple(baselines), in_place=True)


def _rows_of_field(notes: Iterable[dict[int, Tile]], number: int) -> list[Tile]:
    """Return the tiles of one field's baseline, among those that ``_OwnAnomalies`` gave."""
    return [note[number] for note in notes if number in note]


@dataclass(frozen=True)
class _OwnAnomalies:
    """A change to kept tiles of whole columns, which finds and subtracts their own baseline."""

    fields: tuple[Field, ...]

    def __call__(self, tile: Tile) -> tuple[Array, dict[int, Tile]]:
        """Return the anomalies, and the baseline's rows for each field that has columns here."""
        values = tile.values
        notes = {}
        for number, (columns, timing) in enumerate(self.fields):
            places = np.flatnonzero((tile.columns >= columns.start) & (tile.columns < columns.stop))
            if len(places) == len(tile.columns):
                values, notes[number] = own_anomalies(tile, timing)
            elif len(places):
                values = values.copy()
                anomalies, notes[number] = own_anomalies(tile.take_columns(places), timing)
                values[:, as_slice(places)] = anomalies
        return values, notes


@dataclass(frozen=True)
class _Subtracting:
    """A change to kept tiles that subtracts known baselines."""

    stages: list[Anomalies]

    def __call__(self, tile: Tile) -> tuple[Array, None]:
        for stage in self.stages:
            tile = tile.with_values(stage.of(tile))
        return tile.values, None


def _shifted_by_columns(reader: Reader) -> np.ndarray:
    """Subtract from each kept tile of columns a row near its mean. Return the whole row."""
    return _as_row(reader.change_kept(_own_shift, is_a_pass=False), reader.matrix.p)


def _own_shift(tile: Tile) -> tuple[Array, Tile]:
    """Subtract from a tile a row near its own mean. Return the values, and that row."""
    (shift,) = _near_mean(tile)
    return _subtract_in_place(tile.values, shift.values[0]), shift


def _shifted_by_rows(reader: Reader) -> np.ndarray:
    """Subtract from all kept tiles of rows one row near their mean, and return that row."""
    some = reader.sampled(by_feature=False, stride=_STRIDE) or reader.uncapped()
    means = some.read(Collect, _near_mean) or ()
    middle = np.array([tile.values for tile in means], dtype=float).mean(axis=0).astype(np.float32)
    reader.change_kept(_Shifting(middle[0]), is_a_pass=False)
    return _as_row([means[0].with_values(middle)], reader.matrix.p)


def _near_mean(tile: Tile) -> Iterator[Tile]:
    """Yield a tile of one float32 row, near this tile's mean."""
    yield Tile(approximate_mean(tile.values).astype(np.float32)[None], np.arange(1), tile.columns)


@dataclass(frozen=True)
class _Shifting:
    """A change to kept tiles that subtracts one row."""

    shift: np.ndarray

    def __call__(self, tile: Tile) -> tuple[Array, None]:
        return _subtract_in_place(tile.values, self.shift), None


def _subtract_in_place(values: Array, row: np.ndarray) -> Array:
    """Subtract a row from values that are a kept tile's own, or a copy that is written back."""
    return namespace(values).subtract(values, to_device_of(values, row), out=values)


def _as_row(tiles: list[Tile], p: int) -> np.ndarray:
    """Return one row over all p features from tiles of one row each, with 0 elsewhere."""
    row = np.zeros(p)
    for tile in tiles:
        row[tile.columns] = tile.values[0]
    return row
