"""Maps, North's test and varimax, against computations that share nothing with daskpca's."""

import numpy as np
import pytest
import xarray as xr
from labelled import Reference, close, correlated, field, flat
from references import planted
from scipy import sparse

from daskpca import PCA
from daskpca.solvers.registry import SOLVERS


def expected_maps(data, scores):
    """By xarray, over the samples in which each feature is present."""
    scores = scores.where(data.notnull())
    slope = xr.cov(scores, data, "time") / xr.cov(scores, scores, "time")
    return xr.corr(scores, data, "time"), slope


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # xarray's, over land
@pytest.mark.parametrize(
    "options",
    [{}, {"whiten": True, "weights": "coslat"}, {"standardize": True}, {"center": False}],
)
@pytest.mark.parametrize("chunks", [None, {"time": 5, "lon": 4}])
def test_maps_of_new_data(options, chunks):
    model, new = PCA(3, **options).fit(field()), field(seed=1) + 1e6
    new[7] = np.nan
    correlation, regression = expected_maps(new, model.transform(new))
    new = new.chunk(chunks) if chunks else new
    assert model.correlation(new).dims == ("component", "lat", "lon")
    close(model.correlation(new), correlation, 1e-8)
    close(model.regression(new), regression, 1e-8)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_maps_of_data_with_gaps_use_what_was_observed():
    data = field(40).where(np.random.default_rng(0).random((40, 5, 6)) > 0.1)
    model = PCA(2, missing="impute").fit(data)
    correlation, regression = expected_maps(data, model.transform(data))
    close(model.correlation(data.chunk(time=9)), correlation)
    close(model.regression(data), regression)


def test_regression_on_the_fitted_data_is_the_components():
    X = correlated(50, 6) * (np.random.default_rng(0).random((50, 6)) < 0.3)
    for data in (X, sparse.csr_array(X)):
        close(PCA(3).fit(data).regression(data), Reference(X, 3).components)


def test_what_does_not_vary_has_no_correlation():
    X = np.column_stack([correlated(20, 2), np.full(20, 0.1)])
    model = PCA(3).fit(X)
    assert np.isnan(model.correlation(X)).tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 1]]
    assert model.regression(X)[:2, 2].tolist() == [0, 0]


def with_spectrum(variances, n=200):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(n, len(variances)))
    left, right = (
        np.linalg.qr(noise - noise.mean(axis=0))[0],
        np.linalg.qr(noise[: len(variances)])[0],
    )
    return left * np.sqrt(np.multiply(variances, n - 1)) @ right


SPECTRUM = [100, 50, 48, 20, 10, 9.5, *np.linspace(2, 1, 60)]


@pytest.mark.parametrize("solver", SOLVERS)
def test_norths_test_sees_the_first_component_that_was_dropped(solver):
    north = PCA(5, solver=solver).fit(with_spectrum(SPECTRUM)).north_test()
    close(north["error"], np.multiply(SPECTRUM[:5], 0.1), 1e-6)
    assert north["separable"].to_numpy().tolist() == [True, False, False, True, False]


def test_norths_test_with_fewer_independent_samples(tmp_path):
    PCA(6).fit(with_spectrum(SPECTRUM)).truncate(5).to_zarr(tmp_path / "pca.zarr")
    model = PCA.from_zarr(tmp_path / "pca.zarr")
    assert not model.north_test()["separable"][-1]
    north = model.north_test(n_effective=4)
    close(north["error"], np.multiply(SPECTRUM[:5], 0.5**0.5))
    assert not north["separable"].any()
    for impossible in (0, 201, np.nan):
        with pytest.raises(ValueError, match="above 0 and at most the 200"):
            model.north_test(impossible)


def varimax(loadings):
    """The orthogonal matrix for features by components, by the usual iteration of SVDs."""
    turn = np.eye(loadings.shape[1])
    for _ in range(2000):
        turned = loadings @ turn
        left, _, right = np.linalg.svd(loadings.T @ (turned**3 - turned * (turned**2).mean(axis=0)))
        turn = left @ right
    return turn


def expected_rotation(reference, data, loadings):
    """Unit components and their scores, by falling variance, largest loadings positive."""
    patterns = reference.axes.T
    if loadings == "scaled":
        patterns = patterns * np.sqrt(reference.variances)
    lengths = np.linalg.norm(patterns, axis=1, keepdims=True) if loadings == "scaled" else 1
    rows = (patterns @ varimax(patterns / lengths)).T
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows *= np.sign([row[np.abs(row).argmax()] for row in rows])[:, None]
    scores = reference.scores(data) @ reference.axes @ np.linalg.pinv(rows)
    order = np.argsort(-scores.var(axis=0))
    return rows[order], scores[:, order]


