"""Results as Zarr stores, at any place."""
