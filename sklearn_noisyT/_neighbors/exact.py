"""Exact search, in blocks of bounded size."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._algebra import squared_norms, to_dense
from .._backend import smallest
from .._parallel import SERIAL, Workers, row_blocks

_POINTS_AT_ONCE = 2**14
_ROUGH_POINTS = 2**14 - 1


def rough_neighbors(points: Any, queries: Any, k: int, metric: str) -> np.ndarray:
    """Search a few thousand points, twice as fast, with distances to about three digits.

    A point's index takes the place of its distance's last bits, so that NumPy's vectorised
    partition of plain integers does the work of the slower ``argpartition``.
    """
    n_points = points.shape[0]
    if sp.issparse(points) or not 1 < k < n_points <= _ROUGH_POINTS:
        return exact_neighbors(points, queries, k, metric)

    def halves(rows: np.ndarray) -> np.ndarray:
        return squared_norms(rows) / 2 if metric == "euclidean" else np.full(len(rows), 0.5, "f4")

    stored = np.column_stack([-points, halves(points), np.ones(n_points, "f4")]).T
    asking = np.column_stack([queries, np.ones(len(queries), "f4"), halves(queries)])
    indices, mask = np.arange(n_points, dtype=np.int32), 2 ** n_points.bit_length() - 1
    found = np.empty((len(queries), k), dtype=np.int32)
    for block in row_blocks(len(queries), n_points, 2**18):
        keys = (asking[block] @ stored).view(np.int32)
        keys &= ~mask
        keys |= indices
        keys.partition(k - 1, axis=1)
        found[block] = np.sort(keys[:, :k], axis=1) & mask
    return found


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
