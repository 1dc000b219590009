"""Work in blocks on threads, with results that don't depend on the number of threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from joblib import cpu_count, effective_n_jobs
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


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

    def blocks(self, n_rows: int, row_size: int, block_size: int = 2**20) -> list[slice]:
        return row_blocks(n_rows, row_size, max(block_size, self.least_block))

    def quiet(self) -> "Workers":
        return replace(self, verbose=False)

    def serial(self) -> "Workers":
        """The workers for use inside a task: a pool that waits for itself would hang."""
        return Workers(least_block=self.least_block)

    def progress(self, items: Any, title: str | None, total: int | None = None) -> Any:
        if not (self.verbose and title):
            return items
        from tqdm import tqdm

        return tqdm(items, desc=title, total=total)

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], title: str | None = None
    ) -> Iterator[Result]:
        apply: Any = self.pool.map if self.pool and len(items) > 1 else map
        return self.progress(apply(function, items), title, len(items))

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], title: str | None = None
    ) -> list[Result]:
        return list(self.each(function, items, title))


SERIAL = Workers()


@contextmanager
def start_workers(n_jobs: int | None, verbose: int = 0) -> Iterator[Workers]:
    """Run with single-threaded BLAS under ``n_jobs`` threads of our own.

    None takes as many as BLAS may use at present, which joblib lowers inside a parallel search.
    """
    blas = ThreadpoolController().select(user_api="blas")
    if n_jobs is None:
        n_threads = min([cpu_count(), *(library["num_threads"] for library in blas.info())])
    else:
        n_threads = effective_n_jobs(n_jobs)
    pool = ThreadPoolExecutor(n_threads) if n_threads > 1 else None
    with blas.limit(limits=1):
        try:
            yield Workers(pool, n_threads, bool(verbose))
        finally:
            if pool:
                pool.shutdown(cancel_futures=True)


@contextmanager
def torch_threads(n_jobs: int | None) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(before if n_jobs is None else effective_n_jobs(n_jobs))
    try:
        yield
    finally:
        torch.set_num_threads(before)
