"""What every estimator of one field has: labels, planning, saving and printing."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self, TypeVar

import numpy as np
import xarray as xr
from sklearn.exceptions import NotFittedError
from zarr.abc.store import Store

from daskpca.api import parameters
from daskpca.api.methods import report
from daskpca.api.methods.checkpoints import resuming
from daskpca.api.methods.persistence import Saved, netcdf_output, zarr_output
from daskpca.api.methods.transforms import Model
from daskpca.engine import Machine
from daskpca.errors import BadValueError
from daskpca.fitting import one_field, streams
from daskpca.fitting.gaps.whole_features import advice_on_gaps
from daskpca.fitting.planning.memory import require_room_for_features
from daskpca.fitting.planning.plan import Plan, describe
from daskpca.fitting.planning.planner import estimate_of
from daskpca.inputs import Input, Layout, kind_of, sample_weights, weights
from daskpca.inputs.time.axis import SampleAxis
from daskpca.inputs.time.sample_groups import Grouping
from daskpca.model.baseline import Timing
from daskpca.model.decomposition import Decomposition
from daskpca.model.fitted import Fitted
from daskpca.model.request import Request
from daskpca.model.statistics import serial_correlation
from daskpca.solvers.problem import Problem
from daskpca.solvers.samples import EQUAL, Samples
from daskpca.store import schema
from daskpca.store.format_version import FORMAT, FORMAT_ATTRIBUTE
from daskpca.store.outputs import Output

T = TypeVar("T")

_STATE = ("_fitted", "_layout", "_applied")


def detached(value: T) -> T:
    """Return a copy of an array, which a caller may edit without harm to the model."""
    return value.copy() if isinstance(value, np.ndarray) else value  # type: ignore[return-value]


def with_sample_weights(
    data: Input, sample_weight: Any, unit: float = 0.0
) -> tuple[Input, Samples]:
    """Return the input and the weights of its samples. With weights, its rows are counted.

    ``unit`` is the weight that counted as 1 in earlier batches, or 0 if there were none.
    """
    if sample_weight is None and unit in (0, 1):
        return data, EQUAL
    data = data.with_known_rows()
    resolved = sample_weights.resolve(1 if sample_weight is None else sample_weight, data)
    return data, Samples.of(resolved, unit)


def _for_new_data(layout: Layout, fitted: Fitted) -> Layout:
    """Return the layout, with the features that new data may lack if the model fills gaps."""
    if fitted.decomposition is None or not fitted.request.fills_gaps:
        return layout
    used = np.zeros(layout.size, dtype=bool)
    used[fitted.decomposition.preprocessing.columns] = True
    return dataclasses.replace(layout, may_lack=used)


@contextmanager
def explaining_gaps(data: Input, progress: bool | None) -> Iterator[None]:
    """Turn an error about a gap or an infinity into one with its labels, and with advice."""
    try:
        yield
    except BadValueError as error:
        advice = None if error.infinite else advice_on_gaps(data.matrix, progress)
        raise data.explained(error, advice) from None


class Estimator(Saved):
    """The base of the estimators of one field.

    A subclass names its parameters in ``__init__``, and hands what it fits to ``_adopt``. Any of
    PCA's parameters that it lacks has its default.
    """

    _fitted: Fitted
    _layout: Layout
    _applied: dict[tuple, Model]

    def plan(self, X: Any) -> Plan:
        """What ``fit`` would do, and why. This reads none of the data's values.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            As for ``fit``.

        Returns
        -------
        Plan
            The solver, the passes and the memory.
        """
        return self._plan(X)

    def summary(self) -> str:
        """The model in a few lines.

        Returns
        -------
        str
            What ``print`` shows.
        """
        return report.summarise(type(self).__name__, self._decomposed, self._layout)

    def to_dataset(self, X: Any = None) -> xr.Dataset:
        """The labelled result.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, optional
            Data whose ``scores`` are included. Those of a lazy array or field stay lazy, and a
            table is read once.

        Returns
        -------
        xarray.Dataset
            Laid out as the root of a store is: see :doc:`store`.
        """
        return self._to_dataset(self._scores_of(X))

    def to_zarr(
        self,
        store: str | os.PathLike | Store,
        X: Any = None,
        *,
        group: str | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Save the model as a Zarr store that is whole or absent.

        It holds what ``to_dataset`` gives, and the solver's summary for ``partial_fit``.

        Parameters
        ----------
        store : path, URL or Zarr store object
            Where to save it.
        X : array, DataFrame, DataArray or Dataset, optional
            Data whose scores are streamed into the store, from one read.
        group : str, optional
            A path within the store, such as "eof", for :ref:`store:a model beside its data`.
        overwrite : bool
            Replace an earlier daskpca store, once the new one is complete.
        storage_options : mapping, optional
            fsspec's options for a URL.
        """
        self._save_with(zarr_output(store, overwrite, storage_options, group), X)

    def to_netcdf(self, path: str | os.PathLike, X: Any = None, *, overwrite: bool = False) -> None:
        """Save what ``to_zarr`` does as one file, which CDO reads. It is whole or absent.

        See :ref:`store:netcdf`.

        Parameters
        ----------
        path : path
            It ends in .nc.
        X : array, DataFrame, DataArray or Dataset, optional
            Data whose scores are streamed into the file, from one read.
        overwrite : bool
            Replace an earlier daskpca result, once the new one is complete.
        """
        self._save_with(netcdf_output(path, overwrite), X)

    @classmethod
    def _restored(cls, root: xr.Dataset, groups: schema.Groups) -> Self:
        fitted, layout, stored = schema.from_datasets(root, groups)
        own = parameters.restored(stored, fitted.request, layout)
        model = cls(**{name: own[name] for name in cls().get_params() if name in own})
        return model._adopt(fitted, layout)

    def __getstate__(self) -> dict[str, Any]:
        """Return the Datasets of a store, so that a pickle names no class of ours but this one."""
        state = {
            FORMAT_ATTRIBUTE: FORMAT,
            "attributes": {k: v for k, v in vars(self).items() if k not in _STATE},
        }
        if not self.__sklearn_is_fitted__():
            return state
        fitted = streams.without_samples(self._fitted)
        root = schema.to_root(fitted, self._layout, self._plain_parameters)
        return state | {"root": root, "groups": schema.to_groups(fitted, self._layout)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state[FORMAT_ATTRIBUTE] > FORMAT:
            raise ValueError("This model was pickled by a newer daskpca. Upgrade daskpca.")
        self.__dict__.update(type(self)().get_params(), **state["attributes"])
        if "root" in state:
            self._fitted, layout, _ = schema.from_datasets(state["root"], state["groups"])
            self._layout = _for_new_data(layout, self._fitted)
            self._applied = {}

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def _plan(self, X: Any, with_scores: bool = False) -> Plan:
        data = self._read(X)
        if parameters.wants_anomalies(self._parameters) and data.matrix.n is None:
            raise ValueError(
                "A plan with anomalies needs the time of each sample, which this input tells only "
                "when it is read. Plan without anomalies for an estimate, or fit at once."
            )
        problem, _ = self._problem(data, with_scores)
        return describe(estimate_of(problem, Machine.detect(problem.matrix.lazy)))

    def _problem(
        self, data: Input, with_scores: bool, samples: Samples = EQUAL
    ) -> tuple[Problem, Layout]:
        """Return the problem that a fit of this data poses, and the layout of its model."""
        require_room_for_features(data.matrix)
        own = self._parameters
        layout, timing = self._timed(data.layout, lambda: data.samples)
        runs = data.runs
        dated = None
        if runs is not None and runs.size and not own["anomalies"]:
            # The times of some rows, from which the summary tells a seasonal cycle.
            rows = serial_correlation.scattered_rows(data.matrix.nominal_n)
            dated = Grouping.required(data.samples).in_years(rows)
        # Anomalies are floats, and are best kept as such.
        matrix = data.matrix.marked() if timing is None else data.matrix
        request = self._request(data)
        problem = Problem(
            matrix,
            request,
            own["solver"],
            own["progress"],
            runs,
            timing,
            with_scores,
            dated,
            samples,
        )
        return problem, layout

    def _timed(
        self, layout: Layout, samples: Callable[[], SampleAxis | None]
    ) -> tuple[Layout, Timing | None]:
        """Return the layout with the grouping for anomalies, and each sample's group and time.

        Without anomalies the layout is unchanged, and ``samples`` is not called.
        """
        if not parameters.wants_anomalies(self._parameters):
            return layout, None
        labels = Grouping.required(samples())
        grouping = Grouping.of(labels, self._parameters)
        return dataclasses.replace(layout, grouping=grouping), grouping.timing_of_fit(labels)

    def _fit(self, X: Any, sample_weight: Any = None, with_scores: bool = False) -> Any:
        """Fit the model. Return the scores if they are wanted, and otherwise None."""
        with self._fitting(X, sample_weight, with_scores) as make_scores:
            return make_scores()

    @contextmanager
    def _fitting(
        self, X: Any, sample_weight: Any = None, with_scores: bool = False
    ) -> Iterator[Callable[[], Any]]:
        """Fit the model, and yield a function that makes the scores.

        Inside the block the fit's limits on memory still hold, and its checkpoint still exists.
        """
        fitting = self._checkpointed_fit(X, self._parameters, sample_weight, with_scores)
        with fitting as (make_scores, machine), machine.as_default():
            yield make_scores

    @contextmanager
    def _checkpointed_fit(
        self,
        X: Any,
        checkpointing: Mapping[str, Any],
        sample_weight: Any = None,
        with_scores: bool = False,
        step: str = "",
    ) -> Iterator[tuple[Callable[[], Any], Machine]]:
        """Fit the model, and yield a function that makes the scores, and the fit's machine.

        The checkpoint lasts until the block has ended. ``checkpointing`` has the parameters that
        name it, which for a ``step`` are those of a larger fit.
        """
        if with_scores:
            parameters.check(self._parameters)  # before a stream is read, to be held
            X = kind_of(X).held(X)
        data, samples = self._read_weighted(X, sample_weight)
        from_kept = with_scores and self._scores_from_kept(X, data)
        problem, layout = self._problem(data, from_kept, samples)
        with resuming(checkpointing, [problem], step) as ((problem,), journal), ExitStack() as kept:
            with explaining_gaps(data, problem.progress):
                # In a list, so that emptying it frees what the fit has kept.
                outcomes = [kept.enter_context(one_field.fit(problem, journal))]
            fitted = outcomes[0].fitted
            machine = outcomes[0].run.strategy.machine
            assert fitted.decomposition is not None
            data.require_no_fill_left(fitted.decomposition.leading_spreads)
            self._adopt(fitted, layout)

            def make_scores() -> Any:
                # What the fit has kept serves once, and is freed before the scores are written.
                # A second call is for a lost worker.
                found = None
                if outcomes and problem.with_scores:
                    found = self._model.scores_of_fit(data, outcomes[0])
                outcomes.clear()
                kept.close()
                if found is not None or not with_scores:
                    return found
                # The fit has refused every gap but those in samples of weight 0.
                return dataclasses.replace(self._model, lenient=samples.n_absent > 0).transform(X)

            if not problem.with_scores:
                outcomes.clear()
                kept.close()
            if journal and step:
                journal.flush()
            yield make_scores, machine

    def _read_weighted(self, X: Any, sample_weight: Any) -> tuple[Input, Samples]:
        """Return the input of a fit, and the weights of its samples."""
        data = self._read(X)
        if parameters.wants_anomalies(self._parameters):
            data = data.with_known_rows()
        data, samples = with_sample_weights(data, sample_weight)
        if samples.weights is not None and not samples.unit:
            raise ValueError("Every sample_weight is zero. Give some samples a weight above zero.")
        return data, samples

    @staticmethod
    def _scores_from_kept(X: Any, data: Input) -> bool:
        """Return whether the scores can come from what the fit keeps, without another read."""
        return data.matrix.n is not None and kind_of(X).maps_at_once

    def _scores_of(self, X: Any) -> Any:
        return None if X is None else self._model.transform(X)

    def _to_dataset(self, scores: Any) -> xr.Dataset:
        model = self._model
        labelled = None if scores is None else model.labelled(scores)
        return schema.to_root(model.fitted, self._layout, self._plain_parameters, labelled)

    def _save_with(self, output: Output, X: Any) -> None:
        """Write the model, with the scores of X unless that is None."""
        with self._model.within_memory(X, with_model=True):
            self._save(output, lambda: self._scores_of(X))

    def _to_groups(self) -> schema.Groups:
        return schema.to_groups(streams.without_samples(self._decomposed), self._layout)

    @property
    def _parameters(self) -> dict[str, Any]:
        """All of PCA's parameters, with defaults for those that this estimator lacks."""
        return {name: getattr(self, name, default) for name, default in parameters.DEFAULTS.items()}

    @property
    def _plain_parameters(self) -> dict[str, Any]:
        """The parameters as a result stores them."""
        own = self._parameters | self.get_params()
        return parameters.plain(own | {"weights": self._fitted_weights})

    @property
    def _decomposed(self) -> Fitted:
        """The fitted record with its components. After ``partial_fit`` they are found only now."""
        name = type(self).__name__
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {name} is not fitted yet. Call fit first.")
        if not self._fitted.has_enough_samples:
            raise NotFittedError(
                f"This {name} has seen only {self.n_samples_} sample(s), too few for "
                f"n_components={self._fitted.request.n_components}. Call partial_fit with more."
            )
        self._fitted = streams.decomposed(self._fitted)
        return self._fitted

    @property
    def _decomposition(self) -> Decomposition:
        return self._model.decomposition

    @property
    def _model(self) -> Model:
        """The object that applies the fit to data. It is reused, since it caches its matrices."""
        options = getattr(self, "whiten", False), getattr(self, "progress", None)
        key = self._decomposed, self._layout, *options
        if key not in self._applied:
            self._applied[key] = Model(*key)
        return self._applied[key]

    def _read(self, X: Any, is_batch: bool = False) -> Input:
        """Return X as a matrix with its labels. None of its values is read yet."""
        own = self._parameters
        parameters.check(own)
        return kind_of(X).read(X, own["sample_dims"], is_batch)

    def _request(self, data: Input, before: Fitted | None = None) -> Request:
        """Return the parameters as plain numbers for this data.

        A model that continues ``before`` keeps its weights, unless it has been given others.
        """
        own = self._parameters
        has_no_units = own["standardize"] and not isinstance(own["standardize"], str)
        if before and own["weights"] is self._fitted_weights:
            had_no_units = before.request.standardize is True
            if has_no_units or not had_no_units:
                return parameters.request_for(own, before.request.weights)
        layout = self._layout if before else data.layout
        weights.require_comparable(layout, own["weights"], has_no_units)
        return parameters.request_for(own, weights.resolve(own["weights"], layout, data.areas))

    def _adopt(self, fitted: Fitted, layout: Layout) -> Self:
        """Make this estimator the holder of a fit, and set its fitted attributes."""
        given = getattr(self, "weights", None)
        if layout.weighting is None or given is not getattr(self, "_fitted_weights", given):
            layout = dataclasses.replace(layout, weighting=weights.in_words(given))
        self._fitted = fitted
        self._layout = _for_new_data(layout, fitted)
        self._applied = {}
        self._fitted_weights = given
        self.solver_ = fitted.solver
        self.n_passes_ = fitted.n_passes
        self.n_samples_ = fitted.n_samples
        self.n_features_in_ = layout.size
        self.variables_ = layout.variables
        if layout.has_feature_names:
            self.feature_names_in_ = np.array(layout.variables, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self
