"""Refusing early what would not fit in memory."""

from contextlib import suppress
from pathlib import Path

import psutil

# For each version of cgroups: its folder, the file of the limit, and the memory in use that is no
# file cache. Cached pages, as of a memmap, give way when memory is needed.
_CONTAINERS = (
    (Path("/sys/fs/cgroup"), "memory.max", "anon"),
    (Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes", "total_rss"),
)


def available_memory() -> int:
    """Return the bytes that can still be allocated, within a container's limit too."""
    available = psutil.virtual_memory().available
    for folder, limit, in_use in _CONTAINERS:
        with suppress(OSError, ValueError, KeyError):
            room = int((folder / limit).read_text())
            available = min(available, room)
            figures = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            available = min(available, room - int(figures[in_use]))
    return available


def free_device_memory(device: str | None) -> int | None:
    """Return the bytes that torch can still use on a CUDA device; None for any other."""
    if device is None or not device.startswith("cuda"):
        return None
    from torch import cuda

    cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
    return cuda.mem_get_info(device)[0] + cached


def describe_size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.1f} MB"


def require_memory(
    n_bytes: float, what: str, advice: str, device: str | None = None, device_bytes: float = 0
) -> None:
    """``device_bytes`` more are needed on ``device``, or without a GPU on the host."""
    free = free_device_memory(device)
    needs = [(n_bytes + device_bytes * (free is None), available_memory(), "")]
    if free is not None:
        needs.append((device_bytes, free, f" on {device}"))
    for needed, available, where in needs:
        if needed > available:
            raise MemoryError(
                f"{what} needs about {describe_size(needed)}{where}, but "
                f"{describe_size(available)} is available. {advice}"
            )
