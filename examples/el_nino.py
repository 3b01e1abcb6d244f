"""Find El Niño in sea surface temperatures, from Zarr to Zarr.

The data is the Met Office's OSTIA analysis, as monthly means from the iris-sample-data package:
© British Crown copyright, under the Open Government Licence.
"""

import argparse
from pathlib import Path

import iris_sample_data
import matplotlib.pyplot as plt
import xarray as xr

from daskpca import PCA, plotting

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default="demo-output", help="where to write")
folder = parser.parse_args().folder
source, result, picture = folder / "sst.zarr", folder / "eof.zarr", folder / "el_nino.png"

# A chunked store, as a large archive would be. From here on the data is never loaded whole.
with xr.open_dataset(Path(iris_sample_data.path, "ostia_monthly.nc")) as ostia:
    ostia.drop_encoding().chunk(time=12).to_zarr(source, mode="w", consolidated=False)
sst = xr.open_zarr(source, consolidated=False)["surface_temperature"].astype("float64")

# The seasons would be the first component, so each calendar month's mean is taken out.
climatology = sst.groupby("time.month").mean().compute()
anomalies = (sst.groupby("time.month") - climatology).assign_attrs(units="K")

model = PCA(3, weights="coslat").fit(anomalies)
model.to_zarr(result, anomalies, overwrite=True)
print(model)

scores = xr.open_zarr(result)["scores"].load()
nino34 = anomalies.sel(longitude=slice(190, 240)).mean(["latitude", "longitude"]).compute()
agreement = float(xr.corr(scores.sel(component=1), nino34))
print(f"\nThe first score follows the Niño 3.4 index with a correlation of {agreement:.2f}.")

figure, (top, bottom) = plt.subplots(2, figsize=(9, 5), layout="constrained")
plotting.components(model, 1, ax=top)
plotting.series(scores, 1, ax=bottom)
bottom.set_title("Its time series: El Niño above zero, La Niña below", fontsize="medium")
figure.suptitle("El Niño in monthly sea surface temperature anomalies")
credit = "Data: OSTIA, Met Office. © British Crown copyright, Open Government Licence."
figure.supxlabel(credit, fontsize="x-small", color="0.4")
figure.savefig(picture, dpi=110)
print(f"Wrote {source}, {result} and {picture}.")
