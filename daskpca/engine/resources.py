"""How much memory and scratch disk this process can count on."""

import contextlib
import functools
import itertools
import math
import os
import re
import shutil
import tempfile
from pathlib import Path

import dask
import psutil
from dask.system import CPU_COUNT

from daskpca.errors import require

_OWN_GROUPS = Path("/proc/self/cgroup")
_ALL_GROUPS = Path("/sys/fs/cgroup")
_LIMITS_OF_VERSION_1 = ("memory.limit_in_bytes",)
_LIMITS_OF_VERSION_2 = ("memory.max", "memory.high")  # above the second, a process is throttled
_RESERVED_BY_A_THREAD = 160e6  # its stack, an arena of the allocator, and a buffer of BLAS
_SPARE_DISK_BYTES = 4e9

# File systems that lie in memory, or are too slow or too widely shared for scratch files.
_NOT_LOCAL_DISKS = re.compile(
    r"(dev)?tmpfs|ramfs|nfs.*|cifs|smb.*|lustre|gpfs|beegfs|panfs|ceph|afs|wekafs|fuse\..*"
)


def used_memory() -> int:
    """Return the bytes of memory that this process holds."""
    return psutil.Process().memory_info().rss


def free_memory() -> float:
    """Return how many more bytes of memory this process can take."""
    available = psutil.virtual_memory().available
    return max(min(available, cgroup_limit() - used_memory(), _free_addresses()), 0)


def gpu_memory() -> int:
    """Return the bytes that are free on this process's GPU, or that CuPy holds idle."""
    cupy = require("cupy", "gpu")
    return cupy.empty(0).device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()


def _free_addresses() -> float:
    """Return the bytes that ``ulimit -v`` and ``ulimit -d`` still allow.

    Those limits also count memory that threads reserve and never touch.
    """
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    process = psutil.Process()
    free = math.inf
    for kind, counted in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        limit, _ = process.rlimit(kind)
        if limit != psutil.RLIM_INFINITY:
            free = min(free, limit - getattr(process.memory_info(), counted))
    return free - _RESERVED_BY_A_THREAD * CPU_COUNT


@functools.cache
def cgroup_limit(groups: Path = _OWN_GROUPS, root: Path = _ALL_GROUPS) -> float:
    """Return the tightest memory limit of this process's control groups and their parents."""
    limits = [math.inf]
    listing = groups.read_text() if groups.exists() else ""  # only Linux has it
    for controller, group in re.findall(r"(?m)^\d+:(memory|):/(.*)$", listing):
        names = _LIMITS_OF_VERSION_1 if controller else _LIMITS_OF_VERSION_2
        for level, name in itertools.product((Path(group), *Path(group).parents), names):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(Path(root, controller, level, name).read_text()))
    return min(limits)


def scratch_folder() -> Path:
    """Return Dask's ``temporary_directory`` if that is set, and otherwise the system's."""
    return Path(dask.config.get("temporary_directory", None) or tempfile.gettempdir()).resolve()


def scratch_room(folder: Path) -> float:
    """Return the bytes that may be kept in a folder, which must be on a local disk.

    A tenth of what is free and 4 GB more are left for results and other programs, or half of it if
    that is less.
    """
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not hasattr(os, "preadv") or not os.access(existing, os.W_OK):
        return 0
    if _NOT_LOCAL_DISKS.fullmatch(_file_system_of(existing)):
        return 0
    free = shutil.disk_usage(existing).free
    return free - min(free / 10 + _SPARE_DISK_BYTES, free / 2)


def _file_system_of(path: Path) -> str:
    """Return the type of the innermost, and then latest, mount that holds a path."""
    mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    if not mounts:
        return ""
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
