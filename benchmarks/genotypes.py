"""Population structure from VCF Zarr, beside scikit-allel and, where it is installed, plink2."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numcodecs
import numpy as np
import zarr

from benchmarks.contenders import Work
from benchmarks.data import FOLDER
from benchmarks.measure import interleaved, print_table

K = 10
_CHUNKS = (1_000, 10_000, 2)  # bio2zarr's
_MISSING_SHARE = 0.01
_BED_CODES = np.array([0b11, 0b10, 0b00, 0b01], np.uint8)  # of 0, 1 and 2 copies, and of a gap


class Cohort(NamedTuple):
    """People of populations of unlike size on five continents, by Balding and Nichols's model."""

    n: int = 20_000
    p: int = 100_000
    populations: int = 25

    def __str__(self) -> str:
        return f"{self.n:,} people of {self.populations} populations × {self.p:,} variants"

    @property
    def path(self) -> Path:
        return FOLDER / "cohort-{}x{}-{}.vcz".format(*self)

    def calls(self, first: int, count: int) -> np.ndarray:
        """Of some variants: variants × people × 2."""
        sizes = 1 / np.arange(2, self.populations + 2)
        members = np.random.default_rng(0).choice(self.populations, self.n, p=sizes / sizes.sum())
        random = np.random.default_rng([1, first])
        continents = _drifted(random, random.uniform(0.05, 0.95, (count, 1)).repeat(5, 1), 0.1)
        frequencies = _drifted(random, continents[:, np.arange(self.populations) % 5], 0.01)
        own = frequencies.astype(np.float32)[:, members, None]
        calls = (random.random((count, self.n, 2), np.float32) < own).astype(np.int8)
        calls[random.random((count, self.n), np.float32) < _MISSING_SHARE] = -1
        return calls

    def store(self) -> None:
        """As VCF Zarr, and beside that as plink's .bed, .bim and .fam."""
        if self.path.with_suffix(".fam").exists():
            return
        group = zarr.create_group(self.path, zarr_format=2, overwrite=True)
        group.attrs["vcf_zarr_version"] = "0.4"
        people, positions = [f"P{i}" for i in range(self.n)], 100 * np.arange(1, self.p + 1)
        labels = {
            "sample_id": (np.array(people), ["samples"]),
            "contig_id": (np.array(["1"]), ["contigs"]),
            "variant_contig": (np.zeros(self.p, np.int8), ["variants"]),
            "variant_position": (positions, ["variants"]),
            "variant_allele": (np.tile(["A", "C"], (self.p, 1)), ["variants", "alleles"]),
        }
        for name, (values, dims) in labels.items():
            group.create_array(name, data=values, attributes={"_ARRAY_DIMENSIONS": dims})
        stored = group.create_array(
            "call_genotype",
            shape=(self.p, self.n, 2),
            dtype=np.int8,
            chunks=_CHUNKS,
            compressors=numcodecs.Blosc("zstd", 7, numcodecs.Blosc.BITSHUFFLE),
            attributes={"_ARRAY_DIMENSIONS": ["variants", "samples", "ploidy"]},
        )
        with self.path.with_suffix(".bed").open("wb") as bed:
            bed.write(bytes([0x6C, 0x1B, 1]))
            for first in range(0, self.p, _CHUNKS[0]):
                stored[first : first + _CHUNKS[0]] = calls = self.calls(first, _CHUNKS[0])
                bed.write(_as_bed(calls))
        self.path.with_suffix(".bim").write_text("".join(f"1 v{x} 0 {x} C A\n" for x in positions))
        self.path.with_suffix(".fam").write_text("".join(f"0 {one} 0 0 0 -9\n" for one in people))


def _drifted(random: np.random.Generator, frequencies: np.ndarray, fst: float) -> np.ndarray:
    frequencies = frequencies.clip(0.01, 0.99)
    return random.beta(frequencies * (1 - fst) / fst, (1 - frequencies) * (1 - fst) / fst)


def _as_bed(calls: np.ndarray) -> bytes:
    """Four people in each byte, the first in its lowest bits."""
    codes = _BED_CODES[np.maximum(calls[..., 0] + calls[..., 1], -1)]
    return sum(codes[:, place::4] << 2 * place for place in range(4)).tobytes()


def _daskpca(cohort: Cohort, memory: str) -> Work:
    import dask

    import daskpca

    def work() -> np.ndarray:
        with dask.config.set({"daskpca.memory": memory}):
            model = daskpca.PCA(K, missing="mean", standardize="binomial")
            model.fit_transform(daskpca.open(cohort.path)).compute()
        return model.explained_variance_

    return work


def _allel(cohort: Cohort) -> Work:
    """It has no way to fill gaps, so a missing call counts as the reference."""
    import allel

    def work() -> np.ndarray:
        calls = allel.GenotypeDaskArray(zarr.open_array(cohort.path / "call_genotype"))
        scores, _ = allel.randomized_pca(calls.to_n_alt().compute(), K, copy=False, random_state=0)
        return scores.astype(np.float64).var(axis=0, ddof=1)

    return work


def _plink(cohort: Cohort, modifier: str) -> tuple[float, np.ndarray, np.ndarray]:
    """Its time, its eigenvalues as variances of daskpca's scores, and its eigenvectors."""
    with tempfile.TemporaryDirectory() as folder:
        source, out = cohort.path.with_suffix(""), Path(folder) / "pca"
        start = time.perf_counter()
        command = ["plink2", "--bfile", source, "--pca", str(K), modifier, "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        variances = np.loadtxt(out.with_suffix(".eigenval")) * cohort.p / (cohort.n - 1)
        return seconds, variances, np.loadtxt(out.with_suffix(".eigenvec"), usecols=range(2, K + 2))


def _agreement_with_plink() -> None:
    """On a cohort small enough for its exact method. It prints six digits."""
    import daskpca

    cohort = Cohort(2_000, 20_000)
    cohort.store()
    _, variances, vectors = _plink(cohort, "meanimpute")
    model = daskpca.PCA(K, missing="mean", standardize="binomial", solver="gram")
    units = model.fit_transform(daskpca.open(cohort.path)).to_numpy() / model.singular_values_
    differences = (
        np.abs(model.explained_variance_ / variances - 1).max(),
        np.abs(units * np.sign((units * vectors).sum(axis=0)) - vectors).max(),
    )
    row = ["`plink2 --pca meanimpute`", *(f"{one:.0e}" for one in differences)]
    print_table([str(cohort), "Variances differ by", "Unit scores differ by"], [row])


def run(quick: bool) -> None:
    cohort = Cohort(2_000, 20_000) if quick else Cohort()
    cohort.store()
    jobs = {"daskpca, under 3 GB": (_daskpca, cohort, "3GB"), "scikit-allel": (_allel, cohort)}
    found = interleaved(jobs, 1 if quick else 3)
    own = next(iter(found.values())).outcome

    def difference(variances: np.ndarray) -> str:
        return f"{np.abs(variances / own - 1).max():.0e}"

    rows = [
        [name, one.timing, f"{one.peak_memory / 1e9:.2f}", difference(one.outcome)]
        for name, one in found.items()
    ]
    if shutil.which("plink2"):
        _agreement_with_plink()
        seconds, variances, _ = _plink(cohort, "approx")
        rows.append(["`plink2 --pca approx`", f"{seconds:.1f}", "", difference(variances)])
    print_table([str(cohort), "Seconds (range)", "Peak, GB", "Variances differ by"], rows)
