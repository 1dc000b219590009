"""The execution context: the device, the threads and the progress bars of a fit or a prediction.

An estimator opens one around its work, as with ``joblib.parallel_config``. The code inside takes
no such arguments: it hands a function of one block of rows to ``blocks.map_blocks``, which runs it
as the context says. Outside any context, work runs with NumPy in the calling thread.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from .devices import torch_context
from .status import StatusLine
from .threads import SINGLE_THREADED_BLAS, thread_count

Item = TypeVar("Item")


@dataclass(frozen=True)
class ExecutionContext:
    device: str | None = None  # where torch does the per-row work; None for NumPy
    pool: ThreadPoolExecutor | None = None  # for work with NumPy; a device takes its blocks in turn
    n_threads: int = 1
    verbose: bool = False  # whether loops that have a title show a progress bar
    status: StatusLine | None = None  # if given, all loops report to it instead
    is_cancelled: Callable[[], bool] | None = None  # asked before each block

    @contextmanager
    def activate(self) -> Iterator[Self]:
        """Make this the context of the calling thread, for a while."""
        holder: list[ExecutionContext] = [self]
        token = _CURRENT.set(holder)
        try:
            yield self
        finally:
            holder.clear()
            _CURRENT.reset(token)

    def progress(
        self, items: Iterable[Item], title: str | None, total: int | None = None
    ) -> Iterable[Item]:
        """Report the items to the status line, or show a bar for them, or neither."""
        if self.status is not None:
            return self.status.track(items, title, total)
        if not (self.verbose and title):
            return items
        from tqdm import tqdm

        return tqdm(items, desc=title, total=total)

    def quiet(self) -> Self:
        return replace(self, verbose=False, status=None)


# A list that is emptied at the end, as asyncio copies the variable into tasks that outlive a fit.
_CURRENT: ContextVar[list[ExecutionContext] | None] = ContextVar("execution_context", default=None)


def current_context() -> ExecutionContext:
    return next(iter(_CURRENT.get() or ()), None) or ExecutionContext()


def progress(items: Sequence[Item], title: str | None) -> Iterable[Item]:
    return current_context().progress(items, title, len(items))


@contextmanager
def status_line(task: str, delay: float) -> Iterator[None]:
    """Show how far a task has come, from ``delay`` seconds on. An outer task keeps its own line."""
    context = current_context()
    with (
        closing(StatusLine(task, delay)) as status,
        replace(context, status=context.status or status).activate(),
    ):
        yield


def no_progress() -> AbstractContextManager[ExecutionContext]:
    """Hide the bars of the steps of a loop that has a bar of its own."""
    return current_context().quiet().activate()


def on_host() -> AbstractContextManager[ExecutionContext]:
    """Run a part of a device's fit that has only NumPy's arrays, and so may use the threads."""
    return replace(current_context(), device=None).activate()


@contextmanager
def execution_context(
    n_jobs: int | None, verbose: int = 0, device: str | None = None
) -> Iterator[ExecutionContext]:
    """Run with NumPy in ``n_jobs`` threads of our own, or with torch on ``device``."""
    with ExitStack() as stack:
        n_allowed = stack.enter_context(SINGLE_THREADED_BLAS)
        context = stack.enter_context(_thread_pool(thread_count(n_jobs, n_allowed)))
        if device is not None:
            stack.enter_context(torch_context(n_jobs))
        status = current_context().status
        context = replace(context, device=device, verbose=bool(verbose), status=status)
        yield stack.enter_context(context.activate())


@contextmanager
def _thread_pool(n_threads: int) -> Iterator[ExecutionContext]:
    """On an interrupt, waiting tasks are dropped and running ones stop at their next block."""
    pool = ThreadPoolExecutor(n_threads) if n_threads > 1 else None
    closed = threading.Event()
    try:
        yield ExecutionContext(pool=pool, n_threads=n_threads, is_cancelled=closed.is_set)
    finally:
        closed.set()
        if pool:
            pool.shutdown(cancel_futures=True)
