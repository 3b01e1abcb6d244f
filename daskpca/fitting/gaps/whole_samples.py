"""Leaves out every sample that has a gap, for ``missing="drop_samples"``.

A feature that no sample has, such as land, is masked and makes no gaps. So which samples are whole
depends on all of the data. A pass by rows finds that out on its way. Other fits take a census.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from daskpca.engine import Reader
from daskpca.errors import Message, Option
from daskpca.numerics.arrays import Array, all_finite, as_slice, namespace, to_host
from daskpca.numerics.fold import Fold
from daskpca.numerics.sample_weights import OnlyRows
from daskpca.numerics.tiles import Tile, dense_tiles
from daskpca.solvers.problem import Side


class WholeRows(NamedTuple):
    """A stage that keeps the ``live`` columns, and the rows that have a value in each of those."""

    live: np.ndarray

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        places = np.flatnonzero(self.live[tile.columns])
        if len(places) < len(tile.columns):
            tile = tile.take_columns(as_slice(places))
        if tile.complete or (sparse.issparse(tile.values) and all_finite(tile.values)):
            yield tile
            return
        for part in dense_tiles(tile):
            whole = np.flatnonzero(_are_whole(part))
            if len(whole) == len(part.rows):
                yield part._replace(complete=True)
            elif len(whole):
                yield Tile(_rows_of(part.values, whole), part.rows[whole], part.columns, True)


def _are_whole(tile: Tile) -> np.ndarray:
    """Return a mask of a dense tile's rows that have no gap. An infinity is refused."""
    values = tile.values
    xp = namespace(tile.values)
    if values.dtype.kind != "f":
        return np.ones(len(values), dtype=bool)
    # BLAS goes along short rows far faster than ``any`` does. A mean cannot overflow.
    shares = xp.full(values.shape[1], 0.5 / values.shape[1], values.dtype)
    whole = to_host(xp.isfinite(values @ shares))
    if not whole.all():
        tile.require_no_infinity()
    return whole


def _rows_of(values: Array, rows: np.ndarray) -> Array:
    """Return some rows of a dense matrix, in the matrix's own memory order."""
    rows = namespace(values).asarray(rows)
    if values.strides[0] < values.strides[1]:  # as the bands of an image lie
        return values.T.take(rows, axis=1).T
    return values.take(rows, axis=0)


def none_is_whole() -> ValueError:
    """Return the error for data in which every sample has a gap."""
    template = "Every sample has a gap, so {} leaves none. Use {}, {} or {}."
    ways = (Option("missing", way) for way in ("drop_samples", "drop", "mean", "impute"))
    return ValueError(Message.filled(template, *ways))


# Finding the whole samples during the solver's first pass


class Screened(NamedTuple):
    """Another fold's summary, with the features over which its rows are whole."""

    live: np.ndarray
    """Which features have any data."""
    summary: Any
    """The summary of the rows that have a value in each ``live`` feature."""


class ScreeningFold(Fold[Screened]):
    """A fold that gives another fold the whole rows, and restarts it when a new feature has data.

    Every earlier row then turns out to have had a gap.
    """

    name = "whole samples"

    def __init__(self, previous: Screened | None, p: int, fold: type[Fold], *operands: Any) -> None:
        self._kind = fold
        self._operands = operands
        self._live = previous.live if previous else np.zeros(p, dtype=bool)
        self._fold = fold(previous.summary if previous else None, *operands)
        self.in_cache = fold.in_cache  # type: ignore[misc]

    def add(self, tile: Tile) -> None:
        newcomers = _with_data(tile, np.flatnonzero(~self._live[tile.columns]))
        if len(newcomers):
            self._live = self._live.copy()
            self._live[newcomers] = True
            self._fold = self._kind(None, *self._operands)
        if self._live.any():
            for part in WholeRows(self._live)(tile):
                self._fold.add(part)

    def result(self) -> Screened | None:
        return Screened(self._live, self._fold.result()) if self._live.any() else None

    def merge(self, first: Screened, second: Screened) -> Screened:
        live = first.live | second.live
        valid = [
            one.summary
            for one in (first, second)
            if one.summary is not None and np.array_equal(one.live, live)
        ]
        if len(valid) == 2:
            return Screened(live, self._fold.merge(*valid))
        return Screened(live, valid[0] if valid else None)


