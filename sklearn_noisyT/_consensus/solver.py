"""Solving the consensus equations for T and the class prior."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize

from .._labels.candidates import MAX_DENSE_CLASSES
from .._labels.matrices import dominant_order
from .._utils.algebra import softmax, softmax_gradient
from .._utils.arrays import one_hot
from .._utils.blocks import iter_blocks, row_blocks
from .._utils.execution import progress
from .._utils.typing import FloatArray, IntArray
from .counts import Consensus

_SMOOTHING = 1e-9  # added to each squared norm, to round off the corner at zero
_PRIOR_FLOOR = 1e-3  # the ε of the sparsity term
N_STEPS = 1000
_LEARNING_RATE = 0.1
_START_DIAGONAL_LOGIT = 5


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


def _adam(loss: ConsensusLoss, logits: FloatArray, n_steps: int) -> None:
    """Run Adam in place, with betas of 0.9 and 0.99. It is written out so as not to need torch.

    The step decays, since at a constant step it circles the minimum of an unsquared norm for ever.
    """
    first_moment = np.zeros_like(logits)
    second_moment = np.zeros_like(logits)
    for step in progress(range(1, n_steps + 1), "Consensus"):
        gradient = loss.of_logits(logits)[1]
        first_moment += 0.1 * (gradient - first_moment)
        second_moment += 0.01 * (gradient**2 - second_moment)
        rate = _LEARNING_RATE * np.cos(np.pi / 2 * (step - 1) / n_steps) ** 2
        rate *= np.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        logits -= rate * first_moment / (np.sqrt(second_moment) + 1e-9)


def solve_consensus(
    consensus: Consensus,
    n_steps: int = N_STEPS,
    *,
    start: FloatArray | None = None,
    sparsity: float = 0.0,
) -> tuple[FloatArray, FloatArray]:
    """Return T, of shape (n_systems, K, K), and the prior, of shape (n_systems, K).

    It minimises ``ConsensusLoss`` over softmax logits, as published, from T = ``start`` or from
    nearly the identity.
    """
    n_systems, n_classes = consensus.first.shape
    loss = ConsensusLoss(consensus, sparsity)
    floor = 0.01 / n_classes
    logits = np.empty((n_systems, n_classes + 1, n_classes))
    if start is None:
        logits[:, :-1] = _START_DIAGONAL_LOGIT * np.eye(n_classes)
    else:
        logits[:, :-1] = np.log(start + floor)
    logits[:, -1] = np.log(consensus.first + floor)

    _adam(loss, logits, n_steps)
    if n_systems == 1 and n_classes <= MAX_DENSE_CLASSES:
        # Adam stalls in the narrow valleys between the three norms.
        options = {"maxiter": n_steps // 4, "ftol": 1e-14, "gtol": 1e-10, "maxcor": 30}
        result = minimize(
            loss.of_logits, logits.ravel(), jac=True, method="L-BFGS-B", options=options
        )
        logits = result.x.reshape(logits.shape)
    proba = softmax(logits)
    return proba[:, :-1], proba[:, -1]


def solve_global(consensus: Consensus, n_steps: int = N_STEPS) -> tuple[FloatArray, FloatArray]:
    """Solve one system, and name the true classes so that T's diagonal dominates."""
    (transition,), (prior,) = solve_consensus(consensus, n_steps)
    order = dominant_order(transition)
    return transition[order], prior[order]
