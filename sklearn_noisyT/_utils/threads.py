"""How many threads to use, and limits on those of BLAS and torch."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache

from joblib import cpu_count
from joblib.parallel import ThreadingBackend, get_active_backend
from threadpoolctl import ThreadpoolController


def thread_count(n_jobs: int | None, n_allowed: int) -> int:
    """Resolve ``n_jobs``, given how many threads a native library may use at present.

    joblib lowers that number in the processes of a parallel search, but not in its threads.
    """
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    in_parallel_search = bool(get_active_backend()[0].nesting_level)
    if n_jobs is not None and not in_parallel_search:
        return ThreadingBackend().effective_n_jobs(n_jobs)
    if in_parallel_search and threading.current_thread() is not threading.main_thread():
        return 1
    return min(cpu_count(), n_allowed)


def _native_pools() -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, so it is repeated only after an import."""
    return _find_native_pools(len(sys.modules))


@lru_cache(maxsize=1)
def _find_native_pools(_n_modules: int) -> ThreadpoolController:
    return ThreadpoolController()


class _SingleThreadedBlas:
    """The limit holds for the whole process, so of fits that overlap, the last one lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.limits = ExitStack()
        self.n_users = 0

    def __enter__(self) -> int:
        """Return how many threads BLAS had."""
        with self.lock:
            blas = _native_pools().select(user_api="blas")
            counts = [library["num_threads"] for library in blas.info()]
            self.limits.enter_context(blas.limit(limits=1))
            self.n_users += 1
        return min(counts, default=cpu_count())

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.n_users -= 1
            if not self.n_users:
                self.limits.close()


SINGLE_THREADED_BLAS = _SingleThreadedBlas()


def native_threads(n_jobs: int | None) -> AbstractContextManager[object]:
    """Limit BLAS and OpenMP for another library's code, if a number was asked for."""
    return nullcontext() if n_jobs is None or n_jobs < 0 else _native_pools().limit(limits=n_jobs)


def one_openmp_thread() -> AbstractContextManager[object]:
    """Limit OpenMP in the calling thread, whose sums would depend on the number of threads."""
    return _native_pools().limit(limits=1, user_api="openmp")


@contextmanager
def torch_threads(n_jobs: int | None) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(thread_count(n_jobs, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)
