"""Neighbours read from a graph of distances, such as KNeighborsTransformer makes."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._checks.arrays import first_few
from .._copies import NOBODY, Arrangement


def check_graph(graph: Any) -> None:
    if graph.shape[0] != graph.shape[1]:
        raise ValueError(
            "metric='precomputed' takes a square matrix of distances, such as "
            f"KNeighborsTransformer makes, but X has shape {graph.shape}."
        )
    if graph.min() < 0:
        raise ValueError("Negative values in data: metric='precomputed' takes distances.")


def _edges(graph: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if sp.issparse(graph):
        return (
            np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr)),
            graph.indices,
            graph.data,
        )
    width = min(64, len(graph))
    ends = np.argpartition(graph, width - 1, axis=1)[:, :width].ravel()
    starts = np.repeat(np.arange(len(graph)), width)
    return starts, ends, graph[starts, ends]


def graph_identity(graph: Any) -> np.ndarray:
    """Number the rows so that those at distance zero share a number."""
    from scipy.sparse.csgraph import connected_components

    starts, ends, distances = _edges(graph)
    # Distances between equal rows come out as rounding error rather than as zero.
    zero = distances <= 1e-5 * distances.max(initial=0)
    links = sp.coo_array((np.ones(zero.sum()), (starts[zero], ends[zero])), shape=graph.shape)
    return connected_components(links, directed=False)[1]


def graph_neighbors(graph: Any, rows: Arrangement, k: int) -> np.ndarray:
    """Return the witnesses of each row's k nearest other groups, in the arrangement's order."""
    starts, ends, distances = _edges(graph)
    position = np.argsort(rows.order)
    starts, ends = position[starts], rows.owner[position[ends]]
    usable = np.flatnonzero((ends != NOBODY) & (ends != rows.owner[starts]))
    usable = usable[np.lexsort((ends[usable], distances[usable], starts[usable]))]
    pairs = starts[usable].astype(np.int64) * len(position) + ends[usable]
    usable = usable[np.sort(np.unique(pairs, return_index=True)[1])]
    counts = np.bincount(starts[usable], minlength=len(position))
    if (counts < k).any():
        raise ValueError(
            f"Every row needs {k} labelled neighbours besides itself and its copies, but rows "
            f"{first_few(np.sort(rows.order[counts < k]))} have fewer. Raise n_neighbors in the "
            "step that makes the graph."
        )
    return ends[usable][(np.cumsum(counts) - counts)[:, None] + np.arange(k)]
