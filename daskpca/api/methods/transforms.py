"""A fitted model put to work on data, in the data's own kind of container."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr

from daskpca.engine import Machine, Matrix, dask_arrays, row_maps
from daskpca.errors import explaining
from daskpca.fitting.outcome import Outcome
from daskpca.fitting.planning.memory import CHUNK_BY_CHUNK, Demand, footprint, within_memory
from daskpca.inputs import Input, Layout, kind_of, units
from daskpca.inputs.coords import COMPONENT, component_coords, described
from daskpca.inputs.layout import Order
from daskpca.inputs.time.axis import SampleAxis
from daskpca.model.affine import AffineScores
from daskpca.model.baseline import Anomalies, WithBaseline
from daskpca.model.counts import OnlyCounts
from daskpca.model.decomposition import Decomposition
from daskpca.model.fitted import Fitted
from daskpca.model.projection import Projector, Quantity, rows_with_a_baseline, values_for_gaps
from daskpca.model.reconstruction import Patterns
from daskpca.model.statistics import north
from daskpca.numerics.arrays import Array
from daskpca.thresholds import thresholds

_VALUES_FOR_THE_TASKS_OF_A_CHUNK = 1_500

Method: TypeAlias = Callable[["Model", Any], Any]


def _row_by_row(method: Method) -> Method:
    """Decorate a method that treats each row by itself.

    The container decides whether the method gets all its rows at once, or a partition at a time.
    """

    @functools.wraps(method)
    def wrapper(self: "Model", data: Any) -> Any:
        return kind_of(data).map(functools.partial(method, self), data)

    return wrapper


@dataclass(frozen=True, eq=False)
class Model:
    """A fit with its labels, as it is applied to data. The estimator's methods call these."""

    fitted: Fitted
    layout: Layout
    whiten: bool
    progress: bool | None
    lenient: bool = False
    """Whether a sample that cannot be scored gets NaN, as one of weight 0 may in a fit."""

    @property
    def decomposition(self) -> Decomposition:
        assert self.fitted.decomposition is not None
        return self.fitted.decomposition

    @property
    def units(self) -> str | None:
        """The units of the matrix that is decomposed, if it has any."""
        return "1" if self.fitted.request.standardize else self.layout.common_units

    @property
    def score_units(self) -> str | None:
        return "1" if self.whiten else self.units

    @property
    def score_attrs(self) -> dict[str, str]:
        return described("principal component scores", self.score_units)

    @property
    def counts(self) -> OnlyCounts | None:
        """The check that new values are possible counts, if the model's scales assume that."""
        distribution = self.fitted.request.distribution
        if distribution is None or self.lenient or self.fitted.baseline_from == "nothing":
            return None
        return OnlyCounts(distribution)

    def transform(self, data: Any) -> Any:
        if self.counts is None and self._is_plain(data, self.layout.size):
            scores = self._shortcut(data)
            if scores is not None:
                return scores
        return self._transform(data)

    @_row_by_row
    def _transform(self, data: Any) -> Any:
        new, values = self._computed(data, "scores")
        return new.scores(values, self.score_attrs)

    def scores_of_fit(self, data: Input, outcome: Outcome) -> Any:
        """Return the scores of a fit's data from what it has kept; None if that is not enough."""
        with explaining(data.places):
            values = outcome.oriented_as(self.fitted).scores(self.whiten, data.matrix.dtype)
        if values is None:
            return None
        if not data.matrix.lazy:
            (values,) = dask_arrays.loaded([values], outcome.run.strategy.machine)
        return data.scores(values, self.score_attrs)

    def labelled(self, scores: Any) -> xr.DataArray:
        """Return scores of any container as a DataArray."""
        return kind_of(scores).to_xarray(scores, "scores")["scores"].assign_attrs(self.score_attrs)

    @_row_by_row
    def reconstruction_error(self, data: Any) -> Any:
        new, values = self._computed(data, "error")
        attrs = described("squared projection error", units.squared(self.units))
        return new.per_sample(values[..., 0], "reconstruction_error", attrs)

    @_row_by_row
    def score_samples(self, data: Any) -> Any:
        new, values = self._computed(data, "likelihood")
        return new.per_sample(values[..., 0], "log_likelihood", described("log-likelihood", "1"))

    def score(self, data: Any) -> float:
        values, machine = self._project(*self.matched_at_once(data), "likelihood")
        return dask_arrays.mean_of_present(values, machine, self.progress)

    @_row_by_row
    def denoise(self, data: Any) -> Any:
        return self._rebuilt(data, gaps_only=False)

    @_row_by_row
    def fill(self, data: Any) -> Any:
        return self._rebuilt(data, gaps_only=True)

    def _rebuilt(self, data: Any, gaps_only: bool) -> Any:
        """Return the data as the model reconstructs it: everywhere, or only in its gaps."""
        new, order = self._matched(data)
        matrix, model = new.matrix, self.decomposition
        values, machine = self._project(new, order, "scores", impute=gaps_only)
        if matrix.sparse and matrix.lazy:  # its chunks grow when they are filled in
            values = dask_arrays.for_expansion(values, matrix.chunk_shape[1])
        patterns = Patterns.of(model, model.coordinate_matrix(whiten=False), self.fitted.origin)
        values, expansion = self._with_baseline(values, patterns, lambda: new.samples)
        chunks = [own[matrix.sample_ndim :] for own in matrix.chunks]
        if order is not None:
            expansion = expansion.select(order)
        parts = row_maps.expand(values, expansion, chunks, machine)
        if gaps_only:
            parts = row_maps.in_gaps(matrix, parts)
        return new.like(parts if matrix.lazy else dask_arrays.loaded(parts, machine))

    def inverse_transform(self, data: Any) -> Any:
        if self._is_plain(data, len(self.decomposition.axes)):
            return self._patterns(data)
        return self._inverse_transform(data)

    @_row_by_row
    def _inverse_transform(self, data: Any) -> Any:
        given = kind_of(data).read_scores(data, self.layout, len(self.decomposition.axes))
        patterns = self._patterns._replace(matrix=self._patterns.matrix[given.components])
        values, expansion = self._with_baseline(given.values, patterns, given.samples)
        lazy = isinstance(values, da.Array)
        machine = Machine.detect(lazy)
        if lazy:
            values = dask_arrays.for_expansion(values, self.layout.size)
        chunks = [tuple((size,) for size in shape) for shape in given.shapes]
        parts = row_maps.expand(values, expansion, chunks, machine)
        return given.wrap(parts if lazy else dask_arrays.loaded(parts, machine))

    def within_memory(
        self, data: Any, expands: bool = False, with_model: bool = False
    ) -> AbstractContextManager:
        """Return a context in which only as many threads run as fit in memory.

        It is for writing lazy results of this data. With ``expands`` they are as wide as the data,
        and with ``with_model`` the model is written beside them.
        """
        if data is None:
            return nullcontext()
        matrix = self._matched(data)[0].matrix
        if not matrix.lazy:
            return nullcontext()
        demand = self._demand(matrix, expands, with_model)
        return within_memory("Writing this", matrix, demand, CHUNK_BY_CHUNK)[0].as_default()

    def _demand(self, matrix: Matrix, expands: bool, with_model: bool) -> Demand:
        """Return the memory that lazy results of a matrix need beside its chunks."""
        k = len(self.decomposition.axes)
        rows, columns = matrix.chunk_shape
        per_task: float = 2 * k * (rows + columns)
        if self.fitted.request.impute:
            per_task += values_for_gaps(k, rows, columns)
        graph = _VALUES_FOR_THE_TASKS_OF_A_CHUNK * matrix.n_chunks
        baseline = self.fitted.baseline
        # The axes, and a copy for projecting. Expanding takes as much again.
        shared: float = 2 * k * matrix.p + (baseline.size if baseline else 0)
        if baseline:
            per_task += 3 * min(rows, rows_with_a_baseline(k, columns)) * columns
        if expands:
            per_task += 2 * rows * columns
            shared *= 2
        if with_model:  # its components, its patterns and its baseline, in the store's layout
            shared *= 2.5
        return Demand(per_task, graph, graph, shared, tile_copies=0 if baseline else 1)

    def _in_quickest_chunks(self, matrix: Matrix, machine: Machine) -> Matrix:
        """Return the matrix in larger chunks, if there is memory for those whatever follows."""
        larger = matrix.in_larger_chunks(machine)
        if larger is matrix:
            return matrix
        demands = self._demand(larger, True, False), self._demand(larger, False, True)
        fits = all(footprint(larger, machine, demand, CHUNK_BY_CHUNK).fits for demand in demands)
        return larger if fits else matrix

    def north_test(self, n_effective: float | None) -> xr.Dataset:
        sizes = north.effective_sizes(self.decomposition, n_effective)
        errors, separable = north.north_test(self.decomposition, sizes)
        variances = self.decomposition.variances.copy()
        squared = units.squared(self.units)
        columns = {
            "explained_variance": (variances, described("explained variance", squared)),
            "error": (errors, described("sampling error of the explained variance", squared)),
            "separable": (separable, described("apart from both neighbouring variances", None)),
            "n_effective": (sizes, described("number of independent samples", "1")),
        }
        variables = {name: (COMPONENT, *column) for name, column in columns.items()}
        return xr.Dataset(variables, component_coords(len(errors)))

    def _matched(self, data: Any) -> tuple[Input, Order]:
        """Return the data as a matrix, and which of the model's features each column is."""
        return kind_of(data).match(data, self.layout)

    def matched_at_once(self, data: Any) -> tuple[Input, Order]:
        """Match all of the data, for a method that does not go partition by partition.

        A baseline needs each sample's time, which for a lazy table takes reading and keeping it.
        """
        new, order = self._matched(data)
        if self.fitted.baseline is not None:
            new = new.with_known_rows()
        return new, order

    @cached_property
    def _patterns(self) -> Patterns:
        model = self.decomposition
        return Patterns.of(model, model.coordinate_matrix(self.whiten), self.fitted.origin)

    @cached_property
    def _shortcut(self) -> AffineScores:
        return AffineScores(self.decomposition, self.whiten)

    def _is_plain(self, data: Any, width: int) -> bool:
        """Return whether this is a small matrix of floats that needs no matching or chunks."""
        is_matrix = type(data) is np.ndarray and data.ndim == 2 and data.shape[1] == width
        return (
            is_matrix
            and data.dtype in (np.float32, np.float64)
            and self.layout.kind == "array"
            and not self.layout.sample_axes
            and len(data) * self.layout.size <= thresholds.threaded_values
        )

    def anomalies(self, new: Input, order: Order) -> Anomalies | None:
        """Return the stage that subtracts the model's baseline from new data, if it has one."""
        baseline, grouping = self.fitted.baseline, self.layout.grouping
        if baseline is None or grouping is None:
            return None
        timing = grouping.timing(new.samples)
        # A group may have had only samples that were dropped, and so have no mean.
        lenient = self.lenient or self.fitted.request.missing == "drop_samples"
        return Anomalies(baseline, timing, lenient=lenient, order=order)

    def _with_baseline(
        self, scores: Array, patterns: Patterns, samples: Callable[[], SampleAxis | None]
    ) -> tuple[Array, row_maps.Expansion]:
        """Return the scores and the function that expands them into data.

        If the model has a baseline to add back, each row of scores gets its group, time and phase.
        """
        baseline, grouping = self.fitted.baseline, self.layout.grouping
        if baseline is None or grouping is None:
            return scores, patterns
        timing = grouping.timing(samples())
        phase = np.zeros_like(timing.time) if timing.phase is None else timing.phase
        more = np.stack([timing.group, timing.time, phase], axis=-1).reshape(*scores.shape[:-1], 3)
        return dask_arrays.with_columns(scores, more), WithBaseline(patterns, baseline)

    def projector(
        self, new: Input, order: Order, quantity: Quantity, whiten: bool, impute: bool = False
    ) -> Projector:
        """Return the function that gives a quantity for tiles of this data."""
        return Projector(
            self.decomposition,
            quantity,
            origin=self.fitted.origin,
            order=order,
            whiten=whiten,
            dtype=new.matrix.dtype,
            missing="impute" if impute else self.fitted.request.missing,
            stage=self.anomalies(new, order),
            lenient=self.lenient,
            counts=self.counts,
        )

    def _project(
        self,
        new: Input,
        order: Order,
        quantity: Quantity,
        whiten: bool = False,
        impute: bool = False,
    ) -> tuple[Array, Machine]:
        """Return a quantity for each sample, lazily, and the machine that is to compute it."""
        matrix = new.matrix
        projector = self.projector(new, order, quantity, whiten, impute)
        machine = matrix.machine()
        if impute:  # the same chunks give the values beside the gaps, and are read once for both
            return row_maps.project(matrix, projector, new.places, machine, alone=False), machine
        larger = self._in_quickest_chunks(matrix, machine)
        values = row_maps.project(larger, projector, new.places, machine)
        if larger is not matrix:
            rows = matrix.chunks[0][: matrix.sample_ndim]
            values = values.rechunk((*rows, -1), method="tasks")
        return values, machine

    def _computed(self, data: Any, quantity: Quantity) -> tuple[Input, Array]:
        """Return the matched input and a quantity for each sample, lazy only if the data is."""
        new, order = self._matched(data)
        values, machine = self._project(new, order, quantity, self.whiten)
        return new, values if new.matrix.lazy else dask_arrays.loaded([values], machine)[0]
