"""Filling two years of daily maps that are half under clouds, with a given count and by "cv"."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.harness.contenders import Work
from benchmarks.harness.measure import interleaved, print_table

_NOISE = 0.2


class CloudyMaps(NamedTuple):
    """Eddies of all sizes around a seasonal cycle, seen with noise between clouds."""

    days: int = 730
    shape: tuple[int, int] = (80, 160)
    cover: float = 0.5
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.days} maps of {self.shape[0]} × {self.shape[1]}, {self.cover:.0%} clouded"

    def values(self) -> tuple[np.ndarray, np.ndarray]:
        """The maps without clouds and with them, as matrices with a row for each day."""
        random = np.random.default_rng(self.seed)
        season = np.cos(2 * np.pi * np.arange(self.days) / 365)
        north = np.linspace(1, 3, self.shape[0])
        clear = 290 + season[:, None, None] * north[:, None] + np.zeros(self.shape)
        clear += 1.0 * self._smooth_noise(random, days=8, cells=16)
        clear += 0.5 * self._smooth_noise(random, days=4, cells=8)
        clear += 0.25 * self._smooth_noise(random, days=2, cells=4)
        clear += _NOISE * random.standard_normal(clear.shape)
        clouds = self._smooth_noise(random, days=0, cells=6)
        cloudy = np.where(clouds < np.quantile(clouds, self.cover), np.nan, clear)
        return clear.reshape(self.days, -1), cloudy.reshape(self.days, -1).astype(np.float32)

    def _smooth_noise(self, random: np.random.Generator, days: float, cells: float) -> np.ndarray:
        white = random.standard_normal((self.days, *self.shape))
        smooth = gaussian_filter(white, (days, cells, cells), mode="wrap")
        return smooth / smooth.std()


def _filling(maps: CloudyMaps, n_components: int | str) -> Work:
    import daskpca

    clear, cloudy = maps.values()

    def work() -> tuple[int, float]:
        model = daskpca.PCA(n_components, missing="impute").fit(cloudy)
        errors = (model.fill(cloudy) - clear)[np.isnan(cloudy)]
        return model.n_components_, float(np.sqrt(np.mean(errors**2)))

    return work


def run(quick: bool) -> None:
    maps = CloudyMaps(100, (40, 80)) if quick else CloudyMaps()
    jobs = {count: (_filling, maps, count) for count in (20, 80, "cv")}
    rows = []
    for count, found in interleaved(jobs, 1 if quick else 3).items():
        kept, error = found.outcome
        peak = f"{found.peak_memory / 1e9:.2f}"
        rows.append([f"`n_components={count!r}`", found.timing, peak, str(kept), f"{error:.3f}"])
    print_table([str(maps), "Seconds (range)", "Peak, GB", "Components", "RMS error"], rows)
