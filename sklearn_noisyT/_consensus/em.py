"""The consensus model by maximum likelihood, which is much quicker than matching its moments."""

from typing import NamedTuple

import numpy as np

from .._labels.candidates import CandidateClasses, candidates_from_triples
from .._labels.matrices import dominant_order
from .._utils.algebra import normalize_rows
from .._utils.arrays import to_host
from .._utils.typing import FloatArray, IntArray
from .counts import distinct_triples

# The steps of EM. A bound on cost: the calibration moves on from wherever they end.
EM_STEPS = 40
# It starts from the identity with this uniform share mixed in. By judgement: the diagonal
# dominates.
EM_START_NOISE = 0.3
# The pseudo-count of each cell of T, beside 1 on the diagonal. By judgement: keeps T positive.
EM_PSEUDO_COUNT = 0.01


class TripleModel(NamedTuple):
    """``P(a, b, c) = Σ_i prior[i] transition[i, a] N[i, b] N[i, c]``, with N for the neighbours."""

    prior: FloatArray  # (K,)
    transition: FloatArray  # (K, K)
    neighbor_transition: FloatArray  # (K, K): P(a neighbour's label | the row's true class)


def proba_from_neighbors(
    neighbor_labels: IntArray,
    prior: FloatArray,
    transition: FloatArray,
    candidates: CandidateClasses,
) -> FloatArray:
    """Return the (n, m) ``P(class i | b, c) ∝ prior[i] T[i, b] T[i, c]``, for (n, 2) labels."""
    log_by_label = np.log(transition.T).astype(np.float32)
    first = candidates.take_rows(log_by_label, neighbor_labels[:, 0])
    second = candidates.take_rows(log_by_label, neighbor_labels[:, 1])
    log_prior = candidates.take(np.log(prior).astype(np.float32))
    return to_host(candidates.softmax(first + second + log_prior))


def fit_triples(triples: IntArray, n_classes: int, *, soft: bool = False) -> TripleModel:
    """Fit the model to (n, 3) labels by EM.

    The neighbours' matrix is T itself. With ``soft`` it may differ, as it does where a neighbour
    can be of another class (appendix C.1 of the paper).
    """
    triples, counts = distinct_triples(triples, n_classes)
    candidates = candidates_from_triples(triples, n_classes)
    identity = np.eye(n_classes)
    pseudo_counts = identity + EM_PSEUDO_COUNT
    noise_rate = EM_START_NOISE
    transition = neighbor_transition = (1 - noise_rate) * identity + noise_rate / n_classes
    prior = np.full(n_classes, 1 / n_classes)

    for _ in range(EM_STEPS):
        # E step: how many rows of each true class lie behind each distinct triple.
        class_proba = proba_from_neighbors(triples[:, 1:], prior, neighbor_transition, candidates)
        expected = candidates.posterior(class_proba, transition, triples[:, 0]) * counts[:, None]

        # M step.
        own, first, second = (
            candidates.sum_by_class_and_label(expected, labels) for labels in triples.T
        )
        if soft:
            transition = normalize_rows(own + pseudo_counts)
            neighbor_transition = normalize_rows(first + second + pseudo_counts)
        else:
            transition = normalize_rows(own + (first + second) + pseudo_counts)
            neighbor_transition = transition
        prior = normalize_rows(own.sum(axis=1) + 1 / 3)

    order = dominant_order(transition)
    return TripleModel(prior[order], transition[order], neighbor_transition[order])
