"""Cross-entropy, corrected for label noise."""

from typing import Any

import torch
from torch import Tensor

from .._checks.matrices import check_transition_matrix
from .._checks.parameters import check_option


def safe_log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(1e-30).log()


def forward_losses(log_proba: Tensor, log_columns: Tensor) -> Tensor:
    """``columns[n, i]`` is the chance of row n's given label if its true class is i."""
    return -torch.logsumexp(log_proba + log_columns, dim=1)


def reweighted_losses(log_proba: Tensor, log_columns: Tensor, target: Tensor) -> Tensor:
    own = log_proba.gather(1, target[:, None])[:, 0]
    # Bounded only to stay finite where T's diagonal has a zero.
    return -own * (own + forward_losses(log_proba, log_columns)).detach().clamp_max(7).exp()


class _CorrectedLoss(torch.nn.Module):
    transition: Tensor | None

    def __init__(self, transition: Any = None, reduction: str = "mean") -> None:
        super().__init__()
        check_option(reduction, "reduction", ("mean", "sum", "none"))
        self.reduction = reduction
        if transition is not None:
            transition = torch.tensor(check_transition_matrix(transition), dtype=torch.float32)
        self.register_buffer("transition", transition)

    def _losses(self, log_proba: Tensor, target: Tensor, transition: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, logits: Tensor, target: Tensor, transition: Any = None) -> Tensor:
        """Return the loss.

        Parameters
        ----------
        logits : Tensor of shape (n_samples, n_classes)
            Scores of the true classes.
        target : Tensor of shape (n_samples,)
            The given labels, from 0 to ``n_classes - 1``.
        transition : Tensor of shape (n_classes, n_classes) or (n_samples, n_classes, n_classes)
            Takes the place of the constructor's matrix. Gradients flow into it.

        Returns
        -------
        Tensor
            A scalar, or a value a row with ``reduction="none"``.
        """
        transition = self.transition if transition is None else transition
        if transition is None:
            raise ValueError("Pass a transition matrix to the constructor, or with each call.")
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if not isinstance(transition, Tensor):
            transition = torch.tensor(transition)
        square = (logits.shape[-1],) * 2
        if target.shape != logits.shape[:-1] or transition.shape not in (
            square,
            (len(logits), *square),
        ):
            raise ValueError(
                f"The shapes of logits {tuple(logits.shape)}, target {tuple(target.shape)} and "
                f"transition {tuple(transition.shape)} must be (n, K), (n,), and (K, K) or "
                "(n, K, K)."
            )
        losses = self._losses(logits.log_softmax(dim=1), target.long(), transition.to(logits))
        return losses if self.reduction == "none" else getattr(losses, self.reduction)()


def _columns(matrices: Tensor, target: Tensor) -> Tensor:
    if matrices.ndim == 2:
        return matrices.T[target]
    return matrices[torch.arange(len(target), device=target.device), :, target]


class ForwardLoss(_CorrectedLoss):
    """Forward correction: the cross-entropy of ``softmax(logits) @ T`` with the given label.

    It is computed in log space, and is finite with zeros in T.

    Parameters
    ----------
    transition : array-like of shape (n_classes, n_classes), default=None
        ``[i, j]`` is P(given label j | true class i). None if it comes with each call.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.

    Examples
    --------
    >>> import torch
    >>> loss = ForwardLoss([[0.8, 0.2], [0.0, 1.0]])
    >>> round(loss(torch.zeros(1, 2), torch.tensor([1])).item(), 3)  # -log(0.5 * 0.2 + 0.5)
    0.511
    """

    def _losses(self, log_proba: Tensor, target: Tensor, transition: Tensor) -> Tensor:
        return forward_losses(log_proba, safe_log(_columns(transition, target)))


class BackwardLoss(_CorrectedLoss):
    """Backward correction: each class's cross-entropy, weighted by the inverse of T.

    Its expectation over the noise is the clean loss. It has no lower bound, so a flexible network
    needs early stopping.

    Parameters
    ----------
    transition : array-like of shape (n_classes, n_classes), default=None
        ``[i, j]`` is P(given label j | true class i). None if it comes with each call.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    """

    def _losses(self, log_proba: Tensor, target: Tensor, transition: Tensor) -> Tensor:
        inverse, failed = torch.linalg.inv_ex(transition)
        if failed.any() or not inverse.abs().max() < 1e5:
            raise ValueError("Backward correction needs an invertible matrix. Use ForwardLoss.")
        return -(_columns(inverse.mT, target) * log_proba).sum(dim=1)


class ReweightLoss(_CorrectedLoss):
    """Importance reweighting: cross-entropy times P(true = label | x) / P(given = label | x).

    The weight comes from the current logits, and carries no gradient.

    Parameters
    ----------
    transition : array-like of shape (n_classes, n_classes), default=None
        ``[i, j]`` is P(given label j | true class i). None if it comes with each call.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    """

    def _losses(self, log_proba: Tensor, target: Tensor, transition: Tensor) -> Tensor:
        return reweighted_losses(log_proba, safe_log(_columns(transition, target)), target)
