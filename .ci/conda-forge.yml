# The environment of `make test-conda`.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - hatchling
  - editables
  - pip
  # What daskpca needs
  - array-api-compat
  - click
  - dask-core
  - distributed
  - fsspec
  - numcodecs
  - numpy
  - pandas
  - psutil
  - python-zlib-ng
  - scikit-learn
  - scipy
  - threadpoolctl
  - tqdm
  - xarray
  - zarr
  # Its extras, and what the tests need
  - aiohttp
  - anndata
  - cftime
  - h5netcdf
  - h5py
  - iris-sample-data
  - matplotlib-base
  - netcdf4
  - pyarrow
  - pytest
  - pytest-xdist
  - requests
  - rioxarray
  - pip:
      - pyfive
