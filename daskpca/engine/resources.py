"""How much memory and scratch disk this process can count on."""

import contextlib
import functools
import math
import os
import re
import shutil
import tempfile
from pathlib import Path

import dask
import psutil

# These are memory, or are too slow or too widely shared to be written to unasked.
_NOT_LOCAL_DISKS = re.compile(
    r"(dev)?tmpfs|ramfs|nfs.*|cifs|smb.*|lustre|gpfs|beegfs|panfs|ceph|afs|wekafs|fuse\..*"
)


def used_memory() -> int:
    return psutil.Process().memory_info().rss


def free_memory() -> float:
    """What this process can take beyond what it has."""
    return min(psutil.virtual_memory().available, _cgroup_limit() - used_memory())


@functools.cache
def _cgroup_limit() -> float:
    """The tightest limit on this process's control group and those above it, on Linux."""
    limits = [math.inf]
    groups = Path("/proc/self/cgroup")
    found = re.findall(r"(?m)^\d+:(memory|):/(.*)$", groups.read_text() if groups.exists() else "")
    for controller, group in found:
        name = "memory.limit_in_bytes" if controller else "memory.max"  # versions 1 and 2
        for level in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(Path("/sys/fs/cgroup", controller, level, name).read_text()))
    return min(limits)


def scratch_folder() -> Path:
    return Path(dask.config.get("temporary_directory", None) or tempfile.gettempdir()).resolve()


def scratch_room(folder: Path) -> float:
    """Half of what is free there, if it is a disk of this machine's own; otherwise nothing."""
    there = next(path for path in (folder, *folder.parents) if path.exists())
    mounts = [m for m in psutil.disk_partitions(all=True) if there.is_relative_to(m.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    usable = hasattr(os, "preadv") and os.access(there, os.W_OK)
    return (
        shutil.disk_usage(there).free / 2 if usable and not _NOT_LOCAL_DISKS.fullmatch(kind) else 0
    )
