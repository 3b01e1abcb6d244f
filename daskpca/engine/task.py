"""What runs inside a task of a pass: read strips, cut them into tiles, and summarise those."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from daskpca.engine.strips import Inputs, Strip
from daskpca.numerics import buffers
from daskpca.numerics.arrays import densify, to_host
from daskpca.numerics.fold import Fold, Stage
from daskpca.numerics.packing import map_leaves
from daskpca.numerics.tiles import Tile, retile


class Work(NamedTuple):
    """All that the tasks of a pass share. It is sent to each worker once."""

    fold: type[Fold]
    operands: tuple
    stages: tuple[Stage, ...]
    wanted_rows: np.ndarray
    """Rows to copy on the way, in ascending order."""
    on_gpu: bool = False


class Partial(NamedTuple):
    """The outcome of some of a pass. All but the summary simply add up."""

    summary: Any = None
    checksum: int = 0
    n_lines: int = 0
    copied: tuple[Tile, ...] = ()


# Overflow and infinity are looked for in the results, and explained there.
@np.errstate(over="ignore", invalid="ignore")
def summarise(strips: list[Strip], work: Work, previous: Partial, inputs: Inputs) -> Partial:
    fold = work.fold(previous.summary, *work.operands)
    _, checksums, n_lines, copied = previous

    def read() -> Iterator[Tile]:
        nonlocal checksums, n_lines
        for lines, checksum, count in itertools.chain.from_iterable(s(inputs) for s in strips):
            checksums, n_lines = checksums + checksum, n_lines + count
            yield lines
            del lines  # not kept alive while the next is read

    with buffers.reusing():
        for lines in retile(read(), fold.in_cache):
            tile = lines.transposed() if fold.by_feature else lines
            copied += tuple(_copies(tile, work.wanted_rows))
            _feed(fold, work.stages, tile)
            del tile, lines  # they may be views of a chunk that is done with
    return Partial(fold.result(), checksums, n_lines, copied)


@np.errstate(over="ignore", invalid="ignore")
def merge(work: Work, first: Partial, second: Partial) -> Partial:
    if first.summary is None or second.summary is None:
        summary = second.summary if first.summary is None else first.summary
    else:
        summary = work.fold(None, *work.operands).merge(first.summary, second.summary)
    return Partial(summary, *map(operator.add, first[1:], second[1:]))


def on_host(outcome: Partial) -> Partial:
    return map_leaves(to_host, outcome)


def _feed(fold: Fold, stages: tuple[Stage, ...], tile: Tile) -> None:
    if not stages:
        return fold.add(tile)
    for changed in stages[0](tile):
        _feed(fold, stages[1:], changed)
    return None


def _copies(tile: Tile, wanted: np.ndarray) -> Iterator[Tile]:
    if len(wanted) and (found := np.isin(tile.rows, wanted)).any():
        part = tile.take(found)
        yield part.with_values(to_host(densify(part.values)))
