"""Fit more data than the machine has memory for, in one pass.

The rows are generated chunk by chunk, so no disk is needed. For data of your own, put
dask.array.from_zarr(path) in their place.
"""

import argparse

import dask.array as da
import numpy as np
import psutil
from dask.utils import format_bytes

from daskpca import PCA

FEATURES = 256
memory = psutil.virtual_memory().total

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, help="by default, a tenth more than fit in memory")
rows = parser.parse_args().rows or int(1.1 * memory / (8 * FEATURES))

# Independent features around 280, whose variances fall as 1, 1/4, 1/9, ...
variances = 1 / np.arange(1, FEATURES + 1) ** 2
uniform = da.random.default_rng(0).random((rows, FEATURES), chunks=(10_000, -1))
X = 280 + (uniform - 0.5) * np.sqrt(12 * variances)
print(f"{format_bytes(X.nbytes)} of data, on a machine with {format_bytes(memory)}\n")

model = PCA(5)
print(model.plan(X), end="\n\n")
print(model.fit(X))
print(f"\nThe variances that were planted: {variances[:5].round(4)}")
