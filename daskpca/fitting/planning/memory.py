"""The one formula for memory: of a fit, and of the scores, maps and writing that follow one."""

import dataclasses
import math
from typing import NamedTuple

from daskpca.engine import Machine, Matrix
from daskpca.engine.fetching.lookahead import ASSURED_SHARE
from daskpca.engine.keeping.exchange import BLOCKS_UNDER_WAY
from daskpca.engine.machine import Footprint, Needs
from daskpca.errors import format_size, require_memory
from daskpca.numerics.tiles import cached_height, tile_height
from daskpca.thresholds import thresholds

_COPIES_OF_A_BATCH = 8  # a table's reader reads ahead, and holds more than the values
_COPIES_WHILE_READING = 2.5  # compressed, decoded, and in its place
_COPIES_WHILE_KEEPING = 3.25  # waiting, joined, looked through for gaps, and without its mask
_BYTES_FOR_A_CHUNK = 2_000
_BYTES_FOR_A_TASK = 1_500
_VALUES_FOR_A_LINE = 24
_BYTES_FOR_A_CLIENT = 64e6  # its libraries and connections, and what its thread has freed


class Demand(NamedTuple):
    """What some work on a matrix needs beside its tiles, in float64 values."""

    per_task: float
    """The operands, the summary and the temporaries of one task."""
    held: float
    """What the calling process holds while a pass runs."""
    solving: float
    """What the calling process holds between passes, and after them."""
    shared: float = 0.0
    """What the calling process holds throughout, and each worker has one copy of."""
    tile_copies: int = 1
    """How many copies of a tile in float64 are made at once."""
    in_cache: bool = False
    """Whether every pass takes tiles that stay in the processor's cache."""
    labelled_lines: int = 0
    """How many samples have numbers of their own, such as a group or a weight."""


class Route(NamedTuple):
    """How the tiles of a pass come about."""

    by_feature: bool = False
    kept_from: bool | None = None
    """The direction in which the source is read, if all of it is kept first."""
    joins: bool = True
    """False for a lazy result, whose tasks each take one chunk as it is."""


BY_ROWS = Route()
"""Tiles of whole rows, straight from the source."""
CHUNK_BY_CHUNK = Route(joins=False)


def footprint(
    matrix: Matrix, machine: Machine, demand: Demand, route: Route = BY_ROWS
) -> Footprint:
    """Return the memory that some work takes, beside the data that it keeps."""
    tiles = demand.tile_copies * _tile_bytes(matrix, route.by_feature, demand.in_cache)
    if not route.joins and not matrix.stream:
        in_float64 = min(8 * math.prod(matrix.chunk_shape), _tile_bytes(matrix, by_feature=False))
        per_thread = _COPIES_WHILE_READING * matrix.chunk_bytes + 8 * demand.per_task
        per_thread += demand.tile_copies * in_float64
    elif route.kept_from is None:
        per_thread = (
            _reading_bytes(matrix, machine, route.by_feature, demand.in_cache)
            + tiles
            + 8 * demand.per_task
        )
        strips = matrix.split(route.by_feature, machine.threads).n_strips(route.by_feature)
        per_thread *= min(strips / machine.threads_per_process, 1)
    else:  # the reading is over before the passes begin
        # A kept tile may come from disk, and may be joined with others.
        own = _kept_tile_bytes(matrix, route.by_feature)
        joined = 0.0
        if not demand.in_cache:
            joined = 2 * _tile_bytes(matrix, route.by_feature) / 8 * matrix.value_bytes
        passing = 1.5 * own + joined + tiles + 8 * demand.per_task
        per_thread = max(_keeping_bytes(matrix, machine, route), passing)
    graph = _BYTES_FOR_A_CHUNK * matrix.n_chunks + _BYTES_FOR_A_TASK * matrix.n_tasks
    labels = 8 * _VALUES_FOR_A_LINE * (matrix.p + demand.labelled_lines)
    needs = Needs(
        per_thread,
        shared=8 * demand.shared,
        summary=4 * demand.per_task,
        while_passing=8 * demand.held,
        between_passes=8 * demand.solving,
        throughout=graph + labels,
        input=matrix.nbytes if matrix.in_memory else 0,
    )
    return machine.footprint(needs)


def _tile_bytes(matrix: Matrix, by_feature: bool, in_cache: bool = False) -> float:
    """Return the size of a tile in float64."""
    lines, length = (matrix.p, matrix.nominal_n) if by_feature else (matrix.nominal_n, matrix.p)
    height = cached_height(length) if in_cache and not matrix.sparse else tile_height(length)
    return 8 * min(height, lines) * length


def _kept_tile_bytes(matrix: Matrix, by_feature: bool) -> float:
    """Return the size of a kept tile, in the data's own type."""
    in_own_type = _tile_bytes(matrix, by_feature, in_cache=True) / 8 * matrix.value_bytes
    return min(max(in_own_type, thresholds.strip_bytes), matrix.nbytes)


