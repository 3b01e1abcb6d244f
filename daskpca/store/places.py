"""The places that can hold a Zarr store: a folder or a URL, or a path within a store object."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from typing import Self

from zarr.abc.store import Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, ObjectStore, StorePath

from daskpca.inputs.files.location import Location, is_clutter


@dataclass(frozen=True, repr=False)
class StorePrefix:
    """The keys under one path of a Zarr store object, with the methods of a `Location`.

    A store's methods are coroutines, which `sync` runs on Zarr's own event loop.
    """

    store: Store
    prefix: str = ""

    def __str__(self) -> str:
        """Name the store by its type, since its ``repr`` may show credentials."""
        name = f"this {type(self.store).__name__}"
        return f"the group {self.prefix!r} of {name}" if self.prefix else name

    def __truediv__(self, key: str) -> Self:
        return replace(self, prefix=self._key(key))

    @property
    def is_session(self) -> bool:
        """Whether the store is an Icechunk session, whose changes show only on a commit."""
        return hasattr(self.store, "session")

    @property
    def is_shared(self) -> bool:
        """Whether a copy of the store object in another process writes to the same place."""
        if isinstance(self.store, LocalStore):
            return self.store.root.is_absolute()
        if isinstance(self.store, FsspecStore):
            return "memory" not in self.store.fs.protocol
        if isinstance(self.store, ObjectStore):
            return type(self.store.store).__name__ != "MemoryStore"
        return False

    def zarr_path(self, *, read_only: bool = False) -> StorePath:
        return StorePath(self.store, self.prefix)

    def has(self, key: str) -> bool:
        return self._can_hold(key) and sync(self.store.exists(self._key(key)))

    def get(self, key: str) -> bytes | None:
        """Return the content of a key, or None if it is absent."""
        if not self._can_hold(key):
            return None
        buffer = sync(self.store.get(self._key(key), default_buffer_prototype()))
        return None if buffer is None else buffer.to_bytes()

    def version(self, key: str) -> object:
        """Return a value that changes when the key is written anew, or None if it is absent."""
        return self.get(key)

    def put(self, key: str, content: bytes, mode: str = "overwrite") -> None:
        """Write a key. With the mode "create", a key that exists keeps its content."""
        write = self.store.set_if_not_exists if mode == "create" else self.store.set
        sync(write(self._key(key), default_buffer_prototype().buffer.from_bytes(content)))

    def delete(self, key: str) -> None:
        sync(self.store.delete(self._key(key)))

    def clear(self) -> None:
        """Delete every key under this path."""
        sync(self.store.delete_dir(self.prefix))

    def is_file(self) -> bool:
        return bool(self.prefix) and not self.is_session and sync(self.store.exists(self.prefix))

    def entries(self) -> set[str]:
        """Return the names directly under this path. A folder without files does not count."""
        if not self._can_be_listed():
            return set()
        names = set(sync(_listed(self.store.list_dir, self.prefix)))
        names = {name for name in names if name and not is_clutter(name)}
        if self.is_session:
            return names
        return {name for name in names if self.has(name) or (self / name)._holds_keys()}

    def files(self) -> set[str]:
        """Return the keys at any depth under this path, relative to it."""
        if not self._can_be_listed():
            return set()
        folder = self._key("")
        listed = sync(_listed(self.store.list_prefix, folder))
        keys = {key.removeprefix(folder) for key in listed if key.startswith(folder)}
        return {key for key in keys if not is_clutter(key.rpartition("/")[2])}

    def _key(self, key: str) -> str:
        return f"{self.prefix}/{key}" if self.prefix else key

    def _holds_keys(self) -> bool:
        return not sync(self.store.is_empty(self.prefix))

    def _can_hold(self, key: str) -> bool:
        """Return whether the store may be asked for a key: Icechunk raises for hidden names."""
        return not (self.is_session and key.rpartition("/")[2].startswith("."))

    def _can_be_listed(self) -> bool:
        """Return whether this path can be listed. Icechunk lists only its root and its nodes."""
        if self.is_session:
            return not self.prefix or self.has("zarr.json")
        return self.store.supports_listing


Place = Location | StorePrefix


def is_vacant(place: Place) -> bool:
    """Return whether nothing is at a place, or only an empty folder."""
    return not place.entries() and not place.is_file()


async def _listed(method: Callable[[str], AsyncIterator[str]], prefix: str) -> list[str]:
    return [key async for key in method(prefix)]
