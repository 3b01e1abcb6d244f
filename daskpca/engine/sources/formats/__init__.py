"""Sources that decode the stored chunks of Zarr and HDF5 themselves, without the library."""
