"""The estimator: scikit-learn's contract, and no mathematics."""

import dataclasses
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar

import numpy as np
import xarray as xr
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from daskpca import fitting, labels, likelihood, parameters, report, streaming
from daskpca.analysis.varimax import Loadings, rotated
from daskpca.applying import Model
from daskpca.blocks import Machine
from daskpca.blocks.runtime import despite_lost_operands
from daskpca.errors import BadValueError, require_memory
from daskpca.fitting import Fit
from daskpca.gaps import as_if_complete
from daskpca.labels import Layout, dataset, weights
from daskpca.labels.inputs import score_names
from daskpca.plan import Plan, plan
from daskpca.request import ComponentCount, Request
from daskpca.result import Result
from daskpca.store import FORMAT, check_target, reading, write

T = TypeVar("T")


def _fitted(get: Callable[[Result], T]) -> T:
    """An attribute of the result, which after ``partial_fit`` is solved for on first use."""
    return property(lambda self: _read_only(get(self._result)))  # type: ignore[return-value]


def _read_only(value: T) -> T:
    """Editing an array in place would leave the model at odds with itself."""
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view


class _IfStreaming:
    """A method that a model has only if its parameters allow it.

    scikit-learn's ``available_if`` would hide the reason behind a message of its own.
    """

    def __init__(self, method: Callable) -> None:
        self._method = method

    def __get__(self, model: "PCA | None", owner: type) -> Callable:
        if model is not None:
            parameters.require_streaming(model.solver, model.missing)
        return self._method.__get__(model, owner)


