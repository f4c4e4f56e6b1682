"""The memory and CPU limits of the process, from the host and from cgroups."""

import ctypes
import math
import os
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa

MIN_MEMORY_BYTES_PER_CORE = 3 * 2**29
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def get_memory_limit() -> int:
    """Return the usable memory in bytes: the host's total, capped by each cgroup limit, which psutil ignores."""
    limits = [psutil.virtual_memory().total]
    for group in _list_cgroups():
        v2_file = CGROUP_ROOT / group / "memory.max"
        v1_file = CGROUP_ROOT / "memory" / group / "memory.limit_in_bytes"
        for file in (v2_file, v1_file):
            with suppress(OSError, ValueError):  # no such group, or no limit
                limits.append(int(file.read_text()))
    return min(limits)


def get_core_count() -> int:
    """Return the number of usable cores: the CPU affinity, capped by each cgroup CPU quota, rounded up."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _list_cgroups():
        v2_files = [CGROUP_ROOT / group / "cpu.max"]
        v1_files = [CGROUP_ROOT / "cpu" / group / name for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]
        for files in (v2_files, v1_files):
            with suppress(OSError, ValueError):  # no such group, or the quota is "max"
                quota, period = (int(token) for file in files for token in file.read_text().split())
                if quota > 0:  # -1 is unlimited
                    limits.append(math.ceil(quota / period))
    return min(limits)


def get_usable_core_count() -> int:
    """Return the number of cores that the memory supports. A container often has more."""
    return max(min(get_core_count(), get_memory_limit() // MIN_MEMORY_BYTES_PER_CORE), 1)


def _list_cgroups() -> list[Path]:
    """Return the process's cgroups and their ancestors, relative to the root of their hierarchy."""
    try:
        lines = CGROUP_MEMBERSHIP_FILE.read_text().splitlines()
    except OSError:
        return []
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    return [ancestor for group in groups for ancestor in (group, *group.parents)]


def release_free_memory() -> None:
    """Return the memory that this process has freed to the operating system."""
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
