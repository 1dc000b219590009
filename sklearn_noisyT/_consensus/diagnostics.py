"""How far to trust consensus: how often neighbours share a class, and the sampling error."""

import numpy as np

from .._labels.matrices import invert_transition
from .._utils.algebra import normalize_rows
from .._utils.execution import no_progress
from .._utils.typing import FloatArray, IntArray
from .counts import count_consensus, distinct_triples
from .em import fit_triples
from .solver import solve_consensus

# The factor on the published method's standard errors, as neighbouring triples share labels. Set on
# generated data.
SHARED_LABEL_FACTOR = 1.3
# The bootstrap has this many draws, and is skipped beyond this many classes. A bound on cost.
N_BOOTSTRAPS = 16
MAX_BOOTSTRAP_CLASSES = 15
# The damping of an inverse of T that should be nearly exact. By judgement: enough for a singular T.
WEAK_DAMPING = 1e-4
_MAX_VALUES = 2**23
_N_STEPS = 200


def clusterability(triples: IntArray, transition: FloatArray) -> tuple[float, FloatArray]:
    """Return the share of rows whose two neighbours have their true class, and the soft matrix.

    The soft matrix is (K, K): P(a neighbour's true class | the row's true class). With U the
    inverse of T, ``U[label]`` is an unbiased estimate of the one-hot true class, and the labels
    (a, b, c) of a triple are independent given their classes. So::

        share = mean of Σ_i U[a, i] U[b, i] U[c, i]
        soft[i, j] ∝ mean of U[a, i] (U[b, j] + U[c, j])
    """
    n_classes = len(transition)
    inverse = invert_transition(transition, WEAK_DAMPING)
    distinct, counts = distinct_triples(triples[: _MAX_VALUES // n_classes], n_classes)
    own, first, second = inverse[distinct.T]
    share = counts @ (own * first * second).sum(axis=1) / counts.sum()
    joint = (own * counts[:, None]).T @ (first + second)
    return float(np.clip(share, 0, 1)), normalize_rows(np.maximum(joint, 1e-12))


def soft_model_clusterability(triples: IntArray, n_classes: int) -> tuple[float, FloatArray]:
    """Return the same two figures where T was itself fitted as if the share were 1.

    They come from the soft model of the paper's appendix C.1, in which the neighbours' labels
    follow ``soft @ T``.
    """
    model = fit_triples(triples, n_classes, soft=True)
    inverse = invert_transition(model.transition, WEAK_DAMPING)
    soft = normalize_rows(np.maximum(model.neighbor_transition @ inverse, 1e-12))
    return float(model.prior @ np.diag(soft) ** 2), soft


def widen_standard_errors(
    errors: FloatArray, triples: IntArray, transition: FloatArray
) -> FloatArray:
    """Widen (K, K) standard errors for the published method, which knows a class by two labels.

    With few classes and much noise its equations have a nearly flat direction. A Bayesian
    bootstrap of the triples finds that, and the posterior does not.
    """
    n_classes, n_draws = len(transition), N_BOOTSTRAPS
    if n_classes <= MAX_BOOTSTRAP_CLASSES:
        distinct, counts = distinct_triples(triples, n_classes)
        weights = np.random.default_rng(0).gamma(counts, size=(n_draws, len(counts)))
        batch = np.broadcast_to(distinct, (n_draws, *distinct.shape))
        consensus = count_consensus(batch, n_classes, weights)
        with no_progress():
            solutions = solve_consensus(consensus, _N_STEPS, start=transition)[0]
        errors = np.maximum(errors, np.sqrt(np.mean((solutions - transition) ** 2, axis=0)))
    return np.minimum(SHARED_LABEL_FACTOR * errors, 0.5)
