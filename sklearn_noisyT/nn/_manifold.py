"""The manifold regulariser: near rows have like matrices, unless their labels differ."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._checks.parameters import check_number, check_option

_SCALE_NEIGHBOUR = 7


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
        return max(self.n_edges, _SCALE_NEIGHBOUR)

    def weights(self, squared_distances: Tensor, same_label: Tensor) -> Tensor:
        """Return S(within) - S(between) on the edges to each row's neighbours, nearest first.

        Distances are in units of the median distance to the seventh neighbour, so that sigma means
        the same at any scale.
        """
        between = self.n_neighbors if self.n_neighbors_between is None else self.n_neighbors_between
        ranks = torch.arange(same_label.shape[1], device=same_label.device)
        signs = torch.where(
            same_label, (ranks < self.n_neighbors).float(), -self.between_weight * (ranks < between)
        )
        if self.affinity == "rbf":
            typical = squared_distances[:, :_SCALE_NEIGHBOUR][:, -1].median().clamp_min(1e-30)
            signs = signs * torch.exp(-squared_distances / typical / self.sigma**2)
        return signs[:, : self.n_edges]


def edge_penalty(matrices: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
    """Average over rows the weighted squared distances to their neighbours' matrices.

    The shapes are (n, ...), (n, k, ...) and (n, k).
    """
    return ((neighbours - matrices[:, None]).flatten(2).square().sum(dim=2) * weights).sum(1).mean()


class ManifoldLoss(torch.nn.Module):
    """The manifold regulariser of (k)MEIDTM, on graphs that it builds within each batch.

    It is the paper's ``sum(S[i, j] * |T(x_i) - T(x_j)|^2)``, divided by the number of rows. S is
    positive between neighbours with one label, negative between others, and outside the gradient.

    Parameters
    ----------
    n_neighbors : int, default=7
        How many nearest rows count where the labels agree (k1).
    n_neighbors_between : int, default=None
        How many count where they differ (k2). None means ``n_neighbors``.
    sigma : float, default=1.1
        The width of the Gaussian, in units of the median distance to the seventh neighbour.
    affinity : {"rbf", "binary"}, default="rbf"
        Gaussian weights (kMEIDTM), or equal ones (MEIDTM).
    between_weight : float, default=0.1
        The weight of the edges between differing labels. The paper's is 1, which drives the
        matrices apart more than the data supports.
    """

    def __init__(
        self,
        n_neighbors: int = 7,
        n_neighbors_between: int | None = None,
        sigma: float = 1.1,
        affinity: str = "rbf",
        between_weight: float = 0.1,
    ) -> None:
        super().__init__()
        self.settings = vars(
            Affinity(n_neighbors, n_neighbors_between, sigma, affinity, between_weight)
        )

    def forward(self, matrices: Tensor, features: Tensor, target: Tensor) -> Tensor:
        """Return the penalty.

        Parameters
        ----------
        matrices : Tensor of shape (n_samples, n_classes, n_classes)
            Each row's transition matrix.
        features : Tensor of shape (n_samples, n_features)
            Where the rows lie.
        target : Tensor of shape (n_samples,)
            The given labels.

        Returns
        -------
        Tensor
            A scalar.
        """
        if len(target) < 2:
            return matrices.sum() * 0
        graph = Affinity(**self.settings)
        with torch.no_grad(), torch.autocast(features.device.type, enabled=False):
            points = features.flatten(1).float()
            points = points - points.mean(dim=0)
            distances = torch.cdist(points, points).square().fill_diagonal_(torch.inf)
            nearest = distances.topk(min(graph.n_searched, len(points) - 1), largest=False)
            weights = graph.weights(nearest.values, target[nearest.indices] == target[:, None])
        flat = matrices.flatten(1)
        # Unlike indexing, this has a gradient that is the same on every run.
        neighbours = torch.nn.functional.embedding(nearest.indices[:, : graph.n_edges], flat)
        return edge_penalty(flat, neighbours, weights)
