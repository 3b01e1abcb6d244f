"""The steps between the source and a solver, for one field or for two that lie side by side."""

import dataclasses
from collections.abc import Iterator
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

_STRIDE = 8  # of the tiles from which a shift is found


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
    """One for each field, over all the columns."""
    dropped: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, dtype=int))
    in_place: bool = False
    """Whether the kept tiles have lost their baseline, so that no pass has to subtract it."""
    shift: np.ndarray | None = None
    """A row near the mean that they have lost instead, if there is no baseline."""
    means: MeanFilling | None = None
    """What fills the gaps once the baselines are subtracted."""

    def stages(self, by_feature: bool) -> list[Anomalies]:
        """What is still to be subtracted from the tiles."""
        if self.in_place:
            return []
        pairs = zip(self.fields, self.baselines, strict=True)
        return [Anomalies(baseline, field.timing, by_feature) for field, baseline in pairs]

    def reader(self, by_feature: bool, filled: Reader | None = None) -> Reader:
        """A reader of the anomalies: of the raw data, or of that data once it is ``filled``."""
        reader = filled or self.raw
        for stage in self.stages(by_feature):
            reader = reader.with_stage(stage, stage.in_float32())
        return reader if self.means is None else self.means.applied_to(reader, by_feature)

    def filled_with_means(self, columns: range) -> float:
        """The share of a field's values that were gaps, and count as their feature's mean."""
        if self.means is None or not self.means.columns[columns.start]:
            return 0.0
        return self.means.found.share_of_gaps(columns)

    def baseline_of(self, columns: range) -> Baseline | None:
        """That of the field which has these columns, if it has one."""
        pairs = zip(self.fields, self.baselines, strict=True)
        return next((baseline for field, baseline in pairs if columns.start in field.columns), None)

    @property
    def can_turn(self) -> bool:
        """Whether passes may also go in the other direction than the one that it was made for."""
        if self.means is not None and self.means.needs_whole_rows:
            return False
        return not (self.in_place or isinstance(self.raw, ScreeningReader))

    @property
    def is_rounded(self) -> bool:
        """Whether the kept values are no longer exact, but rounded to float32."""
        return self.in_place and self.raw.matrix.dtype == np.float32


def prepare(run: Run, may_change: bool = True) -> Prepared:
    """Drop features, and find the baselines. Where it pays, the kept tiles lose those at once."""
    problem, by_feature = run.problem, run.estimate.first_by_feature
    fields, log = _fields(problem), run.reader.log
    timed_rows = problem.timed_rows if run.estimate.copies_rows else np.empty(0, dtype=int)
    if may_change and _pays_in_place(run, fields):
        prepared = _in_place(run.reader, fields, by_feature)
        log.wanted_rows = timed_rows
        return prepared

    log.wanted_rows = timed_rows
    raw, dropped = _with_usable_samples(run), np.empty(0, dtype=int)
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
    """With the gaps of these columns filled. The mean over a base period is of the filled data."""
    means = MeanFilling.of(prepared.reader(by_feature), columns, weights, by_feature)
    prepared = dataclasses.replace(prepared, means=means)
    for field, baseline in zip(prepared.fields, prepared.baselines, strict=True):
        if baseline.base_mean is not None:
            in_base = prepared.reader(by_feature).with_stage(OnlyRows(field.timing.in_base))
            baseline.base_mean[:] = find_means(in_base, weights, by_feature).means
    return prepared


def _with_usable_samples(run: Run) -> Reader:
    """A reader without the samples that are left out for their weight, or for their gaps."""
    problem = run.problem
    reader, mark = problem.samples.present(run.reader), problem.matrix.mark
    for field in problem.fields:
        if field.request.distribution:
            reader = reader.with_stage(OnlyCounts(field.request.distribution, field.columns, mark))
    if mark is not None and not problem.uses("mean"):  # which fills the marks as they are
        reader = reader.with_stage(MarksAsNan(mark))
    if run.estimate.takes_census:
        return with_usable_samples(reader, problem.fields, run.estimate.first_by_feature)
    return ScreeningReader.over(reader) if problem.uses("drop_samples") else reader


def _fields(problem: Problem) -> tuple[Field, ...]:
    """One baseline serves two fields, unless they are given different options."""
    sides = problem.sides
    if sides and digest(sides[0].timing) != digest(sides[1].timing):
        return tuple(Field(side.columns, side.timing) for side in sides if side.timing)
    return (Field(range(problem.p), problem.timing),) if problem.timing else ()


