"""Choosing an algorithm, and leaving out the neighbour that a row may not have."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._backend import Array, like, to_device
from .._checks.arrays import is_tensor
from .._checks.resources import free_device_memory
from .._parallel import Workers, start_workers, torch_threads
from .descent import Descent
from .exact import exact_neighbors
from .partitioned import Partition
from .tensor import torch_neighbors

ALGORITHMS = ("auto", "exact", "partitioned", "pynndescent", "torch")

_EXACT_PAIRS = 15_000**2
# k-means cells separate sparse rows badly, and from here on the exact search of them takes
# longer than pynndescent's compilation.
_SPARSE_EXACT_PAIRS = 200_000**2


@dataclass(frozen=True)
class Index:
    """Points that are ready for any number of queries, by ``Search.query``."""

    points: Any
    k: int
    metric: str
    approximation: Partition | Descent | None = None


@dataclass(frozen=True)
class Search:
    """A neighbour search with its settings."""

    algorithm: str
    device: str | None  # where torch works; None for NumPy
    rng: np.random.Generator
    workers: Workers

    def quiet(self) -> "Search":
        return replace(self, workers=self.workers.quiet())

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

    def index(self, points: Any, k: int, metric: str, n_queries: int) -> Index:
        algorithm = self.choose(points, n_queries)
        if algorithm == "torch" and sp.issparse(points):
            raise ValueError(
                "The torch search does not take wide sparse X with refine=False. "
                "Use algorithm='exact' or 'partitioned'."
            )
        if algorithm == "exact":
            return Index(points, k, metric)
        if algorithm == "torch":
            return Index(to_device(points, self.device), k, metric)
        build = Partition.build if algorithm == "partitioned" else Descent.build
        width = min(k + 1, points.shape[0])  # one may be excluded
        approximation = build(points, width, metric, self.rng, self.workers)
        return Index(points, k, metric, approximation)

    def __call__(
        self, points: Any, queries: Any, k: int, metric: str, exclude: np.ndarray | None = None
    ) -> Array:
        return self.query(self.index(points, k, metric, queries.shape[0]), queries, exclude)

    def query(self, index: Index, queries: Any, exclude: np.ndarray | None = None) -> Array:
        """Return the indices of up to k nearest points of each query, nearest first.

        ``exclude`` holds, for each query, the index of a point that it must not get, or -1.
        """
        points, metric = index.points, index.metric
        width = min(index.k + (exclude is not None), points.shape[0])
        if index.approximation is not None:
            found = index.approximation.query(queries, width, self.workers)
        elif not is_tensor(points):
            found = exact_neighbors(points, queries, width, metric, self.workers)
        else:
            found = torch_neighbors(points, like(queries, points), width, metric, self.workers)
            found = like(found, queries)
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
        # A block and its few temporaries, at up to 8 bytes each, take under half of what is free.
        least_block = min((free_device_memory(device) or 0) // 128, 2**29)
        workers = Workers(verbose=workers.verbose, least_block=least_block)
        with torch_threads(n_jobs):
            yield Search(algorithm, device, rng, workers)
