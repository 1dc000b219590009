"""Dask's workers: what they can hold, and telling them when a fit is over."""

import time
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import numpy as np

from .._utils.memory import OVERRIDE_ADVICE, available_memory, describe_size, stated_memory
from .memory import refined_memory, result_memory

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from distributed import Client, Event

_MEMORY_SHARE = 0.2  # of a worker's limit, for the fit on the reference set
_MIN_REFERENCE_SIZE = 1000
_SECONDS_BETWEEN_CHECKS = 0.5


def current_client() -> "Client | None":
    from distributed import get_client

    with suppress(ValueError):
        return get_client()
    return None


class CancellationFlag:
    """Tells running tasks that their fit is over, as Dask itself cancels only waiting ones."""

    def __init__(self) -> None:
        self.is_over = False
        self.last_check = 0.0
        self.name = f"noisyt-{uuid.uuid4().hex}" if current_client() else None

    def _running(self) -> "Event":
        from distributed import Event

        return Event(self.name)

    def __enter__(self) -> Self:
        if self.name:
            self._running().set()
        return self

    def __exit__(self, *_: object) -> None:
        self.is_over = True
        if self.name:
            self._running().clear()

    def is_set(self) -> bool:
        is_due = time.time() > self.last_check + _SECONDS_BETWEEN_CHECKS
        if self.name and not self.is_over and is_due:
            self.is_over = not self._running().is_set()
            self.last_check = time.time()
        return self.is_over


def _smallest_worker_memory() -> float:
    client = current_client()
    if client is None or stated_memory():
        return available_memory()
    workers = client.scheduler_info()["workers"].values()
    return min((worker["memory_limit"] or np.inf for worker in workers), default=np.inf)


def _reference_memory(X: "DaskArray", n_classes: int, n_rows: int) -> int:
    gathered = 2 * n_rows * X.shape[1] * X.dtype.itemsize
    work = refined_memory(n_rows, X.shape[1], n_classes, n_rows)
    return gathered + work + result_memory(n_rows, n_classes)


def affordable_reference_size(X: "DaskArray", n_classes: int, size: int) -> int:
    """Shrink the reference set until the smallest worker can fit it with ease."""
    # What does not depend on the rows is no reason to do with fewer.
    room = _MEMORY_SHARE * _smallest_worker_memory() + _reference_memory(X, n_classes, 0)
    while size > _MIN_REFERENCE_SIZE and _reference_memory(X, n_classes, size) > room:
        size = size * 4 // 5
    return size


def require_worker_memory(X: "DaskArray", n_classes: int, reference_size: int) -> None:
    """Dask would kill one worker after another, and then name neither the size nor the cause."""
    n_rows, limit = min(reference_size, X.shape[0]), _smallest_worker_memory()
    largest_chunk = max(X.chunks[0]) * X.shape[1] * X.dtype.itemsize
    for what, needed, advice in (
        ("X's largest block of rows", largest_chunk, "Make X with smaller chunks"),
        (
            f"Learning {n_classes:,} classes from {n_rows:,} rows",
            _reference_memory(X, n_classes, n_rows),
            "Lower sample_size, use fewer classes",
        ),
    ):
        if needed > limit:
            raise MemoryError(
                f"{what} needs about {describe_size(needed)}, but a worker has "
                f"{describe_size(limit)}. {advice}, or give the workers more memory. "
                f"{OVERRIDE_ADVICE}"
            )
