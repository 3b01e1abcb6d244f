"""Three blobs in three dimensions, and the plane that keeps most of their variance."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs

from daskpca import PCA, plotting

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default="demo-output", help="where to write")
folder = parser.parse_args().folder

points, blobs = make_blobs(600, centers=[[0, 0, 0], [8, 2, 7], [1, 8, 5]], random_state=0)

model = PCA(2)
scores = model.fit_transform(points)
print(model)

figure = plt.figure(figsize=(10, 4.5), layout="constrained")
space = figure.add_subplot(121, projection="3d", xlabel="x", ylabel="y", zlabel="z")
space.scatter(*points.T, c=[f"C{blob}" for blob in blobs], s=8)
space.set_box_aspect(None, zoom=0.88)
space.set_title("The data")
plane = plotting.scatter(scores, blobs, ax=figure.add_subplot(122, aspect="equal"))
plane.set_title(f"Two components keep {model.explained_variance_ratio_.sum():.0%} of the variance")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "blobs.png")
print(f"\nWrote {folder / 'blobs.png'}.")
