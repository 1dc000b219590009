"""Fitting the correction: a multinomial regression whose Gaussian priors centre on no change.

Rows that were chosen by their features and labels, such as the top of the list, are as good as
drawn ones for that regression, and the support keeps it from being applied to rows unlike them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from ..._utils import constants
from ..._utils.algebra import softmax
from ..._utils.arrays import to_host
from ..._utils.typing import BoolArray, FloatArray, IntArray
from ..._utils.validation.labels import NO_LABEL
from ..posterior import ClassPosterior
from .correction import (
    Coefficients,
    Correction,
    CorrectionInput,
    Landmarks,
    correct,
    correction_scores,
    doubt_ranks,
    doubts,
    kernel,
    root_proba,
)

_N_QUANTILES = 200
_SCALE_ROWS = 2000
_MIN_EIGENVALUE = 1e-2  # of the landmarks' kernel; along weaker directions no logit can move


class _Regression:
    """The log posterior of the coefficients, each in units of its prior standard deviation.

    With the landmarks' kernel ``V diag(s) V'``, the features ``kernel V diag(s)^(-1/2)`` turn the
    Gaussian process into a linear model (the Nyström method).
    """

    def __init__(
        self,
        rows: CorrectionInput,
        true_classes: IntArray,
        landmarks: Landmarks,
        selection: FloatArray,
    ) -> None:
        covariance = kernel(landmarks, rows)
        eigenvalues, vectors = np.linalg.eigh(covariance[: covariance.shape[1]].astype(float))
        kept = eigenvalues > _MIN_EIGENVALUE
        self.whitening = (vectors[:, kept] / np.sqrt(eigenvalues[kept])).astype(np.float32)
        self.features = covariance @ self.whitening

        rows = rows.with_candidate(true_classes)
        self.candidates = rows.posterior.candidates
        self.n_classes = self.candidates.n_classes
        self.targets = self.candidates.one_hot(true_classes)
        scores = correction_scores(rows).astype(float)
        self.base_logits = self.candidates.without_repeats(scores[1])
        self.score_scales = np.full(len(scores), constants.LOG_PROBA_PRIOR_SCALE)
        self.score_scales[0] = constants.LABEL_PRIOR_SCALE
        selection_score = scores[0] * selection[:, None]
        self.scores = np.vstack([scores * self.score_scales[:, None, None], selection_score[None]])

        # Only the pairs of a label and a class that occur are parameters.
        cells = rows.labels[:, None] * self.n_classes + self.candidates.column_classes()
        self.cells, cell_numbers = np.unique(cells.ravel(), return_inverse=True)
        self.cell_numbers = cell_numbers.reshape(cells.shape)
        self.pair_scales = np.where(self.cells < 0, 0, constants.PAIR_PRIOR_SCALE)

    def zeros(self) -> FloatArray:
        n_coefs = self.features.shape[1] * self.n_classes
        return np.zeros(len(self.scores) + len(self.cells) + n_coefs)

    def _unpack(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        first, second = len(self.scores), len(self.scores) + len(self.cells)
        coef = parameters[second:].reshape(-1, self.n_classes).astype(np.float32)
        return parameters[:first], parameters[first:second] * self.pair_scales, coef

    def _loss(self, parameters: FloatArray, is_used: BoolArray) -> tuple[float, FloatArray]:
        weights, pairs, coef = self._unpack(parameters)
        logits = self.base_logits + np.tensordot(weights, self.scores, axes=1)
        logits += pairs[self.cell_numbers]
        logits += to_host(self.candidates.select(self.features @ coef))
        proba = softmax(logits)
        log_likelihood = np.log((proba * self.targets).sum(axis=1)) @ is_used

        logit_gradient = (proba - self.targets) * is_used[:, None]
        by_cell = np.bincount(self.cell_numbers.ravel(), logit_gradient.ravel())
        gradients = [
            np.tensordot(self.scores, logit_gradient),
            by_cell * self.pair_scales,
            self.features.T @ self.candidates.scatter(logit_gradient.astype(np.float32)),
        ]
        gradient = np.concatenate([part.ravel() for part in gradients])
        return parameters @ parameters / 2 - log_likelihood, parameters + gradient

    def solve(self, is_used: BoolArray, start: FloatArray) -> FloatArray:
        options = {"ftol": constants.CORRECTION_TOLERANCE, "maxcor": 5}
        return minimize(
            self._loss, start, (is_used,), jac=True, method="L-BFGS-B", options=options
        ).x

    def coefficients(self, parameters: FloatArray) -> Coefficients:
        """The selection's weight is left out, as it describes no other row."""
        weights, pairs, coef = self._unpack(parameters)
        table = np.zeros((self.n_classes + 1, self.n_classes), dtype=np.float32)
        table.flat[self.cells] = pairs
        return Coefficients(
            weights=(weights[:-1] * self.score_scales).astype(np.float32),
            pairs=table,
            coef=self.whitening @ coef,
        )