class PCA(TransformerMixin, BaseEstimator):
    """Principal component analysis of data of any size, with its labels kept.

    The matrix that is decomposed is ``(X - mean) / scale * weights``. ``X`` may be a NumPy,
    masked, SciPy sparse, Dask or Zarr array, a pandas or Dask DataFrame, or an xarray DataArray
    or Dataset. Methods return the kind of container that they are given, lazy if it is.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        How many components to keep: a count, the fraction of the variance that they must
        explain, Minka's estimate, or all.
    solver : {"auto", "covariance", "tsqr", "gram", "krylov", "gradient"}
        "auto" chooses from the shape, the chunks and the memory; ``plan`` tells what and why.
    center : bool
        Subtract each feature's mean.
    standardize : bool
        Divide each feature by its standard deviation.
    whiten : bool
        Scale the scores to variance 1.
    weights : "coslat", array, Series, DataArray, or a mapping of variables to these
        Multiply the values, so that area weighting takes the square root of the area.
        "coslat" is the square root of the cosine of latitude: the true one, where a rotated
        grid has both.
    sample_dims : name or sequence of names
        The dimensions of xarray input that count the samples. By default it is time, or else
        the first of two.
    missing : {"mask", "impute"}
        "mask" leaves out features and samples that are missing throughout, and refuses other
        gaps. "impute" fills those by regularised EM.
    tol : float
        The largest relative error of any explained variance.
    max_passes : int or None
        A cap on the passes of iterative work, with a warning if it is hit before ``tol``.
    random_state : int, RandomState or None
        Seeds the start of the iterative solvers.
    progress : bool or None
        None shows a bar on a terminal or in a notebook once the work is slow.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
        Unit vectors, each with its largest loading positive; 0 at masked features. Like the
        other arrays it is read-only.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
        Of each component. Variances divide by ``n_samples_ - 1``.
    mean_, scale_ : ndarray of shape (n_features_in_,)
        NaN at masked features.
    noise_variance_ : float
        The variance that is left, spread over all the other directions.
    rotation_ : ndarray or None
        After ``rotate``, the matrix that takes the principal components to ``components_``.
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : ndarray
        Only if the input was a table whose column names are all text.
    variables_ : tuple
        The names of the variables of xarray input, or of the columns of a table.
    solver_ : str
    n_passes_ : int
        How many times the data was read.
    error_estimate_ : float
        A bound on the relative error of the explained variances.
    variance_history_ : ndarray
        Only after iterative work: the variance captured after each pass or streamed batch.

    Examples
    --------
    >>> import dask.array as da
    >>> X = da.random.default_rng(0).normal(size=(10_000, 3), chunks=(2_000, 3)) * [5, 2, 0.1]
    >>> model = PCA(2).fit(X)
    >>> model.explained_variance_.round(), model.n_passes_
    (array([25.,  4.]), 1)
    """

    components_ = _fitted(lambda result: result.components)
    explained_variance_ = _fitted(lambda result: result.component_variances)
    explained_variance_ratio_ = _fitted(lambda r: r.component_variances / r.total_variance)
    singular_values_ = _fitted(lambda result: result.singular_values)
    mean_ = _fitted(lambda result: result.mean)
    scale_ = _fitted(lambda result: result.scale)
    noise_variance_ = _fitted(lambda result: as_if_complete(result).noise_variance)
    n_components_ = _fitted(lambda result: len(result.axes))
    rotation_ = _fitted(lambda result: result.rotation)
    error_estimate_ = _fitted(lambda result: result.error)

    def __init__(
        self,
        n_components: ComponentCount = None,
        *,
        solver: str = "auto",
        center: bool = True,
        standardize: bool = False,
        whiten: bool = False,
        weights: Any = None,
        sample_dims: Hashable | Sequence[Hashable] | None = None,
        missing: Literal["mask", "impute"] = "mask",
        tol: float = 1e-6,
        max_passes: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.center = center
        self.standardize = standardize
        self.whiten = whiten
        self.weights = weights
        self.sample_dims = sample_dims
        self.missing = missing
        self.tol = tol
        self.max_passes = max_passes
        self.random_state = random_state
        self.progress = progress

    # Fitting

    def plan(self, X: Any) -> Plan:
        """The solver, passes and memory that ``fit`` would use, and why. This reads nothing."""
        data = self._read(X)
        machine = Machine.detect(data.matrix.lazy)
        return plan(data.matrix, self._request(data.layout), machine, self.solver)

    def fit(self, X: Any, y: None = None) -> Self:
        """Find the components of ``X``. ``y`` is ignored."""
        data = self._read(X)
        request = self._request(data.layout)
        try:
            fit = fitting.fit(data.matrix, request, self.solver, self.progress, data.runs)
        except BadValueError as error:
            raise data.explained(error) from None
        return self._adopt(fit, data.layout)

    @_IfStreaming
    def partial_fit(self, X: Any, y: None = None) -> Self:
        """Add a batch of any size, also to a model that was fitted or loaded.

        The result equals ``fit`` on all the batches, but for ``solver="gradient"``, which
        needs far less memory and is approximate. A batch that is refused changes nothing.
        A map that was selected at one time is one sample.
        """
        parameters.check(self._parameters)
        if self.__sklearn_is_fitted__():
            data, order = labels.match(X, self._layout)
            before, layout = self._fit, self._layout.shared_with(data.layout)
        else:
            data, order = labels.read(X, self.sample_dims, is_batch=True), None
            before, layout = None, data.layout
        request, in_time = self._request(layout, before), data.runs is not None
        try:
            fit = streaming.extend(
                before, data.matrix, order, request, self.solver, self.progress, in_time
            )
        except BadValueError as error:
            cure = "partial_fit cannot estimate values: replace it, or leave that sample out."
            raise data.explained(error, cure) from None
        return self._adopt(fit, layout)

    # Using a model

    def transform(self, X: Any) -> Any:
        """The scores of each sample. Labelled data is matched to the model by its labels."""
        scores = self._model.transform(X)
        # scikit-learn's own conversion, which follows, keeps only the index of a pandas table.
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        wants_table = (output or get_config()["transform_output"]) != "default"
        return labels.to_table(scores) if wants_table else scores

    def inverse_transform(self, X: Any) -> Any:
        """Scores in the original units. Labelled scores may be of only some components."""
        return self._model.inverse_transform(X)

    def denoise(self, X: Any) -> Any:
        """Project and reconstruct, in one read. With ``missing="impute"`` this fills the gaps."""
        return self._model.denoise(X)

    def reconstruction_error(self, X: Any) -> Any:
        """Each sample's squared distance from its projection, after scaling and weighting."""
        return self._model.reconstruction_error(X)

    def score_samples(self, X: Any) -> Any:
        """Each sample's log-likelihood under probabilistic PCA, in the original units."""
        return self._model.score_samples(X)

    def score(self, X: Any, y: None = None) -> float:
        """The mean of ``score_samples``."""
        return self._model.score(X, self.progress)

    def get_covariance(self) -> np.ndarray:
        """The covariance under probabilistic PCA, in the original units."""
        return likelihood.covariance(as_if_complete(self._result_with_room_for_square()))

    def get_precision(self) -> np.ndarray:
        """The inverse of ``get_covariance``."""
        return likelihood.precision(as_if_complete(self._result_with_room_for_square()))

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The names of the scores' columns: pca0, pca1 and so on."""
        k = self.n_components_
        if input_features is not None:
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to {self.n_features_in_}."
                )
            if list(input_features) != list(getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_.")
        return np.array(score_names(k), dtype=object)

    # Interpreting a model

    def correlation(self, X: Any) -> Any:
        """Each feature's correlation with each score, shaped like the components. One pass."""
        return self._model.maps(X, "correlation", self.progress)

    def regression(self, X: Any) -> Any:
        """Each feature's change, in its own units, for one unit of each score. One pass."""
        return self._model.maps(X, "regression", self.progress)

    def north_test(self, n_effective: float | None = None) -> xr.Dataset:
        """Each variance's sampling ``error``, and whether its component is ``separable``.

        ``n_effective`` is the number of independent samples. By default each component has its
        own, from its lag-1 correlation where the samples are times.
        """
        return self._model.north_test(n_effective)

    def rotate(
        self, method: Literal["varimax"] = "varimax", *, loadings: Loadings = "unit"
    ) -> Self:
        """A model with rotated components, which reconstructs the data just as this one does.

        With ``loadings="unit"`` the components stay orthogonal. With ``"scaled"`` they are
        rotated with their standard deviations and Kaiser's normalisation, and the scores stay
        uncorrelated.
        """
        if method != "varimax":
            raise ValueError(f'The rotation {method!r} is not known. Use "varimax".')
        return self._derived(rotated(self._result, loadings), self._fit.request.n_components)

    def truncate(self, n_components: int | float) -> Self:
        """A model with fewer components, by count or fraction of variance. This reads nothing."""
        count = parameters.component_count(n_components)
        result = self._result
        return self._derived(result.truncated(result.count_to_keep(count)), count)

    def summary(self) -> str:
        """The model in a few lines, as ``print`` shows it."""
        return report.summarise(self._result, self._layout)

    # Saving and loading

    def to_dataset(self, X: Any = None) -> xr.Dataset:
        """The labelled result; with ``X``, its ``scores`` too, lazy if it is."""
        model, scores = self._model, None
        if X is not None:
            scores = labels.to_xarray(model.transform(X), "scores")["scores"]
            scores.attrs = model.score_attrs
        plain = parameters.to_plain(self._parameters, self._fit.request)
        labelled = dataset.to_dataset(model.result, self._layout, plain, scores)
        return labelled.assign_attrs(daskpca_format=FORMAT)

    def to_zarr(
        self,
        store: str | os.PathLike,
        X: Any = None,
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Save the model, and the scores of ``X``, as a Zarr store that is whole or absent.

        ``overwrite`` replaces only a daskpca store, and only once the new one is complete.
        """
        groups = {"model": dataset.model_group(self._result, self._layout, self._fit.resolution)}
        if summary := self._fit.shareable_summary:
            groups["summary"] = dataset.summary_group(summary)
        options: dict[str, Any] = {"overwrite": overwrite, "storage_options": storage_options}
        check_target(store, **options)
        despite_lost_operands(
            lambda: write(store, self.to_dataset(X), groups, progress=self.progress, **options)
        )

    @classmethod
    def from_zarr(
        cls, store: str | os.PathLike, *, storage_options: Mapping[str, Any] | None = None
    ) -> Self:
        """Load a model that does everything that the saved one did."""
        with reading(store, storage_options) as (root, groups):
            return cls._from_datasets(root, groups)

    @classmethod
    def _from_datasets(cls, root: xr.Dataset, groups: Mapping[str, xr.Dataset]) -> Self:
        if "model" not in groups:
            raise ValueError(
                "This store holds transformed data, and no model. Give the result of a fit."
            )
        result, layout = dataset.from_datasets(root, groups["model"])
        summary = (
            dataset.summary_from(groups["summary"], result.history) if "summary" in groups else None
        )
        self = cls(**parameters.from_plain(root.attrs["parameters"], result, layout))
        request = parameters.request_for(
            self._parameters, None if self.weights is None else result.weights
        )
        resolution, in_time = (
            groups["model"].attrs["resolution"],
            bool(result.autocorrelation.any()),
        )
        fit = Fit(
            request,
            result.solver,
            result.passes,
            resolution,
            summary,
            result,
            result.n_left_out,
            in_time,
        )
        return self._adopt(fit, layout)

    # State

    @property
    def variance_history_(self) -> np.ndarray:
        if not (history := self._result.history):
            raise AttributeError(f'solver="{self.solver_}" does not iterate, so it has no history.')
        return np.array(history)

    @property
    def _parameters(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    @property
    def _result(self) -> Result:
        check_is_fitted(self)
        if not self._fit.has_enough_samples:
            raise NotFittedError(
                f"This PCA has seen only {self.n_samples_} sample(s), too few for "
                f"n_components={self._fit.request.n_components}. Call partial_fit with more."
            )
        return self._fit.result

    @property
    def _model(self) -> Model:
        result, request = self._result, self._fit.request
        return Model(result, self._layout, self.whiten, request.standardize, request.impute)

    def _result_with_room_for_square(self) -> Result:
        result, p = self._result, self.n_features_in_
        cure = "score and score_samples do without it."
        require_memory(f"A {p:,} × {p:,} matrix", 8 * p * p, Machine.detect(False).memory, cure)
        return result

    def _read(self, X: Any) -> labels.Input:
        parameters.check(self._parameters)
        return labels.read(X, self.sample_dims)

    def _request(self, layout: Layout, before: Fit | None = None) -> Request:
        """A model goes on with the weights that it has, unless it is given others."""
        if (
            before
            and self.weights is self._fitted_weights
            and self.standardize >= before.request.standardize
        ):
            return parameters.request_for(self._parameters, before.request.weights)
        weights.require_comparable(layout, self.weights, self.standardize)
        return parameters.request_for(self._parameters, weights.resolve(self.weights, layout))

    def _adopt(self, fit: Fit, layout: Layout) -> Self:
        self._fit, self._layout, self._fitted_weights = fit, layout, self.weights
        self.solver_, self.n_passes_, self.n_samples_ = fit.solver, fit.passes, fit.n_samples
        self.n_features_in_, self.variables_ = layout.size, layout.variables
        if layout.has_feature_names:
            self.feature_names_in_ = np.array(layout.variables, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _derived(self, result: Result, n_components: ComponentCount) -> Self:
        request = self._fit.request._replace(n_components=n_components)
        fit = dataclasses.replace(self._fit, request=request, summary=None, solved=result)
        return clone(self).set_params(n_components=n_components)._adopt(fit, self._layout)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "impute"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __str__(self) -> str:
        try:
            return self.summary()
        except ValueError:  # not fitted, or a stream that cannot be decomposed yet
            return repr(self)
