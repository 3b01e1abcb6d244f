"""Scenes: how several GeoTIFF files make one raster, as its bands or as the parts of a mosaic."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from daskpca.engine.sources import Source
from daskpca.engine.sources.joined import join
from daskpca.engine.sources.places import compact_indices
from daskpca.errors import Message, Option
from daskpca.inputs.files.rasters.headers import Header
from daskpca.inputs.files.rasters.mosaics import Mosaic, Placed
from daskpca.inputs.files.rasters.sources import decoded_source
from daskpca.inputs.grids.rasters import BAND
from daskpca.inputs.phrases import listing

_SAME_PLACE = 1e-3
"""Of a pixel: corners that differ by less have only been rounded."""


class Scene(NamedTuple):
    """Some bands over one rectangle."""

    name: str
    source: Source
    bands: list
    """Their labels: names, or else numbers from 1."""
    corner: tuple[int, int]
    """Its first row and column, on the grid of the first file."""

    @property
    def extent(self) -> tuple[int, ...]:
        return *self.corner, *self.source.shape[1:]


def scene_of(header: Header, first: Header) -> Scene:
    """One file, on the grid of the first one."""
    names = [band.description for band in header.bands]
    labels: list = [band.number for band in header.bands]
    if all(names) and len(set(names)) == len(names):
        labels = names
    return Scene(str(header.file), decoded_source(header), labels, _corner(header, first))


def mosaic_of(scenes: Sequence[Scene], joins_bands: bool) -> Scene:
    """All the files as one raster. Those of one rectangle are its bands, if each has just one.

    With ``joins_bands``, they are however many they have.
    """
    by_extent = defaultdict(list)
    for scene in scenes:
        by_extent[scene.extent].append(scene)
    parts = [_with_joined_bands(own, joins_bands) for own in by_extent.values()]
    top, left = np.min([part.corner for part in parts], axis=0).tolist()
    placed = []
    for part in parts:
        row, column, height, width = part.extent
        rows = range(row - top, row - top + height)
        columns = range(column - left, column - left + width)
        placed.append(Placed(part.name, _in_order_of(parts[0], part), rows, columns))
    return Scene(parts[0].name, Mosaic(placed), parts[0].bands, (top, left))


def stack_of(scenes: Sequence[Scene], dim: Hashable) -> tuple[Source, list[str]]:
    """Files of one rectangle along a new first axis, and the label of each."""
    first = scenes[0]
    for scene in scenes:
        if scene.extent != first.extent:
            why = f" stacks files of the same pixels, and {scene.name} covers others than "
            cure = f"{first.name}. Cut them to one extent, or leave it out for a mosaic."
            raise ValueError(Message(Option("concat_dim", dim), why, cure))
    layers = [_in_order_of(first, scene).arranged([None, 0, 1, 2]) for scene in scenes]
    return join(layers, axis=0), _told_apart([scene.name for scene in scenes])


def _with_joined_bands(scenes: list[Scene], joins_any: bool) -> Scene:
    first = scenes[0]
    if len(scenes) == 1:
        return first
    labels = [label for scene in scenes for label in scene.bands]
    if len(labels) > len(scenes) and not joins_any:
        template = (
            "{} and {} cover the same pixels, which can be read in two ways. Give {} to pool their "
            "pixels as samples, or {} to take all their bands as features."
        )
        ways = Option("concat_dim", "scene"), Option("concat_dim", BAND)
        raise ValueError(Message.filled(template, first.name, scenes[1].name, *ways))
    are_names = all(isinstance(label, str) for label in labels)
    if not are_names or len(set(labels)) < len(labels):
        labels = []
        for scene, word in zip(scenes, _told_apart([own.name for own in scenes]), strict=True):
            is_single = len(scene.bands) == 1
            labels += [word if is_single else f"{word}_{label}" for label in scene.bands]
    return first._replace(source=join([scene.source for scene in scenes], axis=0), bands=labels)


def _told_apart(paths: list[str]) -> list[str]:
    """For each path the words in which they differ, such as "B4" in "LC08_2021_B4.TIF"."""
    stems = [PurePosixPath(path).stem for path in paths]
    texts = stems if len(set(stems)) == len(stems) else paths
    words = [re.findall(r"[^\W_]+", text) for text in texts]
    labels = []
    for own in words:
        telling = [w for i, w in enumerate(own) if any(other[i : i + 1] != [w] for other in words)]
        labels.append("_".join(telling))
    return labels if all(labels) and len(set(labels)) == len(labels) else texts


def _in_order_of(first: Scene, other: Scene) -> Source:
    """The other scene with its bands in the order of the first one's."""
    if other.bands == first.bands:
        return other.source
    if set(other.bands) != set(first.bands):
        raise ValueError(
            f"{first.name} has the bands {listing(first.bands)}, and {other.name} has "
            f"{listing(other.bands)}. Give files that have the same bands, under the same names."
        )
    order = compact_indices(np.array([other.bands.index(label) for label in first.bands]))
    return other.source.selected((order, *map(range, other.source.shape[1:])))


def _corner(header: Header, first: Header) -> tuple[int, int]:
    """The row and column of the first file's grid at which a file starts."""
    if header is first:
        return 0, 0
    if header.crs != first.crs:
        raise _other_grid(header, first, f"its CRS is {header.crs}, and not {first.crs}")
    if header.transform.is_identity or first.transform.is_identity:
        if _placement(header) != _placement(first):
            raise _other_grid(header, first, "one of them has no transform to place it by")
        return 0, 0
    to_first = ~first.transform @ header.transform
    height, width = header.shape
    corners = np.array([(0, 0), (width, 0), (0, height)])
    moved = np.array([to_first @ tuple(corner) for corner in corners]) - corners
    if np.ptp(moved, axis=0).max() > _SAME_PLACE:
        sizes = [f"{abs(own.transform.a):g} × {abs(own.transform.e):g}" for own in (header, first)]
        if sizes[0] == sizes[1]:
            raise _other_grid(header, first, "its rows or columns run in another direction")
        raise _other_grid(header, first, f"its pixels are {sizes[0]}, and not {sizes[1]}")
    if abs(moved - moved.round()).max() > _SAME_PLACE:
        raise _other_grid(header, first, "it is shifted by a part of a pixel")
    column, row = moved[0].round().astype(int).tolist()
    return row, column


def _placement(header: Header) -> Any:
    points = [(point.row, point.col, point.x, point.y) for point in header.control_points]
    return header.shape, header.transform, points


def _other_grid(header: Header, first: Header, how: str) -> ValueError:
    return ValueError(
        f"{header.file} is not on the grid of {first.file}: {how}. daskpca does not resample. Put "
        "it on that grid, with `rio warp --like` or gdalwarp, or leave it out."
    )
