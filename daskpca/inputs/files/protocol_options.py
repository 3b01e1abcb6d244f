"""Hands each of a user's storage options to the file system that it is meant for.

A URL may chain several, as ``simplecache::s3://bucket/sst.zarr`` does. Options may be given loose,
or in a mapping under the name of a protocol.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import fsspec
from fsspec.registry import known_implementations

from daskpca.credentials import StorageOptions


def options_for(url: str, options: StorageOptions) -> dict[str, Any]:
    """The options in the form in which fsspec takes them for this URL.

    In a chain, a loose option goes to the innermost protocol, unless the outermost has a parameter
    of that name. fsspec itself would give it to a cache, which drops an endpoint without a word.
    """
    keyed: dict[str, Mapping] = {}
    loose: dict[str, Any] = {}
    for name, value in (options or {}).items():
        if isinstance(value, Mapping) and name in fsspec.available_protocols():
            keyed[name] = value
        else:
            loose[name] = value
    protocols = [_protocol(link) for link in url.split("::")]
    found = {protocol: _keyed_options(protocol, keyed) for protocol in protocols}
    outermost, innermost = protocols[0], protocols[-1]
    if len(protocols) == 1:
        return loose | found[outermost]
    outer_parameters = _parameters(outermost)
    for name, value in loose.items():
        found[outermost if name in outer_parameters else innermost].setdefault(name, value)
    return found


def _protocol(link: str) -> str:
    if "://" in link:
        return link.partition("://")[0]
    return link if link in fsspec.available_protocols() else "file"


def _keyed_options(protocol: str, keyed: Mapping[str, Mapping]) -> dict[str, Any]:
    """The options under a protocol's name, or else under another of its names, as gcs is for gs."""
    if protocol in keyed:
        return dict(keyed[protocol])
    for name, options in keyed.items():
        if _implementation(name) == _implementation(protocol):
            return dict(options)
    return {}


def _implementation(protocol: str) -> str:
    return known_implementations.get(protocol, {}).get("class", protocol)


def _parameters(protocol: str) -> set[str]:
    """The names that a file system takes, with those that it passes on to its base classes."""
    classes = fsspec.get_filesystem_class(protocol).__mro__
    return {name for kind in classes for name in inspect.signature(kind.__init__).parameters}
