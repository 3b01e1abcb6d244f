"""Embeddings in Parquet shards, single cells in a backed file, and a large CSV file."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.datasets.matrices import FOLDER, Matrix
from benchmarks.datasets.topics import Cells, Topics
from benchmarks.harness.contenders import Work
from benchmarks.harness.measure import interleaved, print_ratios

WIDTH, K, SHARD_ROWS = 768, 128, 100_000


def _shards(n: int) -> Path:
    """As pyarrow writes them by default, with one row group in each."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not (path := FOLDER / f"embeddings-{n}").exists():
        partial = path.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        for i, block in enumerate(Matrix(n, WIDTH, (SHARD_ROWS, WIDTH)).lazy().blocks):
            values = (block.compute() - np.float32(280)).ravel()
            ids = [f"doc-{i}-{row}" for row in range(len(values) // WIDTH)]
            table = pa.table({"id": ids, "emb": pa.FixedSizeListArray.from_arrays(values, WIDTH)})
            pq.write_table(table, partial / f"{i:03}.parquet")
        partial.rename(path)
    return path


def _batches(path: Path) -> Iterator[np.ndarray]:
    import pyarrow.parquet as pq

    for file in sorted(path.iterdir()):
        for batch in pq.ParquetFile(file).iter_batches(10_000, columns=["emb"]):
            yield batch["emb"].flatten().to_numpy().reshape(-1, WIDTH)


def _fit(path: Path, variable: str | None, k: int) -> Work:
    import dask.dataframe  # noqa: F401  (imports are not timed)

    import daskpca

    return lambda: daskpca.PCA(k).fit(daskpca.open(path, variables=variable)).explained_variance_


def _commands(path: Path, in_one: bool) -> Work:
    import dask.dataframe  # noqa: F401

    from daskpca.cli import main

    def work() -> None:
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
            fit = f"fit {path} {out}/pca.zarr -k {K} --keep id"
            transform = f"transform {out}/pca.zarr {path} {out}/scores.parquet --keep id"
            for line in [fit] if in_one else [f"{fit} --no-scores", transform]:
                main(line.split(), standalone_mode=False)

    return work


def _faiss(path: Path, n: int) -> Work:
    import faiss

    def work() -> None:
        values, top = np.empty((n, WIDTH), np.float32), 0
        for batch in _batches(path):
            values[top : top + len(batch)] = batch
            top += len(batch)
        model = faiss.PCAMatrix(WIDTH, K)
        model.max_points_per_d = n  # or it would take a sample
        model.train(values)

    return work


def _incremental(path: Path) -> Work:
    from sklearn.decomposition import IncrementalPCA

    def work() -> None:
        model = IncrementalPCA(K)
        for batch in _batches(path):
            model.partial_fit(batch)

    return work


def _pp_pca(cells: Cells) -> Work:
    import anndata

    import daskpca

    return lambda: daskpca.pp.pca(anndata.read_h5ad(cells.path, backed="r"), cells.k)


def _scanpy(cells: Cells) -> Work:
    """On Dask, which is several times faster than with the matrix loaded."""
    import scanpy as sc

    def run(values: Any) -> None:
        sc.pp.pca(data := sc.AnnData(values), cells.k, svd_solver="covariance_eigh")
        np.asarray(data.obsm["X_pca"])

    run(cells.lazy()[:3000])  # compiles its kernels
    return lambda: run(cells.lazy())


def _csv(n: int) -> Path:
    import pyarrow as pa
    from pyarrow import csv

    if not (path := FOLDER / f"table-{n}.csv").exists():
        names = [f"x{i}" for i in range(100)]
        with csv.CSVWriter(
            path.with_suffix(".partial"), pa.schema(dict.fromkeys(names, pa.float32()))
        ) as writer:
            for block in Matrix(n, 100, (SHARD_ROWS, 100)).lazy().blocks:
                writer.write(pa.table(list(block.compute().T), names))
        path.with_suffix(".partial").rename(path)
    return path


def _scan(path: Path) -> Work:
    import duckdb

    def work() -> None:
        duckdb.sql("SET enable_progress_bar = false")
        duckdb.read_csv(str(path)).sum("COLUMNS(*)").fetchall()

    return work


def embeddings(n: int, repeats: int) -> None:
    path, tenth = _shards(n), _shards(n // 10)
    jobs = {
        "daskpca `fit`": (_fit, path, "emb", K),
        "faiss `PCAMatrix`, with loading": (_faiss, path, n),
        "scikit-learn `IncrementalPCA`": (_incremental, path),
        "`daskpca fit`, then `transform` to Parquet": (_commands, path, False),
        "the same, on a tenth of the rows": (_commands, tenth, False),
        "`daskpca fit` with stored scores": (_commands, path, True),
    }
    print_ratios(f"{n:,} × {WIDTH} in Parquet, k = {K}", interleaved(jobs, repeats))


def single_cells(n: int, repeats: int) -> None:
    (cells := Cells(Topics(n, 2_000, 0.1))).store()
    jobs = {
        "`daskpca.pp.pca`, backed": (_pp_pca, cells),
        "scanpy, on Dask": (_scanpy, cells),
    }
    print_ratios(f"{cells}, with scores", interleaved(jobs, repeats))


def text(n: int, repeats: int) -> None:
    path = _csv(n)
    jobs = {"one scan by DuckDB": (_scan, path), "daskpca `fit`": (_fit, path, None, 10)}
    print_ratios(
        f"{path.stat().st_size / 1e9:.1f} GB of CSV, {n:,} × 100", interleaved(jobs, repeats)
    )


def run(quick: bool) -> None:
    embeddings(*((50_000, 1) if quick else (2_000_000, 3)))
    single_cells(*((40_000, 1) if quick else (1_000_000, 3)))
    text(*((100_000, 1) if quick else (2_100_000, 3)))
