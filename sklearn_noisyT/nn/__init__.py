"""Losses and a transition head, as plain torch modules for a training loop of your own."""

# The public classes are defined here, so that pickles name no private module.

from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Parameter

from .._inputs.matrices import check_transition_matrix
from .._inputs.parameters import check_number, check_option
from .._inputs.tags import check_tag_matrices
from .._labels.matrices import invert_transition
from .._stored.migrations import upgrade_loss
from .._utils.typing import ArrayLike
from ._functional import (
    IGNORE_INDEX,
    CorrectedLoss,
    forward_losses,
    label_columns,
    reduce_losses,
    reweighted_losses,
    safe_log,
    soft_label_losses,
    tag_log_proba,
)
from ._head import RowLogits, logits_from_transition, logits_of_classes, without_diagonal
from ._manifold import Affinity, batch_penalty

__all__ = [
    "BackwardLoss",
    "ForwardLoss",
    "ManifoldLoss",
    "MultiLabelForwardLoss",
    "ReweightLoss",
    "TransitionHead",
]

_MAX_INVERSE_ENTRY = 1e5  # beyond this, an inverse in single precision is mostly rounding error


class ForwardLoss(CorrectedLoss):
    """Forward correction: the cross-entropy of ``softmax(logits) @ T`` with the given label.

    This is the loss of [1]_. It is computed in log space, and is finite with zeros in T.

    Parameters
    ----------
    transition : array-like of shape (n_classes, n_classes), default=None
        ``[i, j]`` is P(given label j | true class i). Pass None if it comes with each call.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    ignore_index : int, default=-100
        A row with this target has no loss, and does not count in the mean.

    References
    ----------
    .. [1] G. Patrini, A. Rozza, A. K. Menon, R. Nock and L. Qu, "Making Deep Neural Networks
       Robust to Label Noise: A Loss Correction Approach", CVPR 2017.

    Examples
    --------
    >>> import torch
    >>> loss = ForwardLoss([[0.8, 0.2], [0.0, 1.0]])
    >>> round(loss(torch.zeros(1, 2), torch.tensor([1])).item(), 3)  # -log(0.5 * 0.2 + 0.5)
    0.511
    """

    def _losses(self, log_proba: Tensor, target: Tensor, transition: Tensor) -> Tensor:
        return forward_losses(log_proba, safe_log(label_columns(transition, target)))


