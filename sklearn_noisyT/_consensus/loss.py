"""The distance between the consensus equations' two sides, and its gradient."""

import numpy as np
import scipy.sparse as sp

from .._utils.algebra import softmax, softmax_gradient
from .._utils.arrays import one_hot
from .._utils.blocks import iter_blocks, row_blocks
from .._utils.typing import FloatArray, IntArray
from .counts import Consensus

_SMOOTHING = 1e-9  # added to each squared norm, to round off the corner at zero
_PRIOR_FLOOR = 1e-3  # the ε of the sparsity term


class ConsensusLoss:
    """The sum of three unsquared L2 norms, for each system of a batch::

        |c1(T, p) - observed c1| + |c2(T, p) - observed c2| + |c3(T, p) - observed c3|

    No (K, K, K) array is made. With G = T T', the third squared norm is expanded into::

        Σ_ij p[i] p[j] G[i, j]^3  -  2 Σ_i p[i] S[i]  +  |observed c3|^2

    where S[i] sums ``share * T[i, a] T[i, b] T[i, c]`` over the observed triples (a, b, c).
    """

    def __init__(self, consensus: Consensus, sparsity: float = 0.0) -> None:
        self.consensus = consensus
        self.sparsity = sparsity
        self.observed_squared_norm = consensus.third_squared_norm()
        n_classes = consensus.first.shape[1]
        # The columns of all systems' matrices are numbered in one sequence.
        columns = consensus.triples + n_classes * consensus.system[:, None]
        self.blocks: list[tuple[IntArray, IntArray, sp.csr_array]] = []
        for block in row_blocks(len(columns), n_classes, max(2**16, n_classes**2)):
            used, inverse = np.unique(columns[block].T, return_inverse=True)
            shares = np.tile(consensus.shares[block], 3)
            sum_by_column = sp.csr_array(one_hot(inverse.ravel(), len(used), shares).T)
            self.blocks.append((columns[block].T, used, sum_by_column))

    def _observed_gradient(self, transition: FloatArray) -> FloatArray:
        """Return dS[i] / dT[i, a], of shape (n_systems, K, K)."""
        n_classes = transition.shape[-1]
        by_column = np.ascontiguousarray(transition.transpose(0, 2, 1)).reshape(-1, n_classes)

        def block_gradient(block: tuple[IntArray, IntArray, sp.csr_array]) -> FloatArray:
            columns, _, sum_by_column = block
            a, b, c = by_column[columns]
            return sum_by_column @ np.concatenate([b * c, a * c, a * b])

        gradient = np.zeros_like(by_column)
        parts = iter_blocks(block_gradient, self.blocks)
        for (_, used, _), part in zip(self.blocks, parts, strict=True):
            gradient[used] += part
        return gradient.reshape(transition.shape).transpose(0, 2, 1)

    def loss_and_gradients(
        self, transition: FloatArray, prior: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the (n_systems,) losses, and their gradients in T and in p.

        T has shape (n_systems, K, K), and p has shape (n_systems, K).
        """
        transposed = transition.transpose(0, 2, 1)
        joint = prior[:, :, None] * transition
        residual1 = joint.sum(axis=1) - self.consensus.first
        residual2 = transposed @ joint - self.consensus.second

        # c3 of the model, and the observed c3, each summed against T[i, b] T[i, c] over b and c.
        gram = transition @ transposed
        model3 = (gram * gram) @ joint
        observed3 = self._observed_gradient(transition) / 3
        model_terms = (model3 * transition).sum(axis=2)
        observed_terms = (observed3 * transition).sum(axis=2)

        squared_norms = (
            (residual1**2).sum(axis=1),
            (residual2**2).sum(axis=(1, 2)),
            (prior * (model_terms - 2 * observed_terms)).sum(axis=1) + self.observed_squared_norm,
        )
        norms = np.sqrt(np.maximum(squared_norms, 0) + _SMOOTHING)[:, :, None, None]

        # Each norm's derivative in one factor T[i, a] of its equation, without the factor p[i].
        order1 = residual1[:, None, :] / norms[0]
        order2 = transition @ residual2 / norms[1]
        order3 = (model3 - observed3) / norms[2]
        transition_gradient = prior[:, :, None] * (order1 + 2 * order2 + 3 * order3)
        prior_gradient = (transition * (order1 + order2 + order3)).sum(axis=2)
        return norms.sum(axis=0).ravel(), transition_gradient, prior_gradient

    def of_logits(self, logits: FloatArray) -> tuple[float, FloatArray]:
        """Return the total loss plus ``sparsity * Σ log(p + ε)``, and its gradient.

        The logits are (n_systems, K + 1, K), or that flattened: the rows of T, and then p. The
        sparsity term is from appendix C.2 of the paper.
        """
        n_systems, n_classes = self.consensus.first.shape
        proba = softmax(logits.reshape(n_systems, -1, n_classes))
        transition, prior = proba[:, :-1], proba[:, -1]
        losses, transition_gradient, prior_gradient = self.loss_and_gradients(transition, prior)

        floored_prior = prior + _PRIOR_FLOOR
        loss = losses.sum() + self.sparsity * np.log(floored_prior).sum()
        prior_gradient = prior_gradient + self.sparsity / floored_prior
        gradient = np.concatenate([transition_gradient, prior_gradient[:, None]], axis=1)
        return loss, softmax_gradient(proba, gradient).reshape(logits.shape)
