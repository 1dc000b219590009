"""The correction's coefficients, by a multinomial regression whose priors centre on no change."""

import numpy as np
from scipy.optimize import minimize

from ..._utils import constants
from ..._utils.algebra import softmax
from ..._utils.arrays import column_major, to_host
from ..._utils.typing import BoolArray, FloatArray, IntArray
from .correction import (
    Coefficients,
    CorrectionInput,
    Landmarks,
    correction_scores,
    kernel,
)

_MIN_EIGENVALUE = 1e-2  # of the landmarks' kernel; along weaker directions no logit can move


class Regression:
    """The log posterior of the coefficients, each in units of its prior standard deviation.

    With the landmarks' kernel ``V diag(s) V'``, the features ``kernel V diag(s)^(-1/2)`` turn the
    Gaussian process into a linear model (the Nyström method).
    """

    def __init__(self, rows: CorrectionInput, true_classes: IntArray, landmarks: Landmarks) -> None:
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
        self.scores = scores * self.score_scales[:, None, None]

        # Only the pairs of a label and a class that occur are parameters.
        cells = rows.labels[:, None] * self.n_classes + self.candidates.column_classes()
        self.cells, cell_numbers = np.unique(cells.ravel(), return_inverse=True)
        self.cell_numbers = cell_numbers.reshape(cells.shape)
        self.pair_scales = np.where(self.cells < 0, 0, constants.PAIR_PRIOR_SCALE)
        self.units = self._rough_errors()

    def _rough_errors(self) -> FloatArray:
        """Return the parameters' rough standard errors. In these units, L-BFGS needs few steps."""
        proba = (softmax(self.base_logits) + self.targets) / 2
        variances = proba * (1 - proba)
        centered = self.scores - (self.scores * proba).sum(axis=2, keepdims=True)
        curvatures = [
            np.tensordot(centered**2, proba),
            np.bincount(self.cell_numbers.ravel(), variances.ravel()) * self.pair_scales**2,
            (self.features**2).T @ self.candidates.scatter(variances.astype(np.float32)),
        ]
        return 1 / np.sqrt(1 + np.concatenate([part.ravel() for part in curvatures]))

    def _unpack(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        first, second = len(self.scores), len(self.scores) + len(self.cells)
        coef = parameters[second:].reshape(-1, self.n_classes).astype(np.float32)
        return parameters[:first], parameters[first:second] * self.pair_scales, coef

    def loss(self, scaled: FloatArray, is_used: BoolArray) -> tuple[float, FloatArray]:
        """Return ``|parameters|^2 / 2 - Σ log softmax(logits)[true class]``, and its gradient."""
        parameters = scaled * self.units
        weights, pairs, coef = self._unpack(parameters)
        logits = self.base_logits + np.tensordot(weights, self.scores, axes=1)
        logits += pairs[self.cell_numbers]
        logits += to_host(self.candidates.select(self.features @ coef))
        proba = softmax(to_host(column_major(logits)))
        log_likelihood = np.log((proba * self.targets).sum(axis=1)) @ is_used

        logit_gradient = (proba - self.targets) * is_used[:, None]
        by_cell = np.bincount(self.cell_numbers.ravel(), logit_gradient.ravel())
        gradients = [
            np.tensordot(self.scores, logit_gradient),
            by_cell * self.pair_scales,
            self.features.T @ self.candidates.scatter(logit_gradient.astype(np.float32)),
        ]
        gradient = np.concatenate([part.ravel() for part in gradients])
        return parameters @ parameters / 2 - log_likelihood, (parameters + gradient) * self.units

    def solve(self, is_used: BoolArray) -> Coefficients:
        """Fit to some of the rows."""
        start = np.zeros_like(self.units)  # as one that had seen all rows would leave their trace
        options = {"ftol": constants.CORRECTION_TOLERANCE, "maxcor": 5}
        result = minimize(
            self.loss, start, (is_used,), jac=True, method="L-BFGS-B", options=options
        )
        weights, pairs, coef = self._unpack(result.x * self.units)
        table = np.zeros((self.n_classes + 1, self.n_classes), dtype=np.float32)
        table.flat[self.cells] = pairs
        return Coefficients(
            weights=(weights * self.score_scales).astype(np.float32),
            pairs=table,
            coef=self.whitening @ coef,
        )
