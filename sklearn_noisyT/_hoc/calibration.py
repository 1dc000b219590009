"""Fitting class probabilities and T together, by the likelihood of each row's own label."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from .._algebra import normalise_rows, softmax
from .._backend import Array, like, namespace, to_host
from .._parallel import Workers
from .shortlist import Shortlist

_WEIGHT_PRECISION = 0.1
_BIAS_PRECISION = 0.25
_FLIP_PSEUDO_COUNT = 1.0
_BALANCE_SCALE = 0.07  # of all rows
_MAX_STEPS = 60
_ROWS_A_CELL = 10
_N_TURNS, _STEPS_A_TURN, _EM_STEPS_A_TURN = 4, 5, 3


@dataclass(frozen=True)
class Calibration:
    """The model ``P(label | row) = softmax(sum(weights * scores) + bias) @ T``."""

    weights: np.ndarray
    bias: np.ndarray
    T: np.ndarray

    def logits(self, scores: list[Array], shortlist: Shortlist) -> Array:
        total = float(self.weights[0]) * scores[0]
        total += shortlist.spread(like(self.bias, total))
        for weight, score in zip(self.weights[1:].tolist(), scores[1:], strict=True):
            total += weight * score
        return total


class _Likelihood:
    """The log posterior of standardised weights, bias and T, with what its gradient needs."""

    def __init__(
        self, scores: list[Array], labels: Array, shortlist: Shortlist, workers: Workers
    ) -> None:
        xp, n_classes = namespace(labels), shortlist.n_classes
        self.means = np.zeros((len(scores), n_classes))
        if shortlist.classes is None:
            self.means[:] = [to_host(score[: len(labels)].mean(axis=0)) for score in scores]
        means = like(self.means[:, : shortlist.width, None], labels)

        def prepare(block: slice) -> tuple[Array, Array, Shortlist]:
            values = xp.stack([score[block].T for score in scores]) - means
            values -= values.mean(axis=1, keepdims=True)
            return values.reshape(len(scores), -1), labels[block], shortlist[block]

        blocks = workers.blocks(len(labels), shortlist.width, max(2**16, n_classes**2))
        self.blocks, self.workers = workers.map(prepare, blocks), workers
        squares = sum(to_host((values**2).sum(axis=1)) for values, _, _ in self.blocks)
        self.spread = np.maximum(np.sqrt(squares / (len(labels) * shortlist.width)), 1e-4)
        identity = np.eye(n_classes)
        self.pseudo_counts = identity + _FLIP_PSEUDO_COUNT * (1 - identity) / (n_classes - 1)
        self.class_sizes = np.bincount(to_host(labels), minlength=n_classes) + 0.5
        self.log_shares = np.log(self.class_sizes / len(labels))

    def __call__(
        self, weights: np.ndarray, bias: np.ndarray, T: np.ndarray, count: bool = True
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the value without T's prior, the gradient in weights and bias, and T's counts."""
        w, b, table = (like(part, self.blocks[0][0]) for part in (weights / self.spread, bias, T.T))

        def part(block: tuple[Array, Array, Shortlist]) -> tuple[np.ndarray, np.ndarray | int]:
            values, labels, shortlist = block
            prior = shortlist.proba((w @ values).reshape(-1, len(labels)).T + shortlist.spread(b))
            posterior = prior * shortlist.lookup(table, labels)
            likelihood = posterior.sum(axis=1)
            posterior /= likelihood[:, None]
            counts = shortlist.counts(posterior, labels) if count else 0
            posterior -= prior
            fit = to_host(namespace(values).log(likelihood)).sum(dtype=float)
            pull = to_host(values @ posterior.T.ravel()) / self.spread
            return np.concatenate([[fit], pull, shortlist.totals(posterior)]), counts

        totals, counts = map(sum, zip(*self.workers.each(part, self.blocks), strict=True))
        offsets = np.concatenate([weights, bias - self.log_shares])
        drag = offsets * np.repeat([_WEIGHT_PRECISION, _BIAS_PRECISION], [len(weights), len(bias)])
        fit, pull = np.split(np.asarray(totals), [1])
        return fit[0] - offsets @ drag / 2, pull - drag, counts + self.pseudo_counts


