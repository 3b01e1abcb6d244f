"""Reduce embeddings in Parquet shards, keep their ids, and see that neighbours stay neighbours."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

import daskpca

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default="demo-output", help="where to write")
shards = parser.parse_args().folder / "shards"
shards.mkdir(parents=True, exist_ok=True)

# Images of digits stand in for the output of an embedding model.
vectors = load_digits().data.astype(np.float16)
for number, rows in enumerate(np.array_split(np.arange(len(vectors)), 4)):
    column = pa.FixedSizeListArray.from_arrays(vectors[rows].ravel(), vectors.shape[1])
    ids = [f"image-{row}" for row in rows]
    pq.write_table(pa.table({"id": ids, "embedding": column}), shards / f"{number}.parquet")

table = daskpca.open(shards, keep="id")
model = daskpca.PCA(0.9).fit(table)
scores = model.transform(table).compute()
print(model, scores.iloc[:3, :4], sep="\n\n")

W, b = model.to_affine()  # all that a server needs
before, after = (
    NearestNeighbors(n_neighbors=10).fit(points).kneighbors(return_distance=False)
    for points in (vectors, vectors @ W + b)
)
recall = np.mean([np.isin(old, new).mean() for old, new in zip(before, after, strict=True)])
print(f"\n{model.n_components_} of 64 values keep {recall:.0%} of the ten nearest neighbours.")
