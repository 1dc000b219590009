"""A transition matrix as a function of the features."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Parameter
from torch.nn.functional import embedding_bag, logsigmoid, pad

from .._checks.matrices import check_transition_matrix
from .._checks.parameters import check_number

_NEVER = -1e4
_FLIP_FLOOR = 0.003


class TransitionHead(torch.nn.Module):
    """Map features to a transition matrix, starting from a constant one.

    A row's diagonal output is the logit of keeping the label, and a softmax over its other outputs
    says where a wrong label goes. So learning where labels go does not disturb how often they do.
    One more linear term, shared by all rows, finds labels that attract errors from any class.

    Parameters
    ----------
    n_features : int
        The width of the input.
    start : array-like of shape (n_classes, n_classes)
        The output before training, and what weight decay shrinks towards.
    hidden_size : int, default=None
        The width of a hidden ReLU layer.
    rank : int, default=None
        The width of a linear bottleneck, for many classes. With neither, one linear layer.

    Examples
    --------
    >>> import torch
    >>> head = TransitionHead(16, [[0.8, 0.2], [0.1, 0.9]])
    >>> head(torch.ones(5, 16)).shape
    torch.Size([5, 2, 2])
    """

    start: Tensor

    def __init__(
        self, n_features: int, start: Any, hidden_size: int | None = None, rank: int | None = None
    ) -> None:
        super().__init__()
        check_number(n_features, "n_features", 1, integer=True)
        check_number(hidden_size, "hidden_size", 1, integer=True, optional=True)
        check_number(rank, "rank", 1, integer=True, optional=True)
        if hidden_size and rank:
            raise ValueError("Pass hidden_size or rank, not both.")
        T = torch.tensor(check_transition_matrix(start, "start"), dtype=torch.float32)
        n_classes, width = len(T), hidden_size or rank or n_features
        logits = (T + _FLIP_FLOOR / n_classes).log()
        logits.diagonal().sub_(logits.clone().fill_diagonal_(_NEVER).logsumexp(dim=1))
        self.register_buffer("start", logits)
        self.body = torch.nn.Sequential(
            *([Linear(n_features, width, bias=bool(hidden_size))] if hidden_size or rank else []),
            *([torch.nn.ReLU()] if hidden_size else []),
        )
        self.weight = Parameter(torch.zeros(n_classes, n_classes, width))
        self.shared = Parameter(torch.zeros(n_classes, n_features))
        self.bias = Parameter(torch.zeros(n_classes, n_classes))

    def log_rows(self, features: Tensor, classes: Tensor | None = None) -> Tensor:
        """Return the logarithm of some rows of each matrix.

        Parameters
        ----------
        features : Tensor of shape (n_samples, n_features)
            The input.
        classes : Tensor of shape (n_samples, n_rows), default=None
            The true classes whose rows are wanted. None means all.

        Returns
        -------
        Tensor of shape (n_samples, n_rows, n_classes)
            Log probabilities of each label.
        """
        n_classes, hidden = len(self.start), self.body(features)
        every = torch.arange(n_classes, device=features.device)
        if classes is None:
            classes = every.expand(len(features), -1)
            logits = (hidden @ self.weight.flatten(0, 1).T).view(-1, n_classes, n_classes)
            logits = logits + (self.start + self.bias)
        else:
            # A weighted sum of rows of a table, so that no class's weights are copied for each row.
            constant = (self.start + self.bias)[:, None]
            table = torch.cat([self.weight.transpose(1, 2), constant], dim=1)
            terms = classes[:, :, None] * table.shape[1] + torch.arange(
                table.shape[1], device=features.device
            )
            factors = pad(hidden.to(table.dtype), (0, 1), value=1.0)[:, None].expand_as(terms)
            logits = embedding_bag(
                terms.flatten(0, 1),
                table.flatten(0, 1),
                mode="sum",
                per_sample_weights=factors.flatten(0, 1),
            ).view(*classes.shape, n_classes)
        own, logits = classes[:, :, None], logits.float()
        keep = logits.gather(2, own)
        flips = (logits + (features @ self.shared.T)[:, None]).scatter(2, own, _NEVER)
        flips = flips - (flips.logsumexp(dim=2, keepdim=True) - logsigmoid(-keep))
        return flips.scatter(2, own, logsigmoid(keep))

    def forward(self, features: Tensor) -> Tensor:
        """Return each row's matrix.

        Parameters
        ----------
        features : Tensor of shape (n_samples, n_features)
            The input.

        Returns
        -------
        Tensor of shape (n_samples, n_classes, n_classes)
            Matrices whose rows sum to 1.
        """
        return self.log_rows(features).exp()

    def penalty(self) -> Tensor:
        """Return half the sum of the squared weights.

        Returns
        -------
        Tensor
            A scalar, which is least where the output is constant.
        """
        return torch.stack([weights.square().sum() for weights in self.parameters()]).sum() / 2