def _balance_prior(
    T: np.ndarray, start: np.ndarray, shares: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log prior that noise leaves class sizes about as they were, and its gradient in T.

    With weak features the likelihood can hardly tell a class that is large from one whose label is
    overused. The tails are heavy, so that any real evidence of a shift wins.
    """
    # The shift is (shares @ T - shares) @ inv(T); T's mean lesser eigenvalue stands in for T there.
    kept = max((np.trace(start) - 1) / (len(T) - 1), 0.1)
    scale = _BALANCE_SCALE * kept
    shift = (shares @ T - shares) / scale
    return -np.log1p(shift**2).sum(), np.outer(shares, -2 * shift / (1 + shift**2) / scale)


def _discounted(counts: np.ndarray) -> np.ndarray:
    """Make T from counts, with one row of each flip spread evenly over its class's flips.

    Where cells outnumber rows, a doubtful row would otherwise be the evidence for its own flip.
    """
    flips = 1 - np.eye(len(counts))
    taken = np.minimum(counts, 1) * flips
    return normalise_rows(counts - taken + flips * taken.sum(axis=1)[:, None] / (len(counts) - 1))


def calibrate(
    scores: list[Array], labels: Array, shortlist: Shortlist, start: np.ndarray, workers: Workers
) -> Calibration:
    """Fit to the first ``len(labels)`` rows of each array of scores, from T = ``start``."""
    likelihood = _Likelihood(scores, labels, shortlist, workers)
    n_scores, n_classes, sizes = len(scores), len(start), likelihood.class_sizes
    n_linear = n_scores + n_classes
    T = 0.98 * start + 0.02 / n_classes
    # Each parameter in units of its rough standard error, so that L-BFGS needs few steps.
    units = np.r_[np.full(n_scores, 3 / np.sqrt(len(labels))), 1 / np.sqrt(0.2 * sizes + 1)]
    values = np.r_[np.full(n_scores, 2 / n_scores), likelihood.log_shares]

    def climb(values: np.ndarray, units: np.ndarray, n_steps: int) -> np.ndarray:
        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            weights, bias, logits = np.split(x * units, [n_scores, n_linear])
            if not len(logits):
                fit, gradient, _ = likelihood(weights, bias, T, count=False)
                return -fit, -gradient * units
            matrix = softmax(logits.reshape(T.shape))
            fit, gradient, counts = likelihood(weights, bias, matrix)
            pull = counts - counts.sum(axis=1, keepdims=True) * matrix
            balance, tilt = _balance_prior(matrix, start, np.exp(likelihood.log_shares))
            pull += matrix * (tilt - (tilt * matrix).sum(axis=1, keepdims=True))
            fit += balance + (likelihood.pseudo_counts * np.log(matrix)).sum()
            return -fit, -np.r_[gradient, pull.ravel()] * units

        bounds = Bounds(np.where(np.arange(len(values)) < n_scores, 0, -np.inf))
        options = {"maxiter": n_steps, "ftol": 1e-7}
        found = minimize(
            objective, values / units, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return found.x * units

    if shortlist.classes is None and len(labels) >= _ROWS_A_CELL * n_classes**2:
        T_units = 1 / np.sqrt(sizes[:, None] * T + likelihood.pseudo_counts).ravel()
        values = climb(np.r_[values, np.log(T).ravel()], np.r_[units, T_units], _MAX_STEPS)
        T = softmax(values[n_linear:].reshape(T.shape))
    else:
        # K^2 parameters are too many for L-BFGS, or for the rows: it takes turns with EM on T.
        for _ in range(_N_TURNS):
            values = climb(values, units, _STEPS_A_TURN)
            for _ in range(_EM_STEPS_A_TURN):
                T = _discounted(likelihood(values[:n_scores], values[n_scores:], T)[2])
    weights = values[:n_scores] / likelihood.spread
    return Calibration(weights, values[n_scores:n_linear] - weights @ likelihood.means, T)
