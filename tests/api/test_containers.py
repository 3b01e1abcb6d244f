"""Every kind of container goes in, and the same kind comes out."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from labelled import Reference, close, correlated, field, nothing_computed

from daskpca import PCA

X = correlated(30, 4).round(2).astype("f4").astype("f8")
TABLE = pd.DataFrame(X, pd.date_range("2000", periods=30, name="day"), list("abcd"))
REFERENCE = Reference(X, 2)


def memmap(folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r")


def zarr_array(**options):
    return lambda folder: zarr.create_array(folder / "x.zarr", data=X, chunks=(4, 2), **options)


def unknown_length(_folder):
    padded = da.from_array(np.insert(X, [10] * 10, -1, axis=0), chunks=(10, 3))
    return padded[padded[:, 0] != -1]


def filtered(frame):
    return frame[frame.a != -1]


def parquet(folder, partitions):
    dd.from_pandas(TABLE.assign(note="text"), partitions).to_parquet(folder / "table")
    return filtered(dd.read_parquet(folder / "table"))[list("abcd")]


def with_empty_partitions(_folder):
    pieces = [TABLE[:10] * 0 - 1, TABLE[:10], TABLE[:0], TABLE[10:]]
    return filtered(dd.from_map(lambda i: pieces[i], range(4), meta=TABLE[:0]))


MIXED = {"a": "Float64", "b": "float64[pyarrow]", "c": pd.SparseDtype("f8"), "d": object}
LEVELS = pd.MultiIndex.from_product([range(10), list("xyz")], names=["component", "weights"])

CONTAINERS = {
    "numpy": (lambda _: X, np.ndarray),
    "fortran": (lambda _: np.asfortranarray(X), np.ndarray),
    "objects": (lambda _: X.astype(object), np.ndarray),
    "memmap": (memmap, np.ndarray),
    "matrix": (lambda _: X.view(np.matrix), np.ndarray),
    "lists": (lambda _: X.tolist(), np.ndarray),
    "masked": (lambda _: np.ma.array(X), np.ndarray),
    "zarr": (zarr_array(), da.Array),
    "sharded": (zarr_array(shards=(8, 4)), da.Array),
    "zarr 2": (zarr_array(zarr_format=2), da.Array),
    "dask": (lambda _: da.from_array(X, ((7, 0, 22, 1), 3)), da.Array),
    "unknown length": (unknown_length, da.Array),
    "pandas": (lambda _: TABLE, pd.DataFrame),
    "extension types": (lambda _: TABLE.astype(MIXED), pd.DataFrame),
    "levels": (lambda _: TABLE.set_axis(LEVELS), pd.DataFrame),
    "dask frame": (lambda _: dd.from_pandas(TABLE, 3), dd.DataFrame),
    "parquet": (lambda folder: parquet(folder, 3), dd.DataFrame),
    "one parquet file": (lambda folder: parquet(folder, 1), dd.DataFrame),
    "empty partitions": (with_empty_partitions, dd.DataFrame),
    "dataarray": (lambda _: xr.DataArray(TABLE), xr.DataArray),
}


def computed(result):
    return result.compute() if hasattr(result, "compute") else result


@pytest.mark.parametrize(("make", "kind"), CONTAINERS.values(), ids=CONTAINERS)
def test_the_same_kind_comes_out(make, kind, tmp_path):
    data, model = make(tmp_path), PCA(2)
    scores = model.fit_transform(data)
    with nothing_computed():
        denoised, rebuilt = model.denoise(data), model.inverse_transform(model.transform(data))
        errors, likelihoods = model.reconstruction_error(data), model.score_samples(data)
    assert {type(scores), type(denoised), type(rebuilt)} == {kind}
    series = {pd.DataFrame: pd.Series, dd.DataFrame: dd.Series}.get(kind, kind)
    assert {type(errors), type(likelihoods)} == {series}
    close(computed(scores), REFERENCE.scores(X))
    close(computed(denoised), REFERENCE.denoised(X))
    close(computed(rebuilt), REFERENCE.denoised(X))
    close(computed(errors), REFERENCE.errors(X))
    close(model.score(data), computed(likelihoods).mean())
    close(model.correlation(data), np.corrcoef(REFERENCE.scores(X).T, X.T)[:2, 2:])
    close(model.to_dataset(data)["scores"], REFERENCE.scores(X))
    close(model.partial_fit(data).explained_variance_, REFERENCE.variances * 58 / 59)


@pytest.mark.parametrize(
    "name", ["unknown length", "levels", "one parquet file", "empty partitions"]
)
def test_scores_are_saved(name, tmp_path):
    data = CONTAINERS[name][0](tmp_path)
    PCA(2).fit(data).to_zarr(tmp_path / "pca.zarr", data)
    scores = xr.open_zarr(tmp_path / "pca.zarr")["scores"]
    close(scores, REFERENCE.scores(X))
    close(PCA.from_zarr(tmp_path / "pca.zarr").inverse_transform(scores), REFERENCE.denoised(X))


SINGLE = {
    "numpy": lambda table: table.to_numpy(),
    "dask": lambda table: da.from_array(table.to_numpy(), (10, 2)),
    "pandas": lambda table: table,
    "nullable": lambda table: table.astype("Float32"),
    "dask frame": lambda table: dd.from_pandas(table, 2),
    "dataarray": lambda table: xr.DataArray(table).chunk(day=7),
}


@pytest.mark.parametrize("make", SINGLE.values(), ids=SINGLE)
def test_float32_stays_float32(make):
    data = make(TABLE.astype("f4"))
    model = PCA(2).fit(data)
    scores = model.transform(data)
    others = model.denoise(data), model.reconstruction_error(data), model.score_samples(data)
    for result in (scores, model.inverse_transform(scores), *others):
        assert result.values.dtype == "f4" if hasattr(result, "values") else result.dtype == "f4"
        assert np.asarray(computed(result)).dtype == "f4"
    assert model.components_.dtype == model.mean_.dtype == "f8"


def test_a_dask_frame_keeps_its_index_and_divisions():
    frame = dd.from_pandas(TABLE, 3)
    model = PCA(2).fit(frame)
    scores = model.transform(frame[list("dcba")].assign(note="text"))
    assert scores.divisions == frame.divisions
    assert (scores.index.name, scores.index.dtype) == ("day", TABLE.index.dtype)
    pd.testing.assert_frame_equal(scores.compute(), model.transform(TABLE))
    joined = frame.join(scores)
    close(joined[joined.a > 10].pca1.compute(), REFERENCE.scores(X)[X[:, 0] > 10, 1])
    assert model.to_dataset(frame).indexes["day"].equals(TABLE.index)


def masked(values):
    return np.ma.masked_equal(np.nan_to_num(values, nan=-9999), -9999)


MISSING = {
    "masked": masked,
    "masked rows": lambda values: list(masked(values)),
    "masked chunks": lambda values: da.from_array(masked(values), (7, 3)),
    "nullable": lambda values: pd.DataFrame(values).astype("Float64"),
    "objects": lambda values: pd.DataFrame(values).astype("Float64").to_numpy(object),
    "arrow": lambda values: pd.DataFrame(values).astype("float64[pyarrow]"),
    "lazy nullable": lambda values: dd.from_pandas(pd.DataFrame(values).astype("Float64"), 2),
    "lazy arrow": lambda v: dd.from_pandas(pd.DataFrame(v).astype("float64[pyarrow]"), 2),
}


@pytest.mark.parametrize("make", MISSING.values(), ids=MISSING)
def test_each_way_to_say_missing(make):
    def padded(values):
        return np.pad(values, ((1, 0), (0, 1)), constant_values=np.nan)

    data = make(padded(X))
    close(computed(PCA(2).fit(data).denoise(data)), padded(REFERENCE.denoised(X)))


def test_nullable_integers_and_booleans():
    table = pd.DataFrame({"n": (100 * X[:, 0]).round(), "flag": X[:, 1] > 10, "x": X[:, 2]})
    expected = Reference(table.astype("f8"), 2).variances
    for types in ({"n": "Int64", "flag": "boolean"}, {"n": "int32[pyarrow]", "flag": bool}):
        close(PCA(2).fit(table.astype(types)).explained_variance_, expected)
        dataset = xr.Dataset.from_dataframe(table.astype(types))
        close(PCA(2).fit(dataset).explained_variance_, expected)


def test_scores_come_back_in_any_container():
    model, scores = PCA(2).fit(TABLE), pd.DataFrame(REFERENCE.scores(X), columns=["pca0", "pca1"])
    expected = REFERENCE.denoised(X)
    for given in (scores[["pca1", "pca0"]], scores.astype("Float64"), scores.to_numpy().tolist()):
        close(model.inverse_transform(given), expected)
    row = model.inverse_transform(scores.iloc[3, ::-1])
    pd.testing.assert_series_equal(row, pd.Series(expected[3], TABLE.columns, name=3))
    close(model.inverse_transform(scores.to_numpy()[3]), expected[3])
    assert np.isnan(model.inverse_transform(masked(np.full((1, 2), np.nan)))).all()


@pytest.mark.parametrize("data", [X, TABLE, field()], ids=["array", "table", "field"])
def test_no_samples_have_no_scores(data):
    model = PCA(2).fit(data)
    assert model.transform(data[:0]).shape == (0, 2)
    assert model.denoise(data[:0]).shape == (0, *data.shape[1:])


def test_lazy_fields_are_read_only_when_computed():
    reads = []

    def read(chunk):
        reads.append(chunk.shape)
        return chunk

    data, model = field().chunk(time=8, lon=3), PCA(2).fit(field())
    data = data.copy(data=data.data.map_blocks(read, meta=np.empty((0, 0, 0))))
    data = data.assign_coords(season=data.time.dt.month.chunk(time=5))
    methods = (model.transform, model.denoise, model.correlation, model.regression)
    with nothing_computed():
        model.plan(data)
        results = [method(data) for method in (*methods, model.score_samples, model.to_dataset)]
    assert not reads
    for result in results:
        reads.clear()
        result.compute()
        assert len(reads) == 6


@pytest.fixture
def packed(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 10.0, "_FillValue": -32768}
    data = field().assign_attrs(valid_range=[-2000, 2000])
    data.to_netcdf(tmp_path / "sst.nc", encoding={"sst": packing})
    return tmp_path / "sst.nc"


@pytest.mark.parametrize("chunks", [None, {"time": (5, 12, 7), "lon": (1, 5)}])
@pytest.mark.parametrize("mask_and_scale", [True, False])
def test_results_of_a_packed_file_are_written_as_they_are(packed, chunks, mask_and_scale, tmp_path):
    values = xr.load_dataarray(packed)
    reference = Reference(values, 3)
    with xr.open_dataset(packed, chunks=chunks, mask_and_scale=mask_and_scale) as data:
        before = dict(data.sst.attrs)
        model = PCA(3).fit(data)
        model.denoise(data).to_zarr(tmp_path / "denoised", consolidated=False)
        model.transform(data).to_zarr(tmp_path / "scores", consolidated=False)
        assert list(data.sst.attrs) == list(before)
    denoised = xr.open_zarr(tmp_path / "denoised", consolidated=False).sst
    close(denoised, reference.denoised(values))
    assert denoised.attrs == {"units": "K"}
    close(xr.open_zarr(tmp_path / "scores", consolidated=False).scores, reference.scores(values))


def test_results_of_a_selection_from_zarr_2_are_written_as_they_are(tmp_path):
    source = field(12).assign_coords(month=lambda data: data.time.dt.month).chunk(time=5, lat=3)
    source.to_zarr(tmp_path / "sst", zarr_format=2)
    data = xr.open_zarr(tmp_path / "sst").sst.isel(time=slice(3, None), lat=slice(1, None))
    model = PCA(2).fit(data)
    scores = model.transform(data)
    results = [scores, model.denoise(data), model.inverse_transform(scores), model.regression(data)]
    for i, result in enumerate(results):
        result.to_zarr(tmp_path / str(i), consolidated=False)
        stored = xr.open_zarr(tmp_path / str(i), consolidated=False)[result.name]
        xr.testing.assert_identical(stored, result)


@pytest.mark.parametrize("mask_and_scale", [True, False])
def test_a_file_opened_without_chunks_is_not_loaded(packed, mask_and_scale):
    values = xr.load_dataarray(packed)
    with xr.open_dataarray(packed, mask_and_scale=mask_and_scale) as data:
        scores = PCA(3).fit(data).transform(data.T)
        assert "values with dtype" in repr(data)  # how xarray shows what is still on disk
    assert isinstance(scores.data, np.ndarray)
    close(scores, Reference(values, 3).scores(values))
