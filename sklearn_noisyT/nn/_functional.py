"""The losses of each row, shared by the public modules and the training stages.

``log_proba`` is (n, K): the log probability of each true class. ``log_columns`` is (n, K): the log
of ``T[c, label]``, the chance of the row's given label if its true class is c. With L tags a row,
both are (n, L, 2), and the losses are (n, L).
"""

import math
from typing import Any

import torch
from torch import Tensor

from .._inputs.matrices import check_transition_matrix
from .._inputs.parameters import check_option
from .._stored.migrations import upgrade_loss
from .._utils.typing import ArrayLike

_MAX_LOG_WEIGHT = 7
IGNORE_INDEX = -100  # as in torch


def safe_log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(1e-30).log()


def tag_log_proba(logits: Tensor) -> Tensor:
    """Return the (n, L, 2) log probabilities of absent and present, from (n, L) logits."""
    return torch.nn.functional.logsigmoid(torch.stack([-logits, logits], dim=-1))


def label_columns(matrices: Tensor, target: Tensor) -> Tensor:
    """Return the (n, ..., m) columns for (n, ...) labels, from an (m, K) or an (n, m, K) tensor."""
    if matrices.ndim == 2:
        return matrices.T[target]
    labels = target.reshape(len(target), 1, math.prod(target.shape[1:]))
    columns = matrices.gather(2, labels.expand(-1, matrices.shape[1], -1))
    return columns.mT.reshape(*target.shape, matrices.shape[1])


def forward_losses(log_proba: Tensor, log_columns: Tensor) -> Tensor:
    """Return ``-log Σ_c proba[c] T[c, label]`` (Patrini et al., 2017)."""
    return -torch.logsumexp(log_proba + log_columns, dim=-1)


def soft_label_losses(log_proba: Tensor, soft_labels: Tensor) -> Tensor:
    """Return ``-Σ_c soft_labels[c] log proba[c]``.

    With the label's row of the inverse of T as the soft label, this is backward correction.
    """
    return -(soft_labels * log_proba).sum(dim=-1)


def reweighted_losses(log_proba: Tensor, log_columns: Tensor, target: Tensor) -> Tensor:
    """Return ``-w log proba[label]``, with ``w = proba[label] / Σ_c proba[c] T[c, label]``.

    The weight is that of Liu and Tao, and carries no gradient.
    """
    at_label = log_proba.gather(-1, target[..., None])[..., 0]
    log_weights = (at_label + forward_losses(log_proba, log_columns)).detach()
    # Bounded only to stay finite where T's diagonal has a zero.
    return -at_label * log_weights.clamp_max(_MAX_LOG_WEIGHT).exp()


def reduce_losses(losses: Tensor, is_counted: Tensor, reduction: str) -> Tensor:
    losses = torch.where(is_counted, losses, 0)
    if reduction == "mean":
        return losses.sum() / is_counted.sum().clamp_min(1)
    return losses.sum() if reduction == "sum" else losses


class CorrectedLoss(torch.nn.Module):
    transition: Tensor | None

    def __init__(
        self,
        transition: ArrayLike = None,
        reduction: str = "mean",
        *,
        ignore_index: int = IGNORE_INDEX,
    ) -> None:
        super().__init__()
        check_option(reduction, "reduction", ("mean", "sum", "none"))
        self.reduction = reduction
        self.ignore_index = ignore_index
        if transition is not None:
            transition = torch.tensor(check_transition_matrix(transition), dtype=torch.float32)
        self.register_buffer("transition", transition)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_loss(state))

    def _losses(self, log_proba: Tensor, target: Tensor, transition: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, logits: Tensor, target: Tensor, transition: ArrayLike = None) -> Tensor:
        """Return the loss.

        Parameters
        ----------
        logits : Tensor of shape (n_samples, n_classes, ...)
            The scores of the true classes. As in ``cross_entropy``, the axes of tokens or pixels
            come after that of the classes.
        target : Tensor of shape (n_samples, ...)
            The given labels, from 0 to ``n_classes - 1``, or ``ignore_index``.
        transition : Tensor of shape (n_classes, n_classes) or (n_samples, n_classes, n_classes)
            This takes the place of the constructor's matrix. Gradients flow into it.

        Returns
        -------
        Tensor
            The loss is a scalar, or has the shape of ``target`` with ``reduction="none"``.
        """
        transition = self.transition if transition is None else transition
        if transition is None:
            raise ValueError("Pass a transition matrix to the constructor, or with each call.")
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if not isinstance(transition, Tensor):
            transition = torch.tensor(transition)
        square = logits.shape[1:2] * 2
        is_square = transition.shape in (square, (len(logits), *square))
        if not square or not is_square or target.shape != logits.shape[:1] + logits.shape[2:]:
            raise ValueError(
                f"The shapes of logits {tuple(logits.shape)}, target {tuple(target.shape)} and "
                f"transition {tuple(transition.shape)} must be (n, K, ...), (n, ...), and (K, K) "
                "or (n, K, K). If the classes come last, pass logits.movedim(-1, 1)."
            )
        is_counted = target.long() != self.ignore_index
        target = torch.where(is_counted, target.long(), 0)
        if (is_outside := (target < 0) | (target >= square[0])).any():
            raise ValueError(
                f"target must be from 0 to {square[0] - 1}, or the ignore_index "
                f"{self.ignore_index}; got {target[is_outside][0].item()}."
            )
        log_proba = logits.log_softmax(dim=1).movedim(1, -1)
        losses = self._losses(log_proba, target, transition.to(logits))
        return reduce_losses(losses, is_counted, self.reduction)
