"""Dask's workers: what they can hold, and telling them when a fit is over."""

import time
import uuid
from contextlib import suppress
from typing import Any, Self

import numpy as np

from .._checks.resources import available_memory, describe_size
from .memory import result_memory, working_memory

_MEMORY_SHARE = 0.2  # of a worker's limit, for the fit on the panel
_LEAST_PANEL = 1000
_SECONDS_BETWEEN_CHECKS = 0.5


def current_client() -> Any:
    from dask.distributed import get_client

    with suppress(ValueError):
        return get_client()
    return None


class Lease:
    """Tells running tasks that their fit is over, as Dask itself cancels only waiting ones."""

    def __init__(self) -> None:
        self.over, self.checked = False, 0.0
        self.name = f"noisyt-{uuid.uuid4().hex}" if current_client() else None

    def _event(self) -> Any:
        from dask.distributed import Event

        return Event(self.name)

    def __enter__(self) -> Self:
        if self.name:
            self._event().set()
        return self

    def __exit__(self, *_: object) -> None:
        self.over = True
        if self.name:
            self._event().clear()

    def is_over(self) -> bool:
        if self.name and not self.over and time.time() > self.checked + _SECONDS_BETWEEN_CHECKS:
            self.over, self.checked = not self._event().is_set(), time.time()
        return self.over


def _worker_memory() -> float:
    """The limit of the smallest worker."""
    client = current_client()
    if client is None:
        return available_memory()
    workers = client.scheduler_info()["workers"].values()
    return min((worker["memory_limit"] or np.inf for worker in workers), default=np.inf)


def _panel_memory(X: Any, n_classes: int, n_rows: int) -> int:
    gathered = 2 * n_rows * X.shape[1] * X.dtype.itemsize
    working = working_memory(n_rows, X.shape[1], n_classes, n_rows)
    return gathered + working + result_memory(n_rows, n_classes)


def affordable_panel_size(X: Any, n_classes: int, wanted: int) -> int:
    """Shrink the panel until the smallest worker can fit it with ease."""
    room = _MEMORY_SHARE * _worker_memory()
    # What does not depend on the rows is no reason to do with fewer.
    room += _panel_memory(X, n_classes, 0)
    while wanted > _LEAST_PANEL and _panel_memory(X, n_classes, wanted) > room:
        wanted = wanted * 4 // 5
    return wanted


def require_worker_memory(X: Any, n_classes: int, panel_size: int) -> None:
    """Dask would kill one worker after another, and then name neither the size nor the cause."""
    n_rows, limit = min(panel_size, X.shape[0]), _worker_memory()
    block = max(X.chunks[0]) * X.shape[1] * X.dtype.itemsize
    for what, needed, advice in (
        ("X's largest block of rows", block, "Make X with smaller chunks"),
        (
            f"Learning {n_classes:,} classes from {n_rows:,} rows",
            _panel_memory(X, n_classes, n_rows),
            "Lower sample_size, use fewer classes",
        ),
    ):
        if needed > limit:
            raise MemoryError(
                f"{what} needs about {describe_size(needed)}, but a worker has "
                f"{describe_size(limit)}. {advice}, or give the workers more memory."
            )
