"""Keeps the work that follows a fit, such as scores and maps, to the same memory as the fit."""

import dataclasses
from typing import NamedTuple

import numpy as np

from daskpca.engine import Machine, Matrix
from daskpca.errors import format_size, require_memory
from daskpca.model.request import Request
from daskpca.solvers.problem import Cost, Problem

_NO_REQUEST = Request(np.empty(0))


class Ration(NamedTuple):
    machine: Machine
    """With as many threads as there is room for."""
    spare: float
    """The bytes that the work leaves free."""


def ration(
    job: str | None, matrix: Matrix, per_task: float, held: float, baseline_rows: int = 0
) -> Ration:
    """For a pass by rows that needs so many float64 values. A named ``job`` must fit."""
    cost = Cost(1, 1, 0, per_task, held, held)
    matrix = with_density_if_it_matters(matrix, machine := matrix.machine())
    problem = Problem(matrix, _NO_REQUEST, machine, baseline_rows=baseline_rows)
    problem = problem.with_threads_that_fit(lambda _: cost)
    needed, available = problem.peak_memory(cost)
    if job and matrix.n is not None:  # no job is refused on a guess
        chunks = f", or chunks smaller than {format_size(matrix.chunk_bytes)}"
        would_help = 2 * matrix.chunk_bytes > needed - available
        advice = f"Use more memory or fewer components{chunks * would_help}."
        require_memory(job, needed, available, advice)
    return Ration(problem.machine, max(problem.machine.free_memory - (needed - problem.given), 0))


def with_density_if_it_matters(matrix: Matrix, machine: Machine) -> Matrix:
    """It is measured if it is a guess, and memory would be short were every value stored."""
    if not matrix.guesses_density:
        return matrix
    full = Problem(dataclasses.replace(matrix, density=1.0), _NO_REQUEST, machine)
    return matrix if full.reads_with_ease else matrix.with_known_density(machine)
