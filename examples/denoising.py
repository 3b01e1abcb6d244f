"""Take the noise out of handwritten digits, without ever seeing a clean one.

Noise spreads over all 64 directions and the digits over few, so a projection drops mostly noise.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from daskpca import PCA

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default="demo-output", help="where to write")
folder = parser.parse_args().folder

clean = load_digits().data
noisy = clean + np.random.default_rng(0).normal(scale=4, size=clean.shape)

model = PCA(15).fit(noisy)
denoised = model.denoise(noisy)

stages = {"clean": clean, "noisy": noisy, "denoised": denoised}
figure, grid = plt.subplots(len(stages), 10, figsize=(9, 3), layout="constrained")
for (name, images), row in zip(stages.items(), grid, strict=True):
    print(f"{name:8}  RMS error {np.sqrt(np.mean((images - clean) ** 2)):.2f}")
    row[0].set_ylabel(name)
    for image, ax in zip(images, row, strict=False):
        ax.imshow(image.reshape(8, 8), cmap="gray_r", vmin=0, vmax=16)
        ax.set(xticks=[], yticks=[])
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "denoising.png")
print(f"Wrote {folder / 'denoising.png'}.")
