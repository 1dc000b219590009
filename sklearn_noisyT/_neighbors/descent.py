"""Approximate search with pynndescent."""

import numpy as np
import scipy.sparse as sp

from .._utils.arrays import is_sparse
from .._utils.execution import current_context
from .._utils.typing import HostMatrix, IntArray
from .._utils.validation.parameters import draw_seed
from .exact import exact_neighbors

_MIN_GRAPH_WIDTH = 20  # a graph built with fewer neighbours is poor


def _own_copy(rows: HostMatrix) -> HostMatrix:
    # It may normalise its input in place, and knows only scipy's matrix classes.
    return sp.csr_matrix(rows, copy=True) if is_sparse(rows) else rows.copy()


class DescentSearch:
    def __init__(self, points: HostMatrix, k: int, metric: str, rng: np.random.Generator) -> None:
        import numba
        from pynndescent import NNDescent

        context = current_context()
        self.points = points
        self.metric = metric
        self.index = NNDescent(
            _own_copy(points),
            metric=metric,
            n_neighbors=min(max(k, _MIN_GRAPH_WIDTH), points.shape[0]),
            random_state=draw_seed(rng),
            n_jobs=min(context.n_threads, numba.config.NUMBA_NUM_THREADS),  # type: ignore[attr-defined]
            verbose=context.verbose,
        )
        self.own_neighbors = self.index.neighbor_graph[0]

    def query(self, queries: HostMatrix, k: int) -> IntArray:
        graph = self.own_neighbors
        if queries is not self.points:
            graph = self.index.query(_own_copy(queries), graph.shape[1])[0]
        found = graph[:, :k].astype(np.int32)
        # Where it finds too few, it pads with -1.
        padded = np.flatnonzero((found < 0).any(axis=1))
        if len(padded):
            found[padded] = exact_neighbors(self.points, queries[padded], k, self.metric)
        return found
