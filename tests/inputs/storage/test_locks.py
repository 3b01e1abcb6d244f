"""No thread is inside the netCDF or HDF5 library while xarray reads with it."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from commands import in_an_empty_folder  # noqa: F401
from labelled import close, correlated

import daskpca
from daskpca import MCA, PCA

VALUES = correlated(64, 6)


@pytest.fixture
def xarrays_lock():
    """Saves x.nc, and gives the lock that xarray holds while it reads."""
    data = xr.DataArray(VALUES, dims=("time", "x"), name="v")
    data.to_netcdf("x.nc", encoding={"v": {"zlib": True, "chunksizes": (2, 6)}})
    store = xr.backends.NetCDF4DataStore.open("x.nc")
    store.close()
    return store.lock


def test_a_netcdf4_variable_is_read_under_xarrays_lock(xarrays_lock):
    held = []

    class Watched:
        def __init__(self, variable):
            self.variable = variable

        def __getattr__(self, name):
            return getattr(self.variable, name)

        def __getitem__(self, region):
            held.append(xarrays_lock.locked())
            return self.variable[region]

    with netCDF4.Dataset("x.nc") as file:
        PCA(2).fit(Watched(file["v"]))
    assert held and all(held)


def test_an_hdf5_dataset_is_read_under_xarrays_lock(xarrays_lock):
    held = []

    class Watched(h5py.Dataset):
        def __getitem__(self, region):
            held.append(xarrays_lock.locked())
            return super().__getitem__(region)

    with h5py.File("x.nc") as file:
        PCA(2).fit(Watched(file["v"].id))
    assert held and all(held)


def test_results_are_written_and_read_under_xarrays_lock(xarrays_lock, monkeypatch):
    held = []
    open_file = netCDF4.Dataset

    def watched(path, *args, **options):
        if not str(path).endswith("x.nc"):
            held.append(xarrays_lock.locked())
        return open_file(path, *args, **options)

    with xr.open_dataarray("x.nc", chunks={"time": 8}) as data:  # lazy scores need the lock too
        model = PCA(2).fit(data)
        with monkeypatch.context() as patched:
            patched.setattr(netCDF4, "Dataset", watched)
            model.to_netcdf("pca.nc", data)
            model.to_netcdf("pca.nc", data, overwrite=True)
            PCA.from_netcdf("pca.nc")
    assert len(held) >= 3 and all(held)


def test_mca_of_a_netcdf4_variable_and_a_field_from_xarray(xarrays_lock, set_thresholds):
    set_thresholds(strip_bytes=100)
    expected = np.linalg.eigvalsh(np.cov(VALUES.T))[::-1][:2]
    with netCDF4.Dataset("x.nc") as file, xr.open_dataarray("x.nc") as data:
        close(MCA(2).fit(file["v"], data).singular_values_, expected, 1e-6)


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_64BIT"])
def test_a_replaced_file_is_opened_anew_while_the_old_one_is_open(format):
    def save(factor):
        coords = {"time": factor * np.arange(64)}
        xr.DataArray(factor * VALUES, coords, ("time", "x"), "v").to_netcdf("new.nc", format=format)
        Path("new.nc").replace("x.nc")

    save(1)
    with xr.open_dataset("x.nc"):
        old = daskpca.open("x.nc")
        save(3)
        new = daskpca.open("x.nc")
        close(new, 3 * VALUES)
        close(new.time, 3 * old.time)
