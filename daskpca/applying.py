"""A fitted model put to work on data, in the data's own kind of container."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from daskpca import labels
from daskpca.analysis import maps, north
from daskpca.arrays import Array
from daskpca.blocks import Machine, Reader, containers, rowwise
from daskpca.blocks.matrix import Sliced
from daskpca.errors import require_memory
from daskpca.footprint import strip_limit
from daskpca.labels import Input, Layout, fields, scores, tables, units
from daskpca.labels.coords import COMPONENT, Labelled, component_coords, described
from daskpca.projection import Patterns, Projector, Quantity
from daskpca.result import Result

Method = Callable[["Model", Any], Any]


def _by_partition(method: Method) -> Method:
    """A Dask DataFrame is mapped partition by partition, which keeps its index and divisions."""

    @functools.wraps(method)
    def wrapper(self: "Model", data: Any) -> Any:
        if tables.is_dask_frame(data := tables.unmoved(data)):
            return containers.map_partitions(tables.with_fixed_columns(data), wrapper, self)
        return method(self, data)

    return wrapper


@dataclass(frozen=True, eq=False)
class Model:
    result: Result
    layout: Layout
    whiten: bool
    standardize: bool
    impute: bool

    def __sizeof__(self) -> int:
        return self.result.axes.nbytes

    @property
    def units(self) -> str | None:
        """Of the matrix that is decomposed."""
        return "1" if self.standardize else self.layout.common_units

    @property
    def score_units(self) -> str | None:
        return "1" if self.whiten else self.units

    @property
    def score_attrs(self) -> dict[str, str]:
        return described("principal component scores", self.score_units)

    @_by_partition
    def transform(self, data: Any) -> Any:
        new, values = self._computed(data, "scores")
        return new.scores(values, self.score_attrs)

    @_by_partition
    def reconstruction_error(self, data: Any) -> Any:
        new, values = self._computed(data, "error")
        attrs = described("squared projection error", units.squared(self.units))
        return new.per_sample(values[..., 0], "reconstruction_error", attrs)

    @_by_partition
    def score_samples(self, data: Any) -> Any:
        new, values = self._computed(data, "likelihood")
        return new.per_sample(values[..., 0], "log_likelihood", described("log-likelihood", "1"))

    def score(self, data: Any, progress: bool | None) -> float:
        new, result = self._matched(data)
        values, machine = self._project(new, result, "likelihood", self.whiten)
        return containers.mean_of_present(values, machine, progress)

    @_by_partition
    def denoise(self, data: Any) -> Any:
        new, result = self._matched(data)
        matrix = new.matrix
        values, machine = self._project(new, result, "scores", whiten=False)
        if matrix.sparse and matrix.lazy:  # its chunks grow when they are filled in
            values = containers.for_expansion(values, matrix.chunk_shape[1])
        chunks = [part.chunks[matrix.sample_ndim :] for part in matrix.parts]
        parts = rowwise.reconstruct(values, Patterns.of(result), chunks, machine)
        return new.like(parts if matrix.lazy else _loaded(parts, machine))

    @_by_partition
    def inverse_transform(self, data: Any) -> Any:
        given = scores.read(data, self.layout, len(self.result.axes))
        patterns = Patterns.of(self.result, self.whiten)
        patterns = patterns._replace(matrix=patterns.matrix[given.components])
        lazy = isinstance(given.values, da.Array)
        machine = Machine.detect(lazy)
        if lazy:
            values = containers.for_expansion(given.values, self.layout.size)
        else:
            values = Sliced(given.values).chunked(-1)
        chunks = [tuple((size,) for size in shape) for shape in given.shapes]
        parts = rowwise.reconstruct(values, patterns, chunks, machine)
        return given.wrap(parts if lazy else _loaded(parts, machine))

    def maps(self, data: Any, statistic: maps.Statistic, progress: bool | None) -> Any:
        if isinstance(data, Labelled):
            fields.require_fitted_variable(data, self.layout)
        new, order = labels.match(data, self.layout)
        result, machine = self.result, Machine.detect(new.matrix.lazy)
        columns = [np.arange(self.layout.size)]
        projector = Projector.of(
            result.reordered(order), "scores", columns, whiten=self.whiten, impute=self.impute
        )
        undefined = result.empty[:, None] | ~result.live
        finish = functools.partial(maps.finish, statistic, undefined, order)
        reader = Reader(new.matrix, machine, strip_limit(machine), progress)
        fold = maps.CoMomentsFold, projector, new.matrix.describe
        values: Array
        if new.matrix.lazy and self.layout.kind != "table":
            sums = reader.read_later(*fold)
            values = containers.lazy_array(sums, finish, result.axes.shape)
        else:
            values = finish(reader.read(*fold, verify=False))
        attrs = [
            described("correlation with the scores", "1")
            if statistic == "correlation"
            else described("regression on the scores", units.ratio(field.units, self.score_units))
            for field in self.layout.fields
        ]
        return scores.label_maps(values, self.layout.shared_with(new.layout), attrs)

    def north_test(self, n_effective: float | None) -> xr.Dataset:
        sizes = north.effective_sizes(self.result, n_effective)
        errors, separable = north.north_test(self.result, sizes)
        variances, squared = self.result.variances.copy(), units.squared(self.units)
        columns = {
            "explained_variance": (variances, described("explained variance", squared)),
            "error": (errors, described("sampling error of the explained variance", squared)),
            "separable": (separable, described("further from each neighbour than its error", None)),
            "n_effective": (sizes, described("number of independent samples", "1")),
        }
        variables = {name: (COMPONENT, *column) for name, column in columns.items()}
        return xr.Dataset(variables, component_coords(len(errors)))

    def _matched(self, data: Any) -> tuple[Input, Result]:
        new, order = labels.match(data, self.layout)
        return new, self.result.reordered(order)

    def _project(
        self, new: Input, result: Result, quantity: Quantity, whiten: bool
    ) -> tuple[da.Array, Machine]:
        matrix, machine = new.matrix, Machine.detect(new.matrix.lazy)
        slabs = [span.positions() for span in matrix.column_spans]
        projector = Projector.of(
            result, quantity, slabs, whiten=whiten, impute=self.impute, dtype=matrix.dtype
        )
        return rowwise.project(matrix, projector, machine), machine

    def _computed(self, data: Any, quantity: Quantity) -> tuple[Input, Array]:
        """The quantity for each sample, lazy only if the data is."""
        new, result = self._matched(data)
        values, machine = self._project(new, result, quantity, self.whiten)
        return new, values if new.matrix.lazy else _loaded([values], machine)[0]


def _loaded(arrays: list[da.Array], machine: Machine) -> list[Array]:
    require_memory(
        "The result",
        sum(array.nbytes for array in arrays),
        machine.client_memory,
        "Pass the input as a Dask array, to get a lazy result.",
    )
    return rowwise.compute_here(arrays, machine)
