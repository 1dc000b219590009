"""Fitting the correction: which verified rows it learns from, and where it then applies.

Rows that were chosen by their features and labels, such as the top of the list, are as good as
drawn ones for the regression, and the support keeps it from being applied to rows unlike them.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit
from sklearn.metrics.pairwise import rbf_kernel

from ...._labels import NO_LABEL
from ...._labels.matrices import PROBABILITY_FLOOR
from ...._utils.algebra import softmax
from ...._utils.arrays import column_major, to_host
from ...._utils.typing import BoolArray, FloatArray, IntArray
from ...sampling import MAX_WRONG_SHARE
from .correction import (
    Coefficients,
    Correction,
    CorrectionInput,
    Landmarks,
    correction_scores,
    doubt_ranks,
    doubts,
    kernel,
    root_proba,
)
from .refit import refit_scores

# The prior standard deviations of the correction's weights on the label and on a log probability,
# and of its term for a pair of a label and a class. Nearby values do as well.
LABEL_PRIOR_SCALE = 1.0
LOG_PROBA_PRIOR_SCALE = 0.5
PAIR_PRIOR_SCALE = 0.5
# That of the weight on the refitted class scores, which lie about between 0 and 1. Nearby values do
# as well.
REFIT_PRIOR_SCALE = 3.0
# The principal components that the kernel reads. Nearby values do as well.
KERNEL_COMPONENTS = 32
# The correction learns from at most this many verified rows, compares each row with so many of
# them, and is solved to this relative tolerance. A bound on cost.
CORRECTION_ROWS = 10_000
N_LANDMARKS = 128
CORRECTION_TOLERANCE = 1e-4
# It applies to a row so far as this many verified rows are near it: within about this share of the
# list's length, and so many log odds of an error. Set on the sets of doc/benchmarks.rst.
SUPPORT_ROWS = 3
SUPPORT_WIDTHS = (0.1, 2.0)
# A hand-picked row is at the top of the list if this share of the more doubtful rows was checked.
# By judgement: the lists of two fits overlap more than that.
MIN_CHECKED_SHARE = 0.7
_MIN_EIGENVALUE = 1e-2  # of the landmarks' kernel; along weaker directions no logit can move
_N_QUANTILES = 200
_SCALE_ROWS = 2000


class Regression:
    """The log posterior of the coefficients, each in units of its prior standard deviation.

    With the landmarks' kernel ``V diag(s) V'``, the features ``kernel V diag(s)^(-1/2)`` turn the
    Gaussian process into a linear model (the Nyström method).

    The refitted class scores are one more term. Each row has those that were fitted without it, so
    they get weight only so far as they predict other answers.
    """

    def __init__(
        self, rows: CorrectionInput, true_classes: IntArray, landmarks: Landmarks, variance: float
    ) -> None:
        self.points, self.variance = rows.points.astype(np.float32), variance
        self.true_classes = true_classes
        covariance = kernel(landmarks, rows)
        eigenvalues, vectors = np.linalg.eigh(covariance[: covariance.shape[1]].astype(float))
        kept = eigenvalues > _MIN_EIGENVALUE
        self.whitening = (vectors[:, kept] / np.sqrt(eigenvalues[kept])).astype(np.float32)
        self.features = covariance @ self.whitening

        rows = rows.with_candidate(true_classes)
        self.candidates = rows.posterior.candidates
        self.n_classes = self.candidates.n_classes
        self.targets = self.candidates.one_hot(true_classes)
        scores = correction_scores(rows)
        self.base_logits = self.candidates.without_repeats(scores[1])
        self.score_scales = np.full(len(scores), LOG_PROBA_PRIOR_SCALE, dtype=np.float32)
        self.score_scales[0] = LABEL_PRIOR_SCALE
        self.scores = scores * self.score_scales[:, None, None]

        # Only the pairs of a label and a class that occur are parameters.
        cells = rows.labels[:, None] * self.n_classes + self.candidates.column_classes()
        self.cells, cell_numbers = np.unique(cells.ravel(), return_inverse=True)
        self.cell_numbers = cell_numbers.reshape(cells.shape)
        self.pair_scales = np.where(self.cells < 0, 0, PAIR_PRIOR_SCALE).astype(np.float32)

    def _rough_errors(self, scores: FloatArray) -> FloatArray:
        """Return the parameters' rough standard errors. In these units, L-BFGS needs few steps."""
        proba = (softmax(self.base_logits) + self.targets) / 2
        variances = proba * (1 - proba)
        centered = scores - (scores * proba).sum(axis=2, keepdims=True)
        curvatures = [
            np.tensordot(centered**2, proba),
            np.bincount(self.cell_numbers.ravel(), variances.ravel()) * self.pair_scales**2,
            (self.features**2).T @ self.candidates.scatter(variances),
        ]
        return 1 / np.sqrt(1 + np.concatenate([part.ravel() for part in curvatures]))

    def _unpack(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        first = len(self.scores) + 1
        second = first + len(self.cells)
        values = parameters.astype(np.float32)
        coef = values[second:].reshape(-1, self.n_classes)
        return values[:first], values[first:second] * self.pair_scales, coef

    def loss(
        self, scaled: FloatArray, units: FloatArray, scores: FloatArray, is_used: BoolArray
    ) -> tuple[float, FloatArray]:
        """Return ``|parameters|^2 / 2 - Σ log softmax(logits)[true class]``, and its gradient."""
        parameters = scaled * units
        weights, pairs, coef = self._unpack(parameters)
        logits = self.base_logits + np.tensordot(weights, scores, axes=1)
        logits += pairs[self.cell_numbers]
        logits += to_host(self.candidates.select(self.features @ coef))
        proba = softmax(to_host(column_major(logits)))
        log_likelihood = np.log(np.einsum("ij,ij->i", proba, self.targets), dtype=float) @ is_used

        logit_gradient = (proba - self.targets) * is_used[:, None]
        by_cell = np.bincount(self.cell_numbers.ravel(), logit_gradient.ravel())
        gradients = [
            np.tensordot(scores, logit_gradient),
            by_cell * self.pair_scales,
            self.features.T @ self.candidates.scatter(logit_gradient),
        ]
        gradient = np.concatenate([part.ravel() for part in gradients])
        return parameters @ parameters / 2 - log_likelihood, (parameters + gradient) * units

    def solve(self, is_used: BoolArray) -> Coefficients:
        """Fit to some of the rows."""
        answers = (self.true_classes[is_used, None] == np.arange(self.n_classes)).astype(np.float32)
        refit = refit_scores(self.points[is_used], answers, self.variance)
        refitted = np.zeros_like(self.base_logits)
        refitted[is_used] = to_host(self.candidates[is_used].select(refit.left_out))
        scores = np.concatenate([self.scores, [REFIT_PRIOR_SCALE * refitted]])

        units = self._rough_errors(scores)
        start = np.zeros_like(units)  # as one that had seen all rows would leave their trace
        options = {"ftol": CORRECTION_TOLERANCE, "maxcor": 5}
        result = minimize(
            self.loss, start, (units, scores, is_used), jac=True, method="L-BFGS-B", options=options
        )
        weights, pairs, coef = self._unpack(result.x * units)
        table = np.zeros((self.n_classes + 1, self.n_classes), dtype=np.float32)
        table.flat[self.cells] = pairs
        return Coefficients(
            weights=(weights[:-1] * self.score_scales).astype(np.float32),
            pairs=table,
            coef=self.whitening @ coef,
            refit=(weights[-1] * REFIT_PRIOR_SCALE * refit.coef).astype(np.float32),
        )


class TaughtRows(NamedTuple):
    """The verified rows that a correction learns from, and where it then applies."""

    used: IntArray
    quantiles: FloatArray  # see ``Correction`` for these two
    support: FloatArray
    variances: FloatArray  # (d,): of all rows' points

    @classmethod
    def of(
        cls, rows: CorrectionInput, true_classes: IntArray, is_asked: BoolArray, shuffled: IntArray
    ) -> "TaughtRows":
        """``is_asked`` marks the rows that were drawn, or else chosen without their answers."""
        all_doubts = doubts(rows.posterior, rows.labels)
        is_learnable = _learnable_rows(all_doubts, rows.labels, true_classes, is_asked)
        used = shuffled[is_learnable[shuffled]][:CORRECTION_ROWS]
        quantiles = np.quantile(np.sort(all_doubts), np.linspace(0, 1, _N_QUANTILES))
        variances = rows.points[shuffled[:_SCALE_ROWS]].var(axis=0, dtype=float)
        return cls(used, quantiles, _support(quantiles, all_doubts[used]), variances)


class CorrectionTrainer:
    """Fits the correction to the answers, or to all but some."""

    def __init__(self, rows: CorrectionInput, true_classes: IntArray, taught: TaughtRows) -> None:
        self.rows, self.true_classes, self.taught = rows, true_classes, taught
        if not len(taught.used):
            return
        training_rows = rows.select(taught.used)
        self.landmarks = _choose_landmarks(training_rows, taught.variances)
        self.regression = Regression(
            training_rows, true_classes[taught.used], self.landmarks, taught.variances.sum() or 1
        )

    def fit(self, without: IntArray | None = None) -> Correction | None:
        """Return None if no answer can be learnt from."""
        if not len(self.taught.used):
            return None
        is_used = ~np.isin(self.taught.used, [] if without is None else without)
        return Correction(
            landmarks=self.landmarks,
            coefficients=self.regression.solve(is_used),
            doubt_quantiles=self.taught.quantiles,
            support=self.taught.support,
        )


def _choose_landmarks(verified: CorrectionInput, variances: FloatArray) -> Landmarks:
    """Take the first verified rows. Two typical points have a kernel of about exp(-2)."""
    first = verified.select(slice(N_LANDMARKS))
    variance = variances[:KERNEL_COMPONENTS].sum()
    return Landmarks(
        points=first.points[:, :KERNEL_COMPONENTS].astype(np.float32),
        root_proba=root_proba(first.posterior),
        gamma=float(1 / (variance or 1)),
    )


def _support(quantiles: FloatArray, verified_doubts: FloatArray) -> FloatArray:
    """Return, for each rank of doubt, ``1 - exp(-(verified rows near it) / SUPPORT_ROWS)``.

    Nearness is Gaussian, both in the place in the list and in the log odds of an error.
    """
    ranks = np.arange(2 * len(quantiles) + 1)
    doubt_by_rank = np.interp(ranks, ranks[1::2], quantiles)
    floor = PROBABILITY_FLOOR
    # Among doubts below the floor, the order is mostly rounding, so they share one place.
    in_list = np.maximum(ranks, np.count_nonzero(doubt_by_rank < floor)) / len(ranks)
    places = np.column_stack([in_list, logit(doubt_by_rank.clip(floor, 1 - floor))])
    nearness = rbf_kernel(places / SUPPORT_WIDTHS, gamma=0.5)
    n_verified = np.bincount(doubt_ranks(quantiles, verified_doubts), minlength=len(ranks))
    return (1 - np.exp(-nearness @ n_verified / SUPPORT_ROWS)).astype(np.float32)


def _learnable_rows(
    all_doubts: FloatArray, labels: IntArray, true_classes: IntArray, is_asked: BoolArray
) -> BoolArray:
    """Mark the verified rows that are unlikely to have been picked for their answers.

    People often record only their corrections, or only the rows that they trust. Those are facts,
    but would teach that all labels are wrong, or none. The top of the list is safe if it was
    checked without gaps. Other hand-picked rows are learnt from if no row was asked, and if their
    answers are mixed.
    """
    is_verified = true_classes != NO_LABEL
    picked = np.flatnonzero(is_verified & (labels != NO_LABEL) & ~is_asked)
    is_wrong = true_classes[picked] != labels[picked]

    def count_as_doubtful(among: FloatArray) -> IntArray:
        return len(among) - np.searchsorted(np.sort(among), all_doubts[picked])

    n_checked = count_as_doubtful(all_doubts[is_verified & (labels != NO_LABEL)])
    n_listed = count_as_doubtful(all_doubts[labels != NO_LABEL])
    # If both answers were recorded, a gap only means that the list came from another fit.
    is_mixed = is_wrong.any() and not is_wrong.all()
    is_scattered = n_checked < (MIN_CHECKED_SHARE if is_mixed else 1) * n_listed
    n_wrong = is_wrong[is_scattered].sum()
    if is_asked.any() or not 0 < n_wrong <= MAX_WRONG_SHARE * is_scattered.sum():
        is_verified[picked[is_scattered]] = False
    return is_verified
