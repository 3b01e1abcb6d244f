"""The one lock around every call of the netCDF and HDF5 libraries, which threads would crash."""

from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

NETCDF_LOCK = NETCDF4_PYTHON_LOCK
"""This is xarray's lock, because one of our own would not keep out xarray's reads.

It is not reentrant: whoever holds it must not read xarray data or compute a Dask array. A task for
a cluster takes it as an argument, because only its pickled copies share a lock with xarray's there.
"""
