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

    A store's methods are coroutines, which must run on Zarr's own event loop, as `sync` has them.
    """

    store: Store
    prefix: str = ""

    def __str__(self) -> str:
        """Not the store's ``repr``, which may show credentials."""
        name = f"this {type(self.store).__name__}"
        return f"the group {self.prefix!r} of {name}" if self.prefix else name

    def __truediv__(self, key: str) -> Self:
        return replace(self, prefix=self._key(key))

    @property
    def is_session(self) -> bool:
        """Whether this is Icechunk's, which shows no change to others until the user commits."""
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
        if not self._can_hold(key):
            return None
        buffer = sync(self.store.get(self._key(key), default_buffer_prototype()))
        return None if buffer is None else buffer.to_bytes()

    def version(self, key: str) -> object:
        """What changes when the key is written anew; None if it is absent."""
        return self.get(key)

    def put(self, key: str, content: bytes, mode: str = "overwrite") -> None:
        """With the mode "create", a key that exists keeps its content."""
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
        """The names directly inside. A folder that holds no file does not count."""
        if not self._can_be_listed():
            return set()
        names = set(sync(_listed(self.store.list_dir, self.prefix)))
        names = {name for name in names if name and not is_clutter(name)}
        if self.is_session:
            return names
        return {name for name in names if self.has(name) or (self / name)._holds_keys()}

    def files(self) -> set[str]:
        """The keys at any depth."""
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
        """Icechunk raises an error if it is asked for a key that Zarr 3 does not have."""
        return not (self.is_session and key.rpartition("/")[2].startswith("."))

    def _can_be_listed(self) -> bool:
        """Icechunk lists only its root, and the groups and arrays that it has."""
        if self.is_session:
            return not self.prefix or self.has("zarr.json")
        return self.store.supports_listing


Place = Location | StorePrefix


def is_vacant(place: Place) -> bool:
    return not place.entries() and not place.is_file()


async def _listed(method: Callable[[str], AsyncIterator[str]], prefix: str) -> list[str]:
    return [key async for key in method(prefix)]
