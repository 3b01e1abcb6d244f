"""VCF Zarr's marks for missing calls are never fitted as values."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from commands import in_an_empty_folder  # noqa: F401
from labelled import Reference, close

import daskpca
from daskpca import PCA

CALLS = np.random.default_rng(0).integers(0, 2, (12, 9, 2)).astype("i1")
CALLS[4, :3] = -1
DEPTHS = np.where(CALLS[..., 0] < 0, -1, 10 + CALLS.sum(axis=2)).astype("i2")
COMPLETE = np.arange(12) != 4


@pytest.fixture(autouse=True)
def vcf_zarr(in_an_empty_folder):  # noqa: F811
    group = zarr.create_group("x.vcz", zarr_format=2)
    for name, values in {"call_genotype": CALLS, "call_DP": DEPTHS}.items():
        dims = {"_ARRAY_DIMENSIONS": ["variants", "samples", "ploidy"][: values.ndim]}
        group.create_array(name, data=values, fill_value=None, attributes=dims)
    zarr.consolidate_metadata("x.vcz")


def calls():
    return xr.open_zarr("x.vcz").call_genotype


WAYS_IN = {
    "xarray": lambda: (calls(), "samples"),
    "Dataset": lambda: (xr.open_zarr("x.vcz"), "samples"),
    "renamed": lambda: (calls().rename("GT"), "samples"),
    "floats": lambda: (calls().astype("f4"), "samples"),
    "summed": lambda: (calls().sum("ploidy"), "samples"),
    "stacked": lambda: (calls().stack(site=["variants", "ploidy"]), "samples"),
    "opened": lambda: (daskpca.open("x.vcz", variables="call_genotype"), "samples"),
    "opened array": lambda: (daskpca.open("x.vcz/call_genotype"), "samples"),
    "zarr": lambda: (zarr.open_array("x.vcz/call_genotype"), 1),
    "Dask": lambda: (da.from_zarr("x.vcz/call_genotype"), 1),
}


@pytest.mark.parametrize("way_in", WAYS_IN.values(), ids=WAYS_IN)
def test_genotype_calls_are_refused(way_in):
    with pytest.raises(ValueError, match=r"VCF Zarr.*-1 marks.*Fit dosages"):
        data, samples = way_in()
        PCA(2, sample_dims=samples).fit(data)


def test_other_integers_of_calls_are_refused_where_one_is_missing():
    with pytest.raises(ValueError, match=r"VCF Zarr.*holds -1.*--valid-range mask"):
        PCA(2, sample_dims="samples").fit(xr.open_zarr("x.vcz").call_DP)
    masked = daskpca.open("x.vcz", variables="call_DP", valid_range="mask")
    model = PCA(2, sample_dims="samples", missing="drop").fit(masked)
    close(model.explained_variance_, Reference(DEPTHS[COMPLETE].T, 2).variances)
