"""Options, containers, chunks, masks and limits, drawn together, against plain float64 NumPy.

DASKPCA_SEEDS=0:2000 makes a long run, and DASKPCA_SEEDS=1234 replays one seed.
DASKPCA_CLUSTER=1 runs the jobs on a Dask cluster of two workers.
"""

import os
import pickle

import dask
import drawn_jobs as drawn
import numpy as np
import pytest
import xarray as xr
from clusters import Cluster
from drawn_jobs import as_matrix, one_of
from numpy.testing import assert_allclose, assert_array_equal
from plain_numpy import Preprocessed
from references import SOLVERS

from daskpca import MCA, PCA
from daskpca.api.methods.own_baseline import with_own_baseline

TOL = 1e-6


def seeds(by_default):
    first, _, last = os.environ.get("DASKPCA_SEEDS", f"0:{by_default}").partition(":")
    return range(int(first), int(last or int(first) + 1))


@pytest.fixture(scope="module", autouse=True)
def cluster_if_asked_for(tmp_path_factory):
    if os.environ.get("DASKPCA_CLUSTER"):
        with Cluster(tmp_path_factory.mktemp("cluster")):
            yield
    else:
        yield


@pytest.fixture
def random(seed, request, set_thresholds):
    """The test's generator, with the limits that it drew in force."""
    random = np.random.default_rng([seed, len(request.function.__name__)])
    thresholds, limits = drawn.small_thresholds(random), drawn.draw_limits(random)
    print(thresholds, limits)
    set_thresholds(**thresholds)
    with dask.config.set(limits):
        yield random


def assert_close(result, expected, data):
    """Equal in its NaN, and in its values as far as the type of the data allows."""
    digits = 1e-9 if data.dtype == "float64" else 1e-5
    size = np.nanmax(np.abs(expected))
    assert_allclose(as_matrix(result), expected, rtol=0, atol=digits * size)


def counted_weights(data, options, sample_weight=None):
    """Each sample's weight, which is 0 if it has no data or is dropped."""
    gaps = np.isnan(data.values)
    left_out = gaps.all(axis=1)
    if options["missing"] == "drop_samples":
        left_out = gaps[:, ~gaps.all(axis=0)].any(axis=1)
    return ~left_out * (1.0 if sample_weight is None else sample_weight)


def with_gaps_to_treat(random, data, options):
    """Sometimes with a few features that have gaps, and a way to treat those in the options."""
    options["missing"] = one_of(random, "mask", "mask", "drop", "drop_samples", "mean")
    if options["missing"] == "mask" or not drawn.can_have_gaps(data):
        return data
    p = data.values.shape[1]
    return data.with_gaps(random, np.isin(np.arange(p), random.integers(p, size=2)), 0.3)


def saved_and_loaded(random, model, folder, *data):
    """A copy of the model, and the Dataset that was saved with the scores of the data."""
    way = one_of(random, "zarr", "netcdf", "pickle")
    if way == "zarr":
        model.to_zarr(folder / "model.zarr", *data)
        with xr.open_zarr(folder / "model.zarr") as stored:
            return type(model).from_zarr(folder / "model.zarr"), stored.load()
    if way == "netcdf":
        model.to_netcdf(folder / "model.nc", *data)
        return type(model).from_netcdf(folder / "model.nc"), xr.load_dataset(folder / "model.nc")
    return pickle.loads(pickle.dumps(model)), model.to_dataset(*data)


def assert_principal(model, expected, n_components):
    """The variances are those of the SVD, and the components are orthonormal and hold them."""
    spectrum = np.linalg.svd(expected.rows, compute_uv=False) ** 2
    k = n_components
    if isinstance(n_components, float):
        k = np.searchsorted(np.cumsum(spectrum) / spectrum.sum(), n_components) + 1
    assert model.n_samples_ == expected.fitted.sum()
    assert_allclose(model.explained_variance_, spectrum[:k], rtol=TOL)
    assert_allclose(model.explained_variance_ratio_, spectrum[:k] / spectrum.sum(), rtol=2 * TOL)
    assert_allclose(model.scale_[expected.live], expected.scale, rtol=TOL)
    assert_array_equal(np.isnan(model.mean_), ~expected.live)

    axes = model.components_[:, expected.live]
    assert_allclose(axes @ axes.T, np.eye(k), atol=1e-9)
    assert_allclose(np.square(expected.rows @ axes.T).sum(axis=0), spectrum[:k], rtol=10 * TOL)


