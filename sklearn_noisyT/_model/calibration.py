"""Fitting class probabilities and T together, by the likelihood of each row's own label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from .._labels.candidates import CandidateClasses
from .._utils.algebra import normalize_rows, softmax
from .._utils.arrays import place_like
from .._utils.typing import Array, FloatArray
from .likelihood import POOLING_ROWS, LabelLikelihood

# The uniform share that is mixed into the starting T. By judgement: no cell may start at zero.
START_SMOOTHING = 0.02
# With this many rows for each cell of T, L-BFGS fits all parameters at once, in so many steps. Set
# by judgement and cost.
MIN_ROWS_PER_CELL = 10
CALIBRATION_STEPS = 60
# With fewer, it alternates with EM on T: so many rounds, of so many steps of each. A bound on cost.
N_ALTERNATIONS = 4
LBFGS_STEPS_PER_ALTERNATION = 5
EM_STEPS_PER_ALTERNATION = 3


@dataclass(frozen=True)
class CalibratedModel:
    """``P(label | x) = softmax(Σ_j weights[j] score_j(x) + bias) @ transition``.

    Class overlap shows in the softmax, and label noise in the transition matrix.
    """

    weights: FloatArray  # (n_scores,), none negative
    bias: FloatArray  # (K,)
    transition: FloatArray  # (K, K)
    n_iter: int = 0  # the steps of L-BFGS and of EM that it took

    def logits(self, scores: list[Array], candidates: CandidateClasses) -> Array:
        """Return the (n, m) logits of the true classes."""
        logits = float(self.weights[0]) * scores[0]
        logits += candidates.take(place_like(self.bias, logits))
        for weight, score in zip(self.weights[1:].tolist(), scores[1:], strict=True):
            logits += weight * score
        return logits


def calibrate(
    scores: list[Array], labels: Array, candidates: CandidateClasses, start: FloatArray
) -> CalibratedModel:
    """Return the maximum a posteriori model for (n, m) scores, searching from T = ``start``."""
    likelihood = LabelLikelihood(scores, labels, candidates)
    n_rows, n_scores, n_classes = len(labels), len(scores), len(start)
    smoothing = START_SMOOTHING
    initial = CalibratedModel(
        weights=np.full(n_scores, 2 / n_scores),
        bias=likelihood.log_label_shares,
        transition=(1 - smoothing) * start + smoothing / n_classes,
    )
    # Rough standard errors of the weights and the bias. In these units, L-BFGS needs few steps.
    units = np.concatenate(
        [np.full(n_scores, 3 / np.sqrt(n_rows)), 1 / np.sqrt(0.2 * likelihood.label_counts + 1)]
    )

    if candidates.indices is None and n_rows >= MIN_ROWS_PER_CELL * n_classes**2:
        standardized = _optimize_jointly(likelihood, initial, units, start)
    else:
        standardized = _optimize_alternately(likelihood, initial, units)
    weights = standardized.weights / likelihood.score_scales
    bias = standardized.bias - weights @ likelihood.score_means
    return CalibratedModel(weights, bias, standardized.transition, standardized.n_iter)


def _optimize_jointly(
    likelihood: LabelLikelihood, initial: CalibratedModel, units: FloatArray, start: FloatArray
) -> CalibratedModel:
    """Run L-BFGS on the weights, the bias and the logits of T."""
    n_scores, transition = len(initial.weights), initial.transition

    def unpack(parameters: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        weights, bias, logits = np.split(parameters, [n_scores, len(units)])
        return weights, bias, logits.reshape(transition.shape)

    def objective(parameters: FloatArray) -> tuple[float, FloatArray]:
        return likelihood.evaluate_with_transition(*unpack(parameters), start)

    expected_counts = likelihood.label_counts[:, None] * transition + likelihood.pseudo_counts
    all_units = np.concatenate([units, 1 / np.sqrt(expected_counts).ravel()])
    parameters = np.concatenate([initial.weights, initial.bias, np.log(transition).ravel()])
    max_iter = CALIBRATION_STEPS
    parameters, n_iter = _maximize(objective, parameters, all_units, n_scores, max_iter)
    weights, bias, logits = unpack(parameters)
    return CalibratedModel(weights, bias, softmax(logits), n_iter)


def _optimize_alternately(
    likelihood: LabelLikelihood, initial: CalibratedModel, units: FloatArray
) -> CalibratedModel:
    """Alternate L-BFGS on the weights and the bias with EM on T.

    This is for where K^2 parameters are too many for L-BFGS, or for the rows. The M step has no
    ``balance_prior``.
    """
    n_scores, transition = len(initial.weights), initial.transition

    def objective(parameters: FloatArray) -> tuple[float, FloatArray]:
        weights, bias = np.split(parameters, [n_scores])
        evaluation = likelihood.evaluate(weights, bias, transition, count=False)
        return evaluation.value, evaluation.gradient

    parameters = np.concatenate([initial.weights, initial.bias])
    max_iter, n_iter = LBFGS_STEPS_PER_ALTERNATION, 0
    for _ in range(N_ALTERNATIONS):
        parameters, n_steps = _maximize(objective, parameters, units, n_scores, max_iter)
        n_iter += n_steps + EM_STEPS_PER_ALTERNATION
        weights, bias = np.split(parameters, [n_scores])
        for _ in range(EM_STEPS_PER_ALTERNATION):
            counts = likelihood.evaluate(weights, bias, transition).counts
            transition = discounted_transition(pool_flip_rates(counts))
    return CalibratedModel(weights, bias, transition, n_iter)


def _maximize(
    objective: Callable[[FloatArray], tuple[float, FloatArray]],
    parameters: FloatArray,
    units: FloatArray,
    n_nonnegative: int,
    max_iter: int,
) -> tuple[FloatArray, int]:
    """Run L-BFGS on ``parameters / units``, with the first few at 0 or above. Count steps."""

    def loss(scaled: FloatArray) -> tuple[float, FloatArray]:
        value, gradient = objective(scaled * units)
        return -value, -gradient * units

    bounds = Bounds(np.where(np.arange(len(parameters)) < n_nonnegative, 0, -np.inf))
    options = {"maxiter": max_iter, "ftol": 1e-7}
    result = minimize(
        loss, parameters / units, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return result.x * units, result.nit


def pool_flip_rates(counts: FloatArray) -> FloatArray:
    """Add to (K, K) counts some rows a class at the overall flip rate, like ``pooling_prior``.

    The added flips are spread as the class's own are.
    """
    rate = 1 - np.trace(counts) / counts.sum()
    identity = np.eye(len(counts))
    pooled = (1 - rate) * identity + rate * normalize_rows(counts * (1 - identity))
    return counts + POOLING_ROWS * pooled


def discounted_transition(counts: FloatArray) -> FloatArray:
    """Make T from (K, K) counts, by absolute discounting.

    Up to one row is taken from each flip, and spread evenly over its class's flips. Where cells
    outnumber rows, a doubtful row would otherwise be the evidence for its own flip.
    """
    is_flip = 1 - np.eye(len(counts))
    taken = np.minimum(counts, 1) * is_flip
    spread = is_flip * taken.sum(axis=1)[:, None] / (len(counts) - 1)
    return normalize_rows(counts - taken + spread)
