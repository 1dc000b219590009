"""The linear classifier's loss and gradient.

The parameters are one (d + 1, K) array, whose last row is the bias.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from ..._utils.algebra import softmax
from ..._utils.arrays import (
    column_major,
    is_sparse,
    place_like,
    to_device,
    to_exact_device,
    to_host,
    values_per_row,
)
from ..._utils.blocks import device_blocks, iter_blocks, map_blocks
from ..._utils.execution import current_context
from ..._utils.memory import free_device_memory
from ..._utils.typing import Array, BoolArray, FloatArray, IntArray, Matrix, RowFunction
from ..scaling import Scaling, apply_scaling

CACHE_BYTES = 2**29


@dataclass(frozen=True)
class LinearLoss:
    """For a row's probabilities p: ``-forward_weight * log(p . columns) - soft_labels . log(p)``.

    The two terms are ``forward_losses`` and ``soft_label_losses`` of ``nn``, whose gradients are
    written out here. Both functions return (len(rows), K). With L tags a row they return
    (len(rows), L, 2), and each cell is a row with the logits 0 and its own.
    """

    n_classes: int
    columns: RowFunction | None = None
    forward_weight: float = 0.0
    soft_labels: RowFunction | None = None


class _Block(NamedTuple):
    features: Matrix  # (n, d), scaled
    columns: Array | None  # (n, K), or with tags (L n, 2), tag by tag
    soft_labels: Array | None  # likewise


class Evaluation(NamedTuple):
    value: float
    gradient: FloatArray  # (d + 1, K)
    # (d + 1, K), or (d + 1, 0) unless asked for: Σ weight p (1 - p) [x, 1]. For each class, that is
    # the bias's column of the cross-entropy's Hessian.
    curvature: FloatArray


def _evaluate_block(
    block: _Block,
    parameters: FloatArray,
    forward_weight: float,
    sample_weight: FloatArray,
    with_curvature: bool,
) -> tuple[float, FloatArray]:
    """Return the weighted loss and its gradient, with any curvature in further columns."""
    features = block.features
    placed = place_like(parameters, features)
    weights = place_like(sample_weight, features)
    xp = array_namespace(placed)
    logits = column_major(features @ placed[:-1])
    logits += placed[-1]
    targets = block.soft_labels if block.columns is None else block.columns
    assert targets is not None
    if targets.shape == logits.shape:
        losses, derivatives = _row_losses(logits, block, forward_weight, with_curvature)
    else:
        cell_logits = logits.T.ravel()
        pairs = xp.stack([xp.zeros_like(cell_logits), cell_logits]).T
        cell_losses, of_pairs = _row_losses(pairs, block, forward_weight, with_curvature)
        losses = cell_losses.reshape(-1, len(logits)).sum(axis=0)
        derivatives = [values[:, 1].reshape(-1, len(logits)).T for values in of_pairs]

    sums = []
    for values in derivatives:
        values *= weights[:, None]
        sums.append(xp.vstack([(values.T @ features).T, values.sum(axis=0)[None]]))
    return to_host(losses * weights).sum(dtype=float), to_host(xp.hstack(sums))


def _row_losses(
    logits: Array, block: _Block, forward_weight: float, with_curvature: bool
) -> tuple[Array, list[Array]]:
    """Return each row's loss, its gradient in the logits, and if asked for, ``p (1 - p)``.

    The terms' gradients are::

        forward:      p - q,  with the posterior q ∝ p * columns
        soft labels:  p * sum(soft_labels) - soft_labels
    """
    xp, (_, columns, soft_labels) = array_namespace(logits), block
    proba = softmax(logits)
    curvature = [proba * (1 - proba)] if with_curvature else []

    # The gradient is proba * proba_factor, less the targets.
    losses, proba_factor = xp.zeros_like(logits[:, 0]), xp.zeros_like(logits[:, 0])
    targets = []
    if columns is not None:
        joint = proba * columns
        likelihood = joint.sum(axis=1)
        losses -= forward_weight * xp.log(likelihood)
        proba_factor += forward_weight
        joint *= (forward_weight / likelihood)[:, None]
        targets.append(joint)
    if soft_labels is not None:
        totals = soft_labels.sum(axis=1)
        # log p = logits - max(logits) + log(max(p)), even where p was floored.
        logits -= xp.max(logits, axis=1, keepdims=True)
        losses -= xp.einsum("ij,ij->i", soft_labels, logits)
        losses -= totals * xp.log(xp.max(proba, axis=1))
        proba_factor += totals
        targets.append(soft_labels)
    logit_gradient = proba
    logit_gradient *= proba_factor[:, None]
    for target in targets:
        logit_gradient -= target
    return losses, [logit_gradient, *curvature]


class LinearProblem:
    """A loss on some rows of X. Blocks are cached while there is room, and else read each time."""

    def __init__(self, X: Matrix, rows: IntArray, scaling: Scaling, loss: LinearLoss) -> None:
        self.X = X
        self.rows = rows
        self.scaling = scaling
        self.loss = loss
        context, width, n_classes = current_context(), values_per_row(X), loss.n_classes
        self.device = None if is_sparse(X) else context.device
        block_size = max(2**19, 8 * X.shape[1] * n_classes)
        self.blocks = device_blocks(len(rows), width + n_classes, block_size)
        room = max(CACHE_BYTES, (free_device_memory(context.device) or 0) // 4)
        self.n_cached = len(self.blocks) * room // (4 * len(rows) * (width + 2 * n_classes))
        self.cache: dict[int, _Block] = {}

    def _load(self, index: int) -> _Block:
        if index in self.cache:
            return self.cache[index]
        rows = self.rows[self.blocks[index]]
        scaled: Matrix = apply_scaling(to_exact_device(self.X[rows], self.device), self.scaling)
        features: Matrix = to_device(scaled, self.device)

        def load(function: RowFunction | None) -> Array | None:
            if function is None:
                return None
            values = function(rows)
            if values.ndim == 3:
                values = values.swapaxes(0, 1).reshape(-1, 2)
            return column_major(place_like(values, features))

        block = _Block(features, load(self.loss.columns), load(self.loss.soft_labels))
        if index < self.n_cached:
            self.cache[index] = block
        return block

    def _blocks_with(self, row_values: BoolArray | FloatArray) -> list[int]:
        """Return the blocks in which some row's value is not 0."""
        return [index for index, block in enumerate(self.blocks) if row_values[block].any()]

    def logits(self, parameters: FloatArray, is_wanted: BoolArray) -> FloatArray:
        """Return the (is_wanted.sum(), K) logits."""

        def block_logits(index: int) -> FloatArray:
            features = self._load(index).features
            products = to_host(features @ place_like(parameters[:-1], features))
            return products[is_wanted[self.blocks[index]]] + parameters[-1].astype(np.float32)

        return np.vstack(map_blocks(block_logits, self._blocks_with(is_wanted) or [0]))

    def evaluate(
        self, parameters: FloatArray, sample_weight: FloatArray, with_curvature: bool = False
    ) -> Evaluation:
        """Return the weighted sum of the rows' losses, and its derivatives."""
        single, forward_weight = parameters.astype(np.float32), self.loss.forward_weight

        def evaluate_block(index: int) -> tuple[float, FloatArray]:
            block, weights = self._load(index), sample_weight[self.blocks[index]]
            return _evaluate_block(block, single, forward_weight, weights, with_curvature)

        indices, n_classes = self._blocks_with(sample_weight), self.loss.n_classes
        value, sums = 0.0, np.zeros((len(parameters), (1 + with_curvature) * n_classes))
        for block_value, block_sums in iter_blocks(evaluate_block, indices):
            value += block_value
            sums += block_sums
        return Evaluation(value, sums[:, :n_classes], sums[:, n_classes:])
