"""Choosing an algorithm, and leaving out the neighbour that a row may not have."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._backend import Array, like, to_device, to_host
from .._checks.arrays import is_tensor
from .._parallel import Workers, start_workers, torch_threads
from .descent import descent_neighbors
from .exact import exact_neighbors
from .partitioned import partitioned_neighbors
from .tensor import torch_neighbors

ALGORITHMS = ("auto", "exact", "partitioned", "pynndescent", "torch")

_EXACT_PAIRS = 15_000**2
# k-means cells separate sparse rows badly, and from here on the exact search of them takes
# longer than pynndescent's compilation.
_SPARSE_EXACT_PAIRS = 200_000**2


@dataclass(frozen=True)
class Search:
    """A neighbour search with its settings."""

    algorithm: str
    device: str | None  # where torch works; None for NumPy
    rng: np.random.Generator
    workers: Workers

    def choose(self, points: Any, n_queries: int) -> str:
        if self.algorithm != "auto":
            return self.algorithm
        pairs = points.shape[0] * n_queries
        if not sp.issparse(points):
            if self.device is not None:
                return "torch"
            return "exact" if pairs <= _EXACT_PAIRS else "partitioned"
        if pairs <= _SPARSE_EXACT_PAIRS:
            return "exact"
        warnings.warn(
            "Searching this many sparse rows with pynndescent, which compiles for some minutes "
            "on its first use. Pass algorithm='pynndescent' to silence this message.",
            stacklevel=2,
        )
        return "pynndescent"

    def __call__(
        self, points: Any, queries: Any, k: int, metric: str, exclude: np.ndarray | None = None
    ) -> Array:
        """Return the indices of up to k nearest points of each query, nearest first.

        ``exclude`` holds, for each query, the index of a point that it must not get, or -1.
        """
        width = min(k + (exclude is not None), points.shape[0])
        algorithm = self.choose(points, queries.shape[0])
        if algorithm == "exact":
            found = exact_neighbors(points, queries, width, metric, self.workers)
        elif algorithm == "torch":
            if sp.issparse(points):
                raise ValueError(
                    "The torch search does not take wide sparse X with refine=False. "
                    "Use algorithm='exact' or 'partitioned'."
                )
            stored, asking = to_device(points, self.device), to_device(queries, self.device)
            found = torch_neighbors(stored, asking, width, metric, self.workers)
            found = found if is_tensor(points) else to_host(found)
        else:
            search = partitioned_neighbors if algorithm == "partitioned" else descent_neighbors
            found = search(points, queries, width, metric, self.rng, self.workers)
        if exclude is None:
            return found
        # By index, never by position: among equal rows, a row need not be its own nearest.
        dropped = found == like(exclude, found)[:, None]
        dropped[~dropped.any(axis=1), -1] = True
        return found[~dropped].reshape(len(found), width - 1)


@contextmanager
def start_search(
    algorithm: str, device: str, rng: np.random.Generator, n_jobs: int | None, verbose: int = 0
) -> Iterator[Search]:
    """Start the threads of a fit. With the torch search, all per-row work is torch's."""
    with start_workers(n_jobs, verbose) as workers:
        if algorithm != "torch" and (algorithm != "auto" or device == "cpu"):
            yield Search(algorithm, None, rng, workers)
            return
        import torch

        # A block and its few temporaries, at up to 8 bytes each, take under half of what is free.
        free = torch.cuda.mem_get_info(torch.device(device))[0] if "cuda" in device else 0
        workers = Workers(verbose=workers.verbose, least_block=min(free // 128, 2**29))
        with torch_threads(n_jobs):
            yield Search(algorithm, device, rng, workers)
