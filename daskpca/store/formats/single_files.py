"""What the outputs that are one file share: when one may be replaced, and sealing a new one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

from daskpca.inputs.files.location import Location
from daskpca.store import commit, refusals
from daskpca.store.formats import seals
from daskpca.store.formats.seals import Seal, Slot


class FileFormat(Protocol):
    """The functions that the module of each single-file format has."""

    def find_slot(self, file: BinaryIO) -> Slot | None:
        """Return where the file's seal is, or None if it has none."""

    def is_dispensable(self, location: Location, replacement: Path | None) -> bool:
        """Return whether a file without a seal, as version 0.2 wrote, can go with nothing lost.

        Until the `replacement` is written it is None, and the answer is whether that may turn out
        so.
        """


def seal_of(location: Location, form: FileFormat) -> Seal | None:
    """Return the seal of the file at a location, or None if it has none. Refuse a changed file."""
    if not location.is_file():
        raise refusals.left_alone(location, "it is a folder, and the output is one file")
    with location.fs.open(location.root) as file:
        slot = form.find_slot(file)
        if slot is None:
            return None
        seal = seals.read_if_intact(file, slot)
    if seal is None:
        raise refusals.left_alone(location, refusals.CHANGED)
    return seal


def check(
    location: Location, form: FileFormat, overwrite: bool, replacement: Path | None = None
) -> None:
    """Refuse a path at which there is anything, unless that is an output which may be replaced."""
    if not location.exists():
        return
    if seal_of(location, form) is None and not form.is_dispensable(location, replacement):
        raise refusals.left_alone(location, refusals.NOT_OURS)
    if not overwrite:
        raise refusals.needs_overwrite(location)


@contextmanager
def sealed(
    location: Location, form: FileFormat, origin: int, check: Callable[[Path], None]
) -> Iterator[Path]:
    """Yield a path to write to. That file is then sealed, and replaces `location` after `check`."""
    with commit.file(location, lambda: check(draft)) as draft:
        yield draft
        with draft.open("rb") as file:
            slot = form.find_slot(file)
        if slot is not None:  # a CSV file without any number has no room for one
            seals.stamp(draft, slot, origin)
