"""Solving the consensus equations for T and the class prior."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize

from .._algebra import dominant_order, normalise_rows, softmax
from .._backend import one_hot
from .._parallel import SERIAL, Workers, row_blocks
from .consensus import Consensus, distinct_triples
from .shortlist import MAX_DENSE, Shortlist

N_STEPS = 1000
EM_STEPS = 40
_LEARNING_RATE = 0.1
_ROUNDING = 1e-9  # added to each squared norm, to round off the corner at zero


def _triple_contraction(
    consensus: Consensus, workers: Workers
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the gradient function of ``sum(share * T[i, a] * T[i, b] * T[i, c])``, for each i."""
    n_systems, n_classes = consensus.first.shape
    columns = consensus.triples + n_classes * consensus.system[:, None]
    blocks = []
    for block in row_blocks(len(columns), n_classes, max(2**16, n_classes**2)):
        used, local = np.unique(columns[block].T, return_inverse=True)
        scatter = one_hot(local.ravel(), len(used), np.tile(consensus.shares[block], 3)).T
        blocks.append((columns[block].T, used, sp.csr_array(scatter)))

    def gradient(T: np.ndarray) -> np.ndarray:
        table = np.ascontiguousarray(T.transpose(0, 2, 1)).reshape(-1, n_classes)

        def part(block: tuple[np.ndarray, np.ndarray, sp.csr_array]) -> np.ndarray:
            a, b, c = table[block[0]]
            return block[2] @ np.concatenate([b * c, a * c, a * b])

        total = np.zeros_like(table)
        for (_, used, _), values in zip(blocks, workers.each(part, blocks), strict=True):
            total[used] += values
        return total.reshape(n_systems, n_classes, n_classes).transpose(0, 2, 1)

    return gradient


