"""Results that are one file: its format by its suffix, and writing it whole or not at all."""

import os
import re
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from daskpca.errors import Message, Option
from daskpca.inputs.files.location import Location
from daskpca.store import commit

NETCDF, CSV, PARQUET, NPY = ".nc", ".csv", ".parquet", ".npy"
_SUFFIXES = {".nc4": NETCDF, ".parq": PARQUET, ".pq": PARQUET}
_OTHER_FORMATS = re.compile(
    r"\.(cdf|netcdf|h5|h5ad|hdf[45]?|gri?b2?|tiff?|tsv|txt|json|xlsx?|arrow|feather|npz|mat|pkl"
    r"|pickle|joblib|png|pdf|svg|jpe?g|zip|gz|tar)"
)


def format_of(location: Location) -> str | None:
    """One of the four suffixes, or None for Zarr. Another known format is refused."""
    suffix = PurePosixPath(location.root).suffix.lower()
    if _OTHER_FORMATS.fullmatch(suffix):
        raise ValueError(
            f"{location} is named as a {suffix} file, which daskpca does not write. End the name "
            "in .zarr or .nc, or for scores in .parquet, .csv or .npy."
        )
    suffix = _SUFFIXES.get(suffix, suffix)
    return suffix if suffix in (NETCDF, CSV, PARQUET, NPY) else None


def check_writable(
    location: Location, overwrite: bool, is_ours: Callable[[Location], bool]
) -> None:
    """Only a file that daskpca could have written is replaced: any other may be an input."""
    commit.check_reachable(location)
    location.fs.invalidate_cache()
    if not location.fs.exists(location.root):
        return
    if not (location.is_file() and is_ours(location)):
        raise FileExistsError(
            f"{location} already exists and is left alone, whatever overwrite says: daskpca did "
            "not write it. Choose another path, or delete it."
        )
    if not overwrite:
        exists = f"{location} already exists. Choose another path, or replace it with "
        raise FileExistsError(Message(exists, Option("overwrite", True), "."))


@contextmanager
def transaction(location: Location, check: Callable[[], None]) -> Iterator[Path]:
    """A path to write to, which takes the place of ``location`` if ``check`` then still passes."""
    if location.url is not None:  # an object store shows an object only once it is whole
        with tempfile.TemporaryDirectory(prefix="daskpca-") as folder:
            yield (draft := Path(folder, "draft"))
            check()
            location.fs.put_file(str(draft), location.root)
        return
    target = Path(location.root)
    draft = commit.sibling(target, "partial", secrets.token_hex(6))
    with commit.tidying(target, draft):
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        check()
        draft.replace(target)
        commit.flush_folder(target.parent)