class MultiLabelForwardLoss(torch.nn.Module):
    """Forward correction of each tag, in place of ``BCEWithLogitsLoss``.

    A cell's loss is the cross-entropy of ``[1 - p, p] @ T[tag]`` with its label, for
    ``p = sigmoid(logit)``.

    Parameters
    ----------
    transition : array-like of shape (n_tags, 2, 2)
        The ``transition_matrix_`` of a :class:`~sklearn_noisyT.MultiLabelTransitionEstimator`.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the cells' losses are combined.
    ignore_index : int, default=-100
        A cell with this target, or with NaN, has no loss and does not count in the mean.

    Examples
    --------
    >>> import torch
    >>> loss = MultiLabelForwardLoss([[[1.0, 0.0], [0.2, 0.8]]])
    >>> round(loss(torch.zeros(1, 1), torch.zeros(1, 1)).item(), 3)  # -log(0.5 + 0.5 * 0.2)
    0.511
    """

    transition: Tensor

    def __init__(
        self, transition: ArrayLike, reduction: str = "mean", *, ignore_index: int = IGNORE_INDEX
    ) -> None:
        super().__init__()
        check_option(reduction, "reduction", ("mean", "sum", "none"))
        self.reduction = reduction
        self.ignore_index = ignore_index
        self.register_buffer("transition", torch.tensor(check_tag_matrices(transition)).float())

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the loss.

        Parameters
        ----------
        logits : Tensor of shape (n_samples, n_tags)
            The log odds of the true tags.
        target : Tensor of shape (n_samples, n_tags)
            The given tags, as 0 and 1.

        Returns
        -------
        Tensor
            The loss is a scalar, or has one value a cell with ``reduction="none"``.
        """
        if target.shape != logits.shape or logits.shape[-1:] != self.transition.shape[:1]:
            raise ValueError(
                f"logits {tuple(logits.shape)} and target {tuple(target.shape)} must both have the "
                f"shape (n, {len(self.transition)})."
            )
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        target, transition = target.to(logits), self.transition.to(logits)
        is_counted = ~target.isnan() & (target != self.ignore_index)
        if (is_other := is_counted & (target != 0) & (target != 1)).any():
            raise ValueError(
                f"target must hold 0, 1, NaN or the ignore_index {self.ignore_index}; got "
                f"{target[is_other][0].item()}."
            )
        columns = torch.where(target[..., None] == 1, transition[:, :, 1], transition[:, :, 0])
        losses = forward_losses(tag_log_proba(logits), safe_log(columns))
        return reduce_losses(losses, is_counted, self.reduction)


class BackwardLoss(CorrectedLoss):
    """Backward correction: each class's cross-entropy, weighted by the inverse of T.

    Its expectation over the noise is the clean loss [1]_. It has no lower bound, so a flexible
    network needs early stopping.

    Parameters
    ----------
    transition : array-like of shape (n_classes, n_classes), default=None
        ``[i, j]`` is P(given label j | true class i). Pass None if it comes with each call.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    ignore_index : int, default=-100
        A row with this target has no loss, and does not count in the mean.

    References
    ----------
    .. [1] G. Patrini, A. Rozza, A. K. Menon, R. Nock and L. Qu, "Making Deep Neural Networks
       Robust to Label Noise: A Loss Correction Approach", CVPR 2017.
    """

    def _losses(self, log_proba: Tensor, target: Tensor, transition: Tensor) -> Tensor:
        message = "Backward correction needs an invertible matrix. Use ForwardLoss."
        try:
            inverse = invert_transition(transition)
        except torch.linalg.LinAlgError:
            raise ValueError(message) from None
        if not inverse.abs().max() < _MAX_INVERSE_ENTRY:
            raise ValueError(message)
        return soft_label_losses(log_proba, label_columns(inverse.mT, target))


class ReweightLoss(CorrectedLoss):
    """Importance reweighting: cross-entropy times P(true = label | x) / P(given = label | x).

    The weight is that of [1]_. It comes from the current logits, and carries no gradient.

    Parameters
    ----------
    transition : array-like of shape (n_classes, n_classes), default=None
        ``[i, j]`` is P(given label j | true class i). Pass None if it comes with each call.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    ignore_index : int, default=-100
        A row with this target has no loss, and does not count in the mean.

    References
    ----------
    .. [1] T. Liu and D. Tao, "Classification with Noisy Labels by Importance Reweighting", IEEE
       Transactions on Pattern Analysis and Machine Intelligence 38(3).
    """

    def _losses(self, log_proba: Tensor, target: Tensor, transition: Tensor) -> Tensor:
        return reweighted_losses(log_proba, safe_log(label_columns(transition, target)), target)


class ManifoldLoss(torch.nn.Module):
    """The manifold regulariser of (k)MEIDTM, on graphs that it builds within each batch.

    It is ``sum(S[i, j] * |T(x_i) - T(x_j)|^2)``, Eq. 12 of [1]_, divided by the number of rows. S
    is positive between neighbours with one label and negative between others. No gradient flows
    through S.

    Parameters
    ----------
    n_neighbors : int, default=7
        Each row is drawn towards those of its ``n_neighbors`` nearest rows that have its label.
    n_neighbors_between : int, default=None
        Each row is pushed away from those of this many nearest rows that have another label. None
        means ``n_neighbors``.
    sigma : float, default=1.1
        The width of the Gaussian, in units of the median distance to the seventh neighbour.
    affinity : {"rbf", "binary"}, default="rbf"
        The edges have Gaussian weights (kMEIDTM), or equal ones (MEIDTM).
    between_weight : float, default=0.1
        The weight of the edges between differing labels. The method as published [1]_ has 1,
        which drives the matrices apart more than the data supports.
    ignore_index : int, default=-100
        A row with this target is left out.

    References
    ----------
    .. [1] D. Cheng et al., "Instance-Dependent Label-Noise Learning with Manifold-Regularized
       Transition Matrix Estimation", CVPR 2022.
    """

    def __init__(
        self,
        n_neighbors: int = 7,
        n_neighbors_between: int | None = None,
        sigma: float = 1.1,
        affinity: str = "rbf",
        between_weight: float = 0.1,
        *,
        ignore_index: int = IGNORE_INDEX,
    ) -> None:
        super().__init__()
        self.ignore_index = ignore_index
        self.settings = vars(
            Affinity(n_neighbors, n_neighbors_between, sigma, affinity, between_weight)
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_loss(state))

    def forward(self, matrices: Tensor, features: Tensor, target: Tensor) -> Tensor:
        """Return the penalty.

        Parameters
        ----------
        matrices : Tensor of shape (n_samples, n_classes, n_classes)
            Each row's transition matrix.
        features : Tensor of shape (n_samples, n_features)
            The features in which neighbours are sought.
        target : Tensor of shape (n_samples,)
            The given labels.

        Returns
        -------
        Tensor
            The penalty is a scalar.
        """
        if not (is_counted := target.long() != self.ignore_index).all():
            matrices, features, target = (x[is_counted] for x in (matrices, features, target))
        return batch_penalty(Affinity(**self.settings), matrices, features, target)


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
        The width of a linear bottleneck, for many classes. Without ``rank`` or ``hidden_size``,
        the head is one linear layer, as in [1]_.

    References
    ----------
    .. [1] D. Cheng et al., "Instance-Dependent Label-Noise Learning with Manifold-Regularized
       Transition Matrix Estimation", CVPR 2022.

    Examples
    --------
    >>> import torch
    >>> head = TransitionHead(16, [[0.8, 0.2], [0.1, 0.9]])
    >>> head(torch.ones(5, 16)).shape
    torch.Size([5, 2, 2])
    """

    start: Tensor

    def __init__(
        self,
        n_features: int,
        start: ArrayLike,
        hidden_size: int | None = None,
        rank: int | None = None,
    ) -> None:
        super().__init__()
        check_number(n_features, "n_features", 1, integer=True)
        check_number(hidden_size, "hidden_size", 1, integer=True, optional=True)
        check_number(rank, "rank", 1, integer=True, optional=True)
        if hidden_size and rank:
            raise ValueError("Pass hidden_size or rank, not both.")
        transition = torch.tensor(check_transition_matrix(start, "start"), dtype=torch.float32)
        n_classes, width = len(transition), hidden_size or rank or n_features
        self.register_buffer("start", logits_from_transition(transition))
        self.body = torch.nn.Sequential()
        if hidden_size:
            self.body.extend([Linear(n_features, hidden_size), torch.nn.ReLU()])
        elif rank:
            self.body.append(Linear(n_features, rank, bias=False))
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
            The log probability of each label.
        """
        return self._row_logits(features, classes).log_rows()

    def _row_logits(self, features: Tensor, classes: Tensor | None) -> RowLogits:
        n_classes = len(self.start)
        hidden, bias = self.body(features), self.start + self.bias
        keep = hidden @ self.weight.diagonal() + bias.diagonal()
        if classes is None:
            classes = torch.arange(n_classes, device=features.device).expand(len(features), -1)
            flip = (hidden @ self.weight.flatten(0, 1).T).view(-1, n_classes, n_classes)
            flip = flip + without_diagonal(bias)
        else:
            keep = keep.gather(1, classes)
            flip = logits_of_classes(hidden, self.weight, without_diagonal(bias), classes)
        return RowLogits(classes, keep.float(), flip.float() + (features @ self.shared.T)[:, None])

    def forward(self, features: Tensor) -> Tensor:
        """Return each row's matrix.

        Parameters
        ----------
        features : Tensor of shape (n_samples, n_features)
            The input.

        Returns
        -------
        Tensor of shape (n_samples, n_classes, n_classes)
            The rows of each matrix sum to 1.
        """
        return self.log_rows(features).exp()

    def penalty(self) -> Tensor:
        """Return half the sum of the squared weights.

        Returns
        -------
        Tensor
            The penalty is a scalar, which is least where the output is constant.
        """
        return torch.stack([weights.square().sum() for weights in self.parameters()]).sum() / 2