@dataclass(frozen=True)
class FittedCorrection:
    correction: Correction
    held_out: ClassPosterior | None  # of the drawn rows, each corrected without its own answer


def fit_correction(
    rows: CorrectionInput, true_classes: IntArray, drawn: IntArray
) -> FittedCorrection:
    """Fit to the verified ones of all rows, which are in a random order.

    ``drawn`` lists, in that order, the verified rows that were not picked by hand.
    """
    verified = np.flatnonzero(true_classes != NO_LABEL)
    used = verified[: constants.CORRECTION_ROWS]
    training_rows = rows.select(used)
    landmarks = _choose_landmarks(training_rows, rows.points[:_SCALE_ROWS])

    all_doubts = doubts(rows.posterior, rows.labels)
    quantiles = np.quantile(all_doubts, np.linspace(0, 1, _N_QUANTILES))
    support = _support(doubt_ranks(quantiles, all_doubts[used]))
    selection = _selection_scales(all_doubts, rows.labels, true_classes, drawn)
    regression = _Regression(training_rows, true_classes[used], landmarks, selection[used])

    def make_correction(parameters: FloatArray) -> Correction:
        coefficients = regression.coefficients(parameters)
        return Correction(
            landmarks=landmarks,
            coefficients=coefficients,
            doubt_quantiles=quantiles,
            support=support,
        )

    parameters = regression.solve(np.ones(len(used), dtype=bool), regression.zeros())
    if not len(drawn):
        return FittedCorrection(make_correction(parameters), None)

    parts = []
    for fold in np.array_split(drawn, min(constants.N_FOLDS, len(drawn))):
        # From zero: a start that has seen the fold would leave a trace of it.
        without_fold = regression.solve(~np.isin(used, fold), regression.zeros())
        parts.append(correct(make_correction(without_fold), rows.select(fold)))
    return FittedCorrection(make_correction(parameters), ClassPosterior.concatenate(parts))


def _choose_landmarks(verified: CorrectionInput, sample_points: FloatArray) -> Landmarks:
    """Take the first verified rows. Two typical points have a kernel of about exp(-2)."""
    first = verified.select(slice(constants.N_LANDMARKS))
    variance = sample_points.var(axis=0, dtype=float).sum()
    return Landmarks(
        points=first.points.astype(np.float32),
        root_proba=root_proba(first.posterior),
        gamma=float(1 / (variance or 1)),
    )


def _support(verified_ranks: IntArray) -> FloatArray:
    """Return, for each rank of doubt, ``1 - exp(-(verified rows near it) / SUPPORT_ROWS)``."""
    ranks = np.arange(2 * _N_QUANTILES + 1)
    distances = (ranks[:, None] - ranks) / (constants.SUPPORT_WIDTH * len(ranks))
    n_near = np.exp(-(distances**2) / 2) @ np.bincount(verified_ranks, minlength=len(ranks))
    return (1 - np.exp(-n_near / constants.SUPPORT_ROWS)).astype(np.float32)


def _selection_scales(
    all_doubts: FloatArray, labels: IntArray, true_classes: IntArray, drawn: IntArray
) -> FloatArray:
    """Return the (n,) prior scales of a shift in the odds of an error among hand-picked rows.

    People often record only their corrections, or only the rows that they trust. Such rows tell
    which class a wrong label hides, but not how many are wrong, and the shift takes that part up.
    It is free if the answers are one-sided, or if drawn rows tell the rate. It can't apply to a row
    so far as all rows that are more doubtful were checked too.
    """
    is_verified = true_classes != NO_LABEL
    is_picked = is_verified & (labels != NO_LABEL)
    is_picked[drawn] = False
    scales = np.zeros(len(labels))
    if not is_picked.any():
        return scales

    wrong_share = np.mean(true_classes[is_picked] != labels[is_picked])
    freedom = float(np.interp(wrong_share, constants.ONE_SIDED_RANGE, (0, 1)))
    if len(drawn) or wrong_share == 0:
        freedom = 1

    def count_as_doubtful(among: FloatArray) -> IntArray:
        return len(among) - np.searchsorted(np.sort(among), all_doubts[is_picked])

    checked_share = count_as_doubtful(all_doubts[is_verified]) / count_as_doubtful(all_doubts)
    scales[is_picked] = constants.SELECTION_PRIOR_SCALE * freedom * (1 - checked_share)
    return scales
