"""Refusing work that cannot fit in memory, before the system kills the process for it."""

from contextlib import suppress
from pathlib import Path

import numpy as np
lazy import psutil

_NEGLIGIBLE = 2**27  # Bytes that are not worth asking about.
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


class TooLargeError(MemoryError, ValueError):
    """Also a ValueError, since it is the arguments that must change."""


def require_memory(n_bytes: float, what: str, advice: str) -> None:
    if n_bytes > _NEGLIGIBLE and not _fits(int(n_bytes)):
        raise TooLargeError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB, which is more memory than this process "
            f"can have. {advice}"
        )


def _fits(n_bytes: int) -> bool:
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    with suppress(MemoryError):  # Untouched pages cost nothing, but count against a ulimit.
        return n_bytes < min(limits) and np.empty(n_bytes, np.uint8) is not None
    return False
