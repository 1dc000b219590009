"""Refusing early what this machine or installation can't do."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """Return the bytes that can still be allocated, within a container's limit too."""
    available = psutil.virtual_memory().available
    for path in _CONTAINER_LIMITS:
        try:
            available = min(available, int(Path(path).read_text()))
        except (OSError, ValueError):
            continue
    return available


def require_memory(n_bytes: float, what: str, advice: str) -> None:
    available = available_memory()
    if n_bytes > available:
        raise MemoryError(
            f"{what} needs about {n_bytes / 1e9:.1f} GB, but {available / 1e9:.1f} GB is "
            f"available. {advice}"
        )


def import_optional(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, which comes with the '{extra}' extra: "
            f'run pip install ".[{extra}]" in a clone of sklearn_noisyT.'
        ) from error
