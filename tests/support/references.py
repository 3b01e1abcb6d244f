"""Inputs with known structure, and the independent computation that results are held against."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np

EPS = np.finfo(np.float64).eps

SOLVERS = ["auto", "covariance", "tsqr", "gram", "krylov", "gradient"]
STABLE_SOLVERS = [solver for solver in SOLVERS if solver != "covariance"]
ITERATIVE_SOLVERS = ["krylov", "gradient"]


class Reference(NamedTuple):
    variances: np.ndarray
    axes: np.ndarray
    matrix: np.ndarray


def reference(X, *, center=True, standardize=False, weights=1.0):
    """A float64 SVD of the values, centred twice so that the mean's own rounding is gone too."""
    X = np.asarray(X, dtype=np.float64)
    centred = X - X.mean(axis=0)
    centred -= centred.mean(axis=0)
    scale = centred.std(axis=0, ddof=1) if standardize else np.ones(X.shape[1])
    matrix = (centred if center else X) / np.where(scale > 0, scale, 1) * weights
    matrix[:, scale == 0] = 0  # standardising takes out a constant feature, even without centring
    rows = matrix / np.sqrt(len(X) - 1)
    if len(rows) > 10 * rows.shape[1]:  # LAPACK's own first step, which spares the left vectors
        rows = np.linalg.qr(rows, mode="r")
    _, values, axes = np.linalg.svd(rows, full_matrices=False)
    axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    return Reference(values**2, axes, matrix)


def assert_right(model, expected, tol=1e-6):
    """The promise: each variance within ``tol``, or within the floor of LAPACK's own error."""
    true = expected.variances[: model.n_components_]
    floor = 100 * EPS * np.sqrt(true[0]) * np.maximum(np.sqrt(true), 100 * EPS * np.sqrt(true[0]))
    error = np.abs(model.explained_variance_ - true)
    assert (error <= np.maximum(tol * true, floor)).all(), (model.explained_variance_, true)
    gram = model.components_ @ model.components_.T
    np.testing.assert_allclose(gram, np.eye(len(gram)), atol=1e-10)


def worst_error(model, expected):
    return np.abs(model.explained_variance_ / expected.variances[: model.n_components_] - 1).max()


def with_spectrum(n, p, deviations, seed=0):
    """Centred data whose standard deviations along random axes are exactly these."""
    random = np.random.default_rng(seed)
    scores = random.standard_normal((n, len(deviations)))
    left = np.linalg.qr(scores - scores.mean(axis=0))[0]
    right = np.linalg.qr(random.standard_normal((p, len(deviations))))[0]
    return (left * np.asarray(deviations) * np.sqrt(n - 1)) @ right.T


def planted(n, p, modes=40, seed=0, dtype=np.float32):
    """Modes of standard deviation √p/2 · i^-½ under noise of 0.3, with means near 280."""
    random = np.random.default_rng(seed)
    modes = min(modes, p)
    axes = np.linalg.qr(random.standard_normal((p, modes)))[0].T
    scores = random.standard_normal((n, modes)) * np.sqrt(p / np.arange(1, modes + 1)) / 2
    noise = random.normal(scale=0.3, size=(n, p))
    return (scores @ axes + noise + random.normal(280, 5, p)).astype(dtype)


def counted(X, chunks):
    """A Dask array of ``X``, and how often each of its chunks has been read."""
    reads = Counter()

    def read(chunk, block_id):
        reads[block_id] += 1
        return chunk

    lazy = da.from_array(X, chunks, name=False, asarray=False)
    return lazy.map_blocks(read, meta=lazy._meta, name=f"counted-{lazy.name}"), reads


def reads_of_each(array, reads):
    """The one number of times that every chunk was read."""
    (count,) = {reads[index] for index in np.ndindex(array.numblocks)}
    return count


def scratch_files(folder):
    """The files without a name in this folder that this process has open. Linux only."""
    links = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    return [link for link in links if link.startswith(str(folder)) and link.endswith("(deleted)")]
