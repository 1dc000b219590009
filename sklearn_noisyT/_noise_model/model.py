"""The noise model: from class scores and a label to the posterior of the true class."""

from dataclasses import dataclass

import numpy as np

from .._utils.candidates import CandidateClasses
from .._utils.typing import Array, FloatArray
from .bounds import (
    NoiseBounds,
    counts_between,
    counts_without_overlap,
    match_counts,
    posterior_counts,
)
from .calibration import CalibratedModel, calibrate


@dataclass(frozen=True)
class NoiseModel:
    calibrated: CalibratedModel
    odds: FloatArray  # (K, K): takes T's place in Bayes' rule, to reach a point between the bounds
    bounds: NoiseBounds

    @classmethod
    def fit(
        cls,
        scores: list[Array],
        labels: Array,
        candidates: CandidateClasses,
        start: FloatArray,
    ) -> "NoiseModel":
        """Calibrate (n, m) scores from T = ``start``, and move towards the upper bound."""
        calibrated = calibrate(scores, labels, candidates, start)
        logits = calibrated.logits(scores, candidates)
        class_proba = candidates.softmax(logits)

        lower = posterior_counts(class_proba, calibrated.transition, labels, candidates)
        upper = counts_without_overlap(logits, labels, candidates)
        wanted = counts_between(lower, upper)
        odds = match_counts(wanted, class_proba, calibrated.transition, labels, candidates)
        bounds = NoiseBounds(1 - np.trace(lower) / len(labels), 1 - np.trace(upper) / len(labels))
        return cls(calibrated, odds, bounds)

    def predict_posterior(
        self, scores: list[Array], labels: Array, candidates: CandidateClasses
    ) -> tuple[Array, Array]:
        """Return the (n, m) probabilities of the true classes, without and with the labels."""
        class_proba = candidates.softmax(self.calibrated.logits(scores, candidates))
        return class_proba, candidates.posterior(class_proba, self.odds, labels)
