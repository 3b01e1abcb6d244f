"""VCF Zarr opens as dosages, and new people are matched to a model by variant."""

import shutil
import subprocess
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from references import SOLVERS, assert_right, reference

import daskpca
from daskpca import PCA

N, P = 45, 60
PEOPLE = np.array([f"NA{i:03}" for i in range(N)])
CONTIGS = np.repeat([0, 1], P // 2)
POSITIONS = np.tile(100 * np.arange(1, P // 2 + 1), 2)
ALLELES = np.array([["A", "C", ""]] * P, dtype="U2")
ALLELES[7, 2] = "GT"
EVERY = slice(None)
GENOTYPES = {"missing": "mean", "standardize": "binomial"}


def drawn_calls():
    """Of three populations: variants × people × 2. The first variant is fixed."""
    random = np.random.default_rng(0)
    frequencies = random.uniform(0.1, 0.9, (P, 3))[:, np.arange(N) % 3, None]
    calls = (random.random((P, N, 2)) < frequencies).astype(np.int8)
    calls[0] = 0
    calls[random.random((P, N)) < 0.05] = -1
    return calls


CALLS = drawn_calls()
DOSAGES = np.where(CALLS[..., 0] < 0, np.nan, CALLS.sum(axis=2)).T


def store(path, variants=EVERY, people=EVERY, calls=CALLS, zarr_format=2, **changed):
    """Some variants and people, with any of the arrays changed, or left out for None."""
    arrays = {
        "call_genotype": (calls[variants][:, people], ["variants", "samples", "ploidy"]),
        "sample_id": (PEOPLE[people], ["samples"]),
        "contig_id": (np.array(["chr1", "chr2"]), ["contigs"]),
        "variant_contig": (CONTIGS[variants], ["variants"]),
        "variant_position": (POSITIONS[variants], ["variants"]),
        "variant_allele": (ALLELES[variants], ["variants", "alleles"]),
        "variant_id": (np.array([f"rs{i}" for i in range(P)])[variants], ["variants"]),
    }
    group = zarr.create_group(path, zarr_format=zarr_format)
    for name, (values, dims) in arrays.items():
        values = changed.get(name, values)
        if values is None:
            continue
        if values.dtype.kind == "U":
            values = values.astype(np.dtypes.StringDType())
        names = {"dimension_names": dims}
        if zarr_format == 2:
            names = {"attributes": {"_ARRAY_DIMENSIONS": dims}}
        chunks = (25, 20, values.shape[2]) if values.ndim == 3 else values.shape
        group.create_array(name, data=values, chunks=chunks, **names)
    return path


def scaled(dosages):
    """With the means in the gaps, and divided as plink2 does."""
    frequencies = np.nanmean(DOSAGES, axis=0) / 2
    spread = np.sqrt(2 * frequencies * (1 - frequencies))
    return np.nan_to_num(dosages - 2 * frequencies) / np.where(spread > 0, spread, 1)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_labels_and_values(zarr_format):
    data = daskpca.open(store("x.vcz", zarr_format=zarr_format))
    assert data.dims == ("sample_id", "variant")
    assert_array_equal(data, DOSAGES)
    assert_array_equal(data.sample_id, PEOPLE)
    assert list(data.variant.values[[0, 7, 30]]) == [
        "chr1:100:A:C",
        "chr1:800:A:C,GT",
        "chr2:100:A:C",
    ]
    assert data.variant_id[7] == "rs7"


@pytest.mark.parametrize(
    ("call", "dosage"),
    [
        ((0, 2), 1),
        ((1, 2), 2),
        ((1, -2), 1),
        ((0, -2), 0),
        ((1, -1), np.nan),
        ((-1, -2), np.nan),
        ((-2, -2), np.nan),
        ((1,), 1),
        ((1, 0, 1, 3), 3),
        ((1, 0, -1, 3), np.nan),
    ],
)
@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_what_a_call_counts_as(call, dosage, dtype):
    calls = np.zeros((P, N, len(call)), dtype)
    calls[3, 5] = call
    assert_array_equal(daskpca.open(store("x.vcz", calls=calls))[5, 2:5], [0, dosage, 0])


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver(solver):
    model = PCA(2, solver=solver, **GENOTYPES)
    scores = model.fit_transform(daskpca.open(store("x.vcz")))
    assert_right(model, reference(scaled(DOSAGES)))
    assert_allclose(scores, scaled(DOSAGES) @ model.components_.T, atol=1e-5)
    assert_array_equal(scores.sample_id, PEOPLE)
    assert model.n_passes_ == 1


def test_dosages_are_kept_in_one_byte_each():
    calls = zarr.create_group(store("x.vcz"), overwrite=True, zarr_format=2)
    n, p = 2_000, 50_000
    calls.create_array("call_genotype", shape=(p, n, 2), chunks=(1000, n, 2), dtype="i1")
    calls["sample_id"], calls["contig_id"] = np.arange(n), np.arange(1)
    calls["variant_contig"], calls["variant_position"] = np.zeros(p, int), np.arange(p)
    calls["variant_allele"] = np.tile(["A", "C"], (p, 1))
    with dask.config.set({"daskpca.memory": "2GB"}):
        plan = PCA(2, solver="krylov", **GENOTYPES).plan(daskpca.open("x.vcz"))
    assert plan.kept_in_memory + plan.kept_on_disk == n * p


def test_new_people_are_matched_by_variant():
    """Their store has another order, lacks variants, and has another allele at one place."""
    PCA(2, **GENOTYPES).fit(daskpca.open(store("x.vcz"))).to_netcdf("model.nc")
    model = PCA.from_netcdf("model.nc")
    order = np.random.default_rng(0).permutation(P)[:45]
    alleles = ALLELES[order]
    alleles[0, 1] = "T"
    changed = {
        "contig_id": np.array(["chrM", "chr2", "chr1"]),
        "variant_contig": 2 - CONTIGS[order],
        "variant_allele": alleles,
        "variant_id": np.full(45, "."),
    }
    scores = model.transform(daskpca.open(store("new.vcz", order, slice(5), **changed)))
    known = np.where(np.isin(np.arange(P), order[1:]), DOSAGES[:5], np.nan)
    assert_allclose(scores, scaled(known) @ model.components_.T, atol=1e-5)
    assert_array_equal(scores.sample_id, PEOPLE[:5])
    with pytest.raises(ValueError, match=r"none of the model's labels.*1:100:A:C"):
        model.transform(daskpca.open(store("b37.vcz", contig_id=np.array(["1", "2"]))))


def test_stores_of_other_contigs_or_other_people_are_joined():
    whole = daskpca.open(store("x.vcz"))
    store("chr1.vcz", slice(30))
    store("chr2.vcz", slice(30, None))
    batches = store("a.vcz", people=slice(10)), store("b.vcz", people=slice(10, None))
    for joined in (daskpca.open("chr*.vcz"), daskpca.open(batches)):
        xr.testing.assert_identical(joined, whole)
        assert_right(PCA(2, **GENOTYPES).fit(joined), reference(scaled(DOSAGES)))
    with pytest.raises(ValueError, match="neither the same samples nor the same variants"):
        daskpca.open("chr1.vcz", "a.vcz")
    with pytest.raises(ValueError, match="variant 'chr1:100:A:C' is in two"):
        daskpca.open("chr1.vcz", "x.vcz")


def test_selections():
    sel = {"variant_contig": "chr2", "sample_id": list(PEOPLE[[9, 2, 30]])}
    assert_array_equal(daskpca.open(store("x.vcz"), sel=sel), DOSAGES[[9, 2, 30], 30:])


def test_a_store_without_labels_is_refused():
    with pytest.raises(ValueError, match="lacks 'variant_position'"):
        daskpca.open(store("x.vcz", variant_position=None))


def test_the_command():
    store("x.vcz")
    assert "whole store and no variable" in refusal("fit x.vcz no.zarr -k 2 --var call_genotype")
    assert "--missing mean" in refusal("fit x.vcz no.zarr -k 2 --scale binomial")
    found = fitted("x.vcz -k 2 --missing mean --scale binomial")
    assert_allclose(found["explained_variance"], reference(scaled(DOSAGES)).variances[:2])
    store("new.vcz", slice(10, None), slice(4))
    assert "lack 10 of the model's 60" in run("transform out.zarr new.vcz new.csv").stderr
    known = np.where(np.arange(P) >= 10, DOSAGES[:4], np.nan)
    scores = pd.read_csv("new.csv", index_col="sample_id")
    assert list(scores.index) == list(PEOPLE[:4])
    assert_allclose(scores, scaled(known) @ PCA.from_zarr("out.zarr").components_.T, atol=1e-5)


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_beside_plink():
    """It needs 50 people unless it is told otherwise, and prints six digits."""
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *PEOPLE]
    with Path("x.vcf").open("w") as vcf:
        print("##fileformat=VCFv4.2", file=vcf)
        print(*header, sep="\t", file=vcf)
        for contig, position, calls in zip(CONTIGS, POSITIONS, CALLS, strict=True):
            texts = [f"{first}/{second}".replace("-1", ".") for first, second in calls]
            print(contig + 1, position, *".AC...", "GT", *texts, sep="\t", file=vcf)
    line = "plink2 --vcf x.vcf --pca 2 meanimpute --bad-freqs --threads 1 --memory 640"
    subprocess.run(line.split(), check=True, capture_output=True)
    model = PCA(2, **GENOTYPES)
    units = model.fit_transform(daskpca.open(store("x.vcz"))).to_numpy() / model.singular_values_
    vectors = np.loadtxt("plink2.eigenvec", usecols=(1, 2))
    assert_allclose(model.singular_values_**2 / P, np.loadtxt("plink2.eigenval"), rtol=1e-5)
    assert_allclose(units * np.sign(units[0] * vectors[0]), vectors, atol=1e-5)
