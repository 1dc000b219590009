"""The losses of each row, shared by the public modules and the training stages.

``log_proba`` is (n, K): the log probability of each true class. ``log_columns`` is (n, K): the log
of ``T[c, label]``, the chance of the row's given label if its true class is c.
"""

import torch
from torch import Tensor

_MAX_LOG_WEIGHT = 7


def safe_log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(1e-30).log()


def label_columns(matrices: Tensor, target: Tensor) -> Tensor:
    """Return each row's column for its own label, from a (K, K) or an (n, m, K) tensor."""
    if matrices.ndim == 2:
        return matrices.T[target]
    return matrices.gather(2, target[:, None, None].expand(-1, matrices.shape[1], 1))[:, :, 0]


def forward_losses(log_proba: Tensor, log_columns: Tensor) -> Tensor:
    """Return ``-log Σ_c proba[c] T[c, label]`` (Patrini et al., 2017)."""
    return -torch.logsumexp(log_proba + log_columns, dim=1)


def soft_label_losses(log_proba: Tensor, soft_labels: Tensor) -> Tensor:
    """Return ``-Σ_c soft_labels[c] log proba[c]``.

    With the label's row of the inverse of T as the soft label, this is backward correction.
    """
    return -(soft_labels * log_proba).sum(dim=1)


def reweighted_losses(log_proba: Tensor, log_columns: Tensor, target: Tensor) -> Tensor:
    """Return ``-w log proba[label]``, with ``w = proba[label] / Σ_c proba[c] T[c, label]``.

    The weight is that of Liu and Tao, and carries no gradient.
    """
    at_label = log_proba.gather(1, target[:, None])[:, 0]
    log_weights = (at_label + forward_losses(log_proba, log_columns)).detach()
    # Bounded only to stay finite where T's diagonal has a zero.
    return -at_label * log_weights.clamp_max(_MAX_LOG_WEIGHT).exp()
