"""Storing a trained transition head as arrays, and running it on many rows."""

import numpy as np
import torch

from .._utils.algebra import normalize_rows
from .._utils.arrays import place_like, to_host
from .._utils.blocks import device_blocks
from .._utils.devices import seeded, single_precision
from .._utils.typing import Array, FloatArray, IntArray
from ..nn import TransitionHead

_NEGLIGIBLE_CHANCE = 1e-3


def head_state(head: TransitionHead) -> dict[str, FloatArray]:
    return {name: value.cpu().numpy() for name, value in head.state_dict().items()}


def restore_head(state: dict[str, FloatArray], device: str | None) -> TransitionHead:
    n_classes, n_features = state["shared"].shape
    width = len(state["body.0.weight"]) if "body.0.weight" in state else None
    hidden_size, rank = (width, None) if "body.0.bias" in state else (None, width)
    with seeded(0, "cpu"), single_precision():
        head = TransitionHead(n_features, np.eye(n_classes), hidden_size, rank)
    head.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    return head.requires_grad_(False).to(device or "cpu")


def head_columns(
    head: TransitionHead, features: Array, labels: IntArray, classes: Array | None
) -> FloatArray:
    """Return the (n, m) ``T(x_i)[c, labels[i]]`` for c in the (n, m) classes; None means all."""
    n_classes = len(head.start)
    if not (head.weight.any() or head.shared.any()):  # as when training brought no gain
        matrix = to_host(head(place_like(features[:1], head.start))[0])
        return matrix.T[labels] if classes is None else matrix[to_host(classes), labels[:, None]]
    width = n_classes if classes is None else classes.shape[1]
    columns = np.empty((len(features), width), dtype=np.float32)
    for block in device_blocks(len(features), width * n_classes, 2**22):
        block_classes = None if classes is None else place_like(classes[block], head.start)
        logits = head._row_logits(place_like(features[block], head.start), block_classes)
        log_columns = logits.log_columns(place_like(labels[block], head.start))
        columns[block] = to_host(log_columns.exp())
    return columns


def head_matrices(
    head: TransitionHead, features: Array, out: FloatArray | None = None
) -> FloatArray:
    """Return the (n, K, K) matrices, with rows that sum to 1 in double precision."""
    matrices = np.empty((len(features), *head.start.shape)) if out is None else out
    for block in device_blocks(len(features), head.start.numel(), 2**21):
        matrices[block] = to_host(head(place_like(features[block], head.start)))
    matrices /= matrices.sum(axis=2, keepdims=True)
    return matrices


def head_label_proba(
    head: TransitionHead, features: Array, class_proba: FloatArray, transition: FloatArray
) -> FloatArray:
    """Return the (n, K) ``class_proba[i] @ T(x_i)``.

    A row's least likely classes, which together have a negligible chance, go through the global T.
    """
    n_classes = len(transition)
    ranked = np.argsort(-class_proba, axis=1)
    ranked_proba = np.take_along_axis(class_proba, ranked, axis=1)
    n_needed = 1 + (ranked_proba.cumsum(axis=1) < 1 - _NEGLIGIBLE_CHANCE).sum(axis=1)
    # Rounded up to a power of two, so that many rows can be computed together.
    widths = np.minimum(2 ** np.ceil(np.log2(n_needed)).astype(int), n_classes)

    local, rest = np.empty_like(class_proba), class_proba.copy()
    for width in np.unique(widths):
        members = np.flatnonzero(widths == width)
        for block in device_blocks(len(members), width * n_classes, 2**22):
            rows = members[block]
            classes = ranked[rows, :width]
            inputs = place_like(features[rows], head.start)
            log_rows = head.log_rows(inputs, place_like(classes, head.start))
            weights = place_like(ranked_proba[rows, None, :width], log_rows)
            local[rows] = to_host(weights @ log_rows.exp())[:, 0]
            rest[rows[:, None], classes] = 0
    return normalize_rows(local + rest @ transition)
