"""A Zarr result as it lies at a place: whether it is whole and untouched, and what it holds."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
import zarr

from daskpca.inputs.files.location import Location
from daskpca.limits import MOST
from daskpca.store import refusals
from daskpca.store.commit import CLAIM, folders
from daskpca.store.commit.drafts import is_unfinished
from daskpca.store.format_version import FORMAT_ATTRIBUTE, require_known_format
from daskpca.store.formats.zarr.array_writer import ZarrFormat
from daskpca.store.formats.zarr.group_seals import (
    SEAL,
    MissingChunkError,
    Node,
    ZarrSeal,
    checksum,
    chunk_keys,
)
from daskpca.store.groups import Contents, from_plain, recipe_of
from daskpca.store.places import Place, is_vacant

ROOT = "zarr.json"
METADATA = (".zattrs", ".zarray", ".zgroup", ".zmetadata", ROOT)
"""The names of Zarr's own files. A group opens once one of the last three is written."""

APPEND_CLAIM = ".daskpca-append"
"""The key that is there while samples are appended, and after an append that was killed."""

ROOT_COPY = "daskpca_root"
ROOT_COPY_GROUPS = ("model", "field_x")
"""The subgroups that hold a copy of the root's attributes, which xarray wipes when it appends."""

_CHUNK_KEY = re.compile(r"(.+)/c(/\d+)+")


@dataclass(frozen=True)
class StoredResult:
    """The metadata of a stored result. It has only the groups and arrays that daskpca wrote."""

    place: Place
    attrs: dict[str, Any]
    """The attributes of the root, as daskpca wrote them."""
    nodes: dict[str, Node]
    """The groups and arrays by their paths. The root's path is empty."""

    @classmethod
    def at(cls, place: Place, consolidated: bool = True) -> Self:
        """Read the metadata of the result at a place.

        Without `consolidated`, each array is taken as its own metadata has it. Raises
        FileNotFoundError if nothing is there, and ValueError for anything but a result.
        """
        root = _root_group(place, consolidated)
        attrs = _own_attributes(root)
        version = attrs.get(FORMAT_ATTRIBUTE)
        if type(version) is not int or version < 1:
            raise _foreign_error(place)
        require_known_format(place, version)
        try:
            result = cls(place, attrs, dict(_nodes("", root, attrs)))
            count = sum(math.prod(array.cdata_shape) for array in result.arrays.values())
        except (KeyError, TypeError, ValueError, ZeroDivisionError):  # Zarr's, for bad metadata
            raise _incomplete_error(place, "part of its metadata is missing") from None
        if count > MOST["chunks"]:
            raise ValueError(
                f"The metadata of {place} claims {count:,} chunks, and daskpca's limit is "
                f"{MOST['chunks']:,}. It is damaged: write or copy the store again."
            )
        return result

    @property
    def root(self) -> zarr.Group:
        return self.nodes[""]  # type: ignore[return-value]

    @property
    def arrays(self) -> dict[str, zarr.Array]:
        return {path: node for path, node in self.nodes.items() if isinstance(node, zarr.Array)}

    @property
    def seal(self) -> ZarrSeal | None:
        return ZarrSeal.from_attributes(self.attrs)

    @property
    def has_lost_attributes(self) -> bool:
        """Whether another program has rewritten the root."""
        return FORMAT_ATTRIBUTE not in self.root.attrs

    def require_whole(self) -> None:
        """Refuse a result that lacks a chunk, which Zarr would read as NaN."""
        listed: set[str] = set()
        with suppress(PermissionError):  # a bucket or a web server may serve what it does not list
            listed = self.place.files()
        for path, array in self.arrays.items():
            if self.has_lost_attributes and path.endswith("scores"):
                continue  # xarray has appended to them, and it leaves out chunks that are all NaN
            for key in (f"{path}/{key}" for key in chunk_keys(array)):
                if key not in listed and not self.place.has(key):
                    raise _incomplete_error(self.place, f"{key} is missing")

    def own_keys(self) -> set[str]:
        """Return every key that daskpca may have written."""
        keys: set[str] = set()
        for path in self.nodes:
            keys.update(f"{path}/{name}".lstrip("/") for name in METADATA)
        for path, array in self.arrays.items():
            keys.update(f"{path}/{key}" for key in chunk_keys(array))
        return keys

    def appended_chunks(self) -> set[str]:
        """Return the keys of chunks beyond the arrays' ends, which an unfinished append wrote."""
        matches = map(_CHUNK_KEY.fullmatch, self.place.files() - self.own_keys())
        return {match[0] for match in matches if match and match[1] in self.arrays}

    def datasets(self) -> Contents:
        """Return the root and its subgroups as Datasets, whose numbers are read when used."""
        names = recipe_of(self.attrs)["groups"]
        groups = {name: self._dataset(name, self.nodes[name].attrs) for name in names}
        return self._dataset("", self.attrs), groups

    def _dataset(self, path: str, attrs: Mapping[str, Any]) -> xr.Dataset:
        plain = xr.open_zarr(
            self.root.store_path,
            group=path or None,
            consolidated=self.root.metadata.consolidated_metadata is not None,
            zarr_format=self.root.metadata.zarr_format,
            drop_variables=[] if path else self._ragged_arrays(),
            chunks=None,
            decode_cf=False,
        )
        for variable in plain.variables.values():
            variable.attrs.pop("_FillValue", None)  # how xarray shows the fill value of Zarr 2
        plain.attrs = {key: value for key, value in attrs.items() if key not in (SEAL, ROOT_COPY)}
        return from_plain(plain)

    def _ragged_arrays(self) -> list[str]:
        """Return the root's arrays along any dimension whose length differs between arrays.

        That happens when another program appends to only some of them.
        """
        own = {path: array for path, array in self.arrays.items() if "/" not in path}
        sizes: dict[str, set[int]] = {}
        for array in own.values():
            for dim, size in zip(dimensions(array), array.shape, strict=True):
                sizes.setdefault(dim, set()).add(size)
        ragged = {dim for dim in sizes if len(sizes[dim]) > 1}
        return [path for path, array in own.items() if ragged.intersection(dimensions(array))]