def _baseline(reader: Reader, field: Field, by_feature: bool, complete: bool = True) -> Baseline:
    if len(field.columns) == reader.matrix.p:
        return find_baseline(reader, field.timing, complete, by_feature)
    found = find_baseline(reader.of_columns(field.columns), field.timing, complete, by_feature)
    return _zero_outside(found, field.columns)


def _zero_outside(baseline: Baseline, columns: range) -> Baseline:
    """So that subtracting it leaves the other field as it is."""
    for rows in (baseline.means, baseline.trend, baseline.harmonics):
        if rows is not None:
            rows[..., : columns.start] = rows[..., columns.stop :] = 0
    return baseline


def _pays_in_place(run: Run, fields: tuple[Field, ...]) -> bool:
    """Whether several passes would each subtract the same from tiles that can hold the result."""
    problem, kept, matrix = run.problem, run.reader.kept, run.problem.matrix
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
    p = reader.matrix.p
    if not fields:
        shift = _shifted_by_columns(reader) if by_feature else _shifted_by_rows(reader)
        return Prepared(reader, in_place=True, shift=shift)
    if by_feature:
        notes = reader.change_kept(_OwnAnomalies(fields), is_a_pass=True)
        found = [
            [note[number] for note in notes if number in note] for number in range(len(fields))
        ]
        del notes
        baselines = [
            joined_baseline(own, field.timing, p) for own, field in zip(found, fields, strict=True)
        ]
    else:
        baselines = [_baseline(reader, field, by_feature=False) for field in fields]
        stages = Prepared(reader, fields, tuple(baselines)).stages(by_feature=False)
        dtype = reader.matrix.dtype
        reader.change_kept(
            _Subtracting([dataclasses.replace(s, dtype=dtype) for s in stages]), is_a_pass=False
        )
    return Prepared(reader, fields, tuple(baselines), in_place=True)


@dataclass(frozen=True)
class _OwnAnomalies:
    """Whole columns hold all that their baseline is made of, so none has to be sent to them."""

    fields: tuple[Field, ...]

    def __call__(self, tile: Tile) -> tuple[Array, dict[int, Tile]]:
        """The anomalies, and the rows of the baseline of each field that has columns here."""
        values, notes = tile.values, {}
        for number, (columns, timing) in enumerate(self.fields):
            places = np.flatnonzero((tile.columns >= columns.start) & (tile.columns < columns.stop))
            if len(places) == len(tile.columns):
                values, notes[number] = own_anomalies(tile, timing)
            elif len(places):
                values = values.copy()
                values[:, as_slice(places)], notes[number] = own_anomalies(
                    tile.take_columns(places), timing
                )
        return values, notes


@dataclass(frozen=True)
class _Subtracting:
    stages: list[Anomalies]

    def __call__(self, tile: Tile) -> tuple[Array, None]:
        for stage in self.stages:
            tile = tile.with_values(stage.of(tile))
        return tile.values, None


def _shifted_by_columns(reader: Reader) -> np.ndarray:
    return _as_row(reader.change_kept(_own_shift, is_a_pass=False), reader.matrix.p)


def _own_shift(tile: Tile) -> tuple[Array, Tile]:
    (shift,) = _near_mean(tile)
    return _less(tile.values, shift.values[0]), shift


def _shifted_by_rows(reader: Reader) -> np.ndarray:
    some = reader.sampled(by_feature=False, stride=_STRIDE) or reader.uncapped()
    means = some.read(Collect, _near_mean) or ()
    middle = np.array([tile.values for tile in means], dtype=float).mean(axis=0).astype(np.float32)
    reader.change_kept(_Shifting(middle[0]), is_a_pass=False)
    return _as_row([means[0].with_values(middle)], reader.matrix.p)


def _near_mean(tile: Tile) -> Iterator[Tile]:
    yield Tile(approximate_mean(tile.values).astype(np.float32)[None], np.arange(1), tile.columns)


@dataclass(frozen=True)
class _Shifting:
    shift: np.ndarray

    def __call__(self, tile: Tile) -> tuple[Array, None]:
        return _less(tile.values, self.shift), None


def _less(values: Array, row: np.ndarray) -> Array:
    """This changes the values, which are a kept tile's own or a copy that is written back."""
    return namespace(values).subtract(values, to_device_of(values, row), out=values)


def _as_row(tiles: list[Tile], p: int) -> np.ndarray:
    row = np.zeros(p)
    for tile in tiles:
        row[tile.columns] = tile.values[0]
    return row
