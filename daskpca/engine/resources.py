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

_OWN_GROUPS, _ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMITS_OF_VERSION_1 = ("memory.limit_in_bytes",)
_LIMITS_OF_VERSION_2 = ("memory.max", "memory.high")  # above the second, a process is throttled
_RESERVED_BY_A_THREAD = 160e6  # its stack, an arena of the allocator, and a buffer of BLAS

# These are memory, or are too slow or too widely shared to be written to unasked.
_NOT_LOCAL_DISKS = re.compile(
    r"(dev)?tmpfs|ramfs|nfs.*|cifs|smb.*|lustre|gpfs|beegfs|panfs|ceph|afs|wekafs|fuse\..*"
)


def used_memory() -> int:
    return psutil.Process().memory_info().rss


def free_memory() -> float:
    """What this process can take beyond what it has."""
    available = psutil.virtual_memory().available
    return max(min(available, cgroup_limit() - used_memory(), _free_addresses()), 0)


def gpu_memory() -> int:
    """Bytes that are free on this process's GPU, or that CuPy holds idle."""
    cupy = require("cupy", "gpu")
    return cupy.empty(0).device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()


def _free_addresses() -> float:
    """Under ``ulimit -v`` or ``-d``, which also count what threads reserve and never touch."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    process, free = psutil.Process(), math.inf
    for kind, counted in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        limit, _ = process.rlimit(kind)
        if limit != psutil.RLIM_INFINITY:
            free = min(free, limit - getattr(process.memory_info(), counted))
    return free - _RESERVED_BY_A_THREAD * CPU_COUNT


@functools.cache
def cgroup_limit(groups: Path = _OWN_GROUPS, root: Path = _ALL_GROUPS) -> float:
    """The tightest limit on this process's control group and those above it, on Linux."""
    limits = [math.inf]
    found = re.findall(r"(?m)^\d+:(memory|):/(.*)$", groups.read_text() if groups.exists() else "")
    for controller, group in found:
        names = _LIMITS_OF_VERSION_1 if controller else _LIMITS_OF_VERSION_2
        for level, name in itertools.product((Path(group), *Path(group).parents), names):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(Path(root, controller, level, name).read_text()))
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
