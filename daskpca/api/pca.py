"""The PCA estimator: scikit-learn's contract, and no mathematics."""

import dataclasses
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from sklearn import get_config
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags

from daskpca.api import parameters
from daskpca.api.base import Estimator, detached, with_sample_weights
from daskpca.api.methods import bootstrap, maps, own_baseline, signs
from daskpca.api.methods.maps import Maps
from daskpca.engine import Machine
from daskpca.errors import BadValueError, require_memory
from daskpca.fitting import streams
from daskpca.inputs import kind_of, variables
from daskpca.inputs.result_labels import score_names
from daskpca.model.affine import AffineScores
from daskpca.model.decomposition import Decomposition
from daskpca.model.fitted import Fitted
from daskpca.model.gaps import as_if_complete
from daskpca.model.preprocessing import Standardize
from daskpca.model.request import ComponentCount, Missing
from daskpca.model.statistics import likelihood
from daskpca.model.statistics.maps import Statistic
from daskpca.model.statistics.rotation import Loadings, Method, rotated

T = TypeVar("T")


def _attribute(get: Callable[[Decomposition], T]) -> T:
    """Make a fitted attribute, which after ``partial_fit`` is solved for on first use."""
    return property(lambda self: detached(get(self._decomposition)))  # type: ignore[return-value]


def _weight_unit_of(fitted: Fitted | None) -> float:
    """Return the weight that counted as 1 in earlier batches, or 0 if there were none."""
    if fitted is None or not fitted.n_samples:
        return 0.0
    return fitted.weight_unit or 1.0  # samples that were given no weights had weights of 1


class _IfStreaming:
    """A method that a model has only if its parameters allow it.

    scikit-learn's ``available_if`` would hide the reason behind a message of its own.
    """

    def __init__(self, method: Callable) -> None:
        self._method = method

    def __get__(self, model: "PCA | None", owner: type) -> Callable:
        if model is not None:
            parameters.require_streaming(model._parameters)
        return self._method.__get__(model, owner)


