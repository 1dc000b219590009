"""Fitting class probabilities and T together, by the likelihood of each row's own label."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from .._algebra import one_hot, softmax
from .._parallel import Workers, row_blocks

_WEIGHT_PRECISION = 0.1
_BIAS_PRECISION = 0.25
_FLIP_PSEUDO_COUNT = 1.0
_MAX_STEPS = 60


@dataclass(frozen=True)
class Calibration:
    """The model ``P(label | row) = softmax(sum(weights * scores) + bias) @ T``."""

    weights: np.ndarray
    bias: np.ndarray
    T: np.ndarray

    def logits(self, scores: list[np.ndarray]) -> np.ndarray:
        total = self.bias + self.weights[0] * scores[0]
        for weight, score in zip(self.weights[1:], scores[1:], strict=True):
            total += weight * score
        return total


def calibrate(
    scores: list[np.ndarray], labels: np.ndarray, start: np.ndarray, workers: Workers
) -> Calibration:
    """Fit to the first ``len(labels)`` rows of each (n, K) array of scores, from T = ``start``."""
    n_scores, n_rows, n_classes = len(scores), len(labels), len(start)
    means = np.array([score[:n_rows].mean(axis=0) for score in scores])

    def prepare(block: slice) -> np.ndarray:
        # Class by row: sums over the classes are then sums of long contiguous vectors.
        values = np.array([score[block].T for score in scores]) - means[:, :, None]
        return np.ascontiguousarray(values - values.mean(axis=1, keepdims=True))

    blocks = row_blocks(n_rows, n_classes, max(2**16, n_classes**2))
    values = [block.reshape(n_scores, -1) for block in workers.each(prepare, blocks)]
    squares = sum(np.square(block).sum(axis=1, dtype=float) for block in values)
    spread = np.maximum(np.sqrt(squares / (n_rows * n_classes)), 1e-4)
    indicators = [one_hot(labels[block], n_classes).T for block in blocks]

    identity = np.eye(n_classes)
    pseudo_counts = identity + _FLIP_PSEUDO_COUNT * (1 - identity) / (n_classes - 1)
    class_sizes = np.bincount(labels, minlength=n_classes) + 0.5
    log_shares = np.log(class_sizes / n_rows)
    start = 0.98 * start + 0.02 / n_classes
    # Each parameter in units of its rough standard error, so that L-BFGS needs few steps.
    units = np.concatenate(
        [
            np.full(n_scores, 3 / np.sqrt(n_rows)),
            1 / np.sqrt(0.2 * class_sizes + 1),
            1 / np.sqrt(class_sizes[:, None] * start + pseudo_counts).ravel(),
        ]
    )

    def unpack(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weights, bias, logits = np.split(x * units, [n_scores, n_scores + n_classes])
        return weights, bias, softmax(logits.reshape(n_classes, n_classes))

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias, T = unpack(x)
        w32, b32, T32 = (part.astype(np.float32) for part in (weights / spread, bias, T))

        def part(index: int) -> np.ndarray:
            prior = softmax((w32 @ values[index]).reshape(n_classes, -1) + b32[:, None], axis=0)
            posterior = prior * T32.take(labels[blocks[index]], axis=1)
            likelihood = posterior.sum(axis=0)
            posterior /= likelihood
            counts = (indicators[index] @ posterior.T).T
            posterior -= prior
            return np.concatenate(
                [
                    [np.log(likelihood).sum(dtype=float)],
                    values[index] @ posterior.ravel() / spread,
                    posterior.sum(axis=1),
                    counts.ravel(),
                ]
            )

        totals = np.asarray(sum(workers.each(part, range(len(blocks)))))
        fit, weight_pull, bias_pull, counts = np.split(totals, np.cumsum([1, n_scores, n_classes]))
        counts = counts.reshape(T.shape) + pseudo_counts
        shift = bias - log_shares
        penalty = (_WEIGHT_PRECISION * weights @ weights + _BIAS_PRECISION * shift @ shift) / 2
        gradient = [
            weight_pull - _WEIGHT_PRECISION * weights,
            bias_pull - _BIAS_PRECISION * shift,
            (counts - counts.sum(axis=1, keepdims=True) * T).ravel(),
        ]
        log_posterior = fit[0] + (pseudo_counts * np.log(T)).sum() - penalty
        return -log_posterior, -np.concatenate(gradient) * units

    x = np.concatenate([np.full(n_scores, 2 / n_scores), log_shares, np.log(start).ravel()]) / units
    lower = np.where(np.arange(len(x)) < n_scores, 0, -np.inf)
    options = {"maxiter": _MAX_STEPS, "ftol": 1e-7}
    x = minimize(objective, x, jac=True, method="L-BFGS-B", bounds=Bounds(lower), options=options).x
    weights, bias, T = unpack(x)
    weights = weights / spread
    return Calibration(weights.astype(np.float32), (bias - weights @ means).astype(np.float32), T)
