"""The transition head's parametrisation of a matrix by logits z::

T[c, c] = sigmoid(z[c, c])
T[c, l] = sigmoid(-z[c, c]) * softmax over l ≠ c of (z[c, l] + shared[l])
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, logsigmoid, pad

_EXCLUDED = -1e4
_FLIP_FLOOR = 0.003  # shared by a row's entries, so that no flip starts out as impossible


def logits_from_transition(transition: Tensor) -> Tensor:
    """Return the (K, K) logits of a matrix."""
    logits = (transition + _FLIP_FLOOR / len(transition)).log()
    log_flip_rates = logits.clone().fill_diagonal_(_EXCLUDED).logsumexp(dim=1)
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


def log_rows_from_logits(logits: Tensor, shared: Tensor, classes: Tensor) -> Tensor:
    """Return (n, m, K) rows of log T, from their logits, (n, K) ``shared`` and (n, m) classes."""
    diagonal = classes[:, :, None]
    keep_logits = logits.gather(2, diagonal)
    flip_logits = (logits + shared[:, None]).scatter(2, diagonal, _EXCLUDED)
    normalizer = flip_logits.logsumexp(dim=2, keepdim=True) - logsigmoid(-keep_logits)
    return (flip_logits - normalizer).scatter(2, diagonal, logsigmoid(keep_logits))
