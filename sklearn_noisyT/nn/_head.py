"""The transition head's parametrisation of a matrix by logits z::

T[c, c] = sigmoid(z[c, c])
T[c, l] = sigmoid(-z[c, c]) * softmax over l ≠ c of (z[c, l] + shared[l])
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, logsigmoid, pad

from ._functional import label_columns

_FLIP_FLOOR = 0.003  # shared by a row's entries, so that no flip starts out as impossible


def without_diagonal(logits: Tensor) -> Tensor:
    """Return (K, K) logits whose diagonal gets no share of a softmax."""
    return logits.clone().fill_diagonal_(torch.finfo(logits.dtype).min / 2)


def logits_from_transition(transition: Tensor) -> Tensor:
    """Return the (K, K) logits of a matrix."""
    logits = (transition + _FLIP_FLOOR / len(transition)).log()
    log_flip_rates = without_diagonal(logits).logsumexp(dim=1)
    logits.diagonal().sub_(log_flip_rates)
    return logits


def logits_of_classes(hidden: Tensor, weight: Tensor, bias: Tensor, classes: Tensor) -> Tensor:
    """Return the (n, m, K) ``weight[c] @ hidden[i] + bias[c]``, for c in the (n, m) classes.

    ``hidden`` is (n, h), ``weight`` (K, K, h) and ``bias`` (K, K). It is computed as a weighted sum
    of rows of a table, so that no class's weights are copied for each row.
    """
    table = torch.cat([weight.transpose(1, 2), bias[:, None]], dim=1)  # (K, h + 1, K)
    n_terms = table.shape[1]
    terms = classes[:, :, None] * n_terms + torch.arange(n_terms, device=hidden.device)
    factors = pad(hidden.to(table.dtype), (0, 1), value=1.0)[:, None].expand_as(terms)
    logits = embedding_bag(
        terms.flatten(0, 1),
        table.flatten(0, 1),
        mode="sum",
        per_sample_weights=factors.flatten(0, 1),
    )
    return logits.view(*classes.shape, len(bias))


class RowLogits(NamedTuple):
    """Some rows of each T(x), in a form from which a part can be had without the whole."""

    classes: Tensor  # (n, m), whose rows these are
    keep: Tensor  # (n, m): z[c, c]
    flip: Tensor  # (n, m, K): z[c, l] + shared[l], and far below 0 for l = c

    def log_rows(self) -> Tensor:
        """Return the (n, m, K) rows of log T(x)."""
        keep = self.keep[:, :, None]
        log_flips = self.flip.log_softmax(dim=2) + logsigmoid(-keep)
        return log_flips.scatter(2, self.classes[:, :, None], logsigmoid(keep))

    def log_columns(self, labels: Tensor) -> Tensor:
        """Return the (n, m) ``log T(x_i)[c, labels[i]]``."""
        log_flips = label_columns(self.flip.log_softmax(dim=2), labels) + logsigmoid(-self.keep)
        return torch.where(self.classes == labels[:, None], logsigmoid(self.keep), log_flips)

    def probabilities(self) -> tuple[Tensor, Tensor]:
        """Return the (n, m) entries on the diagonal, and the (n, m, K) rows with 0 for those."""
        flips = self.flip.softmax(dim=2) * torch.sigmoid(-self.keep)[:, :, None]
        return self.keep.sigmoid(), flips
