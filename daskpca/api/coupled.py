"""What MCA and CCA share. Each field has a PCA of its own inside, which holds its labels."""

import abc
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from zarr.abc.store import Store

from daskpca.api import pairs, parameters
from daskpca.api.base import detached
from daskpca.api.methods import report
from daskpca.api.methods.checkpoints import resuming
from daskpca.api.methods.maps import Maps
from daskpca.api.methods.persistence import Saved, netcdf_output, zarr_output
from daskpca.api.pca import PCA
from daskpca.engine import Machine
from daskpca.engine.checkpoints.journal import Journal
from daskpca.errors import BadValueError, Message, Option
from daskpca.fitting.gaps.whole_features import advice_on_gaps
from daskpca.fitting.planning.memory import require_room_for_features
from daskpca.fitting.planning.plan import Plan, describe
from daskpca.fitting.planning.planner import estimate_of
from daskpca.inputs import Input, Layout, kind_of
from daskpca.inputs.coords import Indexers, Labelled
from daskpca.inputs.time.paired_inputs import Shared, paired, rows_of, shared_places, within
from daskpca.model.coupled import Coupled
from daskpca.model.statistics.maps import Statistic
from daskpca.solvers.problem import Problem
from daskpca.store import coupled as stored
from daskpca.store import schema
from daskpca.store.format_version import FORMAT, FORMAT_ATTRIBUTE
from daskpca.store.outputs import Output

_COMMON = ("n_components", "solver", "tol", "max_passes", "random_state", "progress")


def _fact(name: str) -> Any:
    """Make a fitted attribute of both fields together."""
    return property(lambda self: detached(self._checked._facts[name]))


def _of_field(side: int, name: str) -> Any:
    """Make a fitted attribute that is one of the PCA of field 0 or 1."""
    return property(lambda self: getattr(self._checked._fields[side], name))


