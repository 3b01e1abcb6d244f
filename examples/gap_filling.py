"""Hide a fifth of the sea surface temperatures, as clouds would, and estimate them again.

The data is the Met Office's OSTIA analysis, as monthly means from the iris-sample-data package:
© British Crown copyright, under the Open Government Licence.
"""

import argparse
from pathlib import Path

import iris_sample_data
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

from daskpca import PCA

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default="demo-output", help="where to write")
folder = parser.parse_args().folder

truth = xr.load_dataset(Path(iris_sample_data.path, "ostia_monthly.nc"))["surface_temperature"]
hidden = truth.notnull() & (np.random.default_rng(0).random(truth.shape) < 0.2)
cloudy = truth.where(~hidden).chunk(time=18)

model = PCA("cv", weights="coslat", missing="impute").fit(cloudy)
filled = model.fill(cloudy).compute()


def rms_error(estimate: xr.DataArray) -> float:
    return float(np.sqrt(((estimate - truth).where(hidden) ** 2).mean()))


print(f"RMS error on {int(hidden.sum()):,} hidden values")
print(f"  each cell's mean  {rms_error(cloudy.mean('time')):.2f} K")
print(
    f"  {model.n_components_} components     {rms_error(filled):.2f} K, from {model.n_passes_} read"
)

stages = xr.concat([cloudy, filled, truth], "data").assign_coords(data=["gaps", "filled", "truth"])
panels = stages.isel(time=20).reset_coords(drop=True).plot(row="data", size=1.9, aspect=4.5)
panels.set_titles("{value}")
panels.set_axis_labels("Longitude (°E)", "Latitude (°N)")
folder.mkdir(parents=True, exist_ok=True)
plt.savefig(folder / "gap_filling.png")
print(f"Wrote {folder / 'gap_filling.png'}.")
