"""Choosing an algorithm, and leaving out the neighbour that a row may not have."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._copies import Arrangement
from .._parallel import Workers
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
    device: str
    rng: np.random.Generator
    workers: Workers

    def choose(self, points: Any, n_queries: int) -> str:
        if self.algorithm != "auto":
            return self.algorithm
        pairs = points.shape[0] * n_queries
        if not sp.issparse(points):
            if self.device != "cpu":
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
    ) -> np.ndarray:
        """Return the indices of up to k nearest points of each query, nearest first.

        ``exclude`` holds, for each query, the index of a point that it must not get, or -1.
        """
        width = min(k + (exclude is not None), points.shape[0])
        algorithm = self.choose(points, queries.shape[0])
        if algorithm == "exact":
            found = exact_neighbors(points, queries, width, metric, self.workers)
        elif algorithm == "torch":
            found = torch_neighbors(points, queries, width, metric, self.device, self.workers)
        else:
            search = partitioned_neighbors if algorithm == "partitioned" else descent_neighbors
            found = search(points, queries, width, metric, self.rng, self.workers)
        if exclude is None:
            return found
        # By index, never by position: among equal rows, a row need not be its own nearest.
        dropped = found == exclude[:, None]
        dropped[~dropped.any(axis=1), -1] = True
        return found[~dropped].reshape(len(found), width - 1)

    def among_witnesses(self, points: Any, rows: Arrangement, k: int, metric: str) -> np.ndarray:
        """Return each row's nearest witnesses, other than its own."""
        witnesses = points if rows.n_witnesses == points.shape[0] else points[: rows.n_witnesses]
        return self(witnesses, points, k, metric, rows.owner)
