"""The gradient solver on Fashion-MNIST (Zalando), as Debian's dataset-fashion-mnist has it."""

import gzip
from pathlib import Path

import dask.array as da
import numpy as np

from benchmarks.datasets.matrices import variances, worst_error
from benchmarks.harness.measure import print_table
from daskpca import PCA

FOLDER = Path("/usr/share/datasets/fashion-mnist")
K, BATCH = 10, 1_000


def _read(name: str, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8)[header_bytes:]


def _row(label: str, values: np.ndarray, chunk_rows: int) -> list[str]:
    streamed, best = PCA(K, solver="gradient"), variances(values, K)
    for batch in np.split(values, len(values) // BATCH):
        streamed.partial_fit(batch)
    captured = (values @ streamed.components_.T).var(axis=0, ddof=1).sum() / best.sum()
    fitted = PCA(K, solver="gradient").fit(da.from_array(values, (chunk_rows, -1), name=False))
    error = worst_error(fitted.explained_variance_, best)
    return [
        label,
        f"{captured:.4%}",
        f"{chunk_rows:,}",
        str(len(fitted.variance_history_)),
        f"{error:.0e}",
    ]


def run(quick: bool) -> None:
    if not FOLDER.exists():
        print(f"The streams were not measured: install dataset-fashion-mnist, to have {FOLDER}.")
        return
    images = _read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784).astype(np.float32)
    by_class = images[np.argsort(_read("train-labels-idx1-ubyte.gz", 8), kind="stable")]
    rows = [
        _row(f"{order}, × {scale:g}", values * np.float32(scale), chunk_rows)
        for order, values, chunk_rows in [
            ("as stored", images, BATCH),
            ("by class", by_class, 5_000),
        ]
        for scale in ([1] if quick else [1, 1e8, 1e-8])
    ]
    header = ["Rows", "Captured by one streamed pass", "Chunks of `fit`", "Its passes", "Its error"]
    print_table(header, rows)
