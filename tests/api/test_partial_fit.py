import dask
import dask.array as da
import numpy as np
import pytest
from references import assert_right, planted, reference, with_spectrum
from sklearn.exceptions import NotFittedError

from daskpca import PCA, ToleranceError, TooLargeError
from daskpca.fitting import streams

X = planted(200, 30, dtype=np.float64)


def streamed(model, batches):
    for batch in batches:
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize("solver", ["auto", "covariance", "tsqr"])
@pytest.mark.parametrize("ends", [range(1, 30), [1, 2, 2, 150, 199], [100]], ids=str)
@pytest.mark.parametrize("k", [4, 0.9, None])
def test_batches_of_any_size_and_order_equal_fit(solver, ends, k):
    options = {"standardize": True, "weights": np.linspace(1, 2, 30)}
    model = streamed(PCA(k, solver=solver, **options), np.split(X, ends)[::-1])
    expected = reference(X, **options)
    assert (model.n_samples_, model.n_components_) == (200, PCA(k, **options).fit(X).n_components_)
    assert_right(model, expected, tol=1e-11)
    np.testing.assert_allclose(model.components_, expected.axes[: model.n_components_], atol=1e-9)


def test_the_default_is_exact_for_small_variances_and_wide_data():
    wide = with_spectrum(40, 300, np.logspace(0, -9, 20)) + 5
    assert_right(streamed(PCA(20), np.array_split(wide, 7)), reference(wide))


@pytest.mark.parametrize("solver", ["covariance", "tsqr", "gradient"])
@pytest.mark.parametrize("center", [True, False])
def test_a_saved_fit_resumes(solver, center, tmp_path):
    PCA(3, solver=solver, center=center).fit(X[:120]).to_zarr(tmp_path / "model.zarr")
    model = PCA.from_zarr(tmp_path / "model.zarr").partial_fit(da.from_array(X[120:], (30, 11)))
    expected = reference(X, center=center)
    if solver == "gradient":  # approximate: it is held to the variance that it captures
        captured = np.square(expected.matrix @ model.components_.T).sum() / (len(X) - 1)
        assert captured > 0.9999 * expected.variances[:3].sum()
    else:
        assert_right(model, expected)


@pytest.mark.parametrize("scale", [1, 1e140])
def test_a_covariance_fit_goes_on_with_a_batch_that_dwarfs_it(scale, tmp_path):
    grown = X * scale
    grown[:, 3] = 0
    grown[150, 7] = 1e7 * scale
    model = PCA(3).fit(grown[:120])
    assert model.solver_ == "covariance"
    model.partial_fit(grown[120:160]).to_zarr(tmp_path / "model.zarr")
    assert_right(PCA.from_zarr(tmp_path / "model.zarr").partial_fit(grown[160:]), reference(grown))


def test_more_components_than_a_summary_can_give_are_refused_and_change_nothing():
    graded = with_spectrum(200, 30, np.logspace(0, -9, 20))
    model = PCA(2).fit(graded[:100])
    with pytest.raises(ToleranceError, match="rounded too much for n_components=20"):
        model.set_params(n_components=20).partial_fit(graded[100:])
    assert_right(model.set_params(n_components=4).partial_fit(graded[100:]), reference(graded))

    model = PCA(2, solver="gradient").partial_fit(X[:100])
    with pytest.raises(ValueError, match="made with n_components=2"):
        model.set_params(n_components=25).partial_fit(X[100:])
    assert model.set_params(n_components=1).partial_fit(X[100:]).n_samples_ == 200


@pytest.mark.parametrize(("modes", "fraction"), [(100, 0.9), (0, 0.9)], ids=["decaying", "flat"])
def test_a_gradient_stream_keeps_enough_for_its_fraction(modes, fraction):
    noise = np.random.default_rng(0).standard_normal((1200, 200))
    data = planted(1200, 400, modes) if modes else noise
    model = streamed(PCA(fraction, solver="gradient"), np.split(data, 4))
    shares = np.cumsum(variances := reference(data).variances) / variances.sum()
    assert model.explained_variance_ratio_.sum() >= fraction
    assert model.n_components_ - np.searchsorted(shares, fraction) in (1, 2)


@pytest.mark.parametrize("k", [3, 0.8])
def test_gradient_streams_one_row_at_a_time(k):
    model = streamed(PCA(k, solver="gradient", standardize=True), X[:, None])
    assert_right(model, reference(X, standardize=True), tol=0.02)


def test_many_batches_cost_one_decomposition(monkeypatch):
    solved = []
    assemble = streams.assemble
    monkeypatch.setattr(streams, "assemble", lambda *a, **k: solved.append(1) or assemble(*a, **k))
    model = streamed(PCA(3), np.split(X, 50))
    assert not solved
    model.transform(X), model.components_
    assert len(solved) == 1


def test_too_few_samples_so_far_are_explained():
    model = PCA(5).partial_fit(X[:3])
    with pytest.raises(NotFittedError, match=r"only 3 sample.*partial_fit with more"):
        model.transform(X)


@pytest.mark.parametrize("solver", ["covariance", "tsqr", "gradient"])
@pytest.mark.parametrize("fault", [np.nan, np.inf, 1e200])
def test_a_refused_batch_changes_nothing(solver, fault):
    model = PCA(30, solver=solver).partial_fit(X[:100])
    bad = X[100:].copy()
    bad[50, 3] = fault
    with pytest.raises(ValueError, match=r"row 50, column 3|Rescale"):
        model.partial_fit(bad)
    assert_right(model.partial_fit(X[100:]), reference(X), tol=1e-10)


def test_a_summary_that_cannot_fit_names_the_gradient_solver():
    wide = da.ones((50_000, 200_000), chunks=(20, -1))
    little_memory = dask.config.set({"daskpca.memory": "4 GB"})
    with little_memory, pytest.raises(TooLargeError, match='solver="gradient"'):
        PCA(3).partial_fit(wide)


@pytest.mark.parametrize(
    "model",
    [
        lambda: PCA(3, solver="krylov"),
        lambda: PCA(3, solver="gram").fit(X),
        lambda: PCA(3).fit(X).truncate(2),
    ],
)
def test_models_without_a_summary_say_so(model):
    with pytest.raises(ValueError, match=r'no summary.*solver="gradient"'):
        model().partial_fit(X)
