"""Find El Niño in raw sea surface temperatures with one command, and draw it.

The data is the Met Office's OSTIA analysis, as monthly means from the iris-sample-data package:
© British Crown copyright, under the Open Government Licence.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import iris_sample_data
import matplotlib.pyplot as plt
import xarray as xr

from daskpca import PCA, plotting

COMMAND = "fit sst.nc enso.nc -k 3 --anomalies month --weights area"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default="demo-output", help="where to write")
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)
shutil.copy(Path(iris_sample_data.path, "ostia_monthly.nc"), folder / "sst.nc")

print(f"$ daskpca {COMMAND}", flush=True)
subprocess.run(
    [sys.executable, "-m", "daskpca", *COMMAND.split(), "--overwrite"], cwd=folder, check=True
)
model, scores = PCA.from_netcdf(folder / "enso.nc"), xr.load_dataset(folder / "enso.nc")["scores"]

box = xr.load_dataset(folder / "sst.nc")["surface_temperature"].sel(longitude=slice(190, 240))
months = box.mean(["latitude", "longitude"]).groupby("time.month")
agreement = float(xr.corr(scores.sel(component=1), months - months.mean()))
print(f"\nThe first score follows the Niño 3.4 index with a correlation of {agreement:.2f}.")

figure, (top, bottom) = plt.subplots(2, figsize=(9, 5), layout="constrained")
plotting.components(model, 1, ax=top)
plotting.series(scores, 1, ax=bottom)
bottom.set_title("Its time series: El Niño above zero, La Niña below", fontsize="medium")
figure.suptitle("El Niño in monthly sea surface temperature anomalies")
credit = "Data: OSTIA, Met Office. © British Crown copyright, Open Government Licence."
figure.supxlabel(credit, fontsize="x-small", color="0.4")
figure.savefig(folder / "el_nino.png", dpi=110)
print(f"Wrote {folder / 'el_nino.png'}.")