@pytest.mark.parametrize("seed", seeds(by_default=24))
def test_pca(random, tmp_path):
    options = drawn.draw_time_options(random)
    data = drawn.draw_data(random, drawn.draw_modes(random), seasonal=bool(options))
    data = with_gaps_to_treat(random, data, options)
    data, scaling, weights = drawn.draw_scaling(random, data, options)
    options |= scaling | {"solver": one_of(random, "auto", *SOLVERS)}
    n_components = one_of(random, 1, 3, 6, 0.6, 0.9)
    sample_weight = drawn.draw_sample_weights(random, len(data.values))
    print(data, n_components, options, sample_weight)
    X, model = data.given(tmp_path / "x"), PCA(n_components, **options)
    counted = counted_weights(data, options, sample_weight)
    expected = Preprocessed(data.values, data.dates, options, weights, counted)

    if random.random() < 0.5:
        result = model.fit_transform(X, sample_weight=sample_weight)
    else:
        result = model.fit(X, sample_weight=sample_weight).transform(X)
    assert_principal(model, expected, n_components)

    axes, variances = model.components_[:, expected.live], model.explained_variance_
    scores = expected.scores(data.values, axes)
    if options["whiten"]:
        scores /= np.sqrt(variances)
    assert_close(result, scores, data)
    denoised = expected.denoised(data.values, axes)
    assert_close(model.denoise(X), denoised, data)
    assert_close(model.inverse_transform(result), denoised, data)

    loaded, stored = saved_and_loaded(random, model, tmp_path, X)
    assert_close(stored["scores"], scores, data)
    assert_close(loaded.transform(X), scores, data)

    if drawn.can_have_gaps(data):
        cloudy = data.with_gaps(random, True, 0.2)
        filled = expected.filled(cloudy.values, axes, variances)
        result = as_matrix(loaded.fill(cloudy.given(tmp_path / "cloudy")))
        assert_allclose(result, filled, rtol=0, atol=1e-5 * np.nanmax(np.abs(filled)))


@pytest.mark.parametrize("seed", seeds(by_default=6))
def test_with_own_baseline(random, tmp_path):
    """Other data has the same cells and dates, other values, and another seasonal cycle."""
    options = drawn.draw_time_options(random)
    data = drawn.draw_data(random, drawn.draw_modes(random), seasonal=bool(options))
    data = with_gaps_to_treat(random, data, options)
    if options["missing"] == "mean":  # the mean of filled data over it would take a second pass
        options.pop("base_period", None)
    data, scaling, weights = drawn.draw_scaling(random, data, options)
    options |= scaling
    other = data.with_other_values(random)
    print(data, options)
    counted = counted_weights(data, options)
    fitted = Preprocessed(data.values, data.dates, options, weights, counted)
    expected = fitted.rebased(other.values, data.dates, options, counted)

    model, X = PCA(3, **options).fit(data.given(tmp_path / "x")), other.given(tmp_path / "other")
    axes = model.components_[:, expected.live]
    scores = expected.scores(other.values, axes)
    if options["whiten"]:
        scores /= np.sqrt(model.explained_variance_)
    assert_close(with_own_baseline(model, X, with_scores=True)[1], scores, data)
    loaded, stored = saved_and_loaded(random, model.with_baseline(X), tmp_path, X)
    assert_close(stored["scores"], scores, data)
    assert_close(loaded.denoise(X), expected.denoised(other.values, axes), data)


