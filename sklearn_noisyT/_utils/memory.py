"""Refusing early what would not fit in memory."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

_VARIABLE = "SKLEARN_NOISYT_MEMORY_GB"
OVERRIDE_ADVICE = (
    f"If these sizes are wrong, set the environment variable {_VARIABLE} to the gigabytes that "
    "are available, or to inf."
)

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# For versions 2 and 1 of cgroups: the controller, which is also its folder; the file of the limit;
# and the memory in use that is no file cache. Cached pages, as of a memmap, give way when needed.
_CGROUP_VERSIONS = (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss"))


def stated_memory() -> float | None:
    """Return the bytes that the user says are available, which replace what any check finds."""
    text = os.environ.get(_VARIABLE)
    if not text:
        return None
    with suppress(ValueError):
        if float(text) > 0:
            return float(text) * 1e9
    raise ValueError(f"{_VARIABLE} must be a positive number of gigabytes, or inf; got {text!r}.")


def _cgroup_folders(controller: str) -> list[Path]:
    """Return this process's cgroup and all above it: Slurm, for one, sets its limit on a parent."""
    own = Path()
    with suppress(OSError, ValueError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
    return [_CGROUPS / controller / path for path in (own, *own.parents)]


def available_memory() -> float:
    """Return the bytes that can still be allocated, within a container's or a job's limit too."""
    if stated := stated_memory():
        return stated
    available = psutil.virtual_memory().available
    for controller, limit, in_use in _CGROUP_VERSIONS:
        for folder in _cgroup_folders(controller):
            # A folder may be missing, or have "max" for no limit.
            with suppress(OSError, ValueError, KeyError):
                room = int((folder / limit).read_text())
                available = min(available, room)
                figures = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                available = min(available, room - int(figures[in_use]))
    return max(available, 0)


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
        needs.append((device_bytes, stated_memory() or free, f" on {device}"))
    for needed, available, where in needs:
        if needed > available:
            raise MemoryError(
                f"{what} needs about {describe_size(needed)}{where}, but "
                f"{describe_size(available)} is available. {advice} {OVERRIDE_ADVICE}"
            )
