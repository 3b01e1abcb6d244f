"""missing="drop_samples" gives the fit of the samples without gaps, from one read."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from references import SOLVERS, assert_right, counted, planted, reads_of_each, reference

from daskpca import CCA, MCA, PCA


def cloudy(n=120, p=9):
    """Data, its whole rows and its live columns. Some chunks of 10 rows lack a whole feature."""
    X = planted(n, p, dtype=np.float64)
    X[np.random.default_rng(1).random(X.shape) < 0.02] = np.nan
    X[:20, 1] = X[40:50, 5] = X[60:70] = X[:, 3] = np.nan
    live = np.arange(p) != 3
    return X, ~np.isnan(X[:, live]).any(axis=1), live


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("chunks", [(10, 9), (120, 2)])
def test_every_solver_reads_once(solver, chunks, set_thresholds):
    set_thresholds(most_tile_rows=10, strip_bytes=1)
    X, whole, live = cloudy()
    lazy, reads = counted(X, chunks)
    model = PCA(3, missing="drop_samples", solver=solver)
    scores = model.fit_transform(lazy).compute()
    expected = reference(X[whole][:, live])
    assert reads_of_each(lazy, reads) == 1
    assert_right(model, expected)
    assert_array_equal(np.isnan(scores).any(axis=1), ~whole)
    assert_allclose(scores[whole], expected.matrix @ model.components_[:, live].T, atol=1e-9)
    assert_allclose(model.transform(lazy), scores, atol=1e-9)
    assert f"left out: {(~whole).sum()} samples with gaps" in model.summary()


@pytest.mark.parametrize(
    "container", [np.array, lambda X: dd.from_pandas(pd.DataFrame(X), 12).map_partitions(abs)]
)
def test_a_tall_fit_takes_one_pass_and_keeps_nothing(container, nothing_kept, set_thresholds):
    set_thresholds(most_tile_rows=10)
    X, whole, live = cloudy()
    model = PCA(3, missing="drop_samples", max_passes=1).fit(container(X))
    assert model.n_passes_ == 1
    assert_right(model, reference(X[whole][:, live]))


def test_a_gap_in_a_feature_of_weight_0_drops_its_sample_in_new_data_too():
    X, whole, _ = cloudy()
    model = PCA(2, missing="drop_samples", weights=np.arange(9) != 1).fit(X)
    assert model.n_samples_ == whole.sum()
    for values in (model.transform(X)[:, 0], model.score_samples(X), model.denoise(X)[:, 0]):
        assert_array_equal(np.isnan(values), ~whole)


def test_a_month_whose_samples_all_have_gaps_gets_nan():
    time = pd.date_range("2000", periods=48, freq="MS")
    table = pd.DataFrame(planted(48, 5, dtype=np.float64), time)
    table.loc[time.month == 7, 2] = np.nan
    model = PCA(2, missing="drop_samples", anomalies="month")
    for scores in (model.fit_transform(table), model.transform(table)):
        assert_array_equal(scores["pca0"].isna(), time.month == 7)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_refusals(solver):
    model = PCA(1, missing="drop_samples", solver=solver)
    with pytest.raises(ValueError, match="Every sample has a gap"):
        model.fit(np.where(np.eye(3), np.nan, 1.0))
    with pytest.raises(ValueError, match="every value in it is missing"):
        model.fit(np.full((3, 3), np.nan))
    X = cloudy()[0]
    model.fit(X)
    X[0, 0] = np.inf
    for method in (model.transform, model.fit):
        with pytest.raises(ValueError, match="infinity at row 0, column 0"):
            method(X)


@pytest.mark.parametrize("kind", [MCA, CCA])
def test_two_fields_keep_the_samples_that_are_whole_in_both(kind):
    X, whole, _ = cloudy()
    Y = planted(120, 4, seed=2, dtype=np.float64)
    Y[100, 2], whole[100] = np.nan, False
    lazy, reads = counted(X, (10, 9))
    options = {"n_pca": 4} if kind is CCA else {}
    model = kind(2, missing="drop_samples", **options).fit(lazy, Y)
    assert model.n_samples_ == whole.sum()
    expected = kind(2, **options).fit(X[whole], Y[whole])
    assert_allclose(model.singular_values_, expected.singular_values_)
    assert kind is CCA or reads_of_each(lazy, reads) == 1


def test_the_command_follows_its_own_advice():
    X, whole, live = cloudy()
    scene = xr.DataArray(X.T.reshape(9, 10, 12), dims=("band", "y", "x"), name="scene")
    scene.to_netcdf("scene.nc")
    line = "scene.nc -k 2 --sample-dim y --sample-dim x"
    assert "--missing drop_samples to leave out" in refusal(f"fit {line} out.zarr")
    found = fitted(f"{line} --missing drop_samples")
    assert_allclose(found["explained_variance"], reference(X[whole][:, live]).variances[:2])
    run("transform out.zarr scene.nc scores.nc")
    assert_array_equal(
        xr.load_dataarray("scores.nc").notnull().all("component").data.ravel(), whole
    )