def _with_data(tile: Tile, places: np.ndarray) -> np.ndarray:
    """Return the columns, among those at these places, in which the tile has any value."""
    if not len(places) or tile.values.dtype.kind != "f":
        return tile.columns[places]
    found = np.zeros(len(places), dtype=bool)
    for part in dense_tiles(tile.take_columns(as_slice(places))):
        found |= ~to_host(namespace(part.values).isnan(part.values).all(axis=0))
        if found.all():
            break
    return tile.columns[places[found]]


@dataclass(frozen=True)
class ScreeningReader(Reader):
    """A reader of the whole samples, for passes by rows. The first finds the live features.

    That pass must have no stage after the ``screen``.
    """

    screen: WholeRows = dataclasses.field(kw_only=True)

    @classmethod
    def over(cls, reader: Reader) -> Reader:
        """Return a screening reader that reads through ``reader``."""
        screen = WholeRows(np.zeros(reader.matrix.p, dtype=bool))
        return cls(**vars(reader), screen=screen).with_stage(screen)

    def read(self, fold: type[Fold], *operands: Any, previous: Any = None) -> Any:
        """Return the fold's summary of the whole rows. A first pass also sets ``screen``."""
        assert not fold.by_feature
        if self.screen.live.any():
            return super().read(fold, *operands, previous=previous)
        assert previous is None and self.stages[-1].value is self.screen
        unscreened = dataclasses.replace(self, stages=self.stages[:-1])
        found = Reader.read(unscreened, ScreeningFold, self.matrix.p, fold, *operands)
        if found is None:
            return None
        if found.summary is None:
            raise none_is_whole()
        self.screen.live[:] = found.live
        return found.summary


# Finding the whole samples by a pass of their own


class Census(NamedTuple):
    """How many values each sample has, and which features have any."""

    live: np.ndarray
    """Which features have any data."""
    counts: np.ndarray
    """For each field, how many values each sample has."""


class CensusFold(Fold[Census]):
    """A fold that counts each sample's values in each field."""

    name = "gaps"
    in_cache = True

    def __init__(self, previous: Census | None, n: int, fields: Sequence[range]) -> None:
        self._fields = fields
        self.summary = Census(
            np.zeros(fields[-1].stop, dtype=bool), np.zeros((len(fields), n), dtype=np.int32)
        )
        if previous is not None:
            self.absorb(previous)

    def add(self, tile: Tile) -> None:
        assert self.summary is not None
        live, counts = self.summary
        for part in dense_tiles(tile, self.by_feature):
            part.require_no_infinity()
            present = ~to_host(namespace(part.values).isnan(part.values))
            live[part.columns] |= present.any(axis=0)
            for own, field in zip(counts, self._fields, strict=True):
                own[part.rows] += part.with_values(present).within(field).values.sum(axis=1)

    def merge(self, first: Census, second: Census) -> Census:
        return Census(first.live | second.live, first.counts + second.counts)


class ColumnCensusFold(CensusFold):
    """A ``CensusFold`` over tiles of whole columns."""

    by_feature = True


def with_usable_samples(reader: Reader, fields: Sequence[Side], by_feature: bool) -> Reader:
    """Return a reader of the samples that every field has, from one pass.

    A field with ``missing="drop_samples"`` must have the sample whole.
    """
    fold = ColumnCensusFold if by_feature else CensusFold
    found = reader.read(fold, reader.matrix.nominal_n, tuple(side.columns for side in fields))
    assert found is not None
    usable = found.counts.min(axis=0) > 0
    has_any = usable.any()
    for side, counts in zip(fields, found.counts, strict=True):
        if side.request.missing == "drop_samples":
            usable &= counts == found.live[side.start : side.stop].sum()
    if has_any and not usable.any():
        raise none_is_whole()
    return reader if usable.all() else reader.with_stage(OnlyRows(usable))