def dimensions(array: zarr.Array) -> tuple[str, ...]:
    """Return the names of an array's dimensions, in either Zarr format."""
    names: Any = getattr(array.metadata, "dimension_names", None)
    return tuple(names or array.attrs.get("_ARRAY_DIMENSIONS", ()))  # type: ignore[arg-type]


def untouched(place: Place) -> StoredResult:
    """Return the result at a place. Refuse one that is not just as daskpca wrote it."""
    if place.has(CLAIM) and zarr_format_at(place) is None:
        raise refusals.claimed(place)
    claim = place.get(APPEND_CLAIM)
    is_cut_short = claim is not None
    try:
        result = StoredResult.at(place, consolidated=is_cut_short)
    except ValueError as reason:
        first_sentence = str(reason).partition(". ")[0].rstrip(".")
        raise refusals.left_alone(place, first_sentence) from None
    own = result.own_keys() | {CLAIM, APPEND_CLAIM}
    if is_cut_short:
        own |= result.appended_chunks()
    own_entries = {key.partition("/")[0] for key in own}
    others = (place.files() - own) | (place.entries() - own_entries)
    others = {key for key in others if not is_unfinished(key)}
    if others:
        raise refusals.left_alone(place, f"it holds {min(others)}, which daskpca did not write")
    require_unchanged(result, growing=None if claim is None else claimed_dimension(claim))
    return result


def claimed_dimension(claim: bytes) -> str:
    """Return the dimension of an append from its claim, which is a token, a space and the name."""
    return claim.partition(b" ")[2].decode()


def require_unchanged(result: StoredResult, growing: str | None = None) -> None:
    """Refuse a result that differs from its seal, but for arrays along the `growing` dimension.

    A result of version 0.2 has no seal, and is known by its keys alone.
    """
    if result.has_lost_attributes:
        raise refusals.left_alone(result.place, refusals.CHANGED)
    seal = result.seal
    if seal is None:
        return
    for path, node in result.nodes.items():
        if isinstance(node, zarr.Array) and growing in dimensions(node):
            continue
        with suppress(MissingChunkError):  # that is damage, which writing it again mends
            if checksum(path, node) != seal.checksums.get(path):
                changed = repr(path) if path else "its root"
                why = f"{changed} has been changed since daskpca wrote it"
                raise refusals.left_alone(result.place, why)


