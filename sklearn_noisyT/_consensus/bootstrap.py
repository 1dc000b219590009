"""The sampling error of a solution of the consensus equations."""

import numpy as np

from .._utils import constants
from .._utils.execution import no_progress
from .._utils.typing import FloatArray, IntArray
from .counts import count_consensus, distinct_triples
from .solver import solve_consensus

_N_STEPS = 200


def widen_standard_errors(
    errors: FloatArray, triples: IntArray, transition: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Widen (K, K) standard errors for the published method, which knows a class by two labels.

    With few classes and much noise its equations have a nearly flat direction. A Bayesian
    bootstrap of the triples finds that, and the posterior does not.
    """
    n_classes, n_draws = len(transition), constants.N_BOOTSTRAPS
    if n_classes <= constants.MAX_BOOTSTRAP_CLASSES:
        distinct, counts = distinct_triples(triples, n_classes)
        weights = rng.gamma(counts, size=(n_draws, len(counts)))
        batch = np.broadcast_to(distinct, (n_draws, *distinct.shape))
        consensus = count_consensus(batch, n_classes, weights)
        with no_progress():
            solutions = solve_consensus(consensus, _N_STEPS, start=transition)[0]
        errors = np.maximum(errors, np.sqrt(np.mean((solutions - transition) ** 2, axis=0)))
    return np.minimum(constants.SHARED_LABEL_FACTOR * errors, 0.5)
