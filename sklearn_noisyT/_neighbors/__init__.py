"""Nearest neighbours by several algorithms, behind one interface."""

from .exact import exact_neighbors, rough_neighbors
from .precomputed import check_graph, graph_identity, graph_neighbors
from .search import ALGORITHMS, Index, Search, start_search

__all__ = [
    "ALGORITHMS",
    "Index",
    "Search",
    "check_graph",
    "exact_neighbors",
    "graph_identity",
    "graph_neighbors",
    "rough_neighbors",
    "start_search",
]
