"""Nearest neighbours by several algorithms, behind one interface."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from array_api_compat import array_namespace

from .._utils.arrays import is_sparse, place_like
from .._utils.blocks import device_blocks, map_blocks
from .._utils.execution import current_context
from .._utils.typing import Array, IntArray, Matrix
from .approximate import DescentSearch, PartitionedSearch
from .exact import ExactSearch, TorchSearch
from .order import N_FOLDS, fold_numbers

_MAX_EXACT_PAIRS = 15_000**2
# k-means cells separate sparse rows badly, and from here on the exact search of them takes
# longer than pynndescent's compilation.
_MAX_SPARSE_EXACT_PAIRS = 200_000**2


class Search(Protocol):
    """An algorithm. Its points are (n, d) float32, and for cosine have length 1."""

    def __init__(self, points: Matrix, k: int, metric: str, rng: np.random.Generator) -> None: ...

    def query(self, queries: Matrix, k: int) -> Array:
        """Return the (n_queries, k) indices of the nearest points, nearest first."""


SEARCHES: dict[str, type[Search]] = {
    "exact": ExactSearch,
    "partitioned": PartitionedSearch,
    "pynndescent": DescentSearch,
    "torch": TorchSearch,
}
ALGORITHMS = ("auto", *SEARCHES)


def work_device(algorithm: str, device: str) -> str | None:
    """Return the execution context's device: with the torch search, all per-row work is torch's."""
    uses_torch = algorithm == "torch" or (algorithm == "auto" and device != "cpu")
    return device if uses_torch else None


def choose_algorithm(points: Matrix, n_queries: int) -> str:
    n_pairs = points.shape[0] * n_queries
    if not is_sparse(points):
        if current_context().device is not None:
            return "torch"
        return "exact" if n_pairs <= _MAX_EXACT_PAIRS else "partitioned"
    if n_pairs <= _MAX_SPARSE_EXACT_PAIRS:
        return "exact"
    warnings.warn(
        "Searching this many sparse rows with pynndescent, which compiles for some minutes "
        "on its first use. Pass algorithm='pynndescent' to silence this message.",
        stacklevel=2,
    )
    return "pynndescent"


@dataclass(frozen=True)
class NeighborIndex:
    """Points that are ready for any number of queries."""

    points: Matrix
    k: int
    metric: str
    search: Search | None  # of all points, unless whole folds are left out
    without_fold: Sequence[tuple[IntArray, "NeighborIndex"]] = ()  # the other points, and of them

    @classmethod
    def build(
        cls,
        points: Matrix,
        k: int,
        metric: str,
        algorithm: str,
        rng: np.random.Generator,
        n_queries: int | None = None,
        *,
        by_fold: bool = False,
    ) -> "NeighborIndex":
        """``n_queries`` is how many "auto" should expect; by default, one for each point.

        With ``by_fold``, a query does without the whole fold of the point that it leaves out.
        """
        n_points = points.shape[0]
        if algorithm == "auto":
            algorithm = choose_algorithm(points, n_points if n_queries is None else n_queries)
        if not by_fold:
            n_searched = min(k + 1, n_points)  # one may be left out
            return cls(points, k, metric, SEARCHES[algorithm](points, n_searched, metric, rng))

        folds = fold_numbers(np.arange(n_points))
        others = [np.flatnonzero(folds != fold) for fold in range(N_FOLDS)]
        k = min(k, *map(len, others))
        indexes = [cls.build(_take(points, rows), k, metric, algorithm, rng) for rows in others]
        return cls(points, k, metric, None, list(zip(others, indexes, strict=True)))

    def query(self, queries: Matrix, left_out: IntArray | None = None) -> Array:
        """Return the indices of up to k nearest points of each query, nearest first.

        ``left_out`` holds, for each query, the index of a point that it must not get, or -1.
        """
        if self.search is None:
            assert left_out is not None
            return self._query_by_fold(queries, fold_numbers(left_out))
        n_searched = min(self.k + (left_out is not None), self.points.shape[0])
        found = self.search.query(queries, n_searched)
        if left_out is None:
            return found

        # By index, never by rank: among equal rows, a row need not be its own nearest.
        def drop(block: slice) -> None:
            is_dropped = found[block] == place_like(left_out[block], found)[:, None]
            is_dropped[~is_dropped.any(axis=1), -1] = True
            found[block, :-1] = found[block][~is_dropped].reshape(len(is_dropped), n_searched - 1)

        map_blocks(drop, device_blocks(*found.shape))
        return found[:, :-1]

    def _query_by_fold(self, queries: Matrix, folds: IntArray) -> Array:
        parts = []
        for fold in np.unique(folds):
            others, index = self.without_fold[fold]
            found = index.query(_take(queries, np.flatnonzero(folds == fold)))
            parts.append(place_like(others, found)[found])
        in_query_order = np.argsort(np.argsort(folds, kind="stable"))
        return _take(array_namespace(parts[0]).vstack(parts), in_query_order)

    def query_own_points(self) -> Array:
        """Return each point's nearest others."""
        return self.query(self.points, np.arange(self.points.shape[0]))


def _take(points: Matrix, rows: IntArray) -> Matrix:
    return points[rows if is_sparse(points) else place_like(rows, points)]