@contextmanager
def reading(place: Place) -> Iterator[Contents]:
    """Yield the result's Datasets, and raise on leaving if it was rewritten in the meantime."""
    root = ROOT if zarr_format_at(place) != 2 else ".zattrs"
    before = place.version(root)
    try:
        result = StoredResult.at(place)
        result.require_whole()
        with _naming_damage(result):
            yield result.datasets()
    finally:  # if it was replaced, any other error came from reading a mixture of two results
        if before is not None and place.version(root) != before:
            raise OSError(f"{place} was replaced while it was being read. Read it again.")
    if before is None:
        raise OSError(f"{place} was being written when it was read. Read it again.")


def zarr_format_at(place: Place) -> ZarrFormat | None:
    """Return the Zarr format of the group or array at a place, or None if there is none."""
    if place.has(ROOT):
        return 3
    return 2 if place.has(".zgroup") or place.has(".zarray") else None


def _root_group(place: Place, consolidated: bool) -> zarr.Group:
    zarr_format = zarr_format_at(place)
    if zarr_format is None:
        place.get(ROOT)  # unlike `has`, this tells of access that is denied
        raise _no_root_error(place)
    try:
        return zarr.open_group(
            place.zarr_path(read_only=True),
            mode="r",
            zarr_format=zarr_format,
            use_consolidated=None if consolidated else False,
        )
    except json.JSONDecodeError:
        raise _incomplete_error(place, "its metadata is not valid JSON") from None
    except (FileNotFoundError, KeyError, TypeError, ValueError):  # an array, or not Zarr's at all
        raise _foreign_error(place) from None


def _own_attributes(root: zarr.Group) -> dict[str, Any]:
    """Return the root's attributes, or their copy if another program has wiped them."""
    if FORMAT_ATTRIBUTE not in root.attrs:
        for subgroup in map(root.get, ROOT_COPY_GROUPS):
            if subgroup is not None and ROOT_COPY in subgroup.attrs:
                return json.loads(str(subgroup.attrs[ROOT_COPY]))
    return dict(root.attrs)


def _nodes(path: str, group: Any, attrs: Mapping[str, Any]) -> Iterator[tuple[str, Node]]:
    """Yield the group, and the arrays and subgroups that its recipe names, with their paths."""
    yield path, group
    recipe = recipe_of(attrs)
    for name in recipe["variables"]:
        yield f"{path}/{name}".lstrip("/"), group[name]
    for name in recipe["groups"]:
        subgroup = group[name]
        yield from _nodes(name, subgroup, subgroup.attrs)


@contextmanager
def _naming_damage(result: StoredResult) -> Iterator[None]:
    """Turn a codec's error into one that names the store and the damaged chunk."""
    try:
        yield
    except RuntimeError as error:
        key = _first_damaged(result)
        if key is None:
            raise
        raise ValueError(
            f"The store at {result.place} is damaged: its chunk {key} cannot be decoded "
            f"({error}). Delete the store, and write or copy it again."
        ) from error


def _first_damaged(result: StoredResult) -> str | None:
    """Return the key of the first chunk that cannot be decoded, or None if all can."""
    for path, array in result.arrays.items():
        for index, key in zip(np.ndindex(array.cdata_shape), chunk_keys(array), strict=False):
            try:
                array.blocks[index]
            except RuntimeError:
                return f"{path}/{key}"
    return None


def _no_root_error(place: Place) -> Exception:
    """Return the error that says why a place has no Zarr root."""
    if is_vacant(place):
        message = f"There is no store at {place}."
        survivor = folders.survivor(place) if isinstance(place, Location) else None
        if survivor is not None and (survivor / ROOT).exists():
            message += (
                f" An overwrite was cut short, and the earlier result survives at {survivor}: "
                "rename it back, or open it there."
            )
        return FileNotFoundError(message)
    if isinstance(place, Location) and place.is_file() and place.root.endswith(".nc"):
        return ValueError(f"{place} is a NetCDF file, and not a daskpca store. Use from_netcdf.")
    message = f"{place} is not a daskpca store, or is incomplete: it has no {ROOT}."
    if place.has(CLAIM):
        message += " It is still being written, or its write was killed."
    return ValueError(message)


def _incomplete_error(place: Place, why: str) -> ValueError:
    return ValueError(
        f"The store at {place} is incomplete: {why}. It is still being written, or its write "
        "or copy was cut short. Write or copy it again; on an object store, delete it first."
    )


def _foreign_error(place: Place) -> ValueError:
    return ValueError(
        f"{place} is not a daskpca store: it is no Zarr group with a {FORMAT_ATTRIBUTE} "
        "attribute, as PCA.to_zarr and `daskpca fit` write. For a result beside other data, name "
        "its group."
    )