@pytest.mark.parametrize("loadings", ["unit", "scaled"])
def test_varimax(loadings, tmp_path):
    data, reference = field(60), Reference(field(60), 4)
    components, scores = expected_rotation(reference, data, loadings)
    model = PCA(4).fit(data)
    model.rotate("varimax", loadings=loadings).to_zarr(tmp_path / "rotated.zarr")
    for rotated in (model.rotate(loadings=loadings), PCA.from_zarr(tmp_path / "rotated.zarr")):
        close(rotated.components_[:, reference.live], components, 1e-7)
        close(rotated.transform(data), scores, 1e-7)
        close(rotated.explained_variance_, scores.var(axis=0, ddof=1), 1e-7)
        close(rotated.explained_variance_ratio_.sum(), model.explained_variance_ratio_.sum())
        close(rotated.denoise(data), reference.denoised(data))
        close(rotated.score(data), model.score(data))
        correlation = np.corrcoef(scores.T, flat(data)[:, reference.live].T)[:4, 4:]
        close(flat(rotated.correlation(data))[:, reference.live], correlation, 1e-7)
        whitened = rotated.set_params(whiten=True).transform(data)
        close(whitened.std("time", ddof=1), np.ones(4))
        close(rotated.inverse_transform(whitened), reference.denoised(data))
    close(model.components_, reference.components)
    kept = components @ components.T if loadings == "unit" else np.corrcoef(scores.T)
    close(kept, np.eye(4))


def test_varimax_picks_the_local_maximum_that_other_programs_do():
    X = np.random.default_rng(7).normal(size=(40, 30))
    components, _ = expected_rotation(Reference(X, 10), X, "unit")
    close(PCA(10).fit(X).rotate().components_, components, 1e-7)


def test_varimax_separates_what_symmetry_has_mixed():
    left, right = with_spectrum([1, 1]).T
    X = np.outer(left + 0.3 * right, [1, 1, 0, 0]) + np.outer(right + 0.3 * left, [0, 0, 1, 1])
    squares = PCA(2).fit(X).rotate().components_ ** 2
    close(squares[np.argsort(-squares[:, 0])], [[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]])


def test_what_rotation_rules_out_is_refused():
    model = PCA(3).fit(field())
    refusals = {
        'Use "varimax"': lambda: model.rotate("oblimin"),
        'Use "unit" or "scaled"': lambda: model.rotate(loadings="raw"),
        "Run it before rotate": model.rotate().north_test,
        "Truncate, then rotate": lambda: model.rotate().truncate(2),
        "truncated, rotated": lambda: model.rotate().partial_fit(field()),
        r"truncate\(4\) before rotate": PCA().fit(field(5)).rotate,
    }
    for message, call in refusals.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("loadings", ["unit", "scaled"])
@pytest.mark.parametrize("power", [1, 2, 4])
def test_promax_is_the_least_squares_fit_to_powers_of_varimax(loadings, power, tmp_path):
    X = planted(60, 12, dtype="f8")
    model = PCA(4).fit(X)
    varimax, promax = (
        model.rotate(loadings=loadings),
        model.rotate("promax", loadings=loadings, power=power),
    )
    start = varimax.components_.T * (
        np.sqrt(varimax.explained_variance_) if loadings == "scaled" else 1
    )
    unit = start / np.linalg.norm(start, axis=1, keepdims=True) if loadings == "scaled" else start
    expected = start @ np.linalg.solve(unit.T @ unit, unit.T @ (unit * abs(unit) ** (power - 1)))
    cosines = abs(promax.components_ @ (expected / np.linalg.norm(expected, axis=0)))
    np.testing.assert_allclose(cosines.max(axis=0), 1, atol=1e-9)
    np.testing.assert_allclose(promax.transform(X).var(axis=0, ddof=1), promax.explained_variance_)
    np.testing.assert_allclose(promax.denoise(X), model.denoise(X))
    promax.to_zarr(tmp_path / "promax.zarr")
    np.testing.assert_allclose(
        PCA.from_zarr(tmp_path / "promax.zarr").transform(X), promax.transform(X), atol=1e-9
    )
    assert f"explain {model.explained_variance_ratio_.sum():.1%}" in str(promax)
