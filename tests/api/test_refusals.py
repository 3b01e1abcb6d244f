"""Bad input gets an early error that names the cause and the cure."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from labelled import close, correlated, field, nothing_computed
from scipy import sparse

from daskpca import PCA, TooLargeError

X = correlated(12, 4)
TABLE = pd.DataFrame(X, list("mnopqrstuvwx"), list("abcd"))


def as_field(values):
    coords = {"time": xr.date_range("2000-01-01", periods=len(values)), "depth": [5, 10, 20, 40]}
    return xr.DataArray(values, coords, name="salt")


PLACES = {
    "array": (np.asarray, "row 7, column 2"),
    "dask": (lambda v: da.from_array(v, (5, 2)), "row 7, column 2"),
    "sparse": (sparse.csr_array, "row 7, column 2"),
    "table": (lambda v: pd.DataFrame(v, TABLE.index, TABLE.columns), "row 't', column 'c'"),
    "dask frame": (lambda v: dd.from_pandas(pd.DataFrame(v, columns=TABLE.columns), 2), "row.*'c'"),
    "field": (lambda v: as_field(v).T.chunk(time=5), "time=2000-01-08.*depth=20, variable 'salt'"),
    "dataset": (
        lambda v: xr.Dataset({"heat": as_field(X), "salt": as_field(v)}),
        "time=2000-01-08.*depth=20, variable 'salt'",
    ),
}


@pytest.mark.parametrize(("make", "place"), PLACES.values(), ids=PLACES)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "gap"), (-np.inf, "infinity")])
def test_a_bad_value_is_placed(make, place, value, word):
    values = X.copy()
    values[7, 2] = value
    model, message = PCA(2).fit(make(X)), f'{word}.* at {place}.*(missing="impute"|partial_fit)'
    before = model.components_.copy()
    for method in (model.fit, model.partial_fit, model.transform, model.score, model.regression):
        with pytest.raises(ValueError, match=message):
            dask.compute(method(make(values)))
    close(model.components_, before)


NOT_NUMBERS = {
    "text": (list("abcdefghijkl"), "text"),
    "categories": (pd.Categorical([1, 2] * 6), "text or other objects"),
    "dates": (pd.date_range("2000", periods=12), "dates"),
    "durations": (pd.to_timedelta(range(12), "s"), "durations"),
    "complex": (X[:, 0] * 1j, "complex numbers"),
}


@pytest.mark.parametrize(("column", "word"), NOT_NUMBERS.values(), ids=NOT_NUMBERS)
def test_what_is_not_numbers_is_named_unread(column, word):
    table = TABLE.assign(odd=column)
    containers = {
        "Column 'odd'": table,
        "Column 'odd' ": dd.from_pandas(table, 2),
        "Variable 'odd'": xr.Dataset.from_dataframe(table),
    }
    for where, data in containers.items():
        with nothing_computed(), pytest.raises(ValueError, match=f"{where}.*{word}.*Leave it out"):
            PCA(2).fit(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TABLE.assign(odd="text").to_numpy(), "Column 4 holds text"),
        (TABLE.assign(odd=pd.Timestamp("2000")).to_numpy(), "Column 4 holds dates"),
        (X.astype(str), "holds text"),
        ([[1, "a"], [2, "b"]], "holds text"),
        (X * 1j, "holds complex"),
        (da.from_array(X * 1j), "holds complex"),
        (X[:0], "no samples"),
        (TABLE[:0], "no samples"),
        (field()[:0], "no samples"),
        (X[:1], "1 sample"),
        (field()[:1], "1 sample"),
        (TABLE[[]], "no columns"),
        (field().sel(lat=slice(60, -60)), "'lat' is empty"),
        (xr.Dataset(), "no data variables"),
        (X[:, 0], "Reshape your data"),
        (dd.from_pandas(TABLE, 2).a, "Reshape your data"),
        (np.ones((4, 3, 2)), "as in sample_dims=0"),
        (da.from_array(X)[:, da.ones(4, dtype=bool)], "compute_chunk_sizes"),
    ],
)
def test_unusable_input_is_refused_unread(data, message):
    with nothing_computed(), pytest.raises(ValueError, match=message):
        PCA().fit(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.full((9, 3), 0.1), "no variance"),
        (field() * np.nan, "missing or masked"),
        (np.ma.masked_all((9, 3)), "missing or masked"),
        (dd.from_pandas(TABLE, 2).query("a > 99"), "no samples"),
        (dd.from_pandas(TABLE, 2).query("index == 'm'"), "1 sample"),
        (np.pad(X[:, :1], ((0, 0), (0, 3)), constant_values=np.nan), "too large.*at most 1"),
    ],
)
def test_what_only_reading_shows(data, message):
    model = PCA(2)
    with pytest.raises(ValueError, match=message):
        model.fit(data)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("data", ["sst.zarr", {"a": [1, 2]}, zarr.group()], ids=type)
def test_what_is_not_data_says_what_is(data):
    with pytest.raises(TypeError, match=r"takes an array .* a DataFrame"):
        PCA().fit(data)


@pytest.mark.parametrize(
    ("name", "value", "cure"),
    [
        *(("n_components", k, "a count from 1") for k in (0, -1, 1.0, 2.5, True, "all", np.nan)),
        ("n_components", 25, "at most 24"),
        ("solver", "full", '"auto", "covariance"'),
        ("missing", "skip", '"mask", "drop", .*"impute"'),
        ("whiten", "no", "True or False"),
        ("tol", 0, "between 0 and 1"),
        ("max_passes", 0, "a count from 1"),
        ("random_state", -1, "from 0"),
        ("progress", "yes", "True, False or None"),
        ("sample_dims", "month", "'time', 'lat', 'lon'"),
        ("sample_dims", [], "'time', 'lat', 'lon'"),
    ],
)
def test_an_impossible_parameter_is_refused_unread(name, value, cure):
    model = PCA(**{name: value})
    for method in (model.fit, model.plan):
        with nothing_computed(), pytest.raises(ValueError, match=f"{name}=.*{cure}"):
            method(field().chunk())


def test_sample_dims_is_for_xarray():
    with pytest.raises(ValueError, match="Names are for xarray"):
        PCA(sample_dims="time").fit(X)


def test_a_job_too_large_for_memory_is_refused_unread():
    huge = da.zeros((10**6, 10**6), chunks=(10**4, 10**6))
    with nothing_computed(), pytest.raises(TooLargeError, match=r"needs about .*B of memory"):
        PCA().fit(huge)


def test_a_result_too_large_for_memory_is_refused():
    model = PCA(2).fit(correlated(12, 300))
    with dask.config.set({"daskpca.memory": "100 kB"}):
        with pytest.raises(TooLargeError, match=r"24 MB.*Dask array"):
            model.inverse_transform(np.zeros((10_000, 2)))
        with pytest.raises(TooLargeError, match=r"300 × 300.*score"):
            model.get_covariance()


def test_unusable_scores_and_truncations():
    model = PCA(2).fit(TABLE)
    refusals = {
        "have 3 components, and the model has 2": lambda: model.inverse_transform(X[:, :3]),
        "'pca7'": lambda: model.inverse_transform(pd.DataFrame({"pca7": [1.0]})),
        "holds text": lambda: model.inverse_transform([["a", "b"]]),
        "need a dimension 'component'": lambda: model.inverse_transform(xr.DataArray(X[:, :2])),
        "lacks the column.*'d'.*It has 'a', 'b', 'c'": lambda: model.transform(TABLE[list("abc")]),
        "3 features, but PCA is expecting 4": lambda: model.transform(X[:, :3]),
        "cannot be truncated to n_components=3": lambda: model.truncate(3),
        "cannot be truncated to n_components=0.9999": lambda: model.truncate(0.9999),
    }
    for message, call in refusals.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="scores"):
        model.inverse_transform(model.to_dataset(TABLE))
