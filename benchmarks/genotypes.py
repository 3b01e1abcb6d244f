"""Population structure from VCF Zarr, beside scikit-allel and, where it is installed, plink2."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numcodecs
import numpy as np
import zarr

from benchmarks.datasets.matrices import FOLDER
from benchmarks.harness.contenders import Work
from benchmarks.harness.measure import Measurement, interleaved, print_table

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


def _daskpca(cohort: Cohort, p: int) -> Work:
    import dask

    import daskpca

    def work() -> np.ndarray:
        with dask.config.set({"daskpca.memory": "3GB"}):
            model = daskpca.PCA(K, missing="mean", standardize="binomial")
            model.fit_transform(daskpca.open(cohort.path)[:, :p]).compute()
        return model.explained_variance_

    return work


def _allel(cohort: Cohort, p: int, dtype: str) -> Work:
    """It has no way to fill gaps, so a missing call counts as the reference.

    Its scale is the root of p(1 - p), which doubles the variances.
    """
    import allel

    def work() -> np.ndarray:
        calls = allel.GenotypeDaskArray(zarr.open_array(cohort.path / "call_genotype"))
        dosages = calls[:p].to_n_alt().compute().astype(dtype, copy=False)
        scores, _ = allel.randomized_pca(dosages, K, copy=False, random_state=0)
        return scores.astype(np.float64).var(axis=0, ddof=1) / 2

    return work


def _plink(cohort: Cohort, modifier: str) -> tuple[Measurement, np.ndarray]:
    """Its eigenvalues as variances of daskpca's scores, and its eigenvectors."""
    with tempfile.TemporaryDirectory() as folder:
        source, out = cohort.path.with_suffix(""), Path(folder) / "pca"
        command = ["plink2", "--bfile", source, "--pca", str(K), modifier, "--memory", "3000"]
        start = time.perf_counter()
        with subprocess.Popen([*command, "--out", out], stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)  # which tells its own peak
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), "plink2")
        seconds = time.perf_counter() - start
        variances = np.loadtxt(out.with_suffix(".eigenval")) * cohort.p / (cohort.n - 1)
        vectors = np.loadtxt(out.with_suffix(".eigenvec"), usecols=range(2, K + 2))
        return Measurement(seconds, 0, 1024 * usage.ru_maxrss, variances), vectors


def _agreement_with_plink() -> None:
    """On a cohort small enough for its exact method. It prints six digits."""
    import daskpca

    cohort = Cohort(2_000, 20_000)
    cohort.store()
    found, vectors = _plink(cohort, "meanimpute")
    model = daskpca.PCA(K, missing="mean", standardize="binomial")
    units = model.fit_transform(daskpca.open(cohort.path)).to_numpy() / model.singular_values_
    differences = (
        np.abs(model.explained_variance_ / found.outcome - 1).max(),
        np.abs(units * np.sign((units * vectors).sum(axis=0)) - vectors).max(),
    )
    row = ["`plink2 --pca meanimpute`", *(f"{one:.0e}" for one in differences)]
    print_table([str(cohort), "Variances differ by", "Unit scores differ by"], [row])


def _print(title: str, found: dict[str, Measurement]) -> None:
    own = found["daskpca"]
    rows = [
        [
            name,
            one.timing,
            f"{one.seconds / own.seconds:.1f}",
            f"{one.peak_memory / 1e9:.2f}",
            "" if one is own else f"{np.abs(one.outcome / own.outcome - 1).max():.0e}",
        ]
        for name, one in found.items()
    ]
    header = [title, "Seconds (range)", "Over the first", "Peak, GB", "Variances differ by"]
    print_table(header, rows)


def beside_plink(cohort: Cohort, repeats: int) -> None:
    found = interleaved({"daskpca": (_daskpca, cohort, cohort.p)}, repeats)
    if shutil.which("plink2"):
        found["`plink2 --pca approx`"], _ = _plink(cohort, "approx")
    _print(str(cohort), found)


def beside_allel(cohort: Cohort, repeats: int) -> None:
    """On some of the variants, since scikit-allel takes 12 bytes for each call."""
    p = 2 * cohort.p // 5
    jobs = {
        "daskpca": (_daskpca, cohort, p),
        "scikit-allel": (_allel, cohort, p, "int8"),
        "scikit-allel, given float32": (_allel, cohort, p, "float32"),
    }
    _print(f"The first {p:,} variants", interleaved(jobs, repeats))


def run(quick: bool) -> None:
    cohort = Cohort(2_000, 20_000) if quick else Cohort()
    cohort.store()
    beside_plink(cohort, 1 if quick else 3)
    beside_allel(cohort, 1 if quick else 3)
    if shutil.which("plink2"):
        _agreement_with_plink()