def consensus_loss(
    consensus: Consensus, workers: Workers = SERIAL
) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Return a function from batches of T and p to each system's loss and its two gradients.

    The loss is the sum of the three unsquared L2 norms. The third is expanded as
    ``|model|^2 - 2 <model, observed> + |observed|^2``, which needs only K x K products.
    """
    contract = _triple_contraction(consensus, workers)
    observed_norm = consensus.third_squared_norm()

    def evaluate(T: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        p = prior[:, :, None]
        transposed = T.transpose(0, 2, 1)
        gap1 = (p * T).sum(axis=1) - consensus.first
        gap2 = transposed @ (p * T) - consensus.second
        gram = T @ transposed
        model_pull = (gram * gram) @ (p * T)
        observed_pull = contract(T) / 3
        model_term, observed_term = (model_pull * T).sum(axis=2), (observed_pull * T).sum(axis=2)
        squares = (
            (gap1**2).sum(axis=1),
            (gap2**2).sum(axis=(1, 2)),
            (prior * (model_term - 2 * observed_term)).sum(axis=1) + observed_norm,
        )
        norms = np.sqrt(np.maximum(squares, 0) + _ROUNDING)[:, :, None, None]
        first = gap1[:, None, :] / norms[0]
        second = T @ gap2 / norms[1]
        third = (model_pull - observed_pull) / norms[2]
        T_gradient = p * (first + 2 * second + 3 * third)
        return norms.sum(axis=0).ravel(), T_gradient, (T * (first + second + third)).sum(axis=2)

    return evaluate


def _objective(
    consensus: Consensus, sparsity: float, workers: Workers
) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """The loss over logits. The prior is one more row under T, so that one softmax serves both."""
    loss = consensus_loss(consensus, workers)
    n_systems, n_classes = consensus.first.shape

    def evaluate(logits: np.ndarray) -> tuple[float, np.ndarray]:
        values = softmax(logits.reshape(n_systems, -1, n_classes))
        losses, T_gradient, prior_gradient = loss(values[:, :-1], values[:, -1])
        floored = values[:, -1] + 1e-3
        gradient = np.concatenate([T_gradient, (prior_gradient + sparsity / floored)[:, None]], 1)
        gradient = values * (gradient - (gradient * values).sum(axis=2, keepdims=True))
        return losses.sum() + sparsity * np.log(floored).sum(), gradient.reshape(logits.shape)

    return evaluate


def solve_consensus(
    consensus: Consensus,
    n_steps: int = N_STEPS,
    *,
    start: np.ndarray | None = None,
    sparsity: float = 0.0,
    workers: Workers = SERIAL,
) -> tuple[np.ndarray, np.ndarray]:
    """Return T, of shape (n_systems, K, K), and the prior, of shape (n_systems, K).

    Adam on softmax logits, as published, but with a step that decays: at a constant step it
    circles the minimum of an unsquared norm for ever. ``sparsity`` weighs ``sum(log(prior))``.
    """
    n_systems, n_classes = consensus.first.shape
    objective = _objective(consensus, sparsity, workers)
    logits = np.empty((n_systems, n_classes + 1, n_classes))
    logits[:, :-1] = 5 * np.eye(n_classes) if start is None else np.log(start + 0.01 / n_classes)
    logits[:, -1] = np.log(consensus.first + 0.01 / n_classes)
    momentum, scale = np.zeros_like(logits), np.zeros_like(logits)
    for step in workers.progress(range(1, n_steps + 1), "Consensus"):
        gradient = objective(logits)[1]
        momentum += 0.1 * (gradient - momentum)
        scale += 0.01 * (gradient**2 - scale)
        rate = _LEARNING_RATE * np.cos(np.pi / 2 * (step - 1) / n_steps) ** 2
        rate *= np.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        logits -= rate * momentum / (np.sqrt(scale) + 1e-9)
    if n_systems == 1 and n_classes <= MAX_DENSE:
        # Adam stalls in the narrow valleys between the three norms.
        options = {"maxiter": n_steps // 4, "ftol": 1e-14, "gtol": 1e-10, "maxcor": 30}
        found = minimize(objective, logits.ravel(), jac=True, method="L-BFGS-B", options=options)
        logits = found.x.reshape(logits.shape)
    values = softmax(logits)
    return values[:, :-1], values[:, -1]


def solve_global(
    consensus: Consensus, n_steps: int = N_STEPS, workers: Workers = SERIAL
) -> tuple[np.ndarray, np.ndarray]:
    """Solve one system, and name the true classes so that T's diagonal dominates."""
    (T,), (prior,) = solve_consensus(consensus, n_steps, workers=workers)
    order = dominant_order(T)
    return T[order], prior[order]


def proba_from_pairs(
    shortlist: Shortlist, prior: np.ndarray, T: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """P(true class | two neighbours' labels), if both follow T."""
    table = np.log(T.T).astype(np.float32)
    logits = shortlist.lookup(table, pairs[:, 0]) + shortlist.lookup(table, pairs[:, 1])
    return shortlist.proba(logits + shortlist.spread(np.log(prior).astype(np.float32)))


def fit_triples(
    triples: np.ndarray, n_classes: int, *, soft: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit the consensus model by EM: a quick start for the refinement.

    Returns the prior, T, and the matrix of the neighbours' labels. That is T again, unless
    ``soft`` lets it differ, as it does where a neighbour may be of another class.
    """
    triples, counts = distinct_triples(triples, n_classes)
    shortlist = Shortlist.of_triples(triples, n_classes)
    pseudo_counts = np.eye(n_classes) + 0.01
    own = neighbour = 0.7 * np.eye(n_classes) + 0.3 / n_classes
    prior = np.full(n_classes, 1 / n_classes)
    for _ in range(EM_STEPS):
        class_proba = proba_from_pairs(shortlist, prior, neighbour, triples[:, 1:])
        posterior = shortlist.posterior(class_proba, own, triples[:, 0]) * counts[:, None]
        first, second, third = (shortlist.counts(posterior, labels) for labels in triples.T)
        own = normalise_rows(first + (0 if soft else second + third) + pseudo_counts)
        neighbour = normalise_rows(second + third + pseudo_counts) if soft else own
        prior = normalise_rows(first.sum(axis=1) + 1 / 3)
    order = dominant_order(own)
    return prior[order], own[order], neighbour[order]
