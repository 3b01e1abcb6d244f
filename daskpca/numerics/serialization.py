"""Summaries as bytes that hold no pickle, and a digest of the operands that led to them."""

import dataclasses
import functools
import hashlib
import inspect
import io
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from daskpca.numerics.arrays import namespace, to_host


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return the same nest of tuples, named or not, with the function applied to each leaf."""
    if not isinstance(tree, tuple):
        return function(tree)
    return tuple.__new__(type(tree), (map_leaves(function, item) for item in tree))


def pack(tree: Any) -> bytes:
    """Return a nest of tuples, arrays and numbers as an .npz file, with its structure as JSON."""
    arrays: list[Any] = []

    def described(node: Any) -> Any:
        if isinstance(node, np.ndarray | np.generic):
            arrays.append(node)
            return {"array": len(arrays) - 1}
        if isinstance(node, tuple):
            kind = [type(node).__module__, type(node).__name__]
            return {"kind": kind, "items": list(map(described, node))}
        return node

    structure = json.dumps(described(tree)).encode()
    file = io.BytesIO()
    np.savez(file, *arrays, structure=np.frombuffer(structure, np.uint8), allow_pickle=False)
    return file.getvalue()


def unpack(content: bytes) -> Any:
    """Return what ``pack`` was given. This builds only arrays and tuples, and imports nothing."""

    def built(node: dict) -> Any:
        if "array" in node:
            return arrays[f"arr_{node['array']}"][()]
        module, name = node["kind"]
        return tuple.__new__(getattr(sys.modules[module], name), node["items"])

    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return json.loads(arrays["structure"].tobytes(), object_hook=built)


def digest(value: Any) -> str:
    """Return a hash that is equal for equal values in any process, whatever they have cached."""
    total = hashlib.sha1(usedforsecurity=False)
    for token in _tokens(value):
        total.update(token.encode() if isinstance(token, str) else token)
    return total.hexdigest()


def _tokens(value: Any) -> Iterator[Any]:
    """Yield the strings and byte arrays that identify a value."""
    if isinstance(value, np.ndarray) or namespace(value) is not np:
        yield f"{value.dtype}{value.shape}"
        yield np.ascontiguousarray(to_host(value)).reshape(-1).view(np.uint8)
    elif inspect.isclass(value) or inspect.isfunction(value):
        yield value.__qualname__
    else:
        members = _members(value)
        if members is None:
            yield f"{value},"
            return
        yield f"{type(value).__name__}{len(members)}:"
        for member in members:
            yield from _tokens(member)


def _members(value: Any) -> list | None:
    """Return the values that a container or an object is made of, or None for a plain value."""
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(vars(value).values()) if hasattr(value, "__dict__") else None
