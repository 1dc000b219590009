"""Approximate search with pynndescent."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._checks.parameters import draw_seed
from .._parallel import Workers
from .exact import exact_neighbors

_MIN_GRAPH_WIDTH = 20  # a graph built with fewer neighbours is poor


def _own_copy(rows: Any) -> Any:
    # It may normalise its input in place, and knows only scipy's matrix classes.
    return sp.csr_matrix(rows, copy=True) if sp.issparse(rows) else rows.copy()


@dataclass(frozen=True)
class Descent:
    points: Any
    metric: str
    index: Any
    graph: np.ndarray  # of the points themselves

    @classmethod
    def build(
        cls, points: Any, k: int, metric: str, rng: np.random.Generator, workers: Workers
    ) -> "Descent":
        import numba
        from pynndescent import NNDescent

        index = NNDescent(
            _own_copy(points),
            metric=metric,
            n_neighbors=min(max(k, _MIN_GRAPH_WIDTH), points.shape[0]),
            random_state=draw_seed(rng),
            n_jobs=min(workers.n_threads, numba.config.NUMBA_NUM_THREADS),  # type: ignore[attr-defined]
            verbose=workers.verbose,
        )
        return cls(points, metric, index, index.neighbor_graph[0])

    def query(self, queries: Any, k: int, workers: Workers) -> np.ndarray:
        graph = self.graph
        if queries is not self.points:
            graph = self.index.query(_own_copy(queries), graph.shape[1])[0]
        found = graph[:, :k].astype(np.int32)
        padded = np.flatnonzero((found < 0).any(axis=1))
        if len(padded):
            found[padded] = exact_neighbors(self.points, queries[padded], k, self.metric, workers)
        return found
