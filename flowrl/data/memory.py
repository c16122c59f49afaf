"""Refusing what cannot fit in memory, before it is allocated."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from flowrl.errors import ConfigError


def require_memory(num_bytes: float, what: str) -> None:
    """Raise `ConfigError` if `what` needs more than this process could ever have."""
    if num_bytes > (limit := memory_limit()):
        raise ConfigError(
            f"{what} needs {num_bytes / 2**30:,.1f} GiB of memory, but there is only "
            f"{limit / 2**30:,.1f} GiB. Make it smaller, or use a machine with more memory."
        )


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or the container's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _cgroup_limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # No such file, or it says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def _cgroup_limit_files(root: Path) -> Iterator[Path]:
    """Where a limit may be written, for this process's control groups and all above them."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / folder / "memory.limit_in_bytes"
