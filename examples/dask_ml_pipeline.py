"""PCA and then dask-ml's KMeans, in a scikit-learn pipeline that never loads its input."""

import argparse

from dask_ml.cluster import KMeans
from dask_ml.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from daskpca import PCA

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=20_000)
rows = parser.parse_args().rows

X, blobs = make_blobs(rows, n_features=100, centers=4, chunks=(5_000, 100), random_state=0)

# The scores stay lazy, so each step of KMeans reads X again. Where they fit in memory,
# fitting it on model.transform(X).persist() saves those reads.
pipeline = make_pipeline(PCA(3), KMeans(4, oversampling_factor=20, init_max_iter=2, random_state=0))
clusters = pipeline.fit(X).predict(X)
print(f"Still lazy: {clusters}")

agreement = adjusted_rand_score(blobs.compute(), clusters.compute())
print(f"Agreement with the true blobs (adjusted Rand index): {agreement:.3f}")
