"""Expands a pattern such as "sst/*.nc", on a disk or in a URL."""

import glob
import os
import re
from dataclasses import replace
from pathlib import Path

from dask.utils import natural_sort_key

from daskpca.credentials import StorageOptions
from daskpca.inputs.files.location import Location, locate

_FROM_FIRST_WILDCARD = re.compile(r"/[^/]*[*?[].*")


def matches(source: str | os.PathLike, storage_options: StorageOptions) -> list[Location]:
    """The places that a pattern matches. One that matches nothing is left for the error to name."""
    path = os.fspath(source)
    place = locate(path, storage_options)
    if place.url is not None:
        return _in_url(place) or [place]
    local = Path(path.removeprefix("file://")).expanduser()
    if local.exists():
        return [place]
    found = sorted(glob.glob(str(local)), key=natural_sort_key)  # noqa: PTH207
    return [locate(name, None) for name in found] or [place]


def _in_url(pattern: Location) -> list[Location]:
    """The matches of a URL. A web server must list its folders as pages of links for that."""
    assert pattern.url is not None
    wild = _FROM_FIRST_WILDCARD.search(f"/{pattern.root}")
    if wild is None:
        return []
    tail = wild[0].lstrip("/")
    head = pattern.root.removesuffix(tail)
    if "*" not in tail and pattern.exists():  # a name such as "run[1].nc"
        return []
    pattern.fs.invalidate_cache()
    paths = {path.rstrip("/") for path in pattern.fs.glob(pattern.root)}
    return [
        replace(pattern, root=path, url=pattern.url.replace(tail, path.removeprefix(head), 1))
        for path in sorted(paths, key=natural_sort_key)
    ]
