"""Classify images by their five nearest neighbours, with and without PCA.

The images are scikit-learn's digits, or else MNIST (LeCun, Cortes and Burges) or Fashion-MNIST
(Zalando) from a path that you give.
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from daskpca import PCA


def read_idx(path: Path) -> np.ndarray:
    """After four bytes that end in the number of axes come the axes' sizes, then the values."""
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def load(path: Path | None) -> list[np.ndarray]:
    """Training images, test images, training labels and test labels."""
    if path is None:
        return train_test_split(*load_digits(return_X_y=True), random_state=0)
    if path.is_dir():
        kinds, parts = ("images-idx3", "labels-idx1"), ("train", "t10k")
        arrays = [read_idx(path / f"{part}-{kind}-ubyte.gz") for kind in kinds for part in parts]
    else:
        with np.load(path) as archive:
            arrays = [archive[name] for name in ("x_train", "x_test", "y_train", "y_test")]
    return [images.reshape(len(images), -1).astype(float) for images in arrays[:2]] + arrays[2:]


def accuracy(model: PCA | None, X_train, X_test, y_train, y_test) -> float:
    if model is not None:
        X_train, X_test = model.transform(X_train), model.transform(X_test)
    return KNeighborsClassifier(5).fit(X_train, y_train).score(X_test, y_test)


def search(X: np.ndarray, y: np.ndarray, most: int) -> int:
    """The best k on a held-out part of the training data. One fit serves every k."""
    split = train_test_split(X, y, random_state=0)
    model = PCA(most).fit(split[0])
    candidates = np.unique(np.linspace(most / 10, most, 10).round().astype(int)).tolist()
    return max(candidates, key=lambda k: accuracy(model.truncate(k), *split))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?", type=Path, help="an mnist.npz, or a folder of *-ubyte.gz")
parser.add_argument("--search-rows", type=int, default=10_000, help="images to search for k on")
options = parser.parse_args()
X_train, _, y_train, _ = data = load(options.path)

spectrum = PCA(0.95).fit(X_train)
k90, k95 = spectrum.truncate(0.9).n_components_, spectrum.n_components_
best = search(X_train[: options.search_rows], y_train[: options.search_rows], most=k95)
print(f"The first components explain {spectrum.explained_variance_ratio_[:3]} of the variance.")
print(f"90% needs {k90} components, and 95% needs {k95}. The search prefers {best}.\n")

models = {
    "no PCA": None,
    "90%, covariance": PCA(k90, solver="covariance"),
    "90%, gradient": PCA(k90, solver="gradient"),
    "k by search": PCA(best),
}
accuracies = {}
print(f"{'':16} {'features':>8} {'passes':>6} {'PCA (s)':>8} {'5-NN (s)':>8} {'accuracy':>8}")
for name, model in models.items():
    start = time.perf_counter()
    k, passes = X_train.shape[1], 0
    if model is not None:
        model.fit(X_train)
        k, passes = model.n_components_, model.n_passes_
    fitted = time.perf_counter()
    accuracies[name] = accuracy(model, *data)
    times = f"{fitted - start:8.2f} {time.perf_counter() - fitted:8.2f}"
    print(f"{name:16} {k:8} {passes:6} {times} {accuracies[name]:8.4f}")
