"""Neighbours read from a graph of distances, such as KNeighborsTransformer makes."""

import numpy as np

from .._utils.arrays import is_sparse
from .._utils.messages import first_few
from .._utils.typing import FloatArray, HostMatrix, IntArray
from .duplicates import linked_groups
from .order import NO_INDEX, SampleOrder, fold_numbers

_DENSE_EDGES_PER_ROW = 64


def check_graph(graph: HostMatrix) -> None:
    if graph.shape[0] != graph.shape[1]:
        raise ValueError(
            "metric='precomputed' takes a square matrix of distances, such as "
            f"KNeighborsTransformer makes, but X has shape {graph.shape}."
        )
    if graph.min() < 0:
        raise ValueError("Negative values in data: metric='precomputed' takes distances.")


def _edges(graph: HostMatrix) -> tuple[IntArray, IntArray, FloatArray]:
    """Return each edge's start, end and length. Of a dense graph, only the shortest count."""
    if is_sparse(graph):
        starts = np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
        return starts, graph.indices, graph.data
    width = min(_DENSE_EDGES_PER_ROW, len(graph))
    starts = np.repeat(np.arange(len(graph)), width)
    ends = np.argpartition(graph, width - 1, axis=1)[:, :width].ravel()
    return starts, ends, graph[starts, ends]


def graph_row_keys(graph: HostMatrix) -> IntArray:
    """Number the rows so that those at distance zero share a number."""
    starts, ends, distances = _edges(graph)
    # Distances between equal rows come out as rounding error rather than as zero.
    is_zero = distances <= 1e-5 * distances.max(initial=0)
    return linked_groups(starts[is_zero], ends[is_zero], graph.shape[0])


def graph_neighbors(graph: HostMatrix, order: SampleOrder, k: int) -> IntArray:
    """Return the (n, k) positions of the representatives of each row's nearest other groups."""
    starts, ends, distances = _edges(graph)
    positions = order.positions()
    starts = positions[starts]
    ends = order.representatives()[positions[ends]]

    is_other = ends != order.left_out[starts]
    if order.by_fold:
        is_other = fold_numbers(ends) != fold_numbers(order.left_out[starts])
    edges = np.flatnonzero((ends != NO_INDEX) & is_other)
    edges = edges[np.lexsort((ends[edges], distances[edges], starts[edges]))]
    # Of several edges into one group, the shortest stays.
    pairs = starts[edges].astype(np.int64) * len(order) + ends[edges]
    edges = edges[np.sort(np.unique(pairs, return_index=True)[1])]

    counts = np.bincount(starts[edges], minlength=len(order))
    if (counts < k).any():
        raise ValueError(
            f"Every row needs {k} labelled neighbours besides itself and its copies, but rows "
            f"{first_few(np.sort(order.indices[counts < k]))} have fewer. Raise n_neighbors in the "
            "step that makes the graph."
        )
    first_edge = np.cumsum(counts) - counts
    return ends[edges][first_edge[:, None] + np.arange(k)]