def _reading_bytes(
    matrix: Matrix, machine: Machine, by_feature: bool, in_cache: bool = False
) -> float:
    """Return what one thread holds of the source: a chunk, its strip, and joined strips."""
    if matrix.in_memory:
        return _tile_bytes(matrix, by_feature)
    if matrix.stream and not by_feature:
        batch = min(thresholds.strip_bytes, matrix.chunk_bytes)
        return _COPIES_OF_A_BATCH * batch + _fetching_bytes(matrix, machine)
    lines, length = matrix.strip_shape(by_feature)
    strip = lines * length * matrix.value_bytes / matrix.n_slices(by_feature, machine.strip_limit)
    tile = _tile_bytes(matrix, by_feature, in_cache) / 8 * matrix.value_bytes
    reading = _chunk_reading_bytes(matrix, machine, matrix.chunk_bytes)
    if matrix.n_strips(not by_feature) > 1:
        reading += strip
    if 2 * strip < tile:
        reading += 2 * tile
    return reading


def _chunk_reading_bytes(matrix: Matrix, machine: Machine, chunk_bytes: float) -> float:
    """Return what one thread needs to read a chunk. A stored one is always decoded whole."""
    decoding = _COPIES_WHILE_READING * max(chunk_bytes, matrix.decoded_bytes)
    return decoding + _fetching_bytes(matrix, machine)


def _fetching_bytes(matrix: Matrix, machine: Machine) -> float:
    """Return the size of what one thread has fetched ahead, and of the reply that it decodes."""
    if not matrix.is_remote:
        return 0
    request = max(matrix.decoded_bytes, min(thresholds.request_bytes, matrix.nbytes))
    budget = machine.ahead_bytes(matrix.decoded_bytes)
    # A request that is larger than the budget is the only one under way.
    ahead = request if request > budget else budget + max(ASSURED_SHARE * budget, request)
    # The reply for one large chunk is among the copies of that chunk while it is read.
    current_reply = min(request, thresholds.request_bytes)
    client = _BYTES_FOR_A_CLIENT / machine.threads_per_process
    everything = matrix.nbytes + matrix.n_stored_chunks * matrix.decoded_bytes
    return min(ahead, everything / machine.threads) + current_reply + client


def _keeping_bytes(matrix: Matrix, machine: Machine, route: Route) -> float:
    """Return what one thread needs while the source is read and kept."""
    assert route.kept_from is not None
    lines, length = matrix.strip_shape(route.kept_from)
    line_bytes = length * matrix.value_bytes
    strip = 0.0 if matrix.in_memory else min(lines * line_bytes, matrix.nbytes)
    reading = _chunk_reading_bytes(matrix, machine, min(matrix.chunk_bytes, strip))
    if matrix.stream:
        reading = strip = _reading_bytes(matrix, machine, by_feature=False)
    elif matrix.n_strips(not route.kept_from) > 1:
        reading += strip
    if route.kept_from == route.by_feature:
        return reading + _COPIES_WHILE_KEEPING * _kept_tile_bytes(matrix, route.by_feature)
    block = min(max(machine.block_bytes(line_bytes), line_bytes), matrix.nbytes)
    parcels = BLOCKS_UNDER_WAY * max(block, strip) * (1 - 1 / machine.processes)
    return reading + _COPIES_WHILE_KEEPING * block + parcels


def within_memory(
    work: str | None,
    matrix: Matrix,
    demand: Demand,
    route: Route = BY_ROWS,
) -> tuple[Machine, Footprint]:
    """Return the machine with as many threads as there is room for, and the footprint on it.

    ``work`` names the work in the error if even one thread does not fit. None refuses nothing.
    """
    whole = matrix.machine()
    matrix = with_density_if_it_matters(matrix, whole)
    for machine in whole.with_fewer_threads():
        found = footprint(matrix, machine, demand, route)
        if found.fits:
            break
    if work and matrix.n is not None:  # nothing is refused on a guess
        advice = "Use more memory or fewer components"
        if 2 * matrix.chunk_bytes > found.needed - found.available:
            advice += f", or chunks smaller than {format_size(matrix.chunk_bytes)}"
        require_memory(work, found.needed, found.available, f"{advice}.")
    return machine, found


def require_room_for_features(matrix: Matrix) -> None:
    """Refuse so many features that even planning, which has a weight for each, would fail."""
    needed = 8 * _VALUES_FOR_A_LINE * matrix.p
    if needed > thresholds.interpreter_bytes:
        work = f"A fit of {matrix.p:,} features"
        advice = "Use fewer features, or more memory."
        require_memory(work, needed, matrix.machine().client_memory, advice)


def with_density_if_it_matters(matrix: Matrix, machine: Machine) -> Matrix:
    """Return the matrix with its density measured, if a wrong guess could exhaust memory."""
    if not matrix.guesses_density:
        return matrix
    full = dataclasses.replace(matrix, density=1.0)
    reading = _reading_bytes(full, machine, False) + _tile_bytes(full, False)
    if 4 * machine.threads_per_process * reading < machine.memory - thresholds.interpreter_bytes:
        return matrix
    return matrix.with_known_density(machine)
