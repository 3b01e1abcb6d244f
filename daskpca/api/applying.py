"""A fitted model put to work on data, in the data's own kind of container."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import xarray as xr

from daskpca.engine import Machine, Reader, collections, rowwise
from daskpca.engine.sources import MemorySource
from daskpca.inputs import Input, Layout, kind_of, units
from daskpca.inputs.coords import COMPONENT, component_coords, described
from daskpca.inputs.export import labelled_maps
from daskpca.inputs.layout import Order
from daskpca.model import maps, north
from daskpca.model.decomposition import Decomposition
from daskpca.model.fitted import Fitted
from daskpca.model.projection import Projector, Quantity
from daskpca.model.reconstruction import Patterns
from daskpca.numerics.arrays import Array

Method = Callable[["Model", Any], Any]


def _row_by_row(method: Method) -> Method:
    """The container decides whether the method gets all of it at once, or part after part."""

    @functools.wraps(method)
    def wrapper(self: "Model", data: Any) -> Any:
        return kind_of(data).map(functools.partial(method, self), data)

    return wrapper


@dataclass(frozen=True, eq=False)
class Model:
    fitted: Fitted
    layout: Layout
    whiten: bool
    progress: bool | None

    @property
    def decomposition(self) -> Decomposition:
        assert self.fitted.decomposition is not None
        return self.fitted.decomposition

    @property
    def units(self) -> str | None:
        """Of the matrix that is decomposed."""
        return "1" if self.fitted.request.standardize else self.layout.common_units

    @property
    def score_units(self) -> str | None:
        return "1" if self.whiten else self.units

    @property
    def score_attrs(self) -> dict[str, str]:
        return described("principal component scores", self.score_units)

    @_row_by_row
    def transform(self, data: Any) -> Any:
        new, values = self._computed(data, "scores")
        return new.scores(values, self.score_attrs)

    def labelled_scores(self, data: Any) -> xr.DataArray:
        scores = self.transform(data)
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
        values, machine = self._project(*self._matched(data), "likelihood")
        return collections.mean_of_present(values, machine, self.progress)

    @_row_by_row
    def denoise(self, data: Any) -> Any:
        new, order = self._matched(data)
        matrix = new.matrix
        patterns = Patterns.of(
            self.decomposition, self.decomposition.coordinate_matrix(whiten=False)
        )
        values, machine = self._project(new, order, "scores")
        if matrix.sparse and matrix.lazy:  # its chunks grow when they are filled in
            values = collections.for_expansion(values, matrix.chunk_shape[1])
        chunks = [own[matrix.sample_ndim :] for own in matrix.chunks]
        parts = rowwise.expand(
            values, patterns if order is None else patterns.select(order), chunks, machine
        )
        return new.like(parts if matrix.lazy else collections.loaded(parts, machine))

    @_row_by_row
    def inverse_transform(self, data: Any) -> Any:
        model = self.decomposition
        given = kind_of(data).read_scores(data, self.layout, len(model.axes))
        patterns = Patterns.of(model, model.coordinate_matrix(self.whiten)[given.components])
        lazy = isinstance(given.values, da.Array)
        machine = Machine.detect(lazy)
        if lazy:
            values = collections.for_expansion(given.values, self.layout.size)
        else:
            values = MemorySource(given.values).lazy(tuple((size,) for size in given.values.shape))
        chunks = [tuple((size,) for size in shape) for shape in given.shapes]
        parts = rowwise.expand(values, patterns, chunks, machine)
        return given.wrap(parts if lazy else collections.loaded(parts, machine))

    def maps(self, data: Any, statistic: maps.Statistic) -> Any:
        kind_of(data).require_fitted_variable(data, self.layout)
        (new, order), model = self._matched(data), self.decomposition
        projector = Projector(
            model, order=order, whiten=self.whiten, impute=self.fitted.request.impute
        )
        finish = functools.partial(maps.finish, statistic, maps.undefined_in(model), order)
        reader = Reader.of(new.matrix, Machine.detect(new.matrix.lazy), progress=self.progress)
        fold = maps.CoMomentsFold, projector, new.places
        values: Array
        if new.matrix.lazy and self.layout.kind != "table":
            values = collections.lazy_array(
                reader.read_later(*fold), finish, (len(model.axes), self.layout.size)
            )
        else:
            values = finish(reader.read(*fold))
        attrs = [
            described("correlation with the scores", "1")
            if statistic == "correlation"
            else described("regression on the scores", units.ratio(field.units, self.score_units))
            for field in self.layout.fields
        ]
        return labelled_maps(values, self.layout.shared_with(new.layout), attrs)

    def north_test(self, n_effective: float | None) -> xr.Dataset:
        sizes = north.effective_sizes(self.decomposition, n_effective)
        errors, separable = north.north_test(self.decomposition, sizes)
        variances, squared = self.decomposition.variances.copy(), units.squared(self.units)
        columns = {
            "explained_variance": (variances, described("explained variance", squared)),
            "error": (errors, described("sampling error of the explained variance", squared)),
            "separable": (separable, described("further from each neighbour than its error", None)),
            "n_effective": (sizes, described("number of independent samples", "1")),
        }
        variables = {name: (COMPONENT, *column) for name, column in columns.items()}
        return xr.Dataset(variables, component_coords(len(errors)))

    def _matched(self, data: Any) -> tuple[Input, Order]:
        return kind_of(data).match(data, self.layout)

    def _project(
        self, new: Input, order: Order, quantity: Quantity, whiten: bool = False
    ) -> tuple[da.Array, Machine]:
        matrix, machine = new.matrix, Machine.detect(new.matrix.lazy)
        options = {
            "order": order,
            "whiten": whiten,
            "impute": self.fitted.request.impute,
            "dtype": matrix.dtype,
        }
        projector = Projector(self.decomposition, quantity, **options)  # type: ignore[arg-type]
        return rowwise.project(matrix, projector, new.places, machine), machine

    def _computed(self, data: Any, quantity: Quantity) -> tuple[Input, Array]:
        """The quantity for each sample, lazy only if the data is."""
        new, order = self._matched(data)
        values, machine = self._project(new, order, quantity, self.whiten)
        return new, values if new.matrix.lazy else collections.loaded([values], machine)[0]
