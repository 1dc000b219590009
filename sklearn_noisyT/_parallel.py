"""Work in blocks on threads, with results that don't depend on the number of threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from joblib import cpu_count
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController, threadpool_limits

from ._checks.arrays import is_tensor

Item = TypeVar("Item")
Result = TypeVar("Result")

_LARGEST_HOST_BLOCK = 2**24


def row_blocks(n_rows: int, row_size: int, block_size: int = 2**20) -> list[slice]:
    """Split rows into blocks of about ``block_size`` elements."""
    step = max(1, block_size // max(1, row_size))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


@dataclass(frozen=True)
class Workers:
    """Maps a function over items; without a pool, in the calling thread."""

    pool: ThreadPoolExecutor | None = None
    n_threads: int = 1
    verbose: bool = False
    least_block: int = 0  # a GPU wants far larger blocks than a CPU's cache does
    abandoned: Callable[[], bool] | None = None  # asked before each item

    def blocks(self, n_rows: int, row_size: int, block_size: int = 2**20) -> list[slice]:
        return row_blocks(n_rows, row_size, max(block_size, self.least_block))

    def through_host(self) -> "Workers":
        """The workers for blocks that must also fit in the host's memory."""
        return replace(self, least_block=min(self.least_block, _LARGEST_HOST_BLOCK))

    def reading(self, X: Any) -> "Workers":
        return self if is_tensor(X) and not X.is_cpu else self.through_host()

    def quiet(self) -> "Workers":
        return replace(self, verbose=False)

    def serial(self) -> "Workers":
        """The workers for use inside a task: a pool that waits for itself would hang."""
        return Workers(least_block=self.least_block, abandoned=self.abandoned)

    def progress(self, items: Any, title: str | None, total: int | None = None) -> Any:
        if not (self.verbose and title):
            return items
        from tqdm import tqdm

        return tqdm(items, desc=title, total=total)

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], title: str | None = None
    ) -> Iterator[Result]:
        def run(item: Item) -> Result:
            if self.abandoned is not None and self.abandoned():
                raise CancelledError
            return function(item)

        apply: Any = self.pool.map if self.pool and len(items) > 1 else map
        return self.progress(apply(run, items), title, len(items))

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], title: str | None = None
    ) -> list[Result]:
        return list(self.each(function, items, title))


SERIAL = Workers()


def thread_count(n_jobs: int | None, allowed: int) -> int:
    """Resolve ``n_jobs``, given how many threads a native library may use at present.

    joblib lowers that number in the processes of a parallel search, but not in its threads.
    """
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    if not get_active_backend()[0].nesting_level:
        return min(cpu_count(), allowed) if n_jobs is None else max(cpu_count() + 1 + n_jobs, 1)
    return min(cpu_count(), allowed) if threading.current_thread() is threading.main_thread() else 1


class _SingleThreadedBlas:
    """The limit holds for the whole process, so of fits that overlap, the last one lifts it."""

    def __init__(self) -> None:
        self.lock, self.limit, self.n_users = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> int:
        """Return how many threads BLAS had."""
        with self.lock:
            blas = ThreadpoolController().select(user_api="blas")
            allowed = min((library["num_threads"] for library in blas.info()), default=cpu_count())
            self.limit.enter_context(blas.limit(limits=1))
            self.n_users += 1
        return allowed

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.n_users -= 1
            if not self.n_users:
                self.limit.close()


_SINGLE_THREADED_BLAS = _SingleThreadedBlas()


@contextmanager
def start_workers(n_jobs: int | None, verbose: int = 0) -> Iterator[Workers]:
    """Run with single-threaded BLAS under ``n_jobs`` threads of our own."""
    with _SINGLE_THREADED_BLAS as allowed:
        n_threads, over = thread_count(n_jobs, allowed), threading.Event()
        pool = ThreadPoolExecutor(n_threads) if n_threads > 1 else None
        try:
            yield Workers(pool, n_threads, bool(verbose), abandoned=over.is_set)
        finally:
            over.set()
            if pool:
                pool.shutdown(cancel_futures=True)


def native_threads(n_jobs: int | None) -> AbstractContextManager[Any]:
    """Limit BLAS and OpenMP for another library's code, if a number was asked for."""
    return nullcontext() if n_jobs is None or n_jobs < 0 else threadpool_limits(n_jobs)


@contextmanager
def torch_threads(n_jobs: int | None) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(thread_count(n_jobs, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)