@pytest.mark.parametrize("seed", seeds(by_default=8))
def test_filling_gaps(random, tmp_path):
    """The gaps' true values are known, and so is the model of the data without gaps."""
    options = drawn.draw_time_options(random)
    data = drawn.draw_data(random, drawn.draw_modes(random), seasonal=bool(options))
    options |= {"missing": "impute", "solver": one_of(random, "auto", *SOLVERS)}
    if drawn.can_have_gaps(data):
        data = data.with_gaps(random, True, 0.15)
    data, scaling, weights = drawn.draw_scaling(random, data, options)
    options |= scaling
    sample_weight = drawn.draw_sample_weights(random, len(data.values))
    print(data, options, sample_weight)
    X, model = data.given(tmp_path / "x"), PCA(drawn.RANK + 2, **options)
    counted = counted_weights(data, options, sample_weight)
    expected = Preprocessed(data.whole, data.dates, options, weights, counted)

    scores = as_matrix(model.fit_transform(X, sample_weight=sample_weight))
    spectrum = np.linalg.svd(expected.rows, compute_uv=False) ** 2
    assert_allclose(model.explained_variance_[:3], spectrum[:3], rtol=0.05)

    filled, gaps = as_matrix(model.fill(X)), np.isnan(data.values)
    assert_array_equal(np.isnan(filled), np.isnan(data.whole))
    assert_array_equal(filled[~gaps], data.values[~gaps])
    errors = (filled - data.whole)[gaps & ~np.isnan(filled) & (weights > 0)]
    # Means alone would be off by 11, and a few features and years leave more than the noise.
    assert errors @ errors <= len(errors) * (3.5 * drawn.NOISE * data.unit) ** 2

    loaded, stored = saved_and_loaded(random, model, tmp_path, X)
    assert_close(stored["scores"], scores, data)
    rebuilt = as_matrix(loaded.inverse_transform(loaded.transform(X)))
    assert_close(np.where(gaps, rebuilt, data.values), filled, data)


@pytest.mark.parametrize("seed", seeds(by_default=8))
def test_mca(random, tmp_path):
    modes, fields, options, weights = drawn.draw_modes(random), [], [], []
    shared = drawn.draw_time_options(random)
    for _ in "XY":
        own = dict(one_of(random, shared, shared, {}))
        data = drawn.draw_data(random, modes, seasonal=bool(own))
        data = with_gaps_to_treat(random, data, own)
        data, scaling, own_weights = drawn.draw_scaling(random, data, own)
        fields.append(data)
        options.append(own | scaling)
        weights.append(own_weights)
    defaults = MCA().get_params()
    pairs = {
        name: tuple(own.get(name, defaults[name]) for own in options)
        for name in options[0] | options[1]
    }
    solver, k = one_of(random, "auto", "covariance", "gram", "krylov"), one_of(random, 1, 3)
    print(fields, solver, k, pairs)
    X, Y = fields[0].given(tmp_path / "x"), fields[1].given(tmp_path / "y")
    in_both = counted_weights(fields[0], options[0]) * counted_weights(fields[1], options[1])
    expected = [
        Preprocessed(data.values, data.dates, own, own_weights, in_both)
        for data, own, own_weights in zip(fields, options, weights, strict=True)
    ]

    model = MCA(k, solver=solver, **pairs)
    results = model.fit_transform(X, Y)
    covariance = expected[0].rows.T @ expected[1].rows
    values = np.linalg.svd(covariance, compute_uv=False)[:k]
    assert_allclose(model.singular_values_, values, rtol=TOL)
    axes = [model.x_components_[:, expected[0].live], model.y_components_[:, expected[1].live]]
    assert_allclose(np.diag(axes[0] @ covariance @ axes[1].T), values, rtol=10 * TOL)

    loaded, stored = saved_and_loaded(random, model, tmp_path, X, Y)
    again = loaded.transform(X, Y)
    for side, name in enumerate(["x_scores", "y_scores"]):
        scores = expected[side].scores(fields[side].values, axes[side])
        if options[side]["whiten"]:
            scores /= np.linalg.norm(expected[side].rows @ axes[side].T, axis=0)
        for result in (results[side], stored[name], again[side]):
            assert_allclose(as_matrix(result), scores, rtol=0, atol=1e-5 * np.nanmax(abs(scores)))
