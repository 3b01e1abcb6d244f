"""A cloudy scene to a GeoTIFF of scores, beside rasterio with scikit-learn."""

import contextlib
import functools
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.datasets.matrices import FOLDER
from benchmarks.harness.measure import interleaved, measure, print_table

BANDS, K = 8, 3
_ROWS = 512
_CLOUD_PIXELS = 100


class Scene(NamedTuple):
    """Three kinds of ground under noise, in 16 bits. A fifth is cloud, which is marked as 0."""

    side: int
    tiled: bool = True
    interleave: str = "pixel"
    compress: str = "deflate"

    def __str__(self) -> str:
        blocks = "tiles" if self.tiled else "strips"
        coding = "plain" if self.compress == "none" else "deflated"
        return f"{self.side:,}², {coding} {blocks}"

    @property
    def path(self) -> Path:
        return FOLDER / "scene-{}-{}-{}-{}.tif".format(*self)

    def store(self) -> None:
        import rasterio
        from rasterio.windows import Window

        if self.path.exists():
            return
        FOLDER.mkdir(exist_ok=True)
        profile = {"width": self.side, "height": self.side, "count": BANDS, "dtype": "uint16"}
        profile |= {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 4e5, 0, -10, 52e5)}
        profile |= {"nodata": 0, "interleave": self.interleave, "compress": self.compress}
        if self.tiled:
            profile |= {"tiled": True, "blockxsize": _ROWS, "blockysize": _ROWS}
        partial = self.path.with_suffix(".partial")
        with rasterio.open(partial, "w", "GTiff", **profile) as file:
            for top in range(0, self.side, _ROWS):
                values = self._rows(top, min(_ROWS, self.side - top))
                file.write(values, window=Window(0, top, self.side, values.shape[1]))
        partial.rename(self.path)

    def _rows(self, top: int, height: int) -> np.ndarray:
        spectra = np.random.default_rng(0).normal(size=(BANDS, 3)) * [300, 150, 60]
        random = np.random.default_rng(top + 1)
        ground = random.standard_normal((3, height * self.side), np.float32)
        noise = random.standard_normal((BANDS, height * self.side), np.float32)
        values = 4000 + spectra.astype(np.float32) @ ground + 10 * noise
        values = values.clip(1).astype(np.uint16).reshape(BANDS, height, self.side)
        rows, columns = np.ogrid[:height, : self.side]
        patches = random.random((_ROWS // _CLOUD_PIXELS + 1, self.side // _CLOUD_PIXELS + 1))
        cloudiness = patches[rows // _CLOUD_PIXELS, columns // _CLOUD_PIXELS]
        values[:, cloudiness < 0.15] = 0
        values[0, cloudiness > 0.95] = 0
        return values


_TINY = Scene(64)


def _commands(scene: Path, output: Path, options: str) -> None:
    from daskpca.cli import main

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        fit = f"fit {scene} {folder}/model.zarr -k {K} --missing drop_samples {options}"
        for line in fit, f"transform {folder}/model.zarr {scene} {output}":
            main(line.split(), standalone_mode=False)


def _by_hand(scene: Path, output: Path, dtype: type) -> None:
    import rasterio
    from sklearn.decomposition import PCA

    with rasterio.open(scene) as file:
        values = file.read()
        profile = file.profile
    is_whole = (values != profile["nodata"]).all(axis=0)
    scores = np.full((K, *is_whole.shape), np.nan, np.float32)
    scores[:, is_whole] = PCA(K).fit_transform(values[:, is_whole].T.astype(dtype)).T
    profile |= {"count": K, "dtype": "float32", "nodata": np.nan}
    profile |= {"compress": "none", "interleave": "band"}
    with rasterio.open(output, "w", **profile) as file:
        file.write(scores)


def _prepared(tool: Callable, scene: Path, output: Path, setting: object) -> Callable[[], None]:
    """The tool's work, after a run on a tiny scene that has it import what it needs."""
    output.unlink(missing_ok=True)
    tool(_TINY.path, output, setting)
    output.unlink()
    return functools.partial(tool, scene, output, setting)


def _error(found: Path, exact: Path) -> float:
    """The worst difference of two images, over the largest score of its component."""
    import rasterio

    with rasterio.open(found) as first, rasterio.open(exact) as second:
        values, expected = first.read(), second.read()
    assert (np.isnan(values) == np.isnan(expected)).all()
    worst = functools.partial(np.nanmax, axis=(1, 2))
    with_either_sign = np.minimum(worst(abs(values - expected)), worst(abs(values + expected)))
    return (with_either_sign / worst(abs(expected))).max()


def rows_for(scene: Scene, repeats: int) -> list[list[str]]:
    scene.store()
    _TINY.store()
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        ours, exact, single, again = (Path(folder, f"{number}.tif") for number in range(4))
        jobs = {
            "daskpca": (_prepared, _commands, scene.path, ours, "--no-scores"),
            "with scores in the model too": (_prepared, _commands, scene.path, again, ""),
            "rasterio and scikit-learn": (_prepared, _by_hand, scene.path, exact, np.float64),
            "the same in float32": (_prepared, _by_hand, scene.path, single, np.float32),
        }
        found = interleaved(jobs, repeats)
        errors = {
            "daskpca": f"{_error(ours, exact):.0e}",
            "the same in float32": f"{_error(single, exact):.0e}",
        }
    rows = []
    for name, one in found.items():
        error = errors.get(name, "")
        ratio = one.seconds / found["daskpca"].seconds
        peak = one.peak_memory / 1e9
        rows.append([str(scene), name, one.timing, f"{ratio:.2f}", f"{peak:.2f}", error])
    return rows


def large_scene(scene: Scene) -> None:
    """daskpca alone, on a scene that the others would need most of the memory for."""
    scene.store()
    _TINY.store()
    rows = []
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        for name, options in ("daskpca", "--no-scores"), ("with scores in the model too", ""):
            found = measure(_prepared, _commands, scene.path, Path(folder, "scores.tif"), options)
            rows.append([name, found.timing, f"{found.peak_memory / 1e9:.2f}"])
    print_table([str(scene), "Seconds", "Peak, GB"], rows)


def run(quick: bool) -> None:
    side = 1024 if quick else 4096
    scenes = [Scene(side), Scene(side, tiled=False, compress="none")]
    header = ["Scene", "Tool", "Seconds (range)", "Over daskpca", "Peak, GB", "Error"]
    print_table(header, (row for scene in scenes for row in rows_for(scene, 1 if quick else 3)))
    if not quick:
        large_scene(Scene(10_000))
