"""Bytes with a mark for their gaps are fitted as they are, and give what floats with NaN give."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import in_an_empty_folder  # noqa: F401
from numpy.testing import assert_allclose
from references import SOLVERS, planted

import daskpca
from daskpca import PCA

TIMES = pd.date_range("2000", periods=60, freq="MS")


def stored(random, share_of_gaps):
    """Lazy data with a masked feature and an empty sample, and the same as floats in memory."""
    dtype, mark = [("i1", -128), ("u1", 255), ("u1", 0)][random.integers(3)]
    values = planted(60, 24, modes=3, dtype=np.float64) - 280
    values = np.round(60 + 50 * values / np.abs(values).max())
    values[:, :6][random.random((60, 6)) < share_of_gaps] = np.nan
    values[:, 9] = values[17] = np.nan
    floats = xr.DataArray(values, {"time": TIMES}, ("time", "x"), "count")
    chunks = [(7, 24), (60, 5), (16, 10)][random.integers(3)]
    encoding = {"count": {"dtype": dtype, "_FillValue": mark, "chunks": chunks}}
    floats.to_zarr("x.zarr", zarr_format=2, encoding=encoding)
    return daskpca.open("x.zarr"), floats


@pytest.mark.parametrize("missing", ["mask", "drop", "drop_samples", "mean", "impute"])
@pytest.mark.parametrize("seed", range(len(SOLVERS)))
def test_it_is_the_fit_of_floats(seed, missing, set_thresholds):
    random = np.random.default_rng([seed, len(missing)])
    marked, floats = stored(random, 0 if missing == "mask" else 0.05)
    set_thresholds(
        threaded_values=100,
        most_tile_rows=16,
        rows_with_kept_coordinates=0,
        reserved_share=[0.1, 1][random.integers(2)],  # 1 sends what is kept to disk
    )
    options = {
        "missing": missing,
        "standardize": [False, True, "poisson"][random.integers(3)],
        "center": bool(random.random() < 0.8),
    }
    weights = random.integers(3, size=60) if random.random() < 0.3 else None
    model, expected = PCA(2, solver=SOLVERS[seed], **options), PCA(2, solver="tsqr", **options)
    with dask.config.set(num_workers=2):
        scores = model.fit_transform(marked, sample_weight=weights)
    wanted = expected.fit_transform(floats, sample_weight=weights)
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-5)
    assert_allclose(model.mean_, expected.mean_, rtol=1e-5)
    assert_allclose(model.north_test().n_effective, expected.north_test().n_effective, rtol=1e-2)
    assert_allclose(scores, wanted, atol=2e-3 * float(abs(wanted).max()))


def test_a_gap_is_found_where_it_is():
    marked, floats = stored(np.random.default_rng(0), 0.01)
    messages = []
    for data in (marked, floats):
        with pytest.raises(ValueError, match="has a gap") as refusal:
            PCA(2).fit(data)
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(("mark", "value"), [(-1, -2), (-1, 3), (-9, -1), (9, 3)])
def test_a_mark_hides_no_value_that_is_not_a_dosage(mark, value):
    values = np.array([[0, 1], [np.nan, 2], [1, value], [2, 0]])
    encoding = {"count": {"dtype": "i1", "_FillValue": mark}}
    xr.DataArray(values, name="count").to_zarr("x.zarr", zarr_format=2, encoding=encoding)
    with pytest.raises(ValueError, match=f"holds {value}, and"):
        PCA(1, missing="mean", standardize="binomial").fit(daskpca.open("x.zarr"))
