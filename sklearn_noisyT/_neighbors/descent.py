"""Approximate search with pynndescent."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._checks.parameters import draw_seed
from .._parallel import Workers
from .exact import exact_neighbors

_MIN_GRAPH_WIDTH = 20  # a graph built with fewer neighbours is poor


def descent_neighbors(
    points: Any, queries: Any, k: int, metric: str, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    import numba
    from pynndescent import NNDescent

    def own_copy(rows: Any) -> Any:
        # It may normalise its input in place, and knows only scipy's matrix classes.
        return sp.csr_matrix(rows, copy=True) if sp.issparse(rows) else rows.copy()

    width = min(max(k, _MIN_GRAPH_WIDTH), points.shape[0])
    index = NNDescent(
        own_copy(points),
        metric=metric,
        n_neighbors=width,
        random_state=draw_seed(rng),
        n_jobs=min(workers.n_threads, numba.config.NUMBA_NUM_THREADS),  # type: ignore[attr-defined]
        verbose=workers.verbose,
    )
    graph = index.neighbor_graph if queries is points else index.query(own_copy(queries), width)
    found = graph[0][:, :k].astype(np.int32)
    padded = np.flatnonzero((found < 0).any(axis=1))
    if len(padded):
        found[padded] = exact_neighbors(points, queries[padded], k, metric, workers)
    return found
