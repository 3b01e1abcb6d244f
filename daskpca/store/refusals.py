"""The errors by which a write is refused or abandoned.

One rule holds for every destination: daskpca replaces only what it wrote and what is still as it
wrote it, and only when it is asked to.
"""

from daskpca.errors import Message, Option
from daskpca.store.places import Place, StorePrefix

NOT_OURS = "daskpca did not write it, or it has been changed since"
CHANGED = "it has been changed since daskpca wrote it"
NOT_SHARED = "On a cluster, choose a file system or object store that every worker shares."


def left_alone(place: Place | str, why: str) -> FileExistsError:
    """Return the error for what may be the user's own work, which no option replaces."""
    return FileExistsError(
        f"{place} already exists and is left alone, whatever the options say: {why}. Choose "
        "another path, or move away what is there."
    )


def needs_overwrite(place: Place) -> FileExistsError:
    """Return the error for an earlier output that would be replaced if the user asked."""
    advice = f"{_already_exists(place)}. Choose another path, or replace it with "
    return FileExistsError(Message(advice, Option("overwrite", True), "."))


def cannot_swap(place: Place) -> FileExistsError:
    """Return the error for an overwrite at a place that cannot do one safely."""
    advice = "Write to a new path, then delete the old one."
    if isinstance(place, StorePrefix):
        advice += " To overwrite a folder, give its path."
    return FileExistsError(
        f"{_already_exists(place)}, and overwrite is refused on an object store, which cannot "
        f"swap one result for another. {advice}"
    )


def claimed(place: Place) -> FileExistsError:
    """Return the error for a place that holds another writer's claim."""
    return FileExistsError(
        f"{place} already exists: another process is writing there, or was killed doing so. "
        "Choose another path, or delete everything under this one once no writer is running."
    )


def overtaken(place: Place) -> FileExistsError:
    """Return the error for a place that another writer has filled since it was checked."""
    return FileExistsError(f"{place} already exists: another writer got there first.")


def written_meanwhile(place: Place) -> OSError:
    """Return the error for an output that has changed during an append."""
    return OSError(f"Another process wrote to {place} meanwhile. Run the command again.")


def other_columns(place: Place | None, stored: list[str], new: list[str]) -> ValueError:
    """Return the error for new rows whose columns are not those of the stored rows."""
    return ValueError(
        f"{place or 'The output'} has the columns {', '.join(stored)}, and the new rows have "
        f"{', '.join(new)}. Give sources and options like the earlier ones, or choose another path."
    )


def not_arrived(what: str, place: Place) -> OSError:
    """Return the error for a file that a task wrote, and that this process cannot see."""
    return OSError(
        f"{what} was written but did not arrive in {place}, so the write was abandoned. "
        + NOT_SHARED
    )


def _already_exists(place: Place) -> str:
    if isinstance(place, StorePrefix):
        return f"{place} holds a result already"
    return f"{place} already exists"
