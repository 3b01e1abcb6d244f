"""The estimator among scikit-learn's and dask-ml's tools."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.decomposition
import xarray as xr
from dask_ml.wrappers import Incremental
from labelled import Reference, close, correlated, field
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from daskpca import PCA

X = correlated(60, 5)
TABLE = pd.DataFrame(X, np.arange(60) * 2, list("abcde"))
REFERENCE = Reference(X, 2)


@pytest.mark.parametrize(
    "model",
    [
        PCA(),
        PCA(0.9, solver="gram", standardize=True, whiten=True),
        PCA(1, solver="krylov"),
        PCA(1, solver="gradient"),
        PCA(1, missing="impute"),
    ],
    ids=repr,
)
def test_check_estimator(model):
    why = "weights are numpy.cov's aweights, which do not count as repeated samples"
    differ = {
        f"check_sample_weight_equivalence_on_{kind}_data": why for kind in ("dense", "sparse")
    }
    results = estimator_checks.check_estimator(
        model, expected_failed_checks=differ, on_skip=None, on_fail=None
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
    ],
)
def test_the_checks_that_scikit_learn_keeps_for_its_own(check):
    check("PCA", PCA())


@pytest.mark.parametrize("whiten", [False, True])
def test_attributes_and_methods_equal_scikit_learns(whiten):
    ours, theirs = (kind(2, whiten=whiten).fit(X) for kind in (PCA, sklearn.decomposition.PCA))
    for name in vars(theirs):
        if name.endswith("_"):
            close(getattr(ours, name), getattr(theirs, name))
    close(ours.transform(X), theirs.transform(X))
    close(ours.inverse_transform(X[:, :2]), theirs.inverse_transform(X[:, :2]))
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


def test_a_search_over_a_pipeline_agrees_with_scikit_learns():
    def search(pca):
        grid = {"pca__n_components": [1, 3, 0.99], "pca__whiten": [True]}
        pipeline = make_pipeline(pca, LinearRegression())
        return GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(TABLE, X[:, 0] ** 2)

    ours, theirs = search(PCA()), search(sklearn.decomposition.PCA())
    close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_cross_validation_of_a_field_by_its_likelihood():
    data, model = field(), PCA(2, weights="coslat")
    scores = cross_val_score(model, data, cv=2, error_score="raise")
    close(scores[0], model.fit(data[12:]).score(data[:12]))


def test_set_output():
    model = PCA(2).set_output(transform="pandas")
    columns = make_column_transformer((PCA(2), list("abc")), remainder="passthrough")
    table = columns.set_output(transform="pandas").fit_transform(TABLE)
    assert list(table) == ["pca__pca0", "pca__pca1", "remainder__d", "remainder__e"]
    assert table.index.equals(TABLE.index)
    for data in (X, da.from_array(X, 20), xr.DataArray(X), dd.from_pandas(TABLE, 2)):
        scores = model.fit_transform(data)
        assert isinstance(scores, pd.DataFrame)
        close(scores, REFERENCE.scores(X))
    assert list(model.truncate(1).transform(TABLE)) == ["pca0"]
    model.fit(X).truncate(1).set_output(transform="default")
    assert isinstance(model.transform(X), pd.DataFrame)


def test_a_clone_is_unfitted_and_has_its_own_weights():
    weights = xr.ones_like(field().lat)
    copy = clone(PCA(2, weights=weights, sample_dims=["time"]).fit(field()))
    assert not hasattr(copy, "components_")
    assert copy.weights.identical(weights)
    assert copy.weights is not weights


@pytest.mark.parametrize("options", [{"solver": "krylov"}, {"missing": "impute"}])
def test_a_model_that_cannot_stream_has_no_partial_fit(options):
    assert not hasattr(PCA(**options), "partial_fit")
    with pytest.raises(ValueError, match=r"partial_fit.*Use"):
        PCA(**options).partial_fit(X)


def test_a_second_fit_forgets_the_first():
    model = PCA(2).fit(TABLE)
    assert list(model.feature_names_in_) == list("abcde")
    assert not hasattr(model.fit(X[:, :3]), "feature_names_in_")
    close(model.components_, Reference(X[:, :3], 2).components)


LARGE = {
    "array": lambda: correlated(20_000, 4),
    "table": lambda: pd.DataFrame(correlated(20_000, 4), np.arange(20_000) ** 2),
    "field": lambda: field(2_000).chunk(time=1_000),
}


@pytest.mark.parametrize("make", LARGE.values(), ids=LARGE)
def test_a_pickle_leaves_out_the_input(make):
    data = make()
    model = PCA(2).fit(data)
    scores = model.transform(data)
    pickled = pickle.dumps(model)
    assert len(pickled) < 16_000
    close(pickle.loads(pickled).transform(data), scores)


def test_an_unfitted_model_says_so(tmp_path):
    calls = {
        **dict.fromkeys(["transform", "inverse_transform", "denoise", "score"], (X,)),
        **dict.fromkeys(["reconstruction_error", "correlation", "regression"], (X,)),
        **dict.fromkeys(["north_test", "rotate", "to_dataset", "get_covariance", "summary"], ()),
        "truncate": (1,),
        "to_zarr": (tmp_path / "pca.zarr",),
    }
    for name, arguments in calls.items():
        with pytest.raises(NotFittedError):
            getattr(PCA(), name)(*arguments)


@pytest.mark.parametrize("lazy", [da.from_array(X, (7, 5)), dd.from_pandas(TABLE, 4)], ids=type)
def test_inside_dask_mls_incremental(lazy):
    wrapper = Incremental(PCA(2), random_state=0).fit(lazy)
    assert (wrapper.n_samples_, wrapper.n_features_in_) == (60, 5)
    close(wrapper.estimator_.components_, REFERENCE.components)
    close(wrapper.transform(lazy).compute(), REFERENCE.scores(X))
    close(wrapper.score(lazy, None), sklearn.decomposition.PCA(2).fit(X).score(X))
    wrapper.partial_fit(lazy)
    close(wrapper.estimator_.explained_variance_, REFERENCE.variances * 118 / 119)
