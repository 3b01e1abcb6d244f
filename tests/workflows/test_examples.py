"""Each example runs, and shows what it says that it shows."""

import gzip
import re
import runpy
import shlex
import struct
import sys
from pathlib import Path

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from daskpca import PCA
from daskpca.cli import main

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example in an empty folder, and returns its variables."""

    def run_example(name, *arguments):
        script = str(ROOT / "examples" / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        return runpy.run_path(script, run_name="__main__")

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield run_example
    plt.close("all")


def variances(X):
    return np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / (len(X) - 1)


def assert_is_a_picture(path):
    assert plt.imread(path)[..., :3].std() > 0.05


def test_el_nino_and_the_readme_commands_that_follow_it(run):
    example = run("el_nino", "demo-output")
    result = xr.load_dataset("demo-output/enso.nc")
    # From weights by the cosine of latitude, which on this regular grid are nearly the same.
    assert_allclose(result.explained_variance_ratio, [0.65881822, 0.13936560, 0.04592110], 1e-5)
    assert result.scores.dims == ("time", "component")
    assert example["agreement"] > 0.95
    assert_is_a_picture("demo-output/el_nino.png")

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    first_fit = readme.partition("## A first fit")[2]
    for command in re.findall(r"^daskpca ((?:fit|plot) .*)", first_fit, re.MULTILINE):
        outcome = CliRunner().invoke(main, shlex.split(command))
        assert outcome.exit_code == 0, outcome.output
    xr.testing.assert_equal(xr.load_dataset("enso.nc").patterns, result.patterns)
    assert_is_a_picture("enso.png")


def test_gap_filling(run):
    example = run("gap_filling", "out")
    filled, truth, hidden = (example[name].to_numpy() for name in ("filled", "truth", "hidden"))
    assert np.sqrt(np.mean((filled - truth)[hidden] ** 2)) <= 0.32
    assert_array_equal(filled[~hidden], truth[~hidden])
    assert example["model"].n_passes_ == 1
    assert_is_a_picture("out/gap_filling.png")


def test_larger_than_memory(run):
    example = run("larger_than_memory", "--rows", "12000")
    model = example["model"]
    assert model.n_passes_ == 1
    assert_allclose(model.explained_variance_, variances(example["X"].compute())[:5], 1e-6)
    assert_allclose(model.explained_variance_, example["variances"][:5], 0.05)


def test_stream(run):
    example = run("stream", "out")
    expected = variances(example["images"])[:5]
    assert_allclose(PCA.from_zarr("out/stream.zarr").explained_variance_, expected, 1e-6)
    assert_allclose(example["lean"].explained_variance_, expected, 0.01)


def test_classification(run):
    example = run("classification")
    accuracies = example["accuracies"]
    assert (example["k90"], example["best"]) == (21, 17)
    assert accuracies["no PCA"] == pytest.approx(0.9800, abs=5e-5)
    assert accuracies["k by search"] == pytest.approx(0.9822, abs=5e-5)
    assert accuracies["90%, gradient"] == accuracies["90%, covariance"]


def write_npz(arrays):
    np.savez("mnist.npz", **arrays)
    return "mnist.npz"


def write_idx(arrays):
    for key, values in arrays.items():
        part = "train" if key.endswith("train") else "t10k"
        kind = "images" if key.startswith("x") else "labels"
        header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
        path = Path(f"{part}-{kind}-idx{values.ndim}-ubyte.gz")
        path.write_bytes(gzip.compress(header + values.tobytes()))
    return "."


@pytest.mark.parametrize("write", [write_npz, write_idx])
def test_classification_reads_files(run, write):
    labels = np.arange(90, dtype=np.uint8) % 3
    images = np.random.default_rng(0).integers(100, size=(90, 3, 4), dtype=np.uint8)
    images[np.arange(90), labels] += 150
    parts = (*np.split(images, [60]), *np.split(labels, [60]))
    arrays = dict(zip(("x_train", "x_test", "y_train", "y_test"), parts, strict=True))
    example = run("classification", write(arrays), "--search-rows", "40")
    for loaded, written in zip(example["data"], parts, strict=True):
        assert_array_equal(loaded.reshape(written.shape), written)
    assert example["accuracies"]["90%, covariance"] == 1


def test_denoising(run):
    example = run("denoising", "out")
    before, after = (np.std(example[name] - example["clean"]) for name in ("noisy", "denoised"))
    assert after < 0.7 * before
    assert_is_a_picture("out/denoising.png")


def test_blobs(run):
    example = run("blobs", "out")
    assert_allclose(example["scores"].var(axis=0, ddof=1), variances(example["points"])[:2], 1e-6)
    assert_is_a_picture("out/blobs.png")


def test_dask_ml_pipeline(run):
    example = run("dask_ml_pipeline", "--rows", "1000")
    assert isinstance(example["pipeline"][0].transform(example["X"]), da.Array)
    assert isinstance(example["clusters"], da.Array)
    assert example["agreement"] == 1


def test_embeddings(run):
    example = run("embeddings", "out")
    assert example["model"].n_components_ == 21 and example["recall"] > 0.8
    assert example["scores"].index[-1] == "image-1796"


def test_single_cells(run):
    shares = run("single_cells", "out")["adata"].uns["pca"]["variance_ratio"]
    assert shares[2] > 3 * shares[3]  # four kinds of cell differ in three directions
    assert_is_a_picture("out/cells.png")
