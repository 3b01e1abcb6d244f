import dask.array as da
import iris_sample_data
import numpy as np
import pytest
import xarray as xr
from references import SOLVERS, assert_right, counted, reads_of_each, reference, with_spectrum
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from daskpca import PCA


def hide(X, share=0.2):
    hidden = np.random.default_rng(0).random(X.shape) < share
    return np.where(hidden, np.nan, X), hidden


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


TRUTH = with_spectrum(300, 40, [9, 6, 4]) + 10
NOISY = TRUTH + np.random.default_rng(1).normal(scale=0.1, size=TRUTH.shape)
GAPPY, HIDDEN = hide(NOISY)


def test_hidden_sea_temperatures_are_recovered():
    sst = xr.load_dataset(f"{iris_sample_data.path}/ostia_monthly.nc")["surface_temperature"]
    values, hidden = hide(sst.to_numpy())
    data, reads = counted(values, (10, 18, 432))
    gappy = sst.copy(data=data)
    model = PCA(10, missing="impute", weights="coslat").fit(gappy)
    assert reads_of_each(data, reads) == model.n_passes_ <= 30
    filled = model.denoise(gappy).compute()
    assert rms((filled - sst).to_numpy()[hidden]) <= 0.32
    np.testing.assert_array_equal(filled.isnull(), sst.isnull())


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("standardize", [False, True])
def test_every_solver_fills_to_the_noise_level(solver, standardize):
    values = GAPPY.copy()
    values[:, 5] = values[7] = np.nan
    data = da.from_array(values, (70, 15))
    model = PCA(3, missing="impute", solver=solver, standardize=standardize).fit(data)
    filled = model.denoise(data).compute()
    assert rms((filled - TRUTH)[HIDDEN]) < 0.05
    assert np.isnan(filled).sum() == 300 + 40 - 1
    complete = np.delete(np.delete(NOISY, 5, axis=1), 7, axis=0)
    assert_right(model, reference(complete, standardize=standardize), tol=0.02)


@pytest.mark.parametrize("share", [0.2, 0.5, 0.7])
def test_gaps_do_not_shrink_the_noise(share, tmp_path):
    PCA(3, missing="impute").fit(hide(NOISY, share)[0]).to_zarr(tmp_path / "pca.zarr")
    assert PCA.from_zarr(tmp_path / "pca.zarr").noise_variance_ == pytest.approx(0.1**2, rel=0.1)


@pytest.mark.parametrize(("share", "k"), [(0.7, 20), (0.5, 60), (0.5, 64)])
def test_many_gaps_and_many_components_do_not_overfit(share, k):
    digits = load_digits().data[:600]
    gappy, hidden = hide(digits, share)
    model = PCA(k, missing="impute").fit(gappy)
    by_means = rms((np.nanmean(gappy, axis=0) - digits)[hidden])
    assert rms((model.denoise(gappy) - digits)[hidden]) < 0.9 * by_means
    assert model.explained_variance_[0] == pytest.approx(reference(digits).variances[0], rel=0.2)


def test_data_of_exactly_low_rank_is_recovered():
    gappy, _ = hide(TRUTH)
    np.testing.assert_allclose(PCA(3, missing="impute").fit(gappy).denoise(gappy), TRUTH, atol=1e-3)


@pytest.mark.parametrize(("k", "kept"), [(0.99, 3), (None, 40)])
def test_the_count_may_be_left_open(k, kept):
    model = PCA(k, missing="impute").fit(GAPPY)
    assert model.n_components_ == kept
    assert rms((model.denoise(GAPPY) - TRUTH)[HIDDEN]) < 0.1


def test_complete_data_gives_plain_pca():
    assert_right(PCA(3, missing="impute").fit(NOISY), reference(NOISY))


@pytest.mark.parametrize("chunks", [(50, 40), (50, 9)])
def test_rows_with_gaps_follow_the_gaussian_model(chunks):
    model = PCA(3, missing="impute", standardize=True).fit(GAPPY)
    covariance, data = model.get_covariance(), da.from_array(GAPPY[:60], chunks)
    scores, errors, likelihoods = [], [], []
    for row, gaps in zip(GAPPY[:60] - model.mean_, HIDDEN, strict=False):
        seen = covariance[np.ix_(~gaps, ~gaps)]
        likelihoods.append(multivariate_normal(cov=seen).logpdf(row[~gaps]))
        row[gaps] = covariance[np.ix_(gaps, ~gaps)] @ np.linalg.solve(seen, row[~gaps])
        scores.append(model.components_ @ (row / model.scale_))
        errors.append(np.sum((row / model.scale_ - scores[-1] @ model.components_)[~gaps] ** 2))
    np.testing.assert_allclose(model.transform(data), scores, atol=1e-9)
    np.testing.assert_allclose(model.reconstruction_error(data), errors, rtol=1e-7)
    np.testing.assert_allclose(model.score_samples(data), likelihoods, rtol=1e-7)


def test_a_cap_on_the_passes_warns():
    with pytest.warns(ConvergenceWarning, match="filling of gaps"):
        assert PCA(3, missing="impute", max_passes=4).fit(GAPPY).n_passes_ == 4


def test_infinity_is_still_refused():
    values = GAPPY.copy()
    values[250, 2] = np.inf
    with pytest.raises(ValueError, match="infinity at row 250, column 2"):
        PCA(3, missing="impute").fit(values)
