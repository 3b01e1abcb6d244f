"""Embeddings, the tables of Arrow and Polars, and arrays of more than two dimensions."""

from decimal import Decimal
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close, correlated, field
from references import SOLVERS

import daskpca
from daskpca import PCA
from daskpca.inputs.tables import arrow

X = correlated(90, 6).astype(np.float16)
IDS = [f"doc-{i}" for i in np.random.default_rng(0).permutation(90)]
EXPECTED = Reference(X, 2)
LISTS = {
    "fixed": pa.list_(pa.float32(), 6),
    "list": pa.list_(pa.float64()),
    "large": pa.large_list(pa.float32()),
    "half": pa.list_(pa.float16(), 6),
}


@pytest.fixture(autouse=True)
def small_batches(set_thresholds):
    set_thresholds(strip_bytes=7 * 4 * 16)


def embeddings(kind="fixed"):
    return pa.table({"emb": pa.FixedSizeListArray.from_arrays(X.ravel(), 6).cast(LISTS[kind])})


def shards(table):
    Path("shards").mkdir(exist_ok=True)
    for i, (top, rows) in enumerate([(0, 0), (0, 50), (50, 40)]):
        pq.write_table(table.slice(top, rows), f"shards/part-{i}.parquet", row_group_size=16)
    return "shards"


def as_pandas(result):
    for step in ("compute", "collect", "to_table", "to_pandas"):
        result = getattr(result, step)() if hasattr(type(result), step) else result
    return result


HOLDERS = {
    "Arrow": lambda table: table,
    "pandas, objects": lambda table: table.to_pandas(),
    "pandas, Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.from_arrow,
    "lazy Polars": lambda table: pl.from_arrow(table).lazy(),
    "Arrow dataset": lambda table: ds.dataset(shards(table)),
    "opened": lambda table: daskpca.open(shards(table)),
    "opened and changed": lambda table: daskpca.open(shards(table)).repartition(npartitions=2),
    "Dask": lambda table: dd.read_parquet(shards(table), dtype_backend="pyarrow"),
}


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_column_of_vectors(kind, hold):
    data, model = hold(embeddings(kind)), PCA(2)
    scores = model.fit_transform(data)
    close(model.explained_variance_, EXPECTED.variances)
    close(as_pandas(scores), EXPECTED.scores(X), 1e-5)
    assert isinstance(scores, ds.Dataset if isinstance(data, ds.Dataset) else type(data))
    assert model.variables_ == ("emb",) and "columns: emb (6 values)" in model.summary()
    for rebuilt in (model.denoise(data), model.inverse_transform(scores)):
        close(np.stack(as_pandas(rebuilt)["emb"]), EXPECTED.denoised(X), 1e-5)


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_columns_of_numbers_of_every_kind(hold):
    cents = np.round(100 * X[:, 1].astype(float))
    columns = {
        "a": X[:, 0].astype(float),
        "price": [Decimal(int(c)) / 100 for c in cents],
        "flag": pa.array(X[:, 2] > 10),
    }
    values = np.column_stack([X[:, 0], cents / 100, X[:, 2] > 10]).astype(float)
    table = pa.concat_tables(
        [pa.table(columns)[:89], pa.table({n: [None] for n in columns})], promote_options="default"
    )
    model, expected = PCA(2).fit(hold(table)), Reference(values[:89], 2)
    close(model.explained_variance_, expected.variances)
    other = hold(table.select(["flag", "price", "a"]).append_column("extra", [range(90)]))
    close(as_pandas(model.transform(other))[:89], expected.scores(values[:89]))
    close(np.ravel(as_pandas(model.reconstruction_error(other)))[:89], expected.errors(values[:89]))
    close(
        model.correlation(other),
        model.correlation(pd.DataFrame(values[:89], columns=list(columns))),
    )
    model.to_zarr("pca.zarr", other)
    close(xr.open_zarr("pca.zarr").scores[:89], expected.scores(values[:89]))


def test_a_series_of_vectors_and_vectors_beside_numbers():
    table = embeddings().to_pandas()
    for series in (table["emb"], pl.from_arrow(embeddings())["emb"], embeddings()["emb"]):
        close(PCA(2).fit(series).explained_variance_, EXPECTED.variances)
    both = table.assign(size=np.arange(90.0))
    model = PCA(2, weights={"size": 0.01}).fit(both)
    model.to_zarr("pca.zarr")
    values = np.column_stack([X, both["size"]])
    close(
        PCA.from_zarr("pca.zarr").transform(both[["size", "emb"]]),
        Reference(values, 2, [1] * 6 + [0.01]).scores(values),
    )


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize(
    ("odd", "message"),
    [(None, "no vector in row 23"), ([1.0] * 5, "5 values, and not of 6, in row 23")],
)
def test_a_null_or_ragged_vector_names_its_row(hold, odd, message):
    vectors = X.astype(float).tolist()
    vectors[23] = odd
    with pytest.raises(ValueError, match=f"'emb' has .*{message}"):
        PCA(2).fit(hold(pa.table({"emb": vectors})))


