"""The manifold regulariser: near rows have like matrices, unless their labels differ.

Equation numbers are those of Cheng et al. (2022).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._inputs.parameters import check_number, check_option

_SCALE_NEIGHBOR = 7


@dataclass(frozen=True)
class Affinity:
    """The settings of the two graphs."""

    n_neighbors: int
    n_neighbors_between: int | None
    sigma: float
    affinity: str
    between_weight: float

    def __post_init__(self) -> None:
        check_number(self.n_neighbors, "n_neighbors", 1, integer=True)
        check_number(
            self.n_neighbors_between, "n_neighbors_between", 0, integer=True, optional=True
        )
        check_number(self.sigma, "sigma", 0, above=True)
        check_number(self.between_weight, "between_weight", 0)
        check_option(self.affinity, "affinity", ("rbf", "binary"))

    @property
    def n_edges(self) -> int:
        return max(self.n_neighbors, self.n_neighbors_between or 0)

    @property
    def n_searched(self) -> int:
        return max(self.n_edges, _SCALE_NEIGHBOR)

    def weights(self, squared_distances: Tensor, same_label: Tensor) -> Tensor:
        """Return (n, n_edges) ``S(within) - between_weight * S(between)``, Eq. 5, 7, 9 and 10.

        Both arguments are (n, k), for each row's neighbours, nearest first. Distances are in units
        of the median distance to the seventh neighbour, so that sigma means the same at any scale.
        On raw embeddings, the paper's Gaussian would be 0 for every pair.
        """
        n_between = (
            self.n_neighbors if self.n_neighbors_between is None else self.n_neighbors_between
        )
        ranks = torch.arange(same_label.shape[1], device=same_label.device)
        within = (ranks < self.n_neighbors).float()
        between = -self.between_weight * (ranks < n_between)
        weights = torch.where(same_label, within, between)
        if self.affinity == "rbf":
            unit = squared_distances[:, :_SCALE_NEIGHBOR][:, -1].median().clamp_min(1e-30)
            weights = weights * torch.exp(-squared_distances / unit / self.sigma**2)
        return weights[:, : self.n_edges]


def edge_penalty(matrices: Tensor, neighbor_matrices: Tensor, weights: Tensor) -> Tensor:
    """Return the mean over rows i of ``Σ_j S[i, j] |T(x_i) - T(x_j)|^2``, as in Eq. 12.

    The shapes are (n, ...), (n, k, ...) and (n, k).
    """
    squared_distances = (neighbor_matrices - matrices[:, None]).flatten(2).square().sum(dim=2)
    return (squared_distances * weights).sum(dim=1).mean()


def batch_penalty(graph: Affinity, matrices: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """Return the penalty of (n, K, K) matrices, on the graph of the batch's own (n, d) features."""
    if len(labels) < 2:
        return matrices.sum() * 0
    with torch.no_grad(), torch.autocast(features.device.type, enabled=False):
        points = features.flatten(1).float()
        points = points - points.mean(dim=0)
        distances = torch.cdist(points, points).square().fill_diagonal_(torch.inf)
        nearest = distances.topk(min(graph.n_searched, len(points) - 1), largest=False)
        weights = graph.weights(nearest.values, labels[nearest.indices] == labels[:, None])
    flat = matrices.flatten(1)
    # Unlike indexing, this has a gradient that is the same on every run.
    neighbor_matrices = torch.nn.functional.embedding(nearest.indices[:, : graph.n_edges], flat)
    return edge_penalty(flat, neighbor_matrices, weights)
