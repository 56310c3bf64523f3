"""The cores and memory that this process may really use, control groups included."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class Memory(NamedTuple):
    limit: int
    available: int


def usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota = _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return max(cores, 1)


def memory() -> Memory:
    import psutil

    system = psutil.virtual_memory()
    limit, available = system.total, system.available
    for group in _groups("memory"):
        figures = _words(group, "memory.max", "memory.current") or _words(
            group, "memory.limit_in_bytes", "memory.usage_in_bytes"
        )
        if len(figures) == 2 and figures[0].isdigit():
            words = _words(group, "memory.stat")
            stat = dict(zip(words[::2], words[1::2], strict=False))
            # The usage counts the page cache, which the kernel gives back when asked.
            page_cache = sum(
                int(stat.get(f"total_{name}", stat.get(name, 0)))
                for name in ("inactive_file", "active_file")
            )
            limit = min(limit, int(figures[0]))
            available = min(available, int(figures[0]) - int(figures[1]) + page_cache)
    return Memory(limit, max(available, 0))


def private_memory(pid: int) -> int:
    """What a process holds in memory and shares with no other; 0 if it is gone."""
    import psutil

    try:
        sizes = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return sizes.rss - getattr(sizes, "shared", 0)


def local_ranks() -> int:
    """How many training processes share this machine, by what their launcher says."""
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if (value := os.environ.get(name, "")).isdigit():
            return max(int(value), 1)
    return 1


def default_cache_size() -> int:
    limit, available = memory()
    return min(limit // 8, available // 4) // local_ranks()


def _groups(controller: str) -> Iterator[Path]:
    """This process's control groups of either version, and those above them."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            root = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
            yield from (root / level for level in (own, *own.parents))


def _words(group: Path, *names: str) -> list[str]:
    return [word for name in names for word in _text(group / name).split()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