def test_vectors_that_dask_has_made_text():
    with pytest.raises(ValueError, match="convert-string"):
        PCA(2).fit(dd.from_pandas(embeddings().to_pandas(), 2))
    with dask.config.set({"dataframe.convert-string": False}):
        for frame in (
            dd.from_pandas(embeddings().to_pandas(), 2),
            dd.read_parquet(shards(embeddings())),
        ):
            close(PCA(2).fit(frame).explained_variance_, EXPECTED.variances)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kept", [0, np.inf])
@pytest.mark.parametrize("hold", ["opened", "lazy Polars"])
def test_every_solver_reads_batches(solver, kept, hold, set_thresholds):
    set_thresholds(most_kept_bytes=kept)
    close(
        PCA(2, solver=solver).fit(HOLDERS[hold](embeddings())).explained_variance_,
        EXPECTED.variances,
        1e-6,
    )


def test_ids_go_in_and_come_out():
    numbers = pa.array([2**62 + i if i != 5 else None for i in range(90)])
    table = embeddings().append_column("id", [IDS]).append_column("n", numbers)
    assert "--keep id" in refusal(f"fit {shards(table)} pca.zarr -k 2")
    assert "columns: emb (6 values)\n" in run("fit shards pca.zarr -k 2 --keep id --keep n").stdout
    assert xr.open_zarr("pca.zarr").scores["id"].values.tolist() == IDS
    run("transform pca.zarr shards out.parquet --keep n --keep id")
    out = pq.read_table("out.parquet")
    assert out.select(["id", "n"]).equals(table.select(["id", "n"]))
    assert out.schema.field("emb").type == pa.list_(pa.field("element", pa.float32()), 2)
    close(np.stack(out["emb"].to_numpy()), EXPECTED.scores(X), 1e-5)
    run("transform pca.zarr shards out.csv --keep id")
    assert pd.read_csv("out.csv")["id"].tolist() == IDS
    run("transform pca.zarr shards out.npy")
    close(np.load("out.npy"), EXPECTED.scores(X), 1e-5)
    assert "no column 'name'" in refusal("transform pca.zarr shards other.csv --keep name")


def test_a_folder_of_npy_shards():
    Path("vectors").mkdir()
    for i, part in enumerate(np.array_split(X, 12)):
        np.save(f"vectors/{i}.npy", part)
    close(fitted("vectors -k 2")["explained_variance"], EXPECTED.variances)
    close(xr.open_zarr("out.zarr").scores, EXPECTED.scores(X), 1e-5)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("axes", [0, -1, (2, 0)])
def test_axes_of_an_array_as_samples(axes, lazy):
    cube, own = correlated(30, 20).reshape(30, 4, 5), np.atleast_1d(axes) % 3
    front = np.moveaxis(cube, own, range(len(own)))
    flat = front.reshape(np.prod(front.shape[: len(own)]), -1)
    data, expected = da.from_array(cube, 3) if lazy else cube, Reference(flat, 2)
    PCA(2, sample_dims=axes).fit(data).to_zarr("pca.zarr", data)
    model = PCA.from_zarr("pca.zarr")
    close(
        scores := model.transform(data), expected.scores(flat).reshape(*front.shape[: len(own)], 2)
    )
    rebuilt = np.moveaxis(expected.denoised(flat).reshape(front.shape), range(len(own)), own)
    close(model.denoise(data), rebuilt)
    close(model.inverse_transform(scores), rebuilt)
    assert model.patterns().shape == (2, *front.shape[len(own) :])
    with pytest.raises(ValueError, match="each has shape"):
        model.transform(cube.reshape(30, 5, 4))


@pytest.mark.parametrize(
    "options", [{}, {"whiten": True, "standardize": True, "weights": np.arange(6.0)}]
)
def test_to_affine(options):
    model = PCA(3, **options).fit(values := X.astype(float))
    for one in (model, model.rotate(loadings="scaled")):
        W, b = one.to_affine()
        close(values @ W + b, one.transform(da.from_array(values)))
    with pytest.raises(ValueError, match="depend on each sample's time"):
        PCA(2, detrend=True).fit(field()).to_affine()


class Endless:
    def __len__(self):
        return 2

    def __getitem__(self, _):
        return self


@pytest.mark.parametrize(
    "data",
    [Endless(), [Endless()], {"a": [1]}, None, iter([]), "data.csv", embeddings().to_reader()],
    ids=lambda data: type(data).__name__,
)
def test_anything_else_is_refused_with_the_kinds_that_are_taken(data):
    with pytest.raises(TypeError, match=r"Polars, Arrow.* AnnData, and not a"):
        PCA(1).fit(data)


def test_a_row_group_is_never_held_whole(monkeypatch):
    pq.write_table(embeddings().append_column("id", [IDS]), "one.parquet")
    heights, to_pandas = [], arrow.to_pandas
    monkeypatch.setattr(
        arrow, "to_pandas", lambda t, *more: (heights.append(len(t)), to_pandas(t, *more))[1]
    )
    run("fit one.parquet pca.zarr -k 2 --keep id")
    assert (sum(heights), max(heights)) == (90, 7)  # and it is read once
    run("transform pca.zarr one.parquet out.parquet --keep id")
    assert (sum(heights), max(heights)) == (180, 7)