class TwoFields(Maps, Saved):
    """The base of MCA and CCA. A subclass says which problems it solves, and how."""

    _measure: ClassVar[str]
    """What the modes maximise."""
    _fields: list[PCA]
    _fillers: list[PCA | None]
    """The models that estimate each field's gaps, before anything else is done."""
    _facts: dict[str, Any]

    singular_values_ = _fact("singular_values")
    squared_covariance_fraction_ = _fact("squared_covariance_fraction")
    fraction_error_ = _fact("fraction_error")
    correlations_ = _fact("correlations")
    error_estimate_ = _fact("error_estimate")
    solver_ = _fact("solver")
    n_passes_ = _fact("n_passes")
    n_samples_ = _fact("n_samples")
    n_components_ = _of_field(0, "n_components_")
    x_components_ = _of_field(0, "components_")
    y_components_ = _of_field(1, "components_")

    @abc.abstractmethod
    def _problems(self, of_fields: Sequence[Problem]) -> list[Problem]:
        """Return the problems to solve, given the problem of each field by itself."""

    @abc.abstractmethod
    def _run(self, problems: Sequence[Problem], journal: Journal | None) -> Coupled:
        """Solve those problems, and return the modes."""

    def fit(self, X: Any, Y: Any) -> Self:
        """Find the modes.

        Parameters
        ----------
        X, Y : array, DataFrame, DataArray or Dataset
            On any grids. Only the samples that both have count, joined by their labels.

        Returns
        -------
        self
        """
        X, Y = _as_table(X), _as_table(Y)
        fields = self._blank_fields(X, Y)
        fillers = [_blank_filler(field) for field in fields]
        with ExitStack() as checkpoints:
            for filler, data, step in zip(fillers, (X, Y), "xy", strict=True):
                if filler:
                    checkpoints.enter_context(
                        filler._checkpointed_fit(data, self.get_params(), step=step)
                    )
            X, Y = _filled(fillers[0], X), _filled(fillers[1], Y)
            shared, layouts, problems = self._prepared(fields, X, Y)
            try:
                found = self._resumed(problems)
            except BadValueError as error:
                raise _explained(error, shared, fields[0].progress) from None
        for field, fitted, layout, own in zip(fields, found.fields, layouts, shared, strict=True):
            field._adopt(fitted, layout)
            own.data.require_no_fill_left(np.abs(field._decomposition.patterns[0]))
        self._fields, self._fillers, self._facts = fields, fillers, _facts_of(found)
        return self

    def _resumed(self, problems: list[Problem]) -> Coupled:
        """Solve the problems, going on from the checkpoint if there is one."""
        asked = {
            "the options of a field": [problem.sides for problem in problems],
            "the method": type(self),
        }
        with resuming(self.get_params(), problems, "", **asked) as (same_problems, journal):
            return self._run(same_problems, journal)

    def plan(self, X: Any, Y: Any) -> Plan:
        """What ``fit`` would do, and why.

        Of arrays and fields this reads no values. A lazy table is read once, because its rows
        must be known before they can be joined to the other field's.

        Parameters
        ----------
        X, Y
            As for ``fit``.

        Returns
        -------
        Plan
            Where each field is fitted by itself, that of the one that needs more memory.
        """
        X, Y = _as_table(X), _as_table(Y)
        fields = self._blank_fields(X, Y)
        plans = [
            describe(estimate_of(problem, Machine.detect(problem.matrix.lazy)))
            for problem in self._prepared(fields, X, Y)[-1]
        ]
        plan = max(plans, key=lambda plan: plan.peak_memory)
        for name, field, data in zip("XY", fields, (X, Y), strict=True):
            if filler := _blank_filler(field):
                plan = plan.after(filler.plan(data), f"the gaps of {name} are filled first")
        return plan

    def transform(self, X: Any = None, Y: Any = None) -> Any:
        """Project each field on its components.

        Parameters
        ----------
        X, Y : array, DataFrame, DataArray or Dataset
            One of them may be left out.

        Returns
        -------
        a pair of scores on the samples that both have, or the scores of the one that was given
        """
        if X is None and Y is None:
            raise ValueError("There is nothing to transform. Give X, Y, or both.")
        if Y is None:
            return self._scores(0, X)
        if X is None:
            return self._scores(1, Y)
        X, Y = self._on_shared_samples(_as_table(X), _as_table(Y))
        return self._scores(0, X), self._scores(1, Y)

    def fit_transform(self, X: Any, Y: Any) -> Any:
        """Find the modes, and give both fields' scores, which take one more read.

        Parameters
        ----------
        X, Y
            As for ``fit``.

        Returns
        -------
        a pair of scores
        """
        return self.fit(X, Y).transform(X, Y)

    def with_baseline(self, X: Any, Y: Any) -> Self:
        """The same modes, with the means, seasons and trends of other data.

        Parameters
        ----------
        X, Y : array, DataFrame, DataArray, Dataset or None
            Each as for ``PCA.with_baseline``.

        Returns
        -------
        A new model.
        """
        fields, fillers = [], []
        for field, filler, data in zip(self._checked._fields, self._fillers, (X, Y), strict=True):
            if filler is not None:
                filler = filler.with_baseline(_as_table(data))
            filled = None if data is None else _filled(filler, _as_table(data))
            fields.append(field.with_baseline(filled))
            fillers.append(filler)
        model = clone(self).set_params(**_of_both(fields, fillers))
        model._fields, model._fillers, model._facts = fields, fillers, self._facts
        return model

    def patterns(self) -> tuple[Any, Any]:
        """What a mode adds to each field, in its units, per standard deviation of its score.

        Returns
        -------
        a pair of maps, shaped like the components
            Those of MCA are in proportion to the heterogeneous regression.
        """
        x, y = self._checked._fields
        return x.patterns(), y.patterns()

    def summary(self) -> str:
        """The model in a few lines.

        Returns
        -------
        str
            What ``print`` shows.
        """
        fields = [(field._fitted, field._layout) for field in self._checked._fields]
        filled = [filler._fitted.filled if filler else 0.0 for filler in self._fillers]
        return report.summarise_pair(
            type(self).__name__, self._measure, fields, filled, self._facts
        )

    def to_dataset(self, X: Any = None, Y: Any = None) -> xr.Dataset:
        """The labelled result, in which each field's variables start with ``x_`` or ``y_``.

        Parameters
        ----------
        X, Y : optional
            Both fields, whose scores are then included.

        Returns
        -------
        xarray.Dataset
        """
        return self._to_dataset(self._scores_of(X, Y))

    def to_zarr(
        self,
        store: str | os.PathLike | Store,
        X: Any = None,
        Y: Any = None,
        *,
        group: str | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Save the model, as ``PCA.to_zarr`` does.

        Parameters
        ----------
        store, group, overwrite, storage_options
            As there.
        X, Y : optional
            Both fields, whose scores are streamed into the store.
        """
        self._save_with(zarr_output(store, overwrite, storage_options, group), X, Y)

    def to_netcdf(
        self, path: str | os.PathLike, X: Any = None, Y: Any = None, *, overwrite: bool = False
    ) -> None:
        """Save the model, as ``PCA.to_netcdf`` does.

        Parameters
        ----------
        path, overwrite
            As there.
        X, Y : optional
            Both fields, whose scores are streamed into the file.
        """
        self._save_with(netcdf_output(path, overwrite), X, Y)

    def __sklearn_is_fitted__(self) -> bool:
        return "_facts" in vars(self)

    @property
    def _checked(self) -> Self:
        """This model, if it is fitted."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self

    def _blank_fields(self, X: Any, Y: Any) -> list[PCA]:
        """Check the parameters, and return an unfitted PCA with those of each field."""
        own = self.get_params()
        if not isinstance(parameters.component_count(own["n_components"]), int):
            raise ValueError(
                Message(
                    Option("n_components", own["n_components"]), " is not possible. Give a count."
                )
            )
        common = {name: own[name] for name in _COMMON}
        parameters.check(parameters.DEFAULTS | common | {"checkpoint": own["checkpoint"]})
        return [PCA(**common, **each) for each in pairs.for_each(own, (X, Y))]

    def _prepared(
        self, fields: list[PCA], X: Any, Y: Any
    ) -> tuple[list[Shared], list[Layout], list[Problem]]:
        """Return both fields on their shared samples, their layouts, and the problems to solve."""
        shared = paired(fields[0]._read(X), fields[1]._read(Y))
        layouts, problems = [], []
        for field, own in zip(fields, shared, strict=True):
            require_room_for_features(own.data.matrix)
            layout, timing = field._timed(own.data.layout, lambda own=own: own.samples)  # type: ignore[misc]
            _require_base_period(field, own)
            request = field._request(own.data)
            if request.impute:  # the field's filler has closed its gaps
                request = request._replace(missing="mask")
            layouts.append(layout)
            problems.append(
                Problem(own.matrix, request, field.solver, field.progress, timing=timing)
            )
        return shared, layouts, self._problems(problems)

    def _scores(self, side: int, data: Any) -> Any:
        field = self._checked._fields[side]
        return field.transform(_filled(self._fillers[side], _as_table(data)))

    def _on_shared_samples(self, X: Any, Y: Any) -> list[Any]:
        """Return both fields, cut down to the samples that they share and that have a baseline."""
        if not all(isinstance(data, Labelled | pd.DataFrame) for data in (X, Y)):
            return [X, Y]
        x, y = self._checked._fields
        inputs = [kind_of(X).match(X, x._layout)[0], kind_of(Y).match(Y, y._layout)[0]]
        places = shared_places(*inputs)
        if places is None:
            return [X, Y]
        # Where one field was empty, as in every summer, the other has no baseline either.
        usable = _have_baseline(x, inputs[0], places[0]) & _have_baseline(y, inputs[1], places[1])
        return [
            rows_of(data, read, within(own, usable))
            for data, read, own in zip((X, Y), inputs, places, strict=True)
        ]

    def _scores_of(self, X: Any, Y: Any) -> Sequence[Any]:
        if (X is None) != (Y is None):
            raise ValueError("Give both X and Y for their scores, or neither.")
        return () if X is None else self.transform(X, Y)

    def _save_with(self, output: Output, X: Any, Y: Any) -> None:
        with ExitStack() as limits:
            for field, data in zip(self._checked._fields, (X, Y), strict=True):
                limits.enter_context(field._model.within_memory(_as_table(data), with_model=True))
            self._save(output, lambda: self._scores_of(X, Y))

    def _to_dataset(self, scores: Sequence[Any]) -> xr.Dataset:
        fields = self._checked._fields
        labelled = [field._model.labelled(own) for field, own in zip(fields, scores, strict=False)]
        shared = {
            n: v for n, v in self.get_params().items() if n not in (*pairs.EACH, "checkpoint")
        }
        about = {
            schema.ESTIMATOR: type(self).__name__,
            "parameters": json.dumps(
                shared | {"random_state": fields[0]._fitted.request.seed}, default=schema.as_json
            ),
            FORMAT_ATTRIBUTE: FORMAT,
        }
        return stored.to_root([f.to_dataset() for f in fields], labelled, self._facts | about)

    def _to_groups(self) -> schema.Groups:
        groups: dict[str, xr.Dataset] = {}
        for role, models in (("field", self._checked._fields), ("filler", self._fillers)):
            for prefix, model in zip(stored.PREFIXES, models, strict=True):
                if model is not None:
                    groups |= stored.nested(
                        f"{role}_{prefix}", model.to_dataset(), model._to_groups()
                    )
        return groups

    @classmethod
    def _restored(cls, root: xr.Dataset, groups: schema.Groups) -> Self:
        if (name := root.attrs.get(schema.ESTIMATOR, "PCA")) != cls.__name__:
            raise ValueError(f"This is no result of {cls.__name__}. Load it with {name}.")

        def loaded(role: str) -> list[Any]:
            names = (f"{role}_{prefix}" for prefix in stored.PREFIXES)
            return [
                PCA._restored(*stored.unnested(n, groups)) if n in groups else None for n in names
            ]

        fields, fillers = loaded("field"), loaded("filler")
        model = cls(**json.loads(root.attrs["parameters"]), **_of_both(fields, fillers))
        model._fields, model._fillers, model._facts = fields, fillers, stored.facts_of(root)
        return model

    def _maps(self, X: Any, scores: Any, statistics: Sequence[Statistic]) -> list[Any]:
        """Return a map for each statistic.

        Data that is neither of the two fields loses its seasons and trend as X did.
        """
        sides = [i for i, field in enumerate(self._checked._fields) if _is_field_of(field, X)]
        if scores is not None:
            return self._fields[sides[0] if sides else 0]._maps(X, scores, statistics)
        if len(sides) != 1:
            raise ValueError(
                f"This data could be {'either' if sides else 'neither'} of the model's fields. "
                "Give scores= too: a field's own for its homogeneous map, the other's for its "
                "heterogeneous one."
            )
        return self._fields[sides[0]]._maps(_filled(self._fillers[sides[0]], X), None, statistics)


def _of_both(fields: Sequence[PCA], fillers: Sequence[PCA | None]) -> dict[str, Any]:
    """Return the parameters of the two fields as the pairs that a model of both takes."""
    x, y = ((filler or field).get_params() for field, filler in zip(fields, fillers, strict=True))
    return {name: pairs.as_one(x[name], y[name]) for name in pairs.EACH}


def _blank_filler(field: PCA) -> PCA | None:
    """Return an unfitted model to fill a field's gaps, or None if they are not to be filled."""
    if field.missing != "impute":
        return None
    own = {"n_components": "cv", "solver": "auto", "max_passes": None}
    return PCA(**field.get_params() | own)


def _filled(filler: PCA | None, data: Any) -> Any:
    return data if filler is None else filler.fill(data)


def _have_baseline(field: PCA, data: Input, places: Indexers) -> np.ndarray:
    """Return a mask of the samples at these places for which the model has a baseline."""
    shape = [len(along) for along in places.values()]
    baseline, grouping = field._fitted.baseline, field._layout.grouping
    if baseline is None or grouping is None or data.samples is None:
        return np.ones(shape, dtype=bool)
    groups = grouping.timing(data.samples.taken(places)).group
    return ~np.isnan(baseline.means).all(axis=1)[groups].reshape(shape)


def _require_base_period(field: PCA, own: Shared) -> None:
    if field.base_period and own.lost_from(tuple(field.base_period)):
        why = (
            " has samples that only one field has, and means are taken over those of both. Give a "
            "period that both cover, or subtract each field's own means first."
        )
        raise ValueError(Message(Option("base_period", field.base_period), why))


def _as_table(data: Any) -> Any:
    """Turn a pandas Series, such as an index of El Niño, into a table of one feature."""
    return data.to_frame() if isinstance(data, pd.Series) else data


def _is_field_of(field: PCA, data: Any) -> bool:
    """Return whether the data has the variables and the grid that this field was fitted on."""
    try:
        kind_of(data).require_fitted_variable(data, field._layout)
        kind_of(data).match(data, field._layout)
    except (ValueError, TypeError):
        return False
    return True


def _explained(error: BadValueError, shared: list[Shared], progress: bool | None) -> ValueError:
    """Return the error for a bad value, which names its field and its labels."""
    side = int(error.column >= shared[0].matrix.p)
    own = shared[side]
    column = error.column - shared[0].matrix.p if side == 1 else error.column
    advice = None if error.infinite else advice_on_gaps(own.matrix, progress)
    found = own.data.explained(
        BadValueError(error.infinite, own.own_row(error.row), column), advice
    )
    return ValueError(Message(f"In {'XY'[side]}: ", found.args[0]))


def _facts_of(found: Coupled) -> dict[str, Any]:
    """Return the fitted attributes that belong to neither field alone."""
    x, y = (field.decomposition for field in found.fields)
    assert x and y
    return {
        "singular_values": found.values,
        "squared_covariance_fraction": found.shares,
        "fraction_error": found.share_error,
        "correlations": (found.values / np.sqrt(x.variances) / np.sqrt(y.variances)).clip(max=1),
        "error_estimate": found.error,
        "solver": " and ".join(dict.fromkeys(field.solver for field in found.fields)),
        "n_passes": found.n_passes,
        "n_samples": min(field.n_samples for field in found.fields),
    }
