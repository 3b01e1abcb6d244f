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
    """What the module of each such format has."""

    def find_slot(self, file: BinaryIO) -> Slot | None:
        """Where the file's seal is, if it has one."""

    def is_dispensable(self, location: Location, replacement: Path | None) -> bool:
        """Whether a file without a seal, as version 0.2 wrote them, can go with nothing lost.

        Until the `replacement` is written, the answer is whether that may turn out so.
        """


def seal_of(location: Location, form: FileFormat) -> Seal | None:
    """The seal of the file that is there, or None if it has none. This refuses a broken one."""
    if not location.is_file():
        raise refusals.left_alone(location, "it is a folder, and the output is one file")
    with location.fs.open(location.root) as file:
        slot = form.find_slot(file)
        if slot is None:
            return None
        seal = seals.intact(file, slot)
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
    """A path to write to. That file is then sealed, and takes its place if it passes `check`."""
    with commit.file(location, lambda: check(draft)) as draft:
        yield draft
        with draft.open("rb") as file:
            slot = form.find_slot(file)
        if slot is not None:  # a CSV file without any number has no room for one
            seals.stamp(draft, slot, origin)
