"""Learn from a stream with partial_fit: save the model, load it, and go on.

The stream is the handwritten digits, sorted by class so that it drifts as much as it can.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from daskpca import PCA

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default="demo-output", help="where to write")
store = parser.parse_args().folder / "stream.zarr"

images, digits = load_digits(return_X_y=True)
batches = np.array_split(images[np.argsort(digits, kind="stable")], 20)

exact = PCA(5)
for batch in batches[:10]:
    exact.partial_fit(batch)
exact.to_zarr(store, overwrite=True)

# Another day, in another process: the store holds all that is needed of the earlier batches.
exact = PCA.from_zarr(store)
for batch in batches[10:]:
    exact.partial_fit(batch)
exact.to_zarr(store, overwrite=True)

# Where features are too many for an exact summary, this solver keeps only a few times k vectors.
lean = PCA(5, solver="gradient")
for batch in batches:
    lean.partial_fit(batch)

print("Explained variances")
print("  fit on everything   ", PCA(5).fit(images).explained_variance_.round(3))
print("  streamed and resumed", exact.explained_variance_.round(3))
print("  streamed by gradient", lean.explained_variance_.round(3))
