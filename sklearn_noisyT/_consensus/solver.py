"""Solving the consensus equations for T and the class prior."""

import numpy as np
from scipy.optimize import minimize

from .._utils import constants
from .._utils.algebra import dominant_order, softmax
from .._utils.execution import progress
from .._utils.typing import FloatArray
from .counts import Consensus
from .loss import ConsensusLoss

N_STEPS = 1000
_LEARNING_RATE = 0.1
_START_DIAGONAL_LOGIT = 5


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
    if n_systems == 1 and n_classes <= constants.MAX_DENSE_CLASSES:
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
