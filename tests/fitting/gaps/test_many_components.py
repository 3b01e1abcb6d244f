"""Filling from many components, and the search for their count."""

import dask.array as da
import numpy as np
import pytest

from daskpca import PCA
from daskpca.model import posterior


def whole_and_gappy(n, p, rank, share, noise=0.3, seed=0):
    random = np.random.default_rng(seed)
    whole = random.normal(size=(n, rank)) @ random.normal(size=(rank, p)) + 280
    whole += noise * random.normal(size=(n, p))
    return whole, np.where(random.random((n, p)) < share, np.nan, whole)


def rms_error(model, whole, gappy):
    return np.sqrt(np.nanmean(np.square(model.fill(gappy) - whole)[np.isnan(gappy)]))


def test_conjugate_gradients_reach_the_least_squares_solution():
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(200, 30)))[0].T
    signal = np.append(1e4 * 0.7 ** np.arange(28), [0, 0])
    observed = (random.random((9, 200)) < np.linspace(0, 1, 9)[:, None]).astype(float)
    rows = random.normal(size=(9, 200)) * observed
    expected = np.zeros((9, 30))
    for row, seen, found in zip(rows, observed > 0, expected, strict=True):
        design = np.vstack([axes[:28, seen].T, np.diag(signal[:28] ** -0.5)])
        found[:28] = np.linalg.lstsq(design, np.append(row[seen], np.zeros(28)))[0]
    cold = posterior.iterated_coordinates(rows, observed, axes, signal, 1e-14, None)
    np.testing.assert_allclose(cold, expected, atol=1e-5)
    warm = posterior.iterated_coordinates(rows, observed, axes, signal, 1e-14, expected)
    np.testing.assert_allclose(warm, expected, atol=1e-9)


def test_a_row_by_row_gram_matrix_is_that_of_its_columns():
    random = np.random.default_rng(0)
    axes, mask = random.normal(size=(40, 700)), random.random((3, 700)) < [[0], [0.5], [1]]
    expected = [axes[:, marks] @ axes[:, marks].T for marks in mask]
    np.testing.assert_allclose(posterior.masked_grams(mask, axes), expected, atol=1e-10)


@pytest.mark.parametrize("solver", ["gram", "krylov"])
@pytest.mark.parametrize(
    "way", [{}, {"filled_in_float32_values": 0}, {"rows_with_kept_coordinates": 0}], ids=str
)
def test_every_way_fills_alike_and_forms_no_gram_matrix(way, solver, set_thresholds, monkeypatch):
    whole, gappy = whole_and_gappy(240, 200, 24, 0.3)
    gappy[5] = gappy[:, 7] = np.nan
    set_thresholds(**way)
    with monkeypatch.context() as patch:
        patch.delattr(posterior, "masked_grams")  # whose cost is in k²
        model = PCA(24, missing="impute", solver=solver).fit(da.from_array(gappy, (70, 90)))
    # The noise, and the errors of 24 loadings from 168 values and of 24 scores from 140.
    assert rms_error(model, whole, gappy) < 1.03 * 0.3 * np.sqrt(1 + 24 / 144 + 24 / 116)
    complete = np.delete(np.delete(whole, 5, axis=0), 7, axis=1)
    expected = np.linalg.eigvalsh(np.cov(complete.T))[::-1][:24]
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=0.03)


def test_exactly_low_rank_is_recovered():
    whole, gappy = whole_and_gappy(150, 120, 20, 0.2, noise=0)
    assert rms_error(PCA(20, missing="impute").fit(gappy), whole, gappy) < 1e-3


@pytest.mark.parametrize(("rank", "counts"), [(10, [10]), (13, [13]), (40, range(40, 45))])
def test_long_strides_still_find_the_rank(rank, counts):
    model = PCA("cv", missing="impute").fit(whole_and_gappy(300, 300, rank, 0.2)[1])
    tried = model.validation_errors_.index
    assert model.n_components_ in counts
    assert tried.is_monotonic_increasing and len(tried[tried > 8]) <= 9


@pytest.mark.parametrize("seed", range(4))
def test_ten_samples_that_lack_up_to_nine_tenths(seed):
    shares = np.linspace(0.05, 0.9, 10)[:, None]
    whole, gappy = whole_and_gappy(10, 500, 2, shares, noise=0.01, seed=seed)
    model = PCA("cv", missing="impute").fit(gappy)
    by_means = np.sqrt(np.nanmean(np.square(np.nanmean(gappy, axis=0) - whole)[np.isnan(gappy)]))
    assert model.n_components_ in (2, 3)
    assert rms_error(model, whole, gappy) < 0.25 * by_means
