"""Any Dataset to and from a Zarr store, by the route that a model takes."""

from daskpca.store.outputs import Output
from daskpca.store.results import reading_zarr


def write(path, dataset, groups=None, **options):
    output = Output(path, **options)
    output.check()
    output.write(dataset, groups or {})


def read(path, **options):
    with reading_zarr(path, **options) as contents:
        return contents


def check_target(path, **options):
    Output(path, **options).check()