class PCA(TransformerMixin, Maps, Estimator):
    """Principal component analysis of data of any size, with its labels kept.

    The matrix that is decomposed is ``(X - mean) / scale * weights``. ``X`` may be a NumPy,
    masked, SciPy sparse, Dask or Zarr array, a table of pandas, Dask, Polars or Arrow, an xarray
    DataArray or Dataset, or an AnnData: see :ref:`guide:inputs` and :ref:`guide:scaling and units`.

    A method that is called *lazy* returns the kind of container that it is given. On lazy input it
    reads nothing until the result is computed, and then reads the data once.

    The fitted arrays are float64 NumPy, flat over the features; ``to_dataset`` gives them with
    labels. Each is a copy, so editing it does not change the model. A model does not hold its
    input. Its pickle holds what a store does, and opens in every later version.

    Parameters
    ----------
    n_components : int, float, "mle", "cv" or None
        How many components to keep: a count, the fraction of the variance that they must
        explain, "mle" for Minka's estimate, "cv" for the count that best predicts hidden values
        (with ``missing="impute"``), or None for all. See :ref:`guide:choosing k`.
    solver : {"auto", "covariance", "tsqr", "gram", "krylov", "gradient"}
        "auto" chooses from the shape, the chunks and the memory; ``plan`` tells what and why.
        "mle" works with neither of the last two. See :doc:`solvers`.
    center : bool
        Subtract each feature's mean.
    standardize : bool, "binomial" or "poisson"
        Divide each feature by its standard deviation, or by that which follows from its mean:
        √(2p(1 - p)) for diploid dosages, with p half the mean, or the root of the mean for counts.
        A constant feature gets loading 0, and is subtracted even with ``center=False``.
    whiten : bool
        Scale the scores to variance 1. A component with no variance scores 0.
    weights : "coslat", "area", array, Series, DataArray or mapping, optional
        A factor for each feature's values, which may not be negative. "coslat" is the square root
        of the cosine of latitude: the rotated one, on a rotated grid. "area" is the root of each
        cell's area over the mean area. A mapping gives weights to variables or columns, and those
        that it leaves out get 1. See :ref:`eof:weights`.
    sample_dims : name or sequence of names, optional
        The dimensions of xarray input that count the samples. By default it is time, or else
        the first of two; of a raster, its pixels. Of an array, the numbers of those axes.
    anomalies : name or sequence of names, optional
        First subtract the mean of each group of samples: "month", "dayofyear", "season", "hour",
        or a coordinate along the samples. "harmonics" subtracts the mean and three annual
        harmonics, which suit any time step. New data gets the same baseline. See
        :ref:`eof:anomalies`.
    base_period : (first, last), optional
        The times over which those means are taken, both ends included; by default all.
        The scores average 0 over them.
    detrend : bool
        Then subtract each feature's least-squares line in time.
    missing : {"mask", "drop", "drop_samples", "mean", "impute"}
        "mask" leaves out features and samples that are missing throughout, and refuses other
        gaps. "drop" leaves out every feature that has one, and "drop_samples" every such sample,
        whose scores are NaN. With "mean" a gap counts as its feature's observed mean, and "impute"
        fills it by regularised EM. With those two, new data may lack up to half of the features.
        See :ref:`eof:gaps`.
    tol : float
        The largest relative error of any explained variance.
    max_passes : int or None
        A cap on the passes, over the source or over what is kept of it. An iteration stops there
        with a warning, and a fit that needs more is refused before any read. None goes on until
        ``tol`` is met. The read that keeps the data is no pass, so ``n_passes_`` can be one more.
    random_state : int, RandomState or None
        Seeds the start of the iterative solvers.
    progress : bool or None
        Whether to show a bar. None shows one on a terminal or in a notebook once the work is slow.
    checkpoint : path or URL, optional
        A folder for the work so far. If the fit is killed, the same call goes on from there.
        It is removed on success. See :ref:`long-jobs:checkpoints`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Unit vectors, each with its largest absolute loading positive unless it was oriented;
        0 at masked features.
    explained_variance_ : ndarray of shape (n_components,)
        The variance of each component, which divides by ``n_samples_ - 1``.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each component's share of the total variance.
    singular_values_ : ndarray of shape (n_components,)
        Those of the matrix that is decomposed.
    mean_ : ndarray of shape (n_features,)
        What is subtracted from each feature; NaN at masked features.
    scale_ : ndarray of shape (n_features,)
        What each feature is divided by; NaN at masked features. A standard deviation divides by
        ``n_samples_ - 1``.
    noise_variance_ : float
        The variance that is left, spread over all the other directions.
    rotation_ : ndarray or None
        After ``rotate``, the matrix that takes the principal components to ``components_``.
    n_components_ : int
        How many components were kept.
    n_samples_ : int
        How many samples were fitted, without the masked ones.
    n_features_in_ : int
        How many features the input has, with the masked ones.
    feature_names_in_ : ndarray
        The names of the columns, only if the input was a table and they are all text.
    variables_ : tuple
        The names of the variables of xarray input, or of the columns of a table.
    solver_ : str
        The solver that gave the result.
    n_passes_ : int
        How many times the source was read. Passes over data that was kept do not count, but
        each pass over input that is in memory does.
    error_estimate_ : float
        A bound on the relative error of the explained variances; infinite if gaps were imputed.
    validation_errors_ : pandas.Series
        Only with "cv": the RMS error of the hidden values, for each count that was tried.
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

    __module__ = "daskpca"  # pickles name the public path, which stays when code moves

    components_ = _attribute(lambda model: model.components)
    explained_variance_ = _attribute(lambda model: model.component_variances)
    explained_variance_ratio_ = _attribute(lambda model: model.shares)
    singular_values_ = _attribute(lambda model: model.singular_values)
    scale_ = _attribute(lambda model: model.preprocessing.full_width(model.preprocessing.scale))
    noise_variance_ = _attribute(lambda model: as_if_complete(model).noise_variance)
    n_components_ = _attribute(lambda model: len(model.axes))
    rotation_ = _attribute(lambda model: model.rotation)
    error_estimate_ = _attribute(lambda model: model.error)

    def __init__(
        self,
        n_components: ComponentCount = None,
        *,
        solver: str = "auto",
        center: bool = True,
        standardize: Standardize = False,
        whiten: bool = False,
        weights: Any = None,
        sample_dims: Hashable | Sequence[Hashable] | None = None,
        anomalies: str | Sequence[str] | None = None,
        base_period: tuple[Any, Any] | None = None,
        detrend: bool = False,
        missing: Missing = "mask",
        tol: float = 1e-6,
        max_passes: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool | None = None,
        checkpoint: str | os.PathLike | None = None,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.center = center
        self.standardize = standardize
        self.whiten = whiten
        self.weights = weights
        self.sample_dims = sample_dims
        self.anomalies = anomalies
        self.base_period = base_period
        self.detrend = detrend
        self.missing = missing
        self.tol = tol
        self.max_passes = max_passes
        self.random_state = random_state
        self.progress = progress
        self.checkpoint = checkpoint

    # Fitting

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Find the components. ``n_passes_`` then tells how many times the source was read.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            Samples by features, or labelled fields.
        y : None
            Ignored. scikit-learn's pipelines pass it.
        sample_weight : array, Series or DataArray, optional
            As ``aweights`` of ``numpy.cov``: their scale does not matter, and 0 is absence.
            Labelled ones are matched by label. See :ref:`guide:weights on the samples`.

        Returns
        -------
        self
        """
        self._fit(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: None = None, sample_weight: Any = None) -> Any:
        """Find the components, and give the scores of the same data.

        The scores come from the fit's own read, wherever memory or local disk can keep the data.
        Otherwise, and for a Dask array of unknown length, they take one more read.

        Parameters
        ----------
        X, y, sample_weight
            As for ``fit``.

        Returns
        -------
        scores of shape (n_samples, n_components)
            As ``transform`` gives them.
        """
        return self._as_configured(self._fit(X, sample_weight, with_scores=True))

    @_IfStreaming
    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size, also to a model that was fitted or loaded.

        The result equals ``fit`` on all the batches, but for ``solver="gradient"``, which
        needs far less memory and is approximate. A batch that is refused changes nothing.
        A model lacks this method if it has the solver "gram" or "krylov", anomalies, or another
        ``missing`` than "mask". See :ref:`guide:streams`.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            A map that was selected at one time is one sample.
        y : None
            Ignored.
        sample_weight : array, Series or DataArray, optional
            As for ``fit``, on one scale for all batches.

        Returns
        -------
        self
        """
        if self.__sklearn_is_fitted__():
            parameters.check(self._parameters)
            data, order = kind_of(X).match(X, self._layout)
            variables.require_same_level(data.layout, self._layout)
            before = self._fitted
            layout = self._layout.shared_with(data.layout)
        else:
            data = self._read(X, is_batch=True)
            order = before = None
            layout = data.layout
        request = self._request(data, before)
        data, samples = with_sample_weights(data, sample_weight, _weight_unit_of(before))
        is_series = data.runs is not None
        try:
            fitted = streams.extend(
                before, data.matrix, order, request, self.solver, self.progress, is_series, samples
            )
        except BadValueError as error:
            advice = "partial_fit cannot estimate values: replace it, or leave that sample out."
            raise data.explained(error, advice) from None
        return self._adopt(fitted, layout)

    # Using a model

    def transform(self, X: Any) -> Any:
        """Project samples on the components. Lazy.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            Labelled data is matched to the model by its labels.

        Returns
        -------
        scores of shape (n_samples, n_components)
            In the kind of container that was given, and lazy if that is.
        """
        return self._as_configured(self._model.transform(X))

    def inverse_transform(self, X: Any) -> Any:
        """Take scores back to the data's units. Lazy.

        Parameters
        ----------
        X : array, DataFrame or DataArray
            Scores. Labelled ones may be of only some components.

        Returns
        -------
        data of shape (n_samples, n_features), or on the model's grid
        """
        return self._model.inverse_transform(X)

    def denoise(self, X: Any) -> Any:
        """Project the data on the components, and rebuild it from its scores. Lazy.

        With ``missing="impute"`` this fills the gaps.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            Labelled data is matched to the model by its labels.

        Returns
        -------
        data laid out as ``X`` is
        """
        return self._model.denoise(X)

    def fill(self, X: Any) -> Any:
        """Estimate the gaps in the data, and leave its observed values untouched. Lazy.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            Labelled data is matched to the model by its labels.

        Returns
        -------
        data laid out as ``X`` is
            Masked features, and samples without any value, stay as they are.
        """
        return self._model.fill(X)

    def reconstruction_error(self, X: Any) -> Any:
        """Each sample's squared distance from its projection, after scaling and weighting. Lazy.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            Labelled data is matched to the model by its labels.

        Returns
        -------
        errors of shape (n_samples,)
        """
        return self._model.reconstruction_error(X)

    def score_samples(self, X: Any) -> Any:
        """Each sample's log-likelihood under probabilistic PCA, in the data's units. Lazy.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            Labelled data is matched to the model by its labels.

        Returns
        -------
        log-likelihoods of shape (n_samples,)
        """
        return self._model.score_samples(X)

    def score(self, X: Any, y: None = None) -> float:
        """The mean of ``score_samples``, from one read. It never forms the covariance matrix.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            Labelled data is matched to the model by its labels.
        y : None
            Ignored.

        Returns
        -------
        float
        """
        return self._model.score(X)

    def to_affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The projection as two arrays, for serving without daskpca. Not for anomalies.

        Returns
        -------
        W of shape (n_features, n_components), and b of shape (n_components,)
            ``X @ W + b`` is ``transform(X)``, for rows without gaps. Masked features have rows of
            0 in W, so put any number where they are NaN.
        """
        model = self._model
        if model.fitted.baseline is not None:
            raise ValueError(
                "The scores of anomalies depend on each sample's time, so no one W and b give "
                "them. Subtract the baseline yourself, and use with_baseline(None).to_affine()."
            )
        affine = AffineScores(model.decomposition, model.whiten)
        return affine.matrix, -affine.mean @ affine.matrix

    def get_covariance(self) -> np.ndarray:
        """The covariance under probabilistic PCA, in the data's units.

        Returns
        -------
        ndarray of shape (n_features, n_features)
        """
        return likelihood.covariance(self._gaussian_with_room_for_square())

    def get_precision(self) -> np.ndarray:
        """The inverse of ``get_covariance``.

        Returns
        -------
        ndarray of shape (n_features, n_features)
        """
        return likelihood.precision(self._gaussian_with_room_for_square())

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The names of the scores' columns.

        Parameters
        ----------
        input_features : sequence of str, optional
            Only checked against the fitted names.

        Returns
        -------
        ndarray
            pca0, pca1 and so on.
        """
        k = self.n_components_
        if input_features is not None:
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to {self.n_features_in_}."
                )
            if list(input_features) != list(getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_.")
        return np.array(score_names(k), dtype=object)

    def with_baseline(self, X: Any) -> Self:
        """The same components, with the means, seasons and trend of other data, from one read.

        Parameters
        ----------
        X : array, DataFrame, DataArray, Dataset or None
            Its baseline is found as ``anomalies``, ``base_period`` and ``detrend`` now say. None is
            for data that is anomalies already: nothing is subtracted, or added back.
            See :ref:`eof:anomalies`.

        Returns
        -------
        PCA
            A new model.
        """
        if X is None:
            return own_baseline.without_baseline(self)
        return own_baseline.with_own_baseline(self, X)[0]

    # Interpreting a model

    def patterns(self) -> Any:
        """The components in the data's units, per standard deviation of their scores.

        Returns
        -------
        maps shaped like the components
            Without the weights. NaN at features that are masked or have weight 0.
        """
        return maps.patterns(self._model)

    def variance_share(self, X: Any) -> xr.DataArray:
        """Each component's share of the variance of other data, about that data's own mean.

        This reads the data once.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            Labelled data is matched to the model by its labels.

        Returns
        -------
        DataArray along ``component``
        """
        return maps.variance_share(self._model, X)

    def orient(self, component: int, *, positive_at: Any = None, negative_at: Any = None) -> Self:
        """Choose the sign of a component, and so of its scores.

        Parameters
        ----------
        component : int
            Counted from 1.
        positive_at, negative_at : mapping, name or int
            One of the two: a place such as ``{"lat": 65, "lon": -20}``, whose nearest cell with
            data counts, the name of a column, or the number of a feature, from 0.

        Returns
        -------
        PCA
            A new model.
        """
        model = signs.oriented(
            self._decomposition, self._layout, component, positive_at, negative_at
        )
        return self._derived(model, self._fitted.request.n_components)

    def north_test(self, n_effective: float | None = None) -> xr.Dataset:
        """North's sampling error of each variance, λ √(2 / n_effective).

        A rotated model has none. See :ref:`eof:north's test`.

        Parameters
        ----------
        n_effective : float, optional
            The number of independent samples. By default each component has its own, from
            its lag-1 correlation where the samples are times.

        Returns
        -------
        xarray.Dataset
            ``explained_variance``, ``error``, ``n_effective``, and ``separable``: whether it
            lies further from each neighbouring variance than the error of either.
        """
        return self._model.north_test(n_effective)

    def bootstrap(
        self, X: Any, n: int = 200, *, block: int | None = None, level: float = 0.95
    ) -> xr.Dataset:
        """How sure each share of the variance and each pattern is.

        This reads the data once, wherever memory or local disk can keep it.
        See :ref:`eof:bootstrap`.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset
            The data that was fitted.
        n : int
            How many resamples to draw, from ``random_state``.
        block : int, optional
            How many samples in a row are drawn together. By default it follows the serial
            correlation where the samples are times, and is otherwise 1.
        level : float
            The share of the resamples that an interval holds.

        Returns
        -------
        xarray.Dataset
            Along ``component``: ``lower`` and ``upper`` for the share of the variance, and the
            median ``congruence`` of the resampled pattern that matches it, which is at most 1.
        """
        return bootstrap.bootstrap(self, X, n, block, level)

    def rotate(
        self, method: Method = "varimax", *, loadings: Loadings = "unit", power: float = 4
    ) -> Self:
        """Rotate the components so that each is large on few features.

        This reads nothing. See :ref:`eof:rotation`.

        Parameters
        ----------
        method : {"varimax", "promax"}
            Promax goes on from varimax, to oblique components with correlated scores.
        loadings : {"unit", "scaled"}
            With "unit" the components stay orthogonal. With "scaled" they are rotated with their
            standard deviations and Kaiser's normalisation, and the scores stay uncorrelated.
        power : float
            Of promax. A higher one gives simpler and more oblique components.

        Returns
        -------
        PCA
            A new model in order of variance, which reconstructs the data just as this one does.
        """
        model = rotated(self._decomposition, method, loadings, power)
        return self._derived(model, self._fitted.request.n_components)

    def truncate(self, n_components: int | float) -> Self:
        """Keep fewer components of a model that is not rotated. This reads nothing.

        Parameters
        ----------
        n_components : int or float
            A count, or a fraction of the variance.

        Returns
        -------
        PCA
            A new model.
        """
        count = parameters.component_count(n_components)
        return self._derived(self._decomposition.truncated(count), count)

    @property
    def mean_(self) -> np.ndarray:
        return detached(self._decomposed.center)

    @property
    def variance_history_(self) -> np.ndarray:
        if not (history := self._decomposition.history):
            raise AttributeError(f'solver="{self.solver_}" does not iterate, so it has no history.')
        return np.array(history)

    @property
    def validation_errors_(self) -> pd.Series:
        if not (tried := self._decomposed.validation):
            raise AttributeError('Only a fit with n_components="cv" has validation errors.')
        return pd.Series(dict(tried), name="rms_error").rename_axis("n_components")

    def _maps(self, X: Any, scores: Any, statistics: Sequence[Statistic]) -> list[Any]:
        """Return a map for each statistic, on the given scores or else on X's own."""
        model = self._model
        if scores is None:
            return [maps.on_own_scores(model, X, statistic) for statistic in statistics]
        return maps.on_series(X, scores, statistics, model.layout.grouping, model.progress)

    def _as_configured(self, scores: Any) -> Any:
        """Return the scores as a pandas table if ``set_output`` asks for tables.

        scikit-learn's own conversion, which follows, keeps the labels of no other container.
        """
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        wants_table = (output or get_config()["transform_output"]) != "default"
        return kind_of(scores).to_pandas(scores) if wants_table else scores

    def _gaussian_with_room_for_square(self) -> Decomposition:
        """Return the model for a p × p matrix, or refuse if there is no memory for one."""
        model = self._decomposition
        p = self.n_features_in_
        advice = "score and score_samples do without it."
        require_memory(f"A {p:,} × {p:,} matrix", 8 * p * p, Machine.detect(False).memory, advice)
        return as_if_complete(model)

    def _derived(self, model: Decomposition, n_components: ComponentCount) -> Self:
        """Return a new PCA with the same parameters and labels, and these components."""
        request = self._fitted.request._replace(n_components=n_components)
        fitted = dataclasses.replace(
            self._fitted, request=request, summary=None, decomposition=model
        )
        return clone(self).set_params(n_components=n_components)._adopt(fitted, self._layout)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing in ("drop_samples", "mean", "impute")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
