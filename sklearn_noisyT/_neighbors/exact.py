"""Exact search, in blocks of bounded size."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._algebra import squared_norms, to_dense
from .._backend import smallest
from .._parallel import SERIAL, Workers, row_blocks

_POINTS_AT_ONCE = 2**14


def exact_neighbors(
    points: Any, queries: Any, k: int, metric: str, workers: Workers = SERIAL
) -> np.ndarray:
    """Return the indices of each query's k nearest points. Cosine takes rows of unit length."""
    n_points = points.shape[0]
    chunks = [(part, points[part].T) for part in row_blocks(n_points, 1, _POINTS_AT_ONCE)]
    if sp.issparse(points):
        chunks = [(part, chunk.tocsr()) for part, chunk in chunks]
    # No norm term for cosine: with one, an all-zero row would be everybody's neighbour.
    half_norms = squared_norms(points) / 2 if metric == "euclidean" else None

    def search(block: slice) -> np.ndarray:
        negated = -queries[block]
        indices, best = [], []
        for part, chunk in chunks:
            costs = to_dense(negated @ chunk)
            if half_norms is not None:
                costs += half_norms[part]
            columns = smallest(costs, k)
            if len(chunks) == 1:
                return columns
            indices.append(columns + part.start)
            best.append(np.take_along_axis(costs, columns, axis=1))
        return np.take_along_axis(np.hstack(indices), smallest(np.hstack(best), k), axis=1)

    width = min(n_points, _POINTS_AT_ONCE)
    blocks = row_blocks(queries.shape[0], width, max(2**19, 256 * width))
    return np.vstack(workers.map(search, blocks, "Neighbours")).astype(np.int32)
