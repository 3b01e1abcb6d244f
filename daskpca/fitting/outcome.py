"""A model that has just been fitted, with what the fit can still tell of its samples."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from daskpca.engine.keeping import rows
from daskpca.fitting.preparation import Prepared
from daskpca.fitting.run import Run
from daskpca.model import precision
from daskpca.model.decomposition import Decomposition
from daskpca.model.fitted import Fitted
from daskpca.model.projection import Projector
from daskpca.model.statistics import serial_correlation
from daskpca.numerics.arrays import Array
from daskpca.numerics.fold import Stage
from daskpca.numerics.marks import MarksAsNan
from daskpca.numerics.tiles import Tile


@dataclass(frozen=True)
class Outcome:
    """A fitted model, with the run and the kept data from which its scores can come."""

    fitted: Fitted
    run: Run
    prepared: Prepared
    coordinates: Tile | None
    """The samples' coordinates along the axes, if the solver found them on its way."""

    @property
    def model_of_tiles(self) -> Decomposition:
        """The model for the tiles as they are kept, from which a shift may have been subtracted."""
        model, shift = self.fitted.decomposition, self.prepared.shift
        assert model is not None
        if shift is None:
            return model
        own = model.preprocessing
        shifted = dataclasses.replace(own, mean=own.mean - shift[own.columns])
        return dataclasses.replace(model, preprocessing=shifted)

    @property
    def _stage(self) -> Stage | None:
        """The stage that the kept tiles still need, if any. Tiles with marks have no baseline."""
        mark = self.run.problem.matrix.mark
        if mark is not None:
            return MarksAsNan(mark)
        stages = self.prepared.stages(by_feature=False)
        # The fit has refused any sample that counts and has no baseline.
        return dataclasses.replace(stages[0], lenient=True) if stages else None

    @property
    def _is_lenient(self) -> bool:
        """Whether bad values give scores of NaN, because a sample of weight 0 may hold anything."""
        return self.run.problem.samples.n_absent > 0

    def timed_coordinates(self) -> np.ndarray:
        """Return the coordinates of the problem's ``timed_rows``; NaN where one did not count."""
        problem = self.run.problem
        if self.coordinates is not None:
            found = np.full((problem.matrix.nominal_n, len(self.coordinates.columns)), np.nan)
            found[self.coordinates.rows] = self.coordinates.values
            return found[problem.timed_rows]
        sampled = self.run.reader.log.copied_rows()
        if problem.samples.weights is not None:
            sampled.values[problem.samples.weights[sampled.rows] == 0] = np.nan
        return serial_correlation.sampled_scores(
            self.model_of_tiles, sampled, problem.request.missing, self._stage
        )

    def oriented_as(self, fitted: Fitted) -> "Outcome":
        """Return the outcome for ``fitted``, which is the same model with other signs."""
        own, other = self.fitted.decomposition, fitted.decomposition
        found = self.coordinates
        assert own is not None and other is not None
        if found and other is not own:
            signs = np.sign(np.einsum("ij,ij->i", own.axes, other.axes))
            found = found.with_values(found.values * signs.astype(found.values.dtype))
        return dataclasses.replace(self, fitted=fitted, coordinates=found)

    def scores(self, whiten: bool, dtype: np.dtype) -> Array | None:
        """Return the scores of all samples, or None if the source would have to be read again.

        They lie over the samples' own dimensions. They are a Dask array, unless the input is in
        memory and the solver found them on its way.
        """
        model = self.model_of_tiles
        matrix, reader = self.run.problem.matrix, self.run.reader
        # Small input is projected anew, so that its scores are just what ``transform`` gives.
        found = None if matrix.is_small else self.coordinates
        may_be_float32 = dtype == np.float32 and precision.suffices_for_scores(model)
        if found and (found.values.dtype == np.float64 or may_be_float32):
            scores = (found.values - self.fitted.origin) @ model.score_matrix(whiten)
            return rows.over_samples(found.with_values(scores.astype(dtype)), matrix)
        if reader.kept is None or not (reader.has_all or reader.kept.serves(by_feature=False)):
            return None
        projector = Projector(
            model,
            whiten=whiten,
            missing=self.fitted.request.missing,
            dtype=dtype,
            stage=self._stage,
            origin=self.fitted.origin,
            lenient=self._is_lenient,
        )
        return rows.of_each_row(reader, projector)
