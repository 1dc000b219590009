"""The validation and the reduction that the corrected losses share."""

import torch
from torch import Tensor

from .._utils.typing import ArrayLike
from .._utils.validation.matrices import check_transition_matrix
from .._utils.validation.parameters import check_option

IGNORE_INDEX = -100  # as in torch


class CorrectedLoss(torch.nn.Module):
    transition: Tensor | None
    ignore_index = IGNORE_INDEX  # for pickles from before the parameter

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

    def _losses(self, log_proba: Tensor, target: Tensor, transition: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, logits: Tensor, target: Tensor, transition: ArrayLike = None) -> Tensor:
        """Return the loss.

        Parameters
        ----------
        logits : Tensor of shape (n_samples, n_classes)
            The scores of the true classes.
        target : Tensor of shape (n_samples,)
            The given labels, from 0 to ``n_classes - 1``, or ``ignore_index``.
        transition : Tensor of shape (n_classes, n_classes) or (n_samples, n_classes, n_classes)
            This takes the place of the constructor's matrix. Gradients flow into it.

        Returns
        -------
        Tensor
            The loss is a scalar, or has one value a row with ``reduction="none"``.
        """
        transition = self.transition if transition is None else transition
        if transition is None:
            raise ValueError("Pass a transition matrix to the constructor, or with each call.")
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if not isinstance(transition, Tensor):
            transition = torch.tensor(transition)
        square = (logits.shape[-1],) * 2
        is_square = transition.shape in (square, (len(logits), *square))
        if target.shape != logits.shape[:-1] or not is_square:
            raise ValueError(
                f"The shapes of logits {tuple(logits.shape)}, target {tuple(target.shape)} and "
                f"transition {tuple(transition.shape)} must be (n, K), (n,), and (K, K) or "
                "(n, K, K)."
            )
        is_counted = target.long() != self.ignore_index
        target = torch.where(is_counted, target.long(), 0)
        if (is_outside := (target < 0) | (target >= square[0])).any():
            raise ValueError(
                f"target must be from 0 to {square[0] - 1}, or the ignore_index "
                f"{self.ignore_index}; got {target[is_outside][0].item()}."
            )
        losses = self._losses(logits.log_softmax(dim=1), target, transition.to(logits))
        losses = torch.where(is_counted, losses, 0)
        if self.reduction == "mean":
            return losses.sum() / is_counted.sum().clamp_min(1)
        return losses.sum() if self.reduction == "sum" else losses
